//! Taking a frame to the call that it is for, or keeping it until this rank makes that call.

use rondel_transport::Transport;

use super::calls::Calls;
use super::ops::{deliver, deliver_expected, land, take_read, take_reply};
use super::pairs::Meeting;
use super::resources::Resources;
use super::state::Run;
use super::unexpected::{Kept, Queue};
use crate::error::{Cause, Fallible};

use crate::header::{CallKey, Frame, Kind, Role};

/// Takes `frame` if it is all of the message that the newest call expects next, and says whether it was.
#[inline(always)]
pub fn dispatch_expected<T: Transport>(calls: &mut Calls<T>, frame: &Frame<'_>) -> bool {
    calls.advance(
        calls.matcher().newest(),
        #[inline(always)]
        |run, with| deliver_expected(run, with, frame),
    )
}

/// Says whether it has dealt with `frame`. If not, it is for the rank's health or its
/// call has ended, and the caller lets go of it.
pub fn dispatch<T: Transport>(calls: &mut Calls<T>, frame: &Frame<'_>) -> bool {
    let (kind, key) = (frame.header.kind(), frame.key());
    match kind {
        _ if calls.links().is_gone(frame.peer) => return true,
        Kind::Question | Kind::Answer | Kind::Leaving | Kind::News | Kind::Vote => return false,
        Kind::Read => {}
        _ if key.role() == Role::Recv => meet(calls, frame),
        _ => {}
    }
    let (table, matcher, with) = calls.parts();
    match (kind, matcher.find(key).map(|slot| (slot, &mut table[slot]))) {
        (Kind::Credit, _) => with.links.take_credit(frame),
        (Kind::Read, Some((slot, run))) if run.is_running() => {
            let result = take_read(run, with, frame);
            calls.settle(slot, result);
        }
        (Kind::Read, _) => {}
        (_, None) if matcher.streams().discards(key.stream) => {
            with.discard_all(matcher.forget_early(key));
            with.links.turn_down(frame);
        }
        (Kind::Announcement, _) => {}
        _ if key.role() == Role::Posted => {
            let ahead = frame.header.fingerprint().size();
            frame.cause().into_iter().for_each(|cause| matcher.pairs().doom(key, ahead, cause));
        }
        (_, Some((slot, run))) if run.is_running() && !is_for_later(run, frame) => {
            let result = feed(run, with, frame);
            calls.settle(slot, result);
        }
        (Kind::ClearToSend | Kind::Taken, _) => {}
        (_, Some((_, run))) if !run.is_running() => with.links.turn_down(frame),
        (_, None) if matcher.has_made(key) => return false,
        _ => {
            let kept = with.keep(frame).unwrap_or_else(|_| Kept::lost(frame));
            with.queues.push_back(matcher.early(key), kept);
        }
    }
    true
}

/// If `frame` is the first of a send, gives that the oldest recv that waits for it.
fn meet<T: Transport>(calls: &mut Calls<T>, frame: &Frame<'_>) {
    let ((table, matcher, with), key) = (calls.parts(), frame.key());
    match matcher.pairs().hear(key) {
        None => {}
        Some(Meeting::Nothing) => _ = matcher.early(key),
        Some(Meeting::Recv(posted)) => {
            let Some(slot) = matcher.find(posted) else { return };
            let run = &mut table[slot];
            matcher.remove(run);
            run.name(key, run.communicator(), run.timeout_ms());
            matcher.insert(run);
        }
        Some(Meeting::Failed(cause)) => {
            let rank = matcher.streams().find(key.stream).map_or(0, |it| it.group().rank());
            with.links.abort(frame, rank, &cause);
        }
    }
}

fn is_for_later(run: &Run, frame: &Frame<'_>) -> bool {
    run.has_sequel()
        && matches!(frame.header.kind(), Kind::Piece | Kind::RequestToSend | Kind::Reference)
        && frame.header.fingerprint().follows(run.fingerprint())
}

#[inline(never)]
fn feed<T: Transport>(run: &mut Run, with: &mut Resources<T>, frame: &Frame<'_>) -> Fallible {
    match frame.header.kind() {
        Kind::Piece | Kind::RequestToSend | Kind::Reference => deliver(run, with, frame),
        Kind::ClearToSend | Kind::Taken => take_reply(run, with, frame),
        _ => frame.cause().map_or(Ok(()), |cause| Err(Box::new(cause))),
    }
}

/// Hands a run that has just started the frames that came before it.
pub fn catch_up<T: Transport>(calls: &mut Calls<T>, slot: u32) -> Fallible {
    let (table, matcher, with) = calls.parts();
    let (run, mut later, mut result) = (&mut table[slot], Queue::default(), Ok(()));
    let mut early = matcher.take_early(run.key());
    while let Some(kept) = with.queues.pop_front(&mut early) {
        if result.is_err() {
            with.discard(kept);
        } else if is_for_later(run, &kept.frame()) {
            with.queues.push_back(&mut later, kept);
        } else {
            result = with.deliver_kept(kept, |with, frame| feed(run, with, frame));
        }
    }
    if !later.is_empty() {
        *matcher.early(run.key()) = later;
    }
    result
}

/// Has the `len` bytes that follow `heading` written straight to their place, if they can be.
#[inline(never)]
pub fn prepare_landing<T: Transport>(calls: &mut Calls<T>, heading: Frame<'_>, len: usize) {
    if heading.key().role() == Role::Recv && heading.header.is_piece() {
        meet(calls, &heading);
    }
    let (table, matcher, with) = calls.parts();
    if let Some(slot) = matcher.find(heading.key()) {
        land(&mut table[slot], with, &heading, len);
    }
}

/// Shows `judge` each frame that has come for the call with this key, and lets go of it.
pub fn take_early<T: Transport>(
    calls: &mut Calls<T>,
    key: CallKey,
    mut judge: impl FnMut(&mut Calls<T>, &Frame<'_>),
) {
    let mut early = calls.parts().1.take_early(key);
    while let Some(kept) = calls.parts().2.queues.pop_front(&mut early) {
        judge(calls, &kept.frame());
        calls.links_mut().turn_down(&kept.frame());
        calls.parts().2.recycle(kept);
    }
}

/// Drops what has come for calls that this rank has not made, on the streams that discard their frames.
pub fn discard_early<T: Transport>(calls: &mut Calls<T>) {
    for key in calls.matcher().early_keys() {
        if calls.matcher().streams().discards(key.stream) && calls.find(key).is_none() {
            take_early(calls, key, |_, _| ());
            calls.parts().1.forget_early(key);
        }
    }
}

/// The keys of the calls that frames have come for, those of each stream in order. Also takes the sends
/// that this rank has not made and whose recvs have failed.
pub fn take_leftovers<T: Transport>(calls: &mut Calls<T>) -> (Vec<CallKey>, Vec<(CallKey, Cause)>) {
    let matcher = calls.parts().1;
    (matcher.early_keys(), matcher.pairs().take_leftovers().collect())
}
