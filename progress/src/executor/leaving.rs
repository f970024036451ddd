//! The end of a rank: what it finds left over, and how it leaves, dies or is halted.

use std::collections::BTreeSet;

use rondel_transport::Transport;

use super::Executor;
use super::call::Phase;
use super::parting::Complaint;
use super::questions::Standing;
use super::wire::{CallKey, Envelope, Kind, Message};
use crate::{Blame, Failure, Fault};

/// What a rank knows of its job when it has left.
#[derive(Clone, Debug, Default)]
pub struct Farewell {
    /// A disagreement in a call that had succeeded here, which no later call has reported.
    pub unheard: Option<Failure>,
    /// Anything else that keeps the job from having ended well.
    pub complaint: Option<Complaint>,
    has_failed_calls: bool,
    has_reported_absence: bool,
}

impl Farewell {
    /// Whether a call on this rank has returned an error that may be all that `complaint` is about.
    pub fn accounts_for(&self, complaint: &Complaint) -> bool {
        match complaint.fault.blame() {
            Blame::Disagreement => self.has_reported_absence,
            _ => self.has_failed_calls,
        }
    }
}

/// Whether a call may fail so because some rank has not made it.
pub fn suggests_absence(fault: &Fault) -> bool {
    fault.blame() != Blame::Other || *fault == Fault::ShutDown
}

fn skipping(skipper: usize, maker: usize, call: &str) -> String {
    format!(
        "ranks disagree on the calls that they made: rank {skipper} has no counterpart to this one \
         of rank {maker}: {call}"
    )
}

impl<T: Transport> Executor<T> {
    /// Refuses all calls from now on, and tells the ranks that ask so. Pending calls go on.
    pub fn begin_leaving(&mut self) {
        self.refusal.get_or_insert(Fault::ShutDown);
    }

    /// Deals with what has come for calls that this rank never made, and returns all credit. It is
    /// leaving, and none of its calls is pending.
    pub fn settle_accounts(&mut self) {
        let mut leftovers: Vec<_> = self.early.drain().collect();
        leftovers.sort_by_key(|it| it.0.number);
        let mut told = BTreeSet::new();
        for (key, mut frames) in leftovers {
            while let Some(held) = self.workshop.shelf.pop_front(&mut frames) {
                let message = held.message();
                self.judge_leftover(&message);
                if message.envelope.kind() != Kind::Abort && told.insert((message.peer, key.stream))
                {
                    self.say_leaving(message.peer, key, Standing::Never);
                }
                self.workshop.discard(held);
            }
        }
        self.workshop.links.return_all_credit();
    }

    fn judge_leftover(&mut self, message: &Message<'_>) {
        let (own, key) = (self.workshop.links.transport.rank(), message.envelope.key());
        let print = message.envelope.fingerprint();
        let abort = (message.envelope.kind() == Kind::Abort).then(|| message.fault());
        match abort {
            // This rank may well have made that call, on a stream that it has since forgotten.
            Some(fault) if fault.blame() == Blame::Disagreement => {
                let (collective, number) = (print.collective(), key.number);
                let failure = Failure {
                    rank: own,
                    pair: None,
                    collective,
                    number,
                    fault,
                    had_finished: true,
                };
                self.unheard.push((key.stream, failure));
            }
            abort => {
                let call = match print.collective() {
                    // A send looks the same on the wire.
                    it if it.has_neighbors() => "a send, a recv or a neighbor call".to_owned(),
                    _ => print.describe(self.workshop.namer),
                };
                let text = skipping(own, message.peer, &format!("{call} (call {})", key.number));
                // A call that was refused has sent nothing, and its own rank has had the error.
                let refusal = abort.filter(|it| !suggests_absence(it));
                self.parting
                    .complain(refusal.unwrap_or(Fault::Disagreement(text.clone())), || text);
            }
        }
    }

    /// Tells `peer` that the call with this rank's own `key` stands so, for good.
    pub(super) fn say_leaving(&mut self, peer: usize, key: CallKey, standing: Standing) {
        self.workshop.links.tell(peer, Envelope::control(Kind::Inquiry, key, standing as u32), &[]);
    }

