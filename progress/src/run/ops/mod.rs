//! The interpreter. Every op works a piece at a time; a short one's first piece is its last.

mod compute;
mod fold;
mod loans;
mod local;
mod reads;
mod recv;
mod send;
mod stepped;
mod transfers;

use rondel_transport::{INLINE_PAYLOAD, Transport};

use super::resources::Resources;
use super::state::Run;
use crate::error::Fallible;
use crate::header::Frame;
use crate::program::{Action, Merge, Op, PIECE_BYTES};
pub use compute::{STEP_PIECE_BYTES, finish_piece};
pub use loans::withdraw_loans;
use local::Recv;
pub use recv::land;
use stepped::{Stepped, unexpected};

/// Does a piece of `op`, and goes down its chain for as long as ops finish. With `is_first`, a send
/// goes ahead of those that wait for the same peer.
#[inline(never)]
pub fn run_chain<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: u32,
    is_first: bool,
) -> Fallible {
    // SAFETY: no op changes the run's program.
    let (ops, mut is_first) = (unsafe { run.ops() }, is_first);
    let mut op = &ops[op as usize];
    loop {
        let (size, may_begin) = (run.size(op), run.cursors().may_begin(op));
        let last = match op.action {
            Action::Send if may_begin && send_if_short(run, with, op) => op,
            Action::Copy | Action::Reduce
                if may_begin && size <= PIECE_BYTES && with.recorder.is_none() =>
            {
                // SAFETY: that was just checked.
                unsafe { local::do_piece(run, with, op, 0..size, size)? };
                op
            }
            _ => match step(run, with, ops, op, is_first)? {
                Some(last) => last,
                None => return Ok(()),
            },
        };
        if last.next.is_none() {
            return Ok(());
        }
        (op, is_first) = (&ops[last.index as usize + 1], false);
    }
}

/// The same for each op that waits for nothing, in a run that is starting.
#[inline(always)]
pub fn run_roots<T: Transport>(run: &mut Run, with: &mut Resources<T>) -> Fallible {
    // SAFETY: no op changes the run's program.
    let (ops, mut next) = (unsafe { run.ops() }, run.program().first_root());
    while let Some(root) = ops.get(next as usize) {
        match root.action == Action::Send && send_if_short(run, with, root) {
            true => go_on_after(run, with, root)?,
            false => run_chain(run, with, next, false)?,
        }
        next = root.next_root;
    }
    Ok(())
}

/// Sends all of `op`, which waits for no other and has yet to begin, if its first piece is its last.
#[inline(always)]
fn send_if_short<T: Transport>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> bool {
    let (size, peer) = (run.size(op), op.peer as usize);
    let Some(from) = run.places().start(op.ports[0]) else { return false };
    with.recorder.is_none()
        && !with.links.is_congested(peer)
        && (size <= INLINE_PAYLOAD || (op.merge == Merge::None && size <= with.links.transport_mut().piece_bytes(peer)))
        // SAFETY: that was just checked.
        && unsafe { send::post(run, with, op, from, [0, size, size], false) }.is_ok()
}

/// Does the next piece of `op`, whatever that is. Gives the op that has finished, if one has.
#[inline(never)]
fn step<'a, T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    ops: &'a [Op],
    op: &'a Op,
    is_first: bool,
) -> Fallible<Option<&'a Op>> {
    let stepped = recorded(run, with, op, |run, with| match op.action {
        Action::Send => send::send(run, with, op, is_first),
        Action::Recv => recv::resume(run, with, Recv::new(ops, op)),
        Action::Reduce | Action::Copy => local::work(run, with, op),
        Action::Fold => match op.merge {
            // SAFETY: no op changes the run's program.
            Merge::Fold(number) => fold::work(run, with, ops, (op, unsafe { run.fold(number) })),
            _ => unreachable!("bind gives a fold its number"),
        },
        Action::Download | Action::Upload => transfers::transfer(run, with, op),
        Action::Compute => compute::work(run, with, op),
    })?;
    Ok(follow(run, with, op, stepped, is_first).map(|last| &ops[last as usize]))
}

/// Takes `frame` if it is all of the message that `run` expects next.
#[inline(always)]
pub fn deliver_expected<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    frame: &Frame<'_>,
) -> Option<Fallible> {
    // SAFETY: no op changes the run's program.
    let ops = unsafe { run.ops() };
    let op = run.expected(ops)?;
    if !frame.header.names(run.key()) || op.peer as usize != frame.peer {
        return None;
    }
    deliver_if_short(run, with, ops, op, frame)
}

