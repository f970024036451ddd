//! How calls end: by finishing, by failing, or by being refused at the start.
//!
//! A rank on which a call fails tells all others of its group, so that none waits for ever. It may
//! leave before it has reached them all, so each that hears also tells those that wait for it.

use std::collections::BTreeSet;

use rondel_schedule::Collective;
use rondel_transport::Transport;

use super::call::Phase;
use super::leaving::suggests_absence;
use super::wire::{CallKey, Envelope, Kind};
use super::{Executor, Notice, Stream};
use crate::fingerprint::Fingerprint;
use crate::{Blame, Failure, Fault, Group};

pub fn abort_of(
    key: CallKey,
    group: &Group,
    source: usize,
    collective: Collective,
    fault: &Fault,
) -> Envelope {
    let theirs = key.flipped(group.stream_flip());
    Envelope::new(
        Kind::Abort,
        theirs,
        Fingerprint::bare(collective),
        source as u32,
        fault.blame() as u32,
    )
}

impl<T: Transport> Executor<T> {
    /// Ends the call in `slot` if `result` is a fault or its last step has finished.
    #[inline]
    pub(super) fn settle(&mut self, slot: u32, result: Result<(), Fault>) {
        match result {
            Err(fault) => self.fail(slot, fault),
            Ok(()) if self.calls[slot].unfinished == 0 => self.complete(slot),
            Ok(()) => {}
        }
    }

    /// Acts on the last step of a plan having finished.
    #[inline(always)]
    pub(super) fn complete(&mut self, slot: u32) {
        if self.calls[slot].sequel.is_some() { self.continue_chain(slot) } else { self.end(slot) }
    }

    #[inline(always)]
    pub(super) fn end(&mut self, slot: u32) {
        self.calls.unlist(slot);
        self.ended += 1;
        if !self.unheard.is_empty() {
            self.report_unheard(slot);
        }
        let call = &mut self.calls[slot];
        call.phase = Phase::Ended;
        self.workshop.note_end(call);
        call.binding.give_back_scratch(&mut self.workshop.pool);
        if call.waker.is_some() || call.is_detached {
            self.give_notice(slot);
        }
    }

    #[cold]
    pub(super) fn give_notice(&mut self, slot: u32) {
        let call = &mut self.calls[slot];
        self.notices.extend(call.waker.take().map(Notice::Wake));
        if std::mem::take(&mut call.is_detached) {
            let (cargo, failure) = (call.cargo.take_to_drop(), call.failure.take());
            self.calls.release(slot);
            if let Some(failure) = &failure {
                self.absences -= usize::from(suggests_absence(&failure.fault));
                self.complain_of_unawaited(failure);
            }
            self.notices.push(Notice::Orphan(cargo, failure));
        }
    }

    #[cold]
    fn fail(&mut self, slot: u32, fault: Fault) {
        let bound = self.calls[slot].bound();
        self.fail_as(slot, &bound.group.clone(), bound.description.collective, fault);
    }

    #[cold]
    pub(super) fn fail_as(
        &mut self,
        slot: u32,
        group: &Group,
        collective: Collective,
        fault: Fault,
    ) {
        let call = &mut self.calls[slot];
        self.workshop.withdraw_loans(call);
        for task in &mut call.tasks {
            if task.is_open_message() {
                self.workshop.links.transport.recall(task.peer as usize);
            }
            while let Some(held) = self.workshop.shelf.pop_front(&mut task.mark.early) {
                self.workshop.discard(held);
            }
        }
        call.phase = Phase::Draining;
        let key = call.key;
        if let Fault::PeerFailed { peer: source, cause, .. } = &fault {
            let abort = abort_of(key, group, *source, collective, &fault);
            let open = call.tasks.iter().filter(|it| it.is_open_message());
            let waiting: BTreeSet<_> = match call.sequel {
                // Any rank may be waiting for this one in a later plan.
                Some(_) => group.others().collect(),
                None => open.map(|it| it.peer as usize).collect(),
            };
            for peer in waiting {
                self.workshop.links.tell(peer, abort, cause.as_bytes());
            }
        }
        self.calls[slot].failure = Some(self.announce(group, key, collective, fault));
        self.end_if_drained(slot);
    }

