//! Sends: pieces packed straight into the transport's room.

use std::ptr::NonNull;

use rondel_transport::{Name, Room, Transport};

use super::loans;
use super::stepped::Stepped;
use crate::error::Fallible;
use crate::header::{Frame, Header, Kind};
use crate::program::{Merge, Op};
use crate::run::cursors::{Cursor, Flow};
use crate::run::links::Lack;
use crate::run::resources::Resources;
use crate::run::state::Run;

/// Credit that has come over a network lies unread until a turn takes it. So a send that lacks credit lets
/// so many go by, before it spends a round trip on asking.
const TURNS_BEFORE_ASKING: u8 = 4;

/// Sends the next piece of `op`, if there is one.
pub fn send<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    is_first: bool,
) -> Fallible<Stepped> {
    let (peer, size, Cursor { done, flow, lacks, .. }) =
        (op.peer as usize, run.size(op), *run.cursor(op));
    let reach = run.cursors().reach(op, size, None);
    let is_cleared = match flow {
        Flow::Open => false,
        Flow::Cleared => true,
        Flow::Lent => return Ok(loans::tell_of_loan(run, with, op, reach)),
        Flow::Requested | Flow::Computing => return Ok(Stepped::Rests),
    };
    if reach <= done {
        return Ok(Stepped::Rests);
    }
    if with.links.is_congested(peer) && !is_first {
        return Ok(Stepped::Blocked);
    }
    let limit = reach.min(size);
    let mut len = limit - done;
    let piece = with.links.transport_mut().piece_bytes(peer);
    if size > piece {
        if done == 0 && !is_cleared && loans::lend(run, with, op).is_some() {
            return Ok(loans::tell_of_loan(run, with, op, reach));
        }
        let most = with.links.transport_mut().long_piece_bytes(peer, run.affordable_piece(size));
        len = if len <= most.max(piece) { len } else { run.whole_elements(op, done, most) };
    }
    let end = done + len;
    // It may take scratch, and so comes before anything that cannot be undone.
    let from = run.places_mut().address(op.ports[0], done..end, &mut with.pool)?;
    // SAFETY: `end` is within the op's size, and room is reserved for `len` bytes.
    let posted = unsafe {
        match (from, name_of(run, op, [done, end])) {
            (Some(from), None) => post(run, with, op, from, [done, end, size], is_cleared),
            (_, name) => match with.links.reserve(peer, len, name, is_cleared) {
                Ok(Room { start, is_filled }) => {
                    match from {
                        _ if is_filled => {}
                        Some(from) => {
                            with.links.transport_mut().fill(peer, start, from.as_ptr(), len)
                        }
                        None => {
                            run.places_mut().read(op.ports[0], done..end, start, &mut with.pool)?
                        }
                    }
                    let header = header_of(run, op, [end, size], is_cleared);
                    with.links.transport_mut().post(peer, &header.0, len);
                    run.advance(op, [end, size], &mut with.ready);
                    Ok(())
                }
                Err(lack) => Err(lack),
            },
        }
    };
    run.cursor_mut(op.index).lacks = if let Err(Lack::Credit) = posted { lacks + 1 } else { 0 };
    Ok(match posted {
        Ok(()) => Stepped::at(op, [end, size], limit),
        Err(Lack::Room) => Stepped::Blocked,
        Err(Lack::Credit)
            if lacks < TURNS_BEFORE_ASKING && with.links.transport().has_network() =>
        {
            Stepped::HasMore
        }
        Err(Lack::Credit) => request(run, with, op),
    })
}

/// That of some `bytes` of a send that shares its write. The stages of a call differ in their programs.
fn name_of(run: &Run, op: &Op, bytes: [usize; 2]) -> Option<Name> {
    let Merge::Write(first) = op.merge else { return None };
    let step = (run.program().number() as u64) << 32 | u64::from(first);
    Some(Name { message: [run.ticket().serial(), step], bytes })
}

#[inline(always)]
fn header_of(run: &Run, op: &Op, [end, size]: [usize; 2], is_cleared: bool) -> Header {
    Header::of_piece(run.key(), run.fingerprint_for(op, size), op.route)
        .with_flags(end == size, is_cleared)
}

/// Sends the bytes of `op` from `done` to `end`, which lie at `from`.
///
/// # Safety
/// They are its next, it may reach `end`, and they are no more than a piece.
#[inline(always)]
pub unsafe fn post<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    from: NonNull<u8>,
    [done, end, size]: [usize; 3],
    is_cleared: bool,
) -> Result<(), Lack> {
    let header = header_of(run, op, [end, size], is_cleared);
    // SAFETY: the caller's promise.
    unsafe { with.links.send(op.peer as usize, header, from.as_ptr(), end - done, is_cleared)? };
    run.advance(op, [end, size], &mut with.ready);
    Ok(())
}

#[cold]
fn request<T: Transport>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Stepped {
    run.cursor_mut(op.index).flow = Flow::Requested;
    let header = run.header(Kind::RequestToSend, op);
    with.links.tell(op.peer as usize, header, &u64::from(op.index).to_ne_bytes());
    Stepped::Rests
}

/// Gives `None` if the send `op` expects no such reply.
pub fn take_reply<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    reply: &Frame<'_>,
) -> Option<Stepped> {
    let size = run.size(op);
    match (reply.header.kind(), run.cursor(op).flow) {
        (Kind::ClearToSend, Flow::Requested) => {}
        (Kind::ClearToSend, Flow::Lent) => {
            let taken = reply.words::<1>()[0] as usize;
            (taken < size.max(1)).then(|| loans::end_loan(run, with, op, taken))??;
            run.cursor_mut(op.index).done = taken;
        }
        (Kind::Taken, Flow::Lent) => {
            loans::end_loan(run, with, op, size)?;
            run.advance(op, [size; 2], &mut with.ready);
            return Some(Stepped::Finished(op.index));
        }
        _ => return None,
    }
    run.cursor_mut(op.index).flow = Flow::Cleared;
    Some(Stepped::HasMore)
}