/// Takes `frame` if it is both the first piece of the recv `op` and its last.
#[inline(always)]
fn deliver_if_short<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    ops: &[Op],
    op: &Op,
    frame: &Frame<'_>,
) -> Option<Fallible> {
    let size = frame.len();
    let is_short = frame.header.ends(op.route)
        && frame.header.fingerprint() == run.fingerprint_for(op, size)
        && size == run.size(op)
        && run.cursors().may_begin(op)
        && (size <= INLINE_PAYLOAD || op.merge == Merge::None)
        && with.recorder.is_none();
    if !is_short {
        return None;
    }
    with.links.owe(frame.peer, size);
    // SAFETY: that was just checked; a reduce that lacks one predecessor waits for this recv alone.
    let (absorbed, last) = unsafe {
        match ops.get(op.fused_with as usize) {
            Some(reduce) if run.lead(reduce) == -1 => {
                (recv::absorb_piece(run, with, op, Some(reduce), frame, [size; 2]), reduce)
            }
            _ => (recv::absorb_piece(run, with, op, None, frame, [size; 2]), op),
        }
    };
    Some(match absorbed {
        Ok(()) => go_on_after(run, with, last),
        Err(cause) => Err(cause),
    })
}

/// Hands a piece, a request to send or a reference to its run.
pub fn deliver<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    frame: &Frame<'_>,
) -> Fallible {
    // SAFETY: no op changes the run's program.
    let ops = unsafe { run.ops() };
    let Some(op) = run.recv_of(ops, frame.peer, &frame.header) else {
        return Err(recv::refuse(run, with, *frame));
    };
    deliver_if_short(run, with, ops, op, frame).unwrap_or_else(|| {
        let stepped = recorded(run, with, op, |run, with| {
            recv::deliver(run, with, Recv::new(ops, op), frame)
        })?;
        follow(run, with, op, stepped, false)
            .map_or(Ok(()), |last| go_on_after(run, with, &ops[last as usize]))
    })
}

/// Hands what a read has brought to its recv.
#[inline(never)]
pub fn take_read<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    read: &Frame<'_>,
) -> Fallible {
    // SAFETY: no op changes the run's program.
    let ops = unsafe { run.ops() };
    let Some(op) = run.recv_of(ops, read.peer, &read.header) else {
        return Err(unexpected(run, *read));
    };
    let stepped =
        recorded(run, with, op, |run, with| reads::finish(run, with, Recv::new(ops, op), read))?;
    follow(run, with, op, stepped, false)
        .map_or(Ok(()), |last| go_on_after(run, with, &ops[last as usize]))
}

#[inline(always)]
fn go_on_after<T: Transport>(run: &mut Run, with: &mut Resources<T>, finished: &Op) -> Fallible {
    if finished.next.is_some() { run_chain(run, with, finished.index + 1, false) } else { Ok(()) }
}

/// Takes a receiver's clearance of a send, or its word that it has read what was lent.
pub fn take_reply<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    reply: &Frame<'_>,
) -> Fallible {
    // SAFETY: no op changes the run's program.
    let op = unsafe { run.ops() }.get(reply.header.ordinal() as usize);
    // A reference that was declined gets two replies, and the call may have moved on between them.
    let is_of_its_stage = reply.header.fingerprint().stage() == run.fingerprint().stage();
    let is_its =
        |it: &&Op| is_of_its_stage && it.action == Action::Send && it.peer as usize == reply.peer;
    let Some(op) = op.filter(is_its) else { return Ok(()) };
    let stepped = recorded(run, with, op, |run, with| send::take_reply(run, with, op, reply));
    stepped
        .and_then(|it| follow(run, with, op, it, false))
        .map_or(Ok(()), |_| go_on_after(run, with, op))
}

/// Gives an op what it wants, and names the one that has finished, if any.
fn follow<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    stepped: Stepped,
    is_first: bool,
) -> Option<u32> {
    match stepped {
        Stepped::Finished(last) => return Some(last),
        Stepped::Rests => {}
        _ if std::mem::replace(&mut run.cursor_mut(op.index).is_queued, true) => {}
        Stepped::HasMore => with.ready.push_back(run.refer_to(op)),
        Stepped::Blocked => with.links.wait_for_room(op.peer as usize, run.refer_to(op), is_first),
    }
    None
}

#[inline(always)]
fn recorded<T, R>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    work: impl FnOnce(&mut Run, &mut Resources<T>) -> R,
) -> R {
    if let Some(recorder) = &mut with.recorder {
        recorder.begin_work(run, op);
    }
    let result = work(run, with);
    if let Some(recorder) = &mut with.recorder {
        recorder.end_work(run);
    }
    result
}