    pub(super) fn end_if_drained(&mut self, slot: u32) {
        if !self.workshop.transfers.has_flights_of(slot) {
            self.end(slot);
        }
    }

    /// Drops what came early for a failed call, and tells the others unless the fault was theirs.
    pub(super) fn announce(
        &mut self,
        group: &Group,
        key: CallKey,
        collective: Collective,
        fault: Fault,
    ) -> Box<Failure> {
        self.streams.note_failure(key);
        self.streams.note_if_loss(key, &fault);
        self.history.note_failure(key, &fault);
        self.absences += usize::from(suggests_absence(&fault));
        let mut early = self.early.remove(&key).unwrap_or_default();
        while let Some(held) = self.workshop.shelf.pop_front(&mut early) {
            self.workshop.discard(held);
        }
        if !matches!(fault, Fault::PeerFailed { .. }) && !self.has_left {
            let abort = abort_of(key, group, group.rank(), collective, &fault);
            let cause = fault.to_string();
            group.others().for_each(|peer| self.workshop.links.tell(peer, abort, cause.as_bytes()));
            self.workshop.links.transport.flush();
        }
        let failure = Box::new(Failure::new(group, collective, key.number, fault));
        if matches!(failure.fault.blame(), Blame::PeerLeft | Blame::Unreachable) {
            let text = || format!("a call has lost one of its ranks: {failure}");
            self.parting.complain(failure.fault.clone(), text);
        }
        failure
    }

    /// Uses up the next call number of `stream` on a call that sends no data, and tells the peers.
    #[cold]
    pub fn refuse(&mut self, stream: Stream, collective: Collective, fault: Fault) -> Box<Failure> {
        let (key, _) = self.streams.next_call(stream);
        self.refuse_numbered(stream, key, collective, fault)
    }

    #[cold]
    pub(super) fn refuse_numbered(
        &mut self,
        stream: Stream,
        key: CallKey,
        collective: Collective,
        fault: Fault,
    ) -> Box<Failure> {
        let group = self.streams.group(stream).clone();
        self.history.note(key, Fingerprint::bare(collective));
        self.workshop.note_refusal(key, &group, collective, &fault);
        self.announce(&group, key, collective, fault)
    }

    #[cold]
    pub(super) fn note_departure(&mut self, peer: usize) {
        let links = &self.workshop.links;
        let (own, has_died) = (links.transport.rank(), links.transport.has_died(peer));
        if has_died {
            self.watch.note_death(peer);
            let text = || format!("rank {peer} has ended without leaving the job");
            self.parting.complain(Fault::PeerLeft(peer), text);
        } else if !links.has_all_credit_of(peer) {
            let fault = links.fault_of_losing(peer, peer);
            let text = format!("{fault}, and may not have received all that rank {own} sent it");
            self.parting.complain(fault, || text);
        }
        self.news += 1;
        self.workshop.links.cut_off(peer);
        self.calls.listed_slots().into_iter().for_each(|slot| self.fail_if_stranded(slot));
    }

    /// Fails a call that still needs a rank that is gone.
    #[cold]
    pub(super) fn fail_if_stranded(&mut self, slot: u32) {
        let (call, workshop) = (&self.calls[slot], &self.workshop);
        if call.phase != Phase::Running {
            return;
        }
        let is_gone = |peer: usize| workshop.links.peers[peer].is_gone;
        let Some((step, peer)) = self.step_that_needs(slot, is_gone) else { return };
        let fault = workshop.links.fault_of_losing(call.tasks[step].peer as usize, peer);
        self.fail(slot, fault);
    }

    /// A message of the call that cannot finish without more from a job rank for which `is_meant`,
    /// and that rank's number in the group.
    pub(super) fn step_that_needs(
        &self,
        slot: u32,
        is_meant: impl Fn(usize) -> bool,
    ) -> Option<(usize, usize)> {
        let (call, shelf) = (&self.calls[slot], &self.workshop.shelf);
        let step = call.tasks.iter().position(|task| {
            let has_arrived = shelf.last(task.mark.early).is_some_and(|it| it.envelope.is_last());
            task.is_open_message() && is_meant(task.peer as usize) && !has_arrived
        })?;
        Some((step, call.bound().plan.steps[step].step.peer().expect("it is a message")))
    }
}
