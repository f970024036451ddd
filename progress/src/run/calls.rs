//! A rank's calls, and how each ends: by finishing, by failing, or by being refused at the start.
//!
//! A rank on which a call fails tells all others of its group, so that none waits for ever. It may
//! leave before it has reached them all, so each that hears also tells those that wait for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use rondel_transport::Transport;

use super::cargo::Cargo;
use super::links::Links;
use super::matcher::Matcher;
use super::notice::{Event, Notice};
use super::operands::Operands;
use super::ops::withdraw_loans;
use super::places::Places;
use super::resources::{Notices, Resources};
use super::state::{Run, Ticket};
use super::streams::{Stream, Streams};
use super::table::Table;
use super::timeline::Recorder;
use crate::description::{CallKind, Description};
use crate::error::{CallError, Cause, Fallible};
use crate::fingerprint::Fingerprint;
use crate::group::Group;
use crate::header::{CallKey, Header, Kind, Role};
use crate::identity::derived_id;
use crate::program::{Op, Program};

/// After so many small allocations have been freed, the C library is asked to give their pages back.
const MANY_PARTS: usize = 4096;

/// A call that fails, whether or not it has a run.
pub struct Failing<'a> {
    pub key: CallKey,
    /// Unless it has been forgotten.
    pub ticket: Option<Ticket>,
    pub kind: CallKind,
    pub group: &'a Group,
}

pub struct Calls<T> {
    table: Table,
    matcher: Matcher,
    with: Resources<T>,
    events: Vec<Event>,
    ended: u64,
    /// Why it takes no more calls.
    refusal: Option<Box<Cause>>,
    has_left: bool,
}

impl<T: Transport> Calls<T> {
    pub fn new(transport: T) -> Self {
        let (table, matcher, events, ended, refusal, has_left) = Default::default();
        Self { table, matcher, with: Resources::new(transport), events, ended, refusal, has_left }
    }

    #[inline(always)]
    pub(super) fn parts(&mut self) -> (&mut Table, &mut Matcher, &mut Resources<T>) {
        (&mut self.table, &mut self.matcher, &mut self.with)
    }

    pub fn resources(&self) -> &Resources<T> {
        &self.with
    }

    pub fn links(&self) -> &Links<T> {
        &self.with.links
    }

    pub fn links_mut(&mut self) -> &mut Links<T> {
        &mut self.with.links
    }

    /// Follows a turn that found nothing to do, and says whether it has now.
    #[inline(always)]
    pub fn note_idle_turn(&mut self) -> bool {
        self.with.has_holds() && self.with.idle_with_holds() && self.give_up_holds()
    }

    /// Gives their senders back the room of all pieces that are held, and says whether there were any.
    #[inline(never)]
    pub fn give_up_holds(&mut self) -> bool {
        let has_holds = self.with.has_holds() && !self.has_left;
        for (key, bytes) in if has_holds { self.with.copy_held() } else { Vec::new() } {
            if let Some(ticket) = self.find(key).map(Run::ticket) {
                self.fail(ticket, Cause::OutOfMemory(bytes));
            }
        }
        has_holds
    }

    pub fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    pub fn streams_mut(&mut self) -> &mut Streams {
        self.matcher.streams_mut()
    }

    /// Gives the identity of an older one that is now forgotten.
    pub fn close_stream(&mut self, stream: Stream) -> Option<u64> {
        let forgotten = self.matcher.streams_mut().close(stream)?;
        self.matcher.pairs().forget_failures(forgotten);
        Some(forgotten)
    }

    pub fn recorder(&mut self) -> &mut Option<Box<Recorder>> {
        &mut self.with.recorder
    }

