//! Recvs: checking a frame against its op, and taking it or keeping it for later.

use std::time::Instant;

use rondel_transport::{INLINE_PAYLOAD, Transport};

use super::local::{Recv, absorb, write_if_uncached};
use super::stepped::{Stepped, Took, unexpected};
use super::{loans, reads};
use crate::error::{Cause, Disagreement, Fallible};
use crate::header::{Frame, Kind};
use crate::mistake::{Difference, Mistake};
use crate::program::{Merge, Op, PIECE_BYTES};
use crate::run::resources::Resources;
use crate::run::state::Run;

/// Whether `frame`, which is for the recv `op` of a fold, may wait for that in its unexpected queue.
pub fn may_wait(run: &Run, op: &Op, frame: &Frame<'_>) -> bool {
    frame.header.is_piece()
        && frame.len() > INLINE_PAYLOAD
        && run.lead(op) == 0
        && (frame.len() % run.element_bytes(op), run.cursor(op).done % run.element_bytes(op))
            == (0, 0)
}

/// Hands `frame` to a recv, and lets go of it unless it has to be kept.
pub fn deliver<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, .. }: Recv<'_>,
    frame: &Frame<'_>,
) -> Fallible<Stepped> {
    let is_alike = frame.header.fingerprint() == run.fingerprint_for(op, run.size(op));
    let judged = if is_alike { Ok(()) } else { reconcile(run, with, Some(op), frame) };
    if let (Merge::Feeds(fold), Ok(())) = (op.merge, &judged)
        && may_wait(run, op, frame)
        // Nothing else would keep copies that cost no credit from piling up.
        && (frame.header.costs_credit() || !with.queues.starts_with_copy(run.cursor(op).unexpected))
        && let Some(kept) = with.keep_in_place(frame)
    {
        with.queues.push_back(&mut run.cursor_mut(op.index).unexpected, kept);
        run.offer(op, fold, &mut with.ready);
        return Ok(Stepped::Rests);
    }
    let taken = judged.and_then(|()| match run.cursor(op).unexpected.is_empty() {
        true => take(run, with, recv, frame),
        // This frame cannot wait for a fold, so those before it must not either.
        false if op.merge != Merge::None => Ok(Err(Stepped::HasMore)),
        false => Ok(Err(Stepped::Rests)),
    });
    if let Ok(Err(stepped)) = taken {
        return keep(run, with, op, *frame).map(|()| stepped);
    }
    with.links.let_go(frame);
    taken.map(|(Ok(stepped) | Err(stepped))| stepped)
}

#[inline(never)]
fn keep<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    frame: Frame<'_>,
) -> Fallible {
    let kept = with.keep(&frame)?;
    with.queues.push_back(&mut run.cursor_mut(op.index).unexpected, kept);
    Ok(())
}

/// The error of a frame that is for none of the run's recvs.
#[cold]
pub fn refuse<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    frame: Frame<'_>,
) -> Box<Cause> {
    with.links.let_go(&frame);
    reconcile(run, with, None, &frame).err().unwrap_or_else(|| unexpected(run, frame))
}

/// Judges a frame for the recv `op` whose fingerprint may not be the run's.
#[cold]
fn reconcile<T>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: Option<&Op>,
    frame: &Frame<'_>,
) -> Fallible {
    let (ranks, mut theirs) =
        ([run.rank(), frame.header.source() as usize], frame.header.fingerprint());
    let (sent, room) = (theirs.size(), op.map_or(theirs.size(), |op| run.size(op)));
    let is_lenient = with.notices.are_mistakes_tolerated();
    let short = op.filter(|op| {
        is_lenient
            && sent < room
            && op.may_fall_short
            && run.cursor(op).is_at_start()
            && run.lead(op) <= 0
    });
    // With no recv, any op tells whether the call's messages have sizes of their own.
    let (any, size) =
        (op.or(run.program().ops().first()), if short.is_some() { sent } else { room });
    let (ours, mut types) =
        (any.map_or(run.fingerprint(), |it| run.fingerprint_for(it, size)), None);
    if is_lenient {
        (theirs, types) = theirs.with_harmless_type_of(ours);
    }
    if let Some(disagreement) = Disagreement::of_message(ranks, [ours, theirs]) {
        return Err(disagreement.into());
    }
    if let Some(port) = short.map(|op| op.ports[0]) {
        run.places_mut().shorten(port, sent);
    }
    let types = types.filter(|_| ours.size() > 0).map(Difference::Types);
    for difference in short.map(|_| Difference::Sizes([room, sent])).into_iter().chain(types) {
        with.notices.report(Mistake { collective: ours.collective(), ranks, difference });
    }
    Ok(())
}

