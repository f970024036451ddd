//! A rank's health: who is alive, what it has called, which calls stall, and whether ranks agree.
//!
//! Nothing here runs in a call that goes well, but for one entry in the history. It sees runs only
//! through [`Calls`], which lets it read them and fail them.

mod agreement;
mod case;
mod gossip;
mod history;
mod late;
mod leftovers;
mod parting;
mod questions;
mod recovery;
mod roster;
mod standing;
mod votes;
mod watchdog;

use std::time::Instant;

use rondel_transport::Transport;

use crate::error::{CallError, Cause, Disagreement, ErrorKind, Summary, What};
use crate::fingerprint::Fingerprint;
use crate::group::Group;
use crate::run::{CallKey, Calls, Event, Frame, Kind, Role, Run, Stream, Ticket, discard_early};
use history::History;
use late::Unheard;
use parting::Parting;
use recovery::{Rank, Recovery};
use standing::Standing;
pub use watchdog::StallLimits;
use watchdog::Watchdog;

/// What a rank knows of its job when it has left.
#[derive(Clone, Debug, Default)]
pub struct Farewell {
    /// A disagreement in a call that had succeeded here, which no later call has reported.
    pub unheard: Option<Box<CallError>>,
    /// Anything else that keeps the job from having ended well. Its ranks are those of the job, or of
    /// the call that it tells of.
    pub complaint: Option<Summary>,
    has_failed_calls: bool,
    has_reported_absence: bool,
}

impl Farewell {
    /// Whether a call on this rank has returned an error that may be all that `complaint` is about.
    pub fn accounts_for(&self, complaint: &Summary) -> bool {
        match complaint.kind {
            ErrorKind::Disagreement => self.has_reported_absence,
            _ => self.has_failed_calls,
        }
    }
}

fn complaint_of(error: &CallError, what: &str) -> Summary {
    error.cause.summary(error.rank, format_args!("{what}: {error}"))
}

#[derive(Default)]
pub struct Health {
    history: History,
    watchdog: Watchdog,
    unheard: Unheard,
    parting: Parting,
    recovery: Recovery,
    /// Counts the errors that suggest that a rank has not made their call, but for detached calls'.
    absences: usize,
}

impl Health {
    #[inline(always)]
    pub fn note_call(&mut self, key: CallKey, print: Fingerprint, ticket: Ticket) {
        self.history.note(key, print, ticket);
    }

    pub fn limits(&mut self) -> &mut StallLimits {
        self.watchdog.limits()
    }

    pub fn is_overdue(&self, run: &Run) -> bool {
        self.watchdog.is_overdue(run)
    }

    /// Whether nothing says that the job rank `peer` is gone.
    pub fn is_present(&self, peer: usize) -> bool {
        self.recovery.roster().fate_of(peer).is_none()
    }

    pub fn has_unheard(&self) -> bool {
        !self.unheard.is_empty()
    }

    /// The error that `communicator` has yet to report, if any.
    pub fn take_unheard(&mut self, communicator: u64) -> Option<Box<CallError>> {
        self.unheard.take(communicator)
    }

    pub fn has_failed_calls<T: Transport>(&mut self, calls: &mut Calls<T>) -> bool {
        self.catch_up(calls);
        self.history.has_failures()
    }

    /// Hears of the calls that have failed since it last did.
    #[cold]
    pub fn catch_up<T: Transport>(&mut self, calls: &mut Calls<T>) {
        for event in calls.take_events() {
            match event {
                Event::Failed(key, serial, error) => {
                    self.absences += usize::from(error.cause.kind().suggests_absence());
                    let rank = &mut Rank { calls, parting: &mut self.parting };
                    let lost = self.recovery.note_failure(rank, key, &error);
                    let complaint = || complaint_of(&error, "a call has lost one of its ranks");
                    match lost {
                        Some(peer) => self.parting.blame(peer, complaint()),
                        None if error.cause.kind().is_loss() => self.parting.complain(complaint()),
                        None => {}
                    }
                    self.history.note_failure(key, serial, error.cause);
                }
                Event::Orphaned(error) => {
                    self.absences -= usize::from(error.cause.kind().suggests_absence());
                    self.complain_of_unawaited(&error);
                }
            }
        }
    }

    fn complain_of_unawaited(&mut self, error: &CallError) {
        // A loss has been complained of, and a revocation is meant to end calls.
        if !error.cause.kind().is_loss() && error.cause.kind() != ErrorKind::Revoked {
            self.parting.complain(complaint_of(error, "a call that nobody waited for has failed"));
        }
    }

    /// Complains of the calls that have failed and are still to be collected.
    pub fn complain_of_uncollected<T: Transport>(&mut self, calls: &mut Calls<T>) {
        self.catch_up(calls);
        let errors = calls.uncollected().filter_map(|run| run.error());
        errors.for_each(|error| self.complain_of_unawaited(error));
    }

    pub fn complain(&mut self, complaint: Summary) {
        self.parting.complain(complaint);
    }

