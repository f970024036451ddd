//! A rank's end of its job: its calls and its health, over one transport.
//!
//! It has no clock and no threads, and never blocks, so tests run whole jobs of them in one thread.

use std::time::{Duration, Instant};

use rondel_transport::{Arrival, Transport};

use crate::compose::Linked;
use crate::description::{CallKind, Description};
use crate::error::{CallError, Cause, Outcome, Summary};
use crate::fingerprint::Fingerprint;
use crate::group::Group;
use crate::health::{Farewell, Health, StallLimits};
use crate::mistake::Warn;
use crate::program::{Action, Op};
use crate::run::{
    self, Calls, Cargo, Frame, Header, Notice, Operands, Run, Stage, Start, Stream, Ticket,
};

/// Memory that lies idle for this long, or at most twice as long, is given back.
const TRIM_PERIOD: Duration = Duration::from_millis(500);

/// Runs the calls of one rank.
pub struct Endpoint<T> {
    calls: Calls<T>,
    health: Health,
    /// Counts the departures, and the frames that were not simply expected.
    news: u64,
    is_halted: bool,
    last_trim: Option<Instant>,
}

impl<T: Transport> Endpoint<T> {
    /// One with no streams.
    pub fn new(transport: T) -> Self {
        let (health, news, is_halted, last_trim) = Default::default();
        Self { calls: Calls::new(transport), health, news, is_halted, last_trim }
    }

    /// What it runs over.
    pub fn transport(&mut self) -> &mut T {
        self.calls.links_mut().transport_mut()
    }

    pub(crate) fn calls(&self) -> &Calls<T> {
        &self.calls
    }

    pub(crate) fn calls_mut(&mut self) -> &mut Calls<T> {
        &mut self.calls
    }

    /// Opens a stream. Every rank of `group` gives it the same `id`, which no other stream of theirs
    /// ever has. `communicator` is that same identity, unless the stream is a persistent call's.
    pub fn open_stream(&mut self, id: u64, communicator: u64, group: Group) -> Stream {
        let stream = self.calls.streams_mut().open(id, communicator, group);
        if id == communicator && self.calls.streams_mut().get_mut(stream).is_revoked() {
            self.health.pass_on_revocation(&mut self.calls, id);
        }
        stream
    }

    /// Closes a stream. Its pending calls go on.
    pub fn close_stream(&mut self, stream: Stream) {
        self.health.close_stream(&mut self.calls, stream);
    }

    /// Fails the pending and later calls of a communicator, here and on its other ranks.
    pub fn revoke(&mut self, communicator: u64) {
        self.health.revoke(&mut self.calls, communicator);
    }

    /// Whether this rank has heard that it is.
    pub fn is_revoked(&self, communicator: u64) -> bool {
        self.calls.matcher().streams().is_revoked(communicator)
    }

    /// The ranks of `group` that have died, or that a call has needed after they had gone.
    pub fn failed_in(&mut self, group: &Group) -> Vec<usize> {
        self.health.failed_in(&mut self.calls, group)
    }

    /// Notes that the program goes on without these ranks of `group`, which have failed.
    pub(crate) fn write_off(&mut self, group: &Group, ranks: &[usize]) {
        self.health.write_off(group, ranks);
    }

    /// Notes whether a thread is inside a blocking collective on `stream`, where a start is then refused.
    #[inline(always)]
    pub(crate) fn occupy(&mut self, stream: Option<Stream>, is_occupied: bool) {
        stream.into_iter().for_each(|it| self.calls.streams_mut().get_mut(it).occupy(is_occupied));
    }

    /// Where calls and their ops are recorded, if anywhere.
    pub fn recorder(&mut self) -> &mut Option<Box<run::Recorder>> {
        self.calls.recorder()
    }

    /// Whether the call has yet to be collected.
    pub fn holds(&self, ticket: Ticket) -> bool {
        self.calls.get(ticket).is_some()
    }

