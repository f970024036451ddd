//! A rank's health: who is alive, what it has called, which calls stall, and whether ranks agree.
//!
//! Nothing here runs in a call that goes well, but for one entry in the history. It sees runs only
//! through [`Calls`], which lets it read them and fail them.

mod case;
mod history;
mod late;
mod leftovers;
mod parting;
mod questions;
mod standing;
mod watchdog;

use std::time::Instant;

use rondel_transport::Transport;

use crate::error::{CallError, Cause, Disagreement, ErrorKind, Summary, What};
use crate::fingerprint::Fingerprint;
use crate::run::{CallKey, Calls, Event, Frame, Kind, Role, Run, Ticket};
use history::History;
use late::Unheard;
use parting::Parting;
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

#[derive(Default)]
pub struct Health {
    history: History,
    watchdog: Watchdog,
    unheard: Unheard,
    parting: Parting,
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
                    if error.cause.kind().is_loss() {
                        self.complain_of(&error, "a call has lost one of its ranks");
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

    fn complain_of(&mut self, error: &CallError, what: &str) {
        self.parting.complain(error.cause.summary(error.rank, format_args!("{what}: {error}")));
    }

    fn complain_of_unawaited(&mut self, error: &CallError) {
        self.complain_of(error, "a call that nobody waited for has failed");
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
            Kind::Question | Kind::Answer if calls.has_left() => {}
            // Its sender may have many more, each with a tag of its own.
            Kind::Question
                if calls.refusal().is_some()
                    && frame.key().role() == Role::Recv
                    && !calls.matcher().has_made(frame.key()) =>
            {
                leftovers::settle(calls, &mut self.unheard, &mut self.parting)
            }
            Kind::Question => {
                disagreement = questions::answer(calls, &self.history, &self.watchdog, frame)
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
        let links = calls.links_mut();
        if links.transport().has_died(peer) {
            self.watchdog.note_death(peer);
            let text = format_args!("rank {peer} has ended without leaving the job");
            self.parting.complain(Summary::new(ErrorKind::PeerLeft, vec![peer], text));
        } else if !links.has_all_credit_of(peer) {
            let (cause, own) = (links.cause_of_losing(peer, peer), links.transport().rank());
            let text =
                format_args!("{cause}, and may not have received all that rank {own} sent it");
            self.parting.complain(cause.summary(own, text));
        }
        links.cut_off(peer);
        calls.fail_each(Calls::loss_of);
    }

    /// See [`Watchdog::tick`].
    pub fn tick<T: Transport>(&mut self, calls: &mut Calls<T>, now: Instant) {
        self.catch_up(calls);
        self.watchdog.tick(calls, &self.history, now);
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