    /// Takes a frame that no run has taken.
    #[cold]
    pub fn hear<T: Transport>(&mut self, calls: &mut Calls<T>, frame: &Frame<'_>) {
        self.catch_up(calls);
        let mut disagreement = None;
        match frame.header.kind() {
            Kind::Leaving => self.parting.hear(frame),
            Kind::Question | Kind::Answer | Kind::News | Kind::Vote if calls.has_left() => {}
            Kind::News | Kind::Vote => {
                self.recovery.hear(&mut Rank { calls, parting: &mut self.parting }, frame)
            }
            // Its sender may have many more, each with a tag of its own.
            Kind::Question
                if calls.refusal().is_some()
                    && frame.key().role() == Role::Recv
                    && !calls.matcher().has_made(frame.key()) =>
            {
                leftovers::settle(calls, &mut self.unheard, &mut self.parting)
            }
            Kind::Question => {
                disagreement =
                    questions::answer(calls, &self.history, self.recovery.roster(), frame)
            }
            Kind::Answer => self.hear_answer(calls, frame),
            _ => disagreement = late::judge_stale(calls, &self.history, frame),
        }
        let call = (frame.key(), frame.header.fingerprint());
        let kept =
            disagreement.and_then(|cause| self.unheard.fail(calls, &self.history, call, cause));
        if let Some(error) = kept.filter(|_| calls.refusal().is_some()) {
            self.complain_of_unawaited(&error);
        }
    }

    fn hear_answer<T: Transport>(&mut self, calls: &mut Calls<T>, answer: &Frame<'_>) {
        let (peer, key, mut standing) = (answer.peer, answer.key(), Standing::of(answer));
        if matches!(standing, Standing::Never | Standing::Unknown) {
            leftovers::hear_leaving(calls, &self.history, &mut self.parting, (peer, key, standing));
            standing = Standing::Finished;
        }
        self.watchdog.hear(answer, standing);
        // All frames of a peer that has ended the call came before its answer.
        if let Some(run) =
            calls.find(key).filter(|it| it.is_running() && standing == Standing::Finished)
            && let Some([_, rank]) = calls.needed_by(run, |it| it == peer)
        {
            let forsaken = Disagreement::new([run.rank(), rank], What::Forsaken);
            calls.fail(run.ticket(), Cause::Disagreement(forsaken));
        }
    }

    /// Fails the calls that still need the job rank `peer`, which is gone.
    #[cold]
    pub fn note_departure<T: Transport>(&mut self, calls: &mut Calls<T>, peer: usize) {
        self.catch_up(calls);
        self.recovery.note_departure(&mut Rank { calls, parting: &mut self.parting }, peer);
    }

    /// The ranks of `group` that have died, or that a call has needed after they had gone.
    pub fn failed_in<T: Transport>(&mut self, calls: &mut Calls<T>, group: &Group) -> Vec<usize> {
        self.catch_up(calls);
        self.recovery.roster().failed_in(group).collect()
    }

    /// See [`Recovery::write_off`].
    pub fn write_off(&mut self, group: &Group, ranks: &[usize]) {
        self.recovery.write_off(&mut self.parting, group, ranks);
    }

    /// See [`Recovery::revoke`].
    pub fn revoke<T: Transport>(&mut self, calls: &mut Calls<T>, communicator: u64) {
        self.recovery.revoke(calls, communicator);
        self.catch_up(calls);
    }

    /// See [`Recovery::pass_on_revocation`].
    pub fn pass_on_revocation<T: Transport>(&mut self, calls: &mut Calls<T>, communicator: u64) {
        self.recovery.pass_on_revocation(calls, communicator);
    }

    /// See [`Recovery::vote`].
    pub fn vote<T: Transport>(&mut self, calls: &mut Calls<T>, ticket: Ticket) {
        self.recovery.vote(&mut Rank { calls, parting: &mut self.parting }, ticket);
    }

    /// See [`Recovery::retire`].
    pub fn retire<T: Transport>(&mut self, calls: &mut Calls<T>) {
        self.recovery.retire(calls);
    }

    /// Closes a stream. If it has lost a rank, what the others have sent for further calls is dropped.
    pub fn close_stream<T: Transport>(&mut self, calls: &mut Calls<T>, stream: Stream) {
        self.catch_up(calls);
        let group = calls.streams_mut().get_mut(stream).group();
        if self.recovery.roster().failed_in(group).next().is_some() {
            calls.streams_mut().abandon(stream);
            discard_early(calls);
        }
        calls.close_stream(stream).into_iter().for_each(|id| self.recovery.forget_stream(id));
    }

    /// See [`Watchdog::tick`].
    pub fn tick<T: Transport>(&mut self, calls: &mut Calls<T>, now: Instant) {
        self.catch_up(calls);
        self.recovery.tick(now);
        self.watchdog.tick(calls, (&self.history, self.recovery.roster()), now);
    }

    /// See [`leftovers::settle`].
    pub fn settle_accounts<T: Transport>(&mut self, calls: &mut Calls<T>) {
        self.catch_up(calls);
        leftovers::settle(calls, &mut self.unheard, &mut self.parting);
    }

    /// See [`Parting::advance`].
    pub fn part<T: Transport>(&mut self, calls: &mut Calls<T>) -> Option<usize> {
        self.catch_up(calls);
        self.parting.advance(calls.links_mut())
    }

    /// See [`Parting::give_up`].
    pub fn give_up_parting<T: Transport>(&mut self, calls: &mut Calls<T>) {
        self.catch_up(calls);
        self.parting.give_up(calls.links_mut());
    }

    /// What there is to say so far. The error of a call is said only once.
    pub fn farewell<T: Transport>(&mut self, calls: &mut Calls<T>) -> Farewell {
        Farewell {
            has_failed_calls: self.has_failed_calls(calls),
            unheard: self.unheard.take_any(),
            complaint: self.parting.complaint().cloned(),
            has_reported_absence: self.absences > 0,
        }
    }
}