    /// When calls are reported.
    pub fn stall_limits(&mut self) -> &mut StallLimits {
        self.health.limits()
    }

    /// From now on a harmless [`Mistake`](crate::Mistake) does not fail its call, and `warn` gets the
    /// first of each kind. Where a block has room for more than is sent, the rest is left as it was.
    pub fn tolerate_mistakes(&mut self, warn: Warn) {
        self.calls.notices().tolerate_mistakes(warn);
    }

    /// Starts a call, or refuses it and gives `cargo` back. `locate` is called once the cargo has moved
    /// for the last time.
    ///
    /// # Safety
    /// The program serves the description, and the operands keep the promise on [`Operands`]. If
    /// `cargo` borrows, the call is collected or discarded before that borrow ends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn start<C: Send>(
        &mut self,
        start: &Start<'_>,
        cargo: C,
        locate: impl FnOnce(&mut C) -> Operands,
    ) -> Result<Ticket, (Box<CallError>, C)> {
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.calls.load(start.program, start.description, cargo, locate) };
        if self.launch(ticket.slot(), start) {
            return Ok(ticket);
        }
        // SAFETY: that was its cargo.
        let (cargo, outcome) = unsafe { self.collect(ticket) };
        Err((outcome.expect_err("it was refused"), cargo))
    }

    /// Starts a composition, or refuses it.
    ///
    /// # Safety
    /// `start` is for the program and the description of `linked`. That, and all that its parts use, stay
    /// until the call has ended, and nothing else uses its buffers meanwhile.
    pub unsafe fn start_linked(
        &mut self,
        start: &Start<'_>,
        linked: &Linked,
    ) -> Result<Ticket, Box<CallError>> {
        // SAFETY: it has no cargo.
        let ticket = unsafe {
            self.calls.load(start.program, start.description, (), |()| linked.operands())
        };
        self.calls.link(ticket, start.program, linked.places());
        if self.launch(ticket.slot(), start) {
            return Ok(ticket);
        }
        // SAFETY: it has no cargo.
        Err(unsafe { self.collect::<()>(ticket) }.1.expect_err("it was refused"))
    }

    #[inline(never)]
    fn launch(&mut self, slot: u32, start: &Start<'_>) -> bool {
        let Self { calls, health, .. } = self;
        run::launch(
            calls,
            slot,
            start,
            #[inline(always)]
            |run| health.note_call(run.key(), run.fingerprint(), run.ticket()),
        )
    }

    /// Uses up the next number of `stream` on a call that sends no data, and tells its other ranks.
    #[cold]
    pub fn refuse(&mut self, stream: Stream, kind: CallKind, cause: Cause) -> Box<CallError> {
        let ticket = self.calls.spend_ticket();
        let (key, error) = run::refuse(&mut self.calls, stream, ticket, kind, cause);
        self.health.note_call(key, Fingerprint::bare(kind.collective()), ticket);
        self.health.catch_up(&mut self.calls);
        error
    }

    /// Uses up the next number of `stream` on a collective that something else runs. A rank that makes
    /// it here instead is then found, as if this one had finished.
    pub fn skip(&mut self, stream: Stream, description: &Description, algorithm: u32) {
        let key = self.calls.streams_mut().get_mut(stream).next_call();
        let print = Fingerprint::of_signature(description, algorithm).sized(description);
        self.health.note_call(key, print, self.calls.spend_ticket());
        run::take_early(&mut self.calls, key, |calls, frame| self.health.hear(calls, frame));
    }

    /// Does a bounded amount of work, and says whether there was any. Only a turn with none is sure to
    /// [flush](rondel_transport::Frames::flush) what it and earlier turns and starts have posted.
    #[inline(never)]
    pub fn turn(&mut self) -> bool {
        let has_own_work = self.calls.links().congested() > 0
            || self.has_ready_ops()
            || self.awaits_device()
            || self.is_halted;
        let (has_worked, may_receive) = if has_own_work { self.work() } else { (false, true) };
        let has_worked =
            (may_receive && self.receive()) || has_worked || self.calls.note_idle_turn();
        if has_worked {
            self.transport().send_off()
        } else {
            self.transport().flush()
        }
        has_worked
    }

    /// Takes one frame, if one has come, and says whether it did.
    #[inline(never)]
    pub(crate) fn glance(&mut self) -> bool {
        self.receive().then(|| self.transport().send_off()).is_some()
    }

    /// Says whether there was any work, and whether to take a frame too.
    #[inline(never)]
    fn work(&mut self) -> (bool, bool) {
        let ended = self.calls.ended();
        let has_worked = !self.is_halted && run::work(&mut self.calls);
        // After a call has ended, the next frame is likely for one that is about to start.
        let may_receive = |it: &Self| !it.is_halted && ended == it.calls.ended();
        // A turn tries each congested peer, so it takes as many frames.
        let more =
            (1..self.calls.links().congested()).take_while(|_| may_receive(self) && self.glance());
        (more.count() > 0 || has_worked, may_receive(self))
    }

    #[inline(always)]
    fn receive(&mut self) -> bool {
        match self.transport().receive() {
            None => return false,
            // SAFETY: a payload can be read until its frame is released, which is done last.
            Some(Arrival::Frame(it)) => unsafe {
                let [a, b, c, d, e] = it.header;
                let frame = || Frame::new(it.peer, Header([a, b, c, d, e]), it.payload, it.len);
                if !run::dispatch_expected(&mut self.calls, &frame()) {
                    self.take(&frame());
                }
                self.transport().release(it.peer);
            },
            Some(Arrival::Heading(it)) => {
                // SAFETY: it has no payload.
                let heading =
                    unsafe { Frame::new(it.peer, Header(it.header), std::ptr::dangling(), 0) };
                run::prepare_landing(&mut self.calls, heading, it.len);
            }
            Some(Arrival::Departure(peer)) => {
                self.news += 1;
                self.health.note_departure(&mut self.calls, peer);
            }
            Some(Arrival::Movement) => {}
        }
        true
    }

    #[inline(never)]
    fn take(&mut self, frame: &Frame<'_>) {
        self.news += 1;
        if !run::dispatch(&mut self.calls, frame) {
            self.health.hear(&mut self.calls, frame);
            // Only now, so that a sender that has its credit back has also been told.
            self.calls.links_mut().turn_down(frame);
        }
    }

    /// Looks after the calls that are pending at the time `now`, which never goes back, and gives back
    /// memory that has lain idle.
    #[cold]
    pub fn tick(&mut self, now: Instant) {
        if self.is_halted {
            return;
        }
        self.calls.give_up_holds();
        self.health.tick(&mut self.calls, now);
        if now - *self.last_trim.get_or_insert(now) >= TRIM_PERIOD {
            self.last_trim = Some(now);
            self.calls.trim();
        }
        self.take_log();
        self.transport().flush();
    }

    pub(crate) fn take_log(&mut self) {
        for line in self.transport().take_log() {
            self.calls.notices().push(Notice::Debug(line));
        }
    }

    /// Whether nothing touches the call's memory any more.
    #[inline(always)]
    pub fn has_ended(&self, ticket: Ticket) -> bool {
        match self.calls.get(ticket) {
            Some(run) => run.has_ended(),
            None => true,
        }
    }

    /// Whether the call has an error that has yet to be collected.
    pub fn has_failed(&self, ticket: Ticket) -> bool {
        self.calls.get(ticket).is_some_and(|run| run.error().is_some())
    }

    /// Gives back the cargo of a call that has ended.
    ///
    /// # Safety
    /// The call was started here with cargo that is, or starts with, a `C`, and is uncollected.
    #[inline(always)]
    pub unsafe fn collect<C>(&mut self, ticket: Ticket) -> (C, Outcome) {
        // SAFETY: the caller's promise, and rule 3 of runs.
        self.finish(ticket, |cargo| unsafe { cargo.unload() }).expect("it is uncollected")
    }

    /// Like `collect`, for a call that may be gone. `take` empties its cargo.
    #[inline(always)]
    pub(crate) fn finish<R>(
        &mut self,
        ticket: Ticket,
        take: impl FnOnce(&mut Cargo) -> R,
    ) -> Option<(R, Outcome)> {
        let run = self.calls.release(ticket)?;
        let (taken, outcome) = (take(run.cargo()), run.take_outcome());
        let is_plain = outcome.is_ok() && !self.health.has_unheard();
        Some((taken, if is_plain { outcome } else { self.review(ticket, outcome) }))
    }

    /// Gives a collective that has succeeded the error that its communicator has yet to report.
    #[cold]
    fn review(&mut self, ticket: Ticket, outcome: Outcome) -> Outcome {
        self.health.catch_up(&mut self.calls);
        let run = outcome.map(|()| self.calls.last_in_place_of(ticket))?;
        // The ranks of an agreement must all have the same outcome.
        let may_report = run.key().peer().is_none() && !run.fingerprint().ends_in_vote();
        let unheard = may_report.then(|| self.health.take_unheard(run.communicator()));
        unheard.flatten().map_or(Ok(()), Err)
    }

    /// Frees a call that has no cargo, if it has succeeded.
    #[inline(always)]
    pub(crate) fn forget_if_succeeded(&mut self, ticket: Ticket) -> bool {
        self.calls.get(ticket).is_some_and(|run| run.has_ended() && run.error().is_none())
            && !self.health.has_unheard()
            && self.calls.release(ticket).is_some()
    }

    /// Goes on with a call whose sequel has returned `next`.
    pub(crate) fn resume(&mut self, ticket: Ticket, next: Result<Option<Stage>, Cause>) {
        if !self.calls.get(ticket).is_some_and(Run::is_voting) {
            return run::resume(&mut self.calls, ticket, next);
        }
        self.health.vote(&mut self.calls, ticket);
        self.transport().flush();
    }

    /// Runs the sequels and steps that are due, and drops other notices. An engine does this outside its
    /// lock.
    pub fn run_sequels(&mut self) {
        while let Some(piece) = run::steps::take(&mut self.calls, |_| true) {
            // SAFETY: it has just been taken.
            let computed = unsafe { piece.compute() };
            run::steps::give_back(&mut self.calls, piece, computed);
        }
        while let Some((ticket, sequel, mode)) = self.calls.notices().take_sequel() {
            // SAFETY: it is handed out once.
            self.resume(ticket, unsafe { sequel.call(&mode) });
        }
        for notice in self.calls.notices().take() {
            if let Notice::Mistake(warn, mistake) = notice {
                warn(&mistake);
            }
        }
    }

    /// Whether any call is pending, or any frame waits to be sent.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_pending_calls() || self.calls.links().congested() > 0 || self.has_backlog()
    }

    /// Whether no peer waits for this rank, and its few calls would take a caller no time to finish.
    pub(crate) fn only_listens(&self) -> bool {
        const MOST_CALLS: usize = 4;
        let has_work = self.calls.links().congested() > 0
            || self.has_backlog()
            || self.has_ready_ops()
            || self.awaits_device();
        !has_work
            && self.calls.running().enumerate().all(|(n, run)| n < MOST_CALLS && run.only_listens())
    }

    #[inline]
    pub(crate) fn has_pending_calls(&self) -> bool {
        self.calls.matcher().has_pending()
    }

    pub(crate) fn has_notices(&self) -> bool {
        !self.calls.resources().notices.is_empty()
    }

    /// Whether an op can go on without hearing from a peer.
    pub(crate) fn has_ready_ops(&self) -> bool {
        !self.calls.resources().ready.is_empty()
    }

    /// Whether an op goes on only if it is polled.
    pub(crate) fn awaits_device(&self) -> bool {
        self.calls.resources().flights.is_active()
    }

    /// See [`rondel_transport::Frames::has_backlog`].
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.calls.links().transport().has_backlog()
    }

    /// Whether there is a backlog toward any peer that the call sends to. That of a call which has
    /// failed or is past its limit does not count, since the peer may never take it.
    #[cold]
    pub(crate) fn has_backlog_of(&self, ticket: Ticket) -> bool {
        let (run, transport) = (self.calls.get(ticket), self.calls.links().transport());
        run.filter(|run| run.error().is_none() && !self.health.is_overdue(run)).is_some_and(|run| {
            let has_sent =
                |op: &&Op| op.action == Action::Send || (op.is_message() && run.has_replied());
            let mut sends = run.program().ops().iter().filter(has_sent);
            // An agreement has no ops, and may have sent to any of its ranks.
            let is_heard = |&peer: &usize| self.health.is_present(peer);
            let mut voters =
                run.others().filter(|_| run.fingerprint().ends_in_vote()).filter(is_heard);
            sends.any(|op| transport.has_backlog_toward(op.peer as usize))
                || voters.any(|peer| transport.has_backlog_toward(peer))
        })
    }

    /// Changes whenever a call ends or moves a byte.
    pub(crate) fn headway(&self) -> (u64, usize, usize) {
        let add = |sum: (u64, usize, usize), it: (usize, usize)| {
            (sum.0, sum.1 + it.0, sum.2.wrapping_add(it.1))
        };
        self.calls
            .running()
            .map(|run| run.cursors().headway())
            .fold((self.calls.ended(), 0, 0), add)
    }

    /// Changes whenever a rank that is [parting](Self::part) may be able to go on.
    pub(crate) fn news(&self) -> u64 {
        self.news
    }

    pub(crate) fn has_failed_calls(&mut self) -> bool {
        self.health.has_failed_calls(&mut self.calls)
    }

    /// Refuses all calls from now on, and tells the ranks that ask so. Pending calls go on.
    pub fn begin_leaving(&mut self) {
        self.calls.begin_leaving();
        self.health.retire(&mut self.calls);
    }

    /// Fails the calls that are still running, and complains of those that nobody has collected.
    pub(crate) fn give_up_calls(&mut self) {
        self.calls.fail_each(|_, _| Some(Cause::ShutDown));
        self.health.complain_of_uncollected(&mut self.calls);
    }

    /// Deals with what has come for calls that this rank never made, and returns all credit. It is
    /// leaving, and none of its calls is pending.
    pub fn settle_accounts(&mut self) {
        self.health.settle_accounts(&mut self.calls);
    }

    /// Goes on parting, once the accounts are settled. Gives a rank of the job that it has to wait for,
    /// and is worth calling again after any frame or departure.
    pub fn part(&mut self) -> Option<usize> {
        self.health.part(&mut self.calls)
    }

    /// Stops parting. If `overdue` is given, it says why that is an error.
    pub fn give_up_parting(&mut self, overdue: Option<Summary>) {
        overdue.into_iter().for_each(|it| self.health.complain(it));
        self.health.give_up_parting(&mut self.calls);
    }

    /// Fails every call that is still running, and all later ones, and leaves the job.
    pub fn leave(&mut self) {
        self.calls.leave(false);
    }

    /// Leaves as a rank that is killed does, with no word to its peers.
    pub fn die(&mut self) {
        self.calls.leave(true);
    }

    /// Ends every call after a panic, which may have left anything half done. Turns then do nothing.
    pub(crate) fn halt(&mut self) {
        self.is_halted = true;
        let (cause, rank) = (Cause::EnginePanicked, self.transport().rank());
        self.health.complain(cause.summary(rank, &cause));
        self.calls.halt();
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// What there is to say so far. The error of a call is said only once.
    pub fn farewell(&mut self) -> Farewell {
        self.health.farewell(&mut self.calls)
    }
}