    /// Fails the calls that wait in vain for `peer`, which has said so.
    pub(super) fn hear_leaving(&mut self, peer: usize, theirs: CallKey, standing: Standing) {
        if standing == Standing::Never {
            let other_end = theirs.flipped(1);
            let key = if self.pair_of(other_end).is_some() { other_end } else { theirs };
            self.complain_of_skipping(peer, key);
        }
        for slot in self.calls.listed_slots() {
            let (call, named) = (&self.calls[slot], self.calls[slot].head.key());
            if call.phase != Phase::Running || named.stream != theirs.stream {
                continue;
            }
            let (key, rank) = (call.key, call.bound().group.rank_of(peer));
            let is_in_vain = match standing {
                Standing::Never => named.number >= theirs.number,
                _ => named == theirs && self.step_that_needs(slot, |it| it == peer).is_some(),
            };
            if let Some(rank) = rank.filter(|_| is_in_vain) {
                self.complain_of_skipping(peer, key);
                self.settle(slot, Err(Fault::PeerLeft(rank)));
            } else if named == theirs {
                self.watch.hear(key, peer, Standing::Finished, String::new());
            }
        }
    }

    fn complain_of_skipping(&mut self, skipper: usize, key: CallKey) {
        let text = skipping(skipper, self.workshop.links.transport.rank(), &self.name_of_call(key));
        self.parting.complain(Fault::Disagreement(text.clone()), || text);
    }

    /// Goes on parting, once the accounts are settled. Gives a rank of the job that it has to wait for,
    /// and is worth calling again after any frame or departure.
    pub fn part(&mut self) -> Option<usize> {
        self.parting.advance(&mut self.workshop.links)
    }

    /// Stops parting. If `overdue` is given, it says why that is an error.
    pub fn give_up_parting(&mut self, overdue: Option<String>) {
        if let Some(text) = overdue {
            self.parting.complain(Fault::TimedOut(text.clone()), || text);
        }
        self.parting.give_up(&mut self.workshop.links);
    }

    /// Fails every call that is still running.
    pub fn fail_pending_calls(&mut self) {
        for slot in self.calls.listed_slots() {
            if self.calls[slot].phase == Phase::Running {
                self.settle(slot, Err(Fault::ShutDown));
            }
        }
    }

    /// Complains of the calls that have failed and are still to be collected.
    pub fn complain_of_uncollected(&mut self) {
        let failures: Vec<_> = self.calls.ended().filter_map(|it| it.failure.clone()).collect();
        failures.iter().for_each(|failure| self.complain_of_unawaited(failure));
    }

    pub(super) fn complain_of_unawaited(&mut self, failure: &Failure) {
        let text = || format!("a call that nobody waited for has failed: {failure}");
        self.parting.complain(failure.fault.clone(), text);
    }

    /// Fails every call that is still running, and all later ones, and leaves the job.
    pub fn leave(&mut self) {
        self.begin_leaving();
        self.fail_pending_calls();
        self.has_left = true;
        self.workshop.links.transport.leave();
    }

    /// Leaves as a rank that is killed does, with no word to its peers.
    pub fn die(&mut self) {
        self.has_left = true;
        self.workshop.links.transport.announce_death();
        self.leave();
    }

    /// Ends every call after a panic, which may have left anything half done. It must not be turned
    /// again.
    #[cfg_attr(loom, expect(dead_code, reason = "loom's mutex has no last rites"))]
    pub(crate) fn halt(&mut self) {
        (self.refusal, self.has_left) = (Some(Fault::EnginePanicked), true);
        self.parting.complain(Fault::EnginePanicked, || Fault::EnginePanicked.to_string());
        // Its callers take their buffers back, so nothing else may go on using them.
        self.workshop.links.transport.announce_death();
        self.workshop.transfers.wait_for_all();
        self.workshop.links.congested.clear();
        self.workshop.ready.clear();
        for call in self.calls.unlist_all() {
            call.phase = Phase::Ended;
            let Some(bound) = &call.bound else { continue };
            let (group, collective) = (&bound.group, bound.description.collective);
            let failure = Failure::new(group, collective, call.key.number, Fault::EnginePanicked);
            call.failure = Some(Box::new(failure));
            self.notices.extend(call.waker.take().map(super::Notice::Wake));
        }
        self.ended += 1;
        self.workshop.links.transport.leave();
        self.workshop.links.transport.abandon();
    }

    /// What there is to say so far. A failure of a call is said only once.
    pub fn farewell(&mut self) -> Farewell {
        Farewell {
            unheard: std::mem::take(&mut self.unheard).into_iter().next().map(|it| it.1),
            complaint: self.parting.complaint().cloned(),
            has_failed_calls: self.has_failed_calls(),
            has_reported_absence: self.absences > 0,
        }
    }
}
