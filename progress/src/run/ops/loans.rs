//! Messages that are passed by reference: the receiver reads the sender's memory.
//!
//! A sender tells how much of its message is ready, as that grows, and the receiver replies once. It
//! has taken all, or it cannot go on and asks for the rest in pieces. A call that fails withdraws its
//! loans, and waits for nobody. Its memory may then change under a reader, which therefore reads it
//! only with volatile loads, and uses the result once it knows that the loan still stood. Across a
//! network, it makes reads that finish late instead.

use rondel_transport::{Reference, Transport};

use super::local::{Recv, absorb};
use super::stepped::{Stepped, Took, unexpected};
use crate::error::Fallible;
use crate::header::{Frame, Kind, Readable};
use crate::kernels::tolerates_change;
use crate::program::Op;
use crate::run::cursors::{Cursor, Flow, UNBOUNDED};
use crate::run::links::BUDGET;
use crate::run::operands::Operator;
use crate::run::resources::Resources;
use crate::run::state::{Loan, Run};

/// A sender tells of no fewer pieces' worth than this, short of the end.
const PIECES_PER_REFERENCE: usize = 4;

/// A receiver takes no more pieces' worth than this at a time. If another op can follow it, it takes
/// the message in several parts, but none shorter than a reference's.
const PIECES_PER_TURN: usize = 16;
const PARTS_TO_FOLLOW: usize = 4;

/// What other code has to read is first copied to a buffer of this size, which stays in the cache.
const BOUNCE_BYTES: usize = 16 << 10;

/// Lends the memory of a send that has not begun, if the transport prefers that.
#[inline(never)]
pub fn lend<T: Transport>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Option<()> {
    let (peer, port, size) = (op.peer as usize, op.ports[0], run.size(op));
    let start = run.places_mut().address(port, 0..size, &mut with.pool).ok()??;
    let bytes = std::ptr::slice_from_raw_parts(start.as_ptr().cast_const(), size);
    // A lone send that its credit covers would otherwise have to wait for its recv.
    let saved_copies = if op.saved_copies > 1 || size > BUDGET { op.saved_copies } else { 0 };
    let reference = with.links.transport_mut().refer(peer, bytes, saved_copies.into())?;
    run.cursor_mut(op.index).flow = Flow::Lent;
    run.loans().push(Loan { op: op.index, reference, told: None });
    Some(())
}

/// Tells the receiver that a lent message is ready up to the byte `reach`.
#[inline(never)]
pub fn tell_of_loan<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    reach: usize,
) -> Stepped {
    let (peer, size) = (op.peer as usize, run.size(op));
    let (header, ready) = (run.header(Kind::Reference, op), reach.min(size));
    let loan = run.loans().iter_mut().find(|it| it.op == op.index).expect("the send is lent");
    let least = PIECES_PER_REFERENCE * with.links.transport_mut().piece_bytes(peer);
    if loan.told != Some(size) && (ready == size || ready - loan.told.unwrap_or(0) >= least) {
        loan.told = Some(ready);
        let [op, ready, size] = [op.index as usize, ready, size].map(|it| it as u64);
        let readable = Readable { op, ready, size, reference: loan.reference };
        with.links.tell(peer, header, bytemuck::bytes_of(&readable));
    }
    Stepped::Rests
}

/// Ends the loan of the send `op`, of which the receiver has read `taken` bytes.
pub fn end_loan<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    taken: usize,
) -> Option<()> {
    let position = run.loans().iter().position(|it| it.op == op.index && it.told >= Some(taken))?;
    let loan = run.loans().swap_remove(position);
    with.links.transport_mut().take_back(op.peer as usize, loan.reference);
    Some(())
}

/// Ends all loans of a call that has failed.
pub fn withdraw_loans(run: &mut Run, transport: &mut impl Transport) {
    while let Some(loan) = run.loans().pop() {
        transport.withdraw(run.program().ops()[loan.op as usize].peer as usize, loan.reference);
    }
}

/// Whether the unfinished recv `op` has any use for a reference.
pub fn is_wanted(run: &Run, op: &Op, frame: &Frame<'_>) -> Fallible<bool> {
    let (readable, size, Cursor { done, flow, .. }) =
        (frame.readable(), run.size(op), *run.cursor(op));
    if flow == Flow::Cleared {
        // It was on its way when this rank asked for pieces.
        return Ok(false);
    }
    if readable.size != size as u64 || !(done..=size).contains(&(readable.ready as usize)) {
        return Err(unexpected(run, *frame));
    }
    Ok(true)
}