    pub fn notices(&mut self) -> &mut Notices {
        &mut self.with.notices
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// How many calls have ended.
    pub fn ended(&self) -> u64 {
        self.ended
    }

    pub fn refusal(&self) -> Option<&Cause> {
        self.refusal.as_deref()
    }

    pub fn has_left(&self) -> bool {
        self.has_left
    }

    /// The run of `ticket`, unless that has been collected.
    #[inline(always)]
    pub fn get(&self, ticket: Ticket) -> Option<&Run> {
        self.table.get(ticket)
    }

    /// A ticket for a call that gets no run.
    pub fn spend_ticket(&mut self) -> Ticket {
        Ticket::without_run(self.table.next_serial())
    }

    /// Gives a new call of `program` a run that holds `cargo`, to be [launched](super::launch).
    /// `locate` is called once the cargo has moved for the last time.
    ///
    /// # Safety
    /// As for [`Cargo::load`].
    #[inline(always)]
    pub unsafe fn load<C: Send>(
        &mut self,
        program: &Arc<Program>,
        description: &Description,
        cargo: C,
        locate: impl FnOnce(&mut C) -> Operands,
    ) -> Ticket {
        let run = self.table.acquire(program);
        let ticket = run.ticket();
        // SAFETY: the caller's promise; nothing else refers to the cargo yet.
        let operands = locate(unsafe { &mut *run.cargo().load(cargo) });
        run.set_operands(operands);
        run.note_float_mode(description);
        ticket
    }

    /// Gives the run of a composition that has just been loaded its `places`.
    pub fn link(&mut self, ticket: Ticket, program: &Arc<Program>, places: &Places) {
        self.table[ticket.slot()].link(program, places);
    }

    /// The run with this key, unless it has ended.
    pub fn find(&self, key: CallKey) -> Option<&Run> {
        self.matcher.find(key).map(|slot| &self.table[slot])
    }

    pub fn running(&self) -> impl Iterator<Item = &Run> {
        self.matcher.pending().map(|slot| &self.table[slot]).filter(|it| it.is_running())
    }

    /// The runs that have ended, and have yet to be collected.
    pub fn uncollected(&mut self) -> impl Iterator<Item = &mut Run> {
        self.table.iter_mut().filter(|it| it.has_ended())
    }

    /// Starts the clock of each pending call that has none.
    pub fn see_pending(&mut self, now: Instant) {
        self.matcher.pending().for_each(|slot| self.table[slot].see(now));
    }

    /// A peer of `run` that `is_meant` and from which it needs more: its job rank, and its number in
    /// the group.
    pub fn needed_by(&self, run: &Run, is_meant: impl Fn(usize) -> bool) -> Option<[usize; 2]> {
        let last_kept = |op: &Op| self.with.queues.last(run.cursor(op).unexpected);
        let open =
            run.open_messages().filter(|it| !last_kept(it).is_some_and(|it| it.header.is_last()));
        open.map(|op| [op.peer as usize, op.peer_in_group as usize]).find(|it| is_meant(it[0]))
    }

    /// Has `work` advance the run in `slot`, and ends that if it fails or its last op finishes. Says
    /// whether there is such a run, and `work` has taken it on, which it may only if that is running.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        slot: u32,
        work: impl FnOnce(&mut Run, &mut Resources<T>) -> Option<Fallible>,
    ) -> bool {
        let Some(run) = self.table.at(slot) else { return false };
        let Some(result) = work(run, &mut self.with) else { return false };
        match result {
            Err(cause) => self.fail_slot(slot, cause),
            Ok(()) if !run.cursors().are_finished() => {}
            Ok(()) if run.has_sequel() => self.hand_out_sequel(slot),
            Ok(()) => {
                if Self::close(run, &mut self.matcher, &mut self.with, &mut self.ended) {
                    self.give_notice(slot);
                }
            }
        }
        true
    }

    /// The same for work that has been done.
    pub(super) fn settle(&mut self, slot: u32, result: Fallible) {
        self.advance(slot, |run, _| run.is_running().then_some(result));
    }

    #[inline(always)]
    fn close(
        run: &mut Run,
        matcher: &mut Matcher,
        with: &mut Resources<T>,
        ended: &mut u64,
    ) -> bool {
        matcher.remove(run);
        *ended += 1;
        with.end(run)
    }

    #[cold]
    fn hand_out_sequel(&mut self, slot: u32) {
        let run = &mut self.table[slot];
        run.places_mut().give_back_scratch(&mut self.with.pool);
        if let Some((sequel, mode)) = run.enter_sequel() {
            self.with.notices.push_sequel(run.ticket(), sequel, mode);
        }
    }

    /// Keeps a call that is voting pending, now that its sequel has returned. Gives its flags.
    pub fn hold_for_vote(&mut self, ticket: Ticket) -> u64 {
        let run = &mut self.table[ticket.slot()];
        run.enter_vote();
        run.ballot().flags()
    }

    /// Ends such a call with what was decided.
    pub fn end_vote(&mut self, ticket: Ticket, flags: u64, absent: Vec<usize>) {
        let run = &mut self.table[ticket.slot()];
        let id = derived_id(run.key().stream, run.key().number);
        run.ballot().fill_in(flags, absent, id);
        run.leave_sequel();
        self.end(ticket.slot());
    }

