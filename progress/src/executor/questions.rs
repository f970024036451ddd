//! Asking a peer how a call stands with it, and answering.
//!
//! A question carries the asker's fingerprint, so ranks that differ find out even if none of the
//! messages that they expect would ever cross. It is answered at once and never kept.

use rondel_transport::Transport;

use super::Executor;
use super::call::Phase;
use super::ending::abort_of;
use super::wire::{CallKey, Envelope, Kind, Message};
use crate::{Fault, Group};

/// How a call stands with a peer. In an answer it is the ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has been asked, and has not answered. As an ordinal, it marks the question.
    Silent,
    /// It has not made the call.
    Absent,
    Running,
    Finished,
    /// It is leaving the job, and makes neither the call nor a later one. This answer and the next have
    /// the peer's own key, since they may come unasked.
    Never,
    /// It is leaving the job, and has never opened the call's stream or has forgotten it.
    Unknown,
}

impl<T: Transport> Executor<T> {
    /// Asks the job rank `peer` about the running call in `slot`.
    pub(super) fn ask(&mut self, slot: u32, peer: usize) {
        let (head, stream) = (self.calls[slot].head, self.calls[slot].key.stream);
        let (key, print, source) = (head.key(), head.fingerprint(), head.source());
        let question = Envelope::new(Kind::Inquiry, key, print, source, Standing::Silent as u32);
        self.workshop.links.tell(peer, question, &stream.to_ne_bytes());
    }

    #[cold]
    pub(super) fn take_inquiry(&mut self, message: &Message<'_>, call: Option<(u32, Phase)>) {
        use Standing::*;
        let running = call.filter(|it| it.1 == Phase::Running).map(|it| it.0);
        let standing = [Silent, Absent, Running, Finished, Never, Unknown];
        match (standing.get(message.envelope.ordinal() as usize), running) {
            _ if self.has_left => {}
            (Some(Silent), _) => self.answer(message, call),
            (Some(&standing @ (Never | Unknown)), _) => {
                self.hear_leaving(message.peer, message.envelope.key(), standing)
            }
            (Some(&standing), Some(slot)) => {
                let last_calls = String::from_utf8_lossy(message.control_bytes()).into_owned();
                self.watch.hear(message.envelope.key(), message.peer, standing, last_calls);
                if standing == Finished {
                    self.fail_if_forsaken(slot, message.peer);
                }
            }
            _ => {}
        }
    }

    fn answer(&mut self, question: &Message<'_>, call: Option<(u32, Phase)>) {
        let (key, theirs) = (question.envelope.key(), question.envelope.fingerprint());
        let (asker, namer) = (question.envelope.source(), self.workshop.namer);
        let stream = self.streams.find(key.stream);
        let (standing, last_calls) = match (call, stream) {
            (Some((slot, phase)), _) => {
                let head = self.calls[slot].head;
                let rank = head.source() as usize;
                let fault = head.fingerprint().contradiction(theirs, rank, asker, namer);
                if let Some(fault) = fault.filter(|_| phase == Phase::Running) {
                    return self.settle(slot, Err(fault));
                }
                (Standing::Running, String::new())
            }
            (None, Some(stream)) if stream.has_made(key) => {
                // Its abort may be slower than this answer, which would then hide the cause.
                if let Some(fault) = self.history.fault_of(key).cloned() {
                    return self.answer_with(question, &stream.group.clone(), &fault);
                }
                let rank = stream.group.rank();
                if let Some(entry) = self.history.find(key).filter(|it| !it.has_failed())
                    && let Some(fault) = entry.print.contradiction(theirs, rank, asker, namer)
                {
                    return self.fail_late(key, entry.print.collective(), fault);
                }
                (Standing::Finished, String::new())
            }
            (None, stream) if self.refusal.is_some() => {
                let standing = if stream.is_some() { Standing::Never } else { Standing::Unknown };
                return self.say_leaving(question.peer, key, standing);
            }
            (None, stream) => {
                // The asker may never hear of the loss itself, and this rank may never make the call.
                if let Some(group) = stream.map(|it| &it.group)
                    && let Some(fault) = (self.watch.dead_member(group).map(Fault::PeerLeft))
                        .or_else(|| self.streams.loss_of(group).cloned())
                {
                    return self.answer_with(question, &group.clone(), &fault);
                }
                (Standing::Absent, self.last_calls(key.stream))
            }
        };
        let key = CallKey { stream: question.words::<1>()[0], ..key };
        let answer = Envelope::control(Kind::Inquiry, key, standing as u32);
        self.workshop.links.tell(question.peer, answer, last_calls.as_bytes());
    }

    /// Fails the asker's call.
    fn answer_with(&mut self, question: &Message<'_>, group: &Group, fault: &Fault) {
        let (source, cause) = match fault {
            Fault::PeerFailed { peer, cause, .. } => (*peer, cause.clone()),
            own => (group.rank(), own.to_string()),
        };
        let (key, collective) =
            (question.envelope.key(), question.envelope.fingerprint().collective());
        let abort = abort_of(key, group, source, collective, fault);
        self.workshop.links.tell(question.peer, abort, cause.as_bytes());
    }

    /// Fails a call that still needs `peer`, which has ended it, and whose frames have all come.
    fn fail_if_forsaken(&mut self, slot: u32, peer: usize) {
        if let Some((_, peer)) = self.step_that_needs(slot, |it| it == peer) {
            let rank = self.calls[slot].head.source();
            let cause = format!(
                "ranks disagree: rank {peer} has ended the call, but rank {rank} has a message \
                 with it yet"
            );
            self.settle(slot, Err(Fault::Disagreement(cause)));
        }
    }
}
