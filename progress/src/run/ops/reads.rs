//! Recvs that take a [loan](super::loans) by reads which finish late, as those of a NIC do.
//!
//! A reference stays first in its recv's queue until all that it has made ready has been asked for,
//! and the last one until that has come. A recv asks only for bytes that it may reach, so it takes each
//! read as it arrives. If one fails, it waits for the others, and then asks for the rest in pieces.

use rondel_transport::Transport;

use super::loans::{ask_for_pieces, bytes_per_turn};
use super::local::{Recv, absorb};
use super::stepped::{Stepped, Took, unexpected};
use crate::error::Fallible;
use crate::header::{Frame, Kind};
use crate::run::cursors::UNBOUNDED;
use crate::run::resources::Resources;
use crate::run::state::Run;

/// So many reads of one recv are out at a time: some travel while one is reduced.
const MOST_OUT: u32 = 4;

/// Starts the next reads through `reference`, for a transport that has room for `piece` bytes of each.
pub fn start<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    Recv { op, fused }: Recv<'_>,
    reference: &Frame<'_>,
    piece: usize,
) -> Fallible<Took> {
    let (readable, size) = (reference.readable(), run.size(op));
    let (ready, reach) = (readable.ready as usize, run.cursors().reach(op, size, None));
    let header = reference.header.replaced_by(Kind::Read, reference.header.fingerprint());
    let mut reads = *run.reads_mut().of(op.index);
    while !reads.has_failed && reads.out < MOST_OUT && reads.asked < ready.min(reach) {
        let (from, limit) = (reads.asked, ready.min(reach));
        let end_within = |run: &Run, most| match limit - from <= most {
            true => limit,
            false => from + run.whole_elements(op, from, most),
        };
        // What is reduced goes through the transport's memory, where it stays in the cache.
        let whole = from..end_within(run, bytes_per_turn(op, size, piece));
        let place = match fused {
            None => run.places_mut().address(op.ports[0], whole.clone(), &mut with.pool)?,
            Some(_) => None,
        };
        let bytes = if place.is_some() { whole } else { from..end_within(run, piece) };
        let (transport, end) = (with.links.transport_mut(), bytes.end);
        // SAFETY: the place is the recv's, which does not finish while a read is out. A call that fails
        // recalls its reads.
        match unsafe { transport.read(reference.peer, readable.reference, bytes, place, header.0) }
        {
            true => (reads.asked, reads.out) = (end, reads.out + 1),
            false => reads.has_failed = true,
        }
    }
    *run.reads_mut().of(op.index) = reads;
    // As with a request, pieces that need no credit must not pile up.
    if reads.has_failed && reads.out == 0 && reach == UNBOUNDED {
        run.reads_mut().end(op.index);
        return Ok(Ok(ask_for_pieces(run, with, op, reference)));
    }
    let is_used_up = !reads.has_failed && reads.asked >= ready && ready < size;
    Ok(if is_used_up { Ok(Stepped::Rests) } else { Err(Stepped::Rests) })
}

/// Takes what the oldest read of a recv has brought, which is nothing if it has failed.
pub fn finish<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv @ Recv { op, .. }: Recv<'_>,
    read: &Frame<'_>,
) -> Fallible<Stepped> {
    let (done, size) = (run.cursor(op).done, run.size(op));
    let bytes @ [end, _] = [done + read.len(), size];
    let reads = run.reads_mut().of(op.index);
    if reads.out == 0 || end > reads.asked {
        return Err(unexpected(run, *read));
    }
    reads.out -= 1;
    // The call must not end with its reply unsent, since nothing might send it then.
    reads.has_failed |= end == done || (end == size && !with.links.can_reply_at_once(read.peer));
    if reads.has_failed {
        return Ok(Stepped::HasMore);
    }
    let reduce = recv.ready_reduce(run, bytes);
    // SAFETY: the recv could reach `end` when it asked, and these bytes are its next.
    unsafe { absorb(run, &mut with.pool, op, reduce, read.payload(), done..end)? };
    if end == size {
        let last = with.queues.pop_front(&mut run.cursor_mut(op.index).unexpected);
        let last = last.expect("the last reference stays in the queue");
        with.links.reply(&last.frame(), Kind::Taken, 0);
        with.discard(last);
        run.reads_mut().end(op.index);
        run.note_reply();
        if let Some(surplus) = with.queues.last(run.cursor(op).unexpected) {
            return Err(unexpected(run, surplus));
        }
    }
    run.advance_recv(op, reduce, bytes, &mut with.ready);
    Ok(Stepped::at(reduce.unwrap_or(op), bytes, size))
}