    pub(super) fn end(&mut self, slot: u32) {
        if Self::close(&mut self.table[slot], &mut self.matcher, &mut self.with, &mut self.ended) {
            self.give_notice(slot);
        }
    }

    /// Ends a call that has failed, once nothing uses its memory.
    pub(super) fn end_if_drained(&mut self, slot: u32) {
        if !self.with.flights.has_any_of(slot) && !self.table[slot].is_used_unlocked() {
            self.end(slot);
        }
    }

    #[cold]
    fn give_notice(&mut self, slot: u32) {
        let run = &mut self.table[slot];
        if let Some(waker) = run.swap_waker(None) {
            self.with.notices.push(Notice::Wake(waker));
        }
        if run.swap_detached(false) {
            let (ticket, cargo, error) =
                (run.ticket(), run.cargo().take_to_drop(), run.take_outcome().err());
            self.table.release(ticket);
            self.events.extend(error.clone().map(Event::Orphaned));
            self.with.notices.push(Notice::Orphan(cargo, error));
        }
    }

    /// Fails a call, if it is running.
    pub fn fail(&mut self, ticket: Ticket, cause: Cause) {
        if self.table.get(ticket).is_some_and(Run::is_running) {
            self.fail_slot(ticket.slot(), Box::new(cause));
        }
    }

    /// Fails each running call for which `judge` has a cause, the oldest first.
    pub fn fail_each(&mut self, judge: impl Fn(&Self, &Run) -> Option<Cause>) {
        let judged = self.running().filter_map(|run| Some((run.ticket(), judge(self, run)?)));
        let mut judged: Vec<_> = judged.collect();
        judged.sort_by_key(|it| it.0.serial());
        judged.into_iter().for_each(|(ticket, cause)| self.fail(ticket, cause));
    }