/// Has the `len` bytes that follow `heading` written straight into their recv's place, if that is where
/// they would be copied. No frame of the same peer comes between, so this stays so.
pub fn land<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    heading: &Frame<'_>,
    len: usize,
) -> Option<()> {
    // SAFETY: no op changes the run's program.
    let ops = (run.is_running() && heading.header.is_piece()).then(|| unsafe { run.ops() })?;
    let op = run.recv_of(ops, heading.peer, &heading.header)?;
    let (port, size, done) = (op.ports[0], run.size(op), run.cursor(op).done);
    let bytes @ [end, _] = [done + len, size];
    let is_awaited = heading.header.fingerprint() == run.fingerprint_for(op, size)
        && run.cursor(op).unexpected.is_empty()
        && end <= size
        && heading.header.is_last() == (end == size)
        && run.cursors().may_reach(op, bytes, None);
    if !is_awaited || Recv::new(ops, op).ready_reduce(run, bytes).is_some() {
        return None;
    }
    let to = run.places_mut().address(port, done..end, &mut with.pool).ok()??;
    // SAFETY: these bytes are within the recv, which cannot finish without them (rule 2).
    unsafe { with.links.transport_mut().land(heading.peer, to.as_ptr()) };
    Some(())
}

/// Takes the next frame that was kept for `op`, if it can by now.
#[inline(never)]
pub fn resume<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, .. }: Recv<'_>,
) -> Fallible<Stepped> {
    let Some(kept) = with.queues.pop_front(&mut run.cursor_mut(op.index).unexpected) else {
        return Ok(Stepped::Rests);
    };
    let taken = take(run, with, recv, &kept.frame());
    if let Ok(Err(stepped)) = taken {
        with.queues.push_front(&mut run.cursor_mut(op.index).unexpected, kept);
        return Ok(stepped);
    }
    with.discard(kept);
    let (Ok(stepped) | Err(stepped)) = taken?;
    match (with.queues.last(run.cursor(op).unexpected), stepped) {
        (None, _) => Ok(stepped),
        (Some(surplus), Stepped::Finished(_)) => Err(unexpected(run, surplus)),
        (Some(_), _) => Ok(Stepped::HasMore),
    }
}

/// Acts on the next frame of the recv `op`, unless its predecessors are not far enough.
fn take<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, .. }: Recv<'_>,
    frame: &Frame<'_>,
) -> Fallible<Took> {
    match frame.header.kind() {
        _ if run.lead(op) > 0 => return Err(unexpected(run, *frame)),
        Kind::Piece => {}
        Kind::Reference if !loans::is_wanted(run, op, frame)? => return Ok(Ok(Stepped::Rests)),
        Kind::Reference => {
            return match with.links.transport_mut().read_bytes(frame.peer) {
                Some(piece) => reads::start(run, with, recv, frame, piece),
                None => loans::take_lent(run, with, recv, frame),
            };
        }
        // A request is cleared once the recv can take all of the message.
        _ if run.lead(op) == 0 => {
            with.links.reply(frame, Kind::ClearToSend, 0);
            return Ok(Ok(Stepped::Rests));
        }
        _ => return Ok(Err(Stepped::Rests)),
    }
    let bytes @ [end, size] = [run.cursor(op).done + frame.len(), run.size(op)];
    if end > size || frame.header.is_last() != (end == size) {
        return Err(unexpected(run, *frame));
    }
    if !run.cursors().may_reach(op, bytes, None) {
        return Ok(Err(Stepped::Rests));
    }
    let reduce = recv.ready_reduce(run, bytes);
    let transport = with.links.transport_mut();
    let is_copy = frame.len() >= PIECE_BYTES && reduce.is_none();
    let began = (is_copy && transport.times_copy(frame.peer)).then(Instant::now);
    // SAFETY: that was just checked.
    unsafe {
        let from = write_if_uncached(run, op, end - frame.len()..end, frame.payload());
        absorb(run, &mut with.pool, op, reduce, from, end - frame.len()..end)?;
    }
    if let Some(began) = began {
        transport.note_copy(frame.peer, began.elapsed(), frame.len());
    }
    run.advance_recv(op, reduce, bytes, &mut with.ready);
    Ok(Ok(Stepped::at(reduce.unwrap_or(op), bytes, 0)))
}

/// Takes the payload of `frame` as the bytes of the recv `op` up to `end`.
///
/// # Safety
/// They are its next, and it and any `reduce` may reach `end`.
#[inline(always)]
pub unsafe fn absorb_piece<T>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    reduce: Option<&Op>,
    frame: &Frame<'_>,
    bytes @ [end, _]: [usize; 2],
) -> Fallible {
    // SAFETY: the caller's promise, and a payload can be read.
    unsafe { absorb(run, &mut with.pool, op, reduce, frame.payload(), end - frame.len()..end)? };
    run.advance_recv(op, reduce, bytes, &mut with.ready);
    Ok(())
}
