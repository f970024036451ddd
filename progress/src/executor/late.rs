//! Disagreements that come to light after a call has succeeded here.
//!
//! A rank that only sends may finish before anything contradicts it. But a call that has succeeded
//! has had every message that it expects, so one more proves that its ranks differ. The error then
//! waits for the next call on the communicator to end. That call still runs, so peers feel nothing.

use rondel_transport::Transport;

use super::wire::{CallKey, Kind, Message};
use super::{Executor, Stream};
use crate::fingerprint::Fingerprint;
use crate::{Blame, Description, Fault};

impl<T: Transport> Executor<T> {
    /// Acts on a piece, an offer, a reference or an abort for a call that has ended.
    #[cold]
    pub(super) fn take_stale(&mut self, message: &Message<'_>) {
        self.judge_stale(message);
        // Only now, so that a sender that has its credit back has also been told.
        self.workshop.links.let_go(message);
    }

    fn judge_stale(&mut self, message: &Message<'_>) {
        let (envelope, key) = (message.envelope, message.envelope.key());
        let Some(stream) = self.streams.find(key.stream) else { return };
        let entry = self.history.find(key);
        if entry.map_or(stream.may_have_failed(key), |it| it.has_failed()) {
            return;
        }
        let (rank, peer, theirs) = (stream.group.rank(), envelope.source(), envelope.fingerprint());
        let fault = if envelope.kind() == Kind::Abort {
            message.fault()
        } else {
            let namer = self.workshop.namer;
            let difference = entry.and_then(|it| it.print.contradiction(theirs, rank, peer, namer));
            difference.unwrap_or_else(|| {
                Fault::Disagreement(format!(
                    "ranks disagree: rank {rank} has finished with no message {} from rank {peer}, \
                     whose call is {}",
                    envelope.ordinal(),
                    theirs.describe(namer)
                ))
            })
        };
        self.streams.note_if_loss(key, &fault);
        if fault.blame() == Blame::Disagreement {
            self.fail_late(key, entry.map_or(theirs, |it| it.print).collective(), fault);
        }
    }

    /// Uses up the next number of `stream` on a call that something else runs. A rank that makes it
    /// here instead is then found, as if this one had finished.
    pub fn skip(&mut self, stream: Stream, description: &Description, algorithm: u32) {
        let (key, _) = self.streams.next_call(stream);
        self.history.note(key, Fingerprint::new(description, algorithm));
        let Some(mut early) = self.early.remove(&key) else { return };
        while let Some(held) = self.workshop.shelf.pop_front(&mut early) {
            self.take_stale(&held.message());
            held.recycle(&mut self.workshop.pool);
        }
    }

    /// Fails a call that had succeeded, and tells its other ranks.
    pub(super) fn fail_late(
        &mut self,
        key: CallKey,
        collective: rondel_schedule::Collective,
        fault: Fault,
    ) {
        let Some(group) = self.streams.find(key.stream).map(|it| it.group.clone()) else { return };
        let mut failure = self.announce(&group, key, collective, fault);
        if let Some(call) = self.calls.uncollected(key).filter(|it| it.failure.is_none()) {
            call.failure = Some(failure.clone());
            if self.refusal.is_some() {
                self.complain_of_unawaited(&failure);
            }
            return;
        }
        // The receiver of a point-to-point call has the error, and no other call is affected.
        let communicator = group.communicator();
        if group.pair().is_none() && self.unheard.iter().all(|it| it.0 != communicator) {
            failure.had_finished = true;
            self.unheard.push((communicator, *failure));
        }
    }

    /// Gives a call that is ending the failure that its communicator has yet to report, if any.
    #[cold]
    pub(super) fn report_unheard(&mut self, slot: u32) {
        let call = &mut self.calls[slot];
        let Some(group) = call.bound.as_ref().map(|it| &it.group) else { return };
        let position = self.unheard.iter().position(|it| it.0 == group.communicator());
        let may_carry = call.failure.is_none() && !call.is_detached && group.pair().is_none();
        if let Some(position) = position.filter(|_| may_carry) {
            call.failure = Some(Box::new(self.unheard.remove(position).1));
        }
    }
}