    /// Why `run` cannot finish, if it still needs a rank that is gone.
    pub fn loss_of(&self, run: &Run) -> Option<Cause> {
        let [peer, rank] = self.needed_by(run, |peer| self.with.links.is_gone(peer))?;
        Some(self.with.links.cause_of_losing(peer, rank))
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "unboxing it would swell the warm path")]
    fn fail_slot(&mut self, slot: u32, cause: Box<Cause>) {
        let (run, transport) = (&mut self.table[slot], self.with.links.transport_mut());
        withdraw_loans(run, transport);
        let mut waiting: BTreeSet<_> = run.open_messages().map(|it| it.peer as usize).collect();
        waiting.iter().for_each(|&peer| transport.recall(peer));
        if run.has_sequel() {
            // Any rank may be waiting for this one in a later stage.
            waiting.extend(run.others());
        }
        // The others go on without a rank that leaves their agreement.
        let withdraws = run.has_voted() && *cause == Cause::ShutDown;
        run.stop().for_each(|queue| self.with.discard_all(queue));
        let (program, ticket) = (run.program().clone(), Some(run.ticket()));
        let call = Failing { key: run.key(), ticket, kind: run.kind(), group: program.group() };
        let error = self.announce(call, *cause, (!withdraws).then_some(waiting));
        self.table[slot].set_error(error);
        self.end_if_drained(slot);
    }

    /// Drops what came early for a failed call, and tells its other ranks. If they hear of the
    /// cause anyway, it tells only those that are `waiting`. With no such set, it tells nobody.
    pub(super) fn announce(
        &mut self,
        Failing { key, ticket, kind, group }: Failing<'_>,
        cause: Cause,
        waiting: Option<BTreeSet<usize>>,
    ) -> Box<CallError> {
        let serial = ticket.map_or(0, Ticket::serial);
        self.with.discard_all(self.matcher.take_early(key));
        let peers = match (waiting.filter(|_| !self.has_left), &cause, key.peer()) {
            (None, ..) => BTreeSet::new(),
            (Some(waiting), Cause::PeerFailed { .. } | Cause::Revoked, _) => waiting,
            (.., Some(peer)) => [peer].into(),
            (.., None) => group.others().collect(),
        };
        let (bare, origin) = (Fingerprint::bare(kind.collective()), cause.origin(group.rank()));
        if let Some((key, ahead)) = self.matcher.note_failure(key, serial, &cause) {
            let (abort, text) = Header::of_error(Kind::Abort, key, bare.with_size(ahead), &origin);
            peers.into_iter().for_each(|peer| self.with.links.tell(peer, abort, &text));
            self.with.links.transport_mut().flush();
        }
        let number = if key.role() == Role::Collective { key.number } else { 0 };
        let error = CallError::new(group.rank(), kind, number, cause);
        self.events.push(Event::Failed(key, serial, error.clone()));
        error
    }

    /// Fails a call that had succeeded. Gives the error, and whether the call's holder will get it.
    pub fn fail_finished(&mut self, call: Failing<'_>, cause: Cause) -> (Box<CallError>, bool) {
        let (key, ticket) = (call.key, call.ticket);
        let error = self.announce(call, cause, Some(BTreeSet::new()));
        let run = match ticket {
            Some(ticket) => self.table.get_mut(ticket),
            None => self.uncollected().find(|it| it.key() == key),
        };
        let run = run.filter(|it| it.error().is_none());
        let is_kept = run.map(|run| run.set_error(error.clone())).is_some();
        (error, is_kept)
    }

    /// Frees the run of a call that has ended, and gives it to be emptied, unless it is gone.
    #[inline(always)]
    pub fn release(&mut self, ticket: Ticket) -> Option<&mut Run> {
        self.table.release(ticket)
    }

    /// The run that `ticket` has or has just had, whatever its state.
    pub fn last_in_place_of(&self, ticket: Ticket) -> &Run {
        &self.table[ticket.slot()]
    }

    /// Lets a call run to its end with nobody to collect it. `load` may give it cargo first.
    pub fn detach(&mut self, ticket: Ticket, load: impl FnOnce(&mut Cargo)) {
        if let Some(run) = self.table.get_mut(ticket) {
            load(run.cargo());
            run.swap_detached(true);
            if run.has_ended() {
                self.give_notice(ticket.slot());
            }
        }
    }

    /// Has `waker` woken when the call, which is pending, ends.
    pub fn wake_at_end(&mut self, ticket: Ticket, waker: Waker) {
        if let Some(replaced) = self.table[ticket.slot()].swap_waker(Some(waker)) {
            self.with.notices.push(Notice::Replaced(replaced));
        }
    }

    /// Refuses all calls from now on. Pending calls go on.
    pub fn begin_leaving(&mut self) {
        self.refusal.get_or_insert_with(|| Box::new(Cause::ShutDown));
    }

    /// Fails every call, and leaves the job. A rank that `dies` tells its peers nothing first.
    pub fn leave(&mut self, dies: bool) {
        self.begin_leaving();
        if dies {
            self.has_left = true;
            self.with.links.transport_mut().announce_death();
        }
        self.fail_each(|_, _| Some(Cause::ShutDown));
        self.has_left = true;
        self.with.links.transport_mut().leave();
    }

    /// Ends every call after a panic, which may have left anything half done. One whose sequel or
    /// step is running ends when that returns.
    pub fn halt(&mut self) {
        (self.refusal, self.has_left) = (Some(Box::new(Cause::EnginePanicked)), true);
        // Its callers take their buffers back, so nothing else may go on using them.
        self.with.links.transport_mut().announce_death();
        self.with.flights.wait_for_all();
        self.with.ready.clear();
        self.matcher.forget_pending();
        while let Some((ticket, ..)) = self.with.notices.take_sequel() {
            self.table[ticket.slot()].leave_sequel();
        }
        for run in self.table.iter_mut().filter(|it| it.is_running() || it.is_draining()) {
            let (rank, number) = (run.rank(), run.key().number);
            run.set_error(CallError::new(rank, run.kind(), number, Cause::EnginePanicked));
            if run.is_used_unlocked() {
                drop(run.stop());
            } else if run.end()
                && let Some(waker) = run.swap_waker(None)
            {
                self.with.notices.push(Notice::Wake(waker));
            }
        }
        self.ended += 1;
        self.with.links.halt();
    }

    /// Whether any thread is running a sequel or a step.
    pub fn are_used_unlocked(&mut self) -> bool {
        self.table.iter_mut().any(|run| run.is_used_unlocked())
    }

    /// Gives up the cargo of every call without dropping it.
    pub fn leak_cargo(&mut self) {
        self.table.iter_mut().for_each(|run| std::mem::forget(std::mem::take(run.cargo())));
    }

    /// Gives back the memory that has lain idle since the last trim.
    pub fn trim(&mut self) {
        self.matcher.trim();
        let (runs, chunks) = (self.table.trim(), self.with.trim());
        let parts = runs.len() + chunks.len();
        if parts > 0 {
            self.with.notices.push(Notice::Spare(Box::new((runs, chunks)), parts >= MANY_PARTS));
        }
    }
}