/// Takes the next bytes of a recv through a reference that it [wants](is_wanted).
#[inline(never)]
pub fn take_lent<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, fused }: Recv<'_>,
    frame: &Frame<'_>,
) -> Fallible<Took> {
    let (readable, size, done) = (frame.readable(), run.size(op), run.cursor(op).done);
    let ready = readable.ready as usize;
    let piece = with.links.transport_mut().piece_bytes(frame.peer);
    let most = bytes_per_turn(fused.unwrap_or(op), size, piece);
    let reach = run.cursors().reach(op, size, None);
    let len = ready.min(reach).saturating_sub(done).min(most);
    let end = done + if done + len < ready { run.whole_elements(op, done, len) } else { len };
    if (end == done && end < ready) || !run.cursors().may_reach(op, [end, size], None) {
        return Ok(Err(Stepped::Rests));
    }
    // The call must not end with its reply unsent, since nothing might send it then.
    if (end < size || with.links.can_reply_at_once(frame.peer))
        && let Some(last) = read_lent(run, with, recv, (frame.peer, readable.reference), end)?
    {
        if end == size {
            with.links.reply(frame, Kind::Taken, 0);
        }
        return Ok((end == ready)
            .then(|| Stepped::at(last, [end, size], 0))
            .ok_or(Stepped::HasMore));
    }
    // As with a request, pieces that need no credit must not pile up.
    if reach != UNBOUNDED {
        return Ok(Err(Stepped::Rests));
    }
    Ok(Ok(ask_for_pieces(run, with, op, frame)))
}

/// The most of a message of `size` bytes that is taken at a time, if `last` is the last op to take it.
pub fn bytes_per_turn(last: &Op, size: usize, piece: usize) -> usize {
    let part =
        size / if last.next.is_none() && last.joins.is_empty() { 1 } else { PARTS_TO_FOLLOW };
    part.next_multiple_of(piece).clamp(PIECES_PER_REFERENCE * piece, PIECES_PER_TURN * piece)
}

/// Declines a `reference`, and has the rest of the recv `op` sent in pieces.
pub fn ask_for_pieces<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    reference: &Frame<'_>,
) -> Stepped {
    run.cursor_mut(op.index).flow = Flow::Cleared;
    with.links.reply(reference, Kind::ClearToSend, run.cursor(op).done);
    Stepped::Rests
}

/// Brings the recv `op` up to `end`, and gives the op that took the last bytes. If it cannot, the
/// sender either sends pieces or has failed.
fn read_lent<'a, T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, .. }: Recv<'a>,
    (peer, reference): (usize, Reference),
    end: usize,
) -> Fallible<Option<&'a Op>> {
    let (transport, size) = (with.links.transport_mut(), run.size(op));
    // Not only afterwards, since reading a freed allocation would bring its pages back.
    if !transport.is_lent(peer, reference) {
        return Ok(None);
    }
    if let reduce @ Some(_) =
        recv.ready_reduce(run, [end, size]).filter(|_| has_tolerant_kernel(run, op))
        && let Some(start) = transport.view(peer, reference, end)
    {
        let done = run.cursor(op).done;
        // SAFETY: the transport vouches for the view, and the caller has checked `end`.
        unsafe { absorb(run, &mut with.pool, op, reduce, start.add(done), done..end)? };
        let is_true = with.links.transport_mut().is_lent(peer, reference);
        if is_true {
            run.advance_recv(op, reduce, [end, size], &mut with.ready);
        }
        return Ok(reduce.filter(|_| is_true));
    }
    let bounce = with.pool.take(BOUNCE_BYTES)?;
    let last = loop {
        let (port, done) = (op.ports[0], run.cursor(op).done);
        let place = match recv.ready_reduce(run, [end, size]) {
            None => run.places_mut().address(port, done..end, &mut with.pool)?,
            Some(_) => None,
        };
        let is_rest = place.is_some() || end - done <= BOUNCE_BYTES;
        let stop = if is_rest { end } else { done + run.whole_elements(op, done, BOUNCE_BYTES) };
        let copy = place.map_or(bounce.start(), std::ptr::NonNull::as_ptr);
        let (transport, to) =
            (with.links.transport_mut(), std::ptr::slice_from_raw_parts_mut(copy, stop - done));
        // SAFETY: these bytes are within the recv's place, or fit the bounce buffer.
        if !(unsafe { transport.fetch(peer, reference, done, to) }
            && transport.is_lent(peer, reference))
        {
            break None;
        }
        let reduce = recv.ready_reduce(run, [stop, size]).filter(|_| place.is_none());
        // SAFETY: those bytes were just copied.
        unsafe { absorb(run, &mut with.pool, op, reduce, copy, done..stop)? };
        run.advance_recv(op, reduce, [stop, size], &mut with.ready);
        if stop == end {
            break Some(reduce.unwrap_or(op));
        }
    };
    with.pool.give_back(bounce);
    Ok(last)
}

fn has_tolerant_kernel(run: &Run, op: &Op) -> bool {
    let part = run.part(op);
    !matches!(part.operator, Operator::Closure(..)) && part.basic.is_some_and(tolerates_change)
}
