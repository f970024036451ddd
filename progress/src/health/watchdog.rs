//! The watchdog: it asks about calls that take long, warns of them, and times them out.
//!
//! A start reads no clock. Whoever drives the engine [ticks](Watchdog::tick) some times a second, and a
//! call's age counts from the first tick that sees it. Of the calls that wait for the same ranks, only
//! the oldest and the most overdue get a case, so a deep queue sends no more questions than one call.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rondel_transport::Transport;
use rustc_hash::FxHashMap;

use super::case::{ANSWERING_TIME, Case, FIRST_ASKING, Finding};
use super::history::History;
use super::roster::Roster;
use super::standing::{Standing, question_about};
use crate::error::{CallError, Cause, Stall};
use crate::run::{CallKey, Calls, Frame, Notice, Run, Ticket};

/// The time that a call has to finish without a rank that has died, which may have done its part.
const GRACE_AFTER_DEATH: Duration = Duration::from_millis(300);

/// So many calls on other streams or tags are asked about along with its oldest, in turn.
const ASKED_ALONG: usize = 64;

/// When a pending call is reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct StallLimits {
    /// It warns once after this long.
    pub warning: Option<Duration>,
    /// It fails after this long, unless it has a [limit of its own](crate::Start::timeout_ms).
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Watchdog {
    limits: StallLimits,
    cases: FxHashMap<CallKey, Case>,
    last_tick: Option<Instant>,
    /// Where the next calls to be asked along begin.
    turn: usize,
}

/// A call that has been pending for a while.
struct Stalled {
    ticket: Ticket,
    key: CallKey,
    age: Duration,
    /// The time until its limit.
    left: Duration,
}

impl Watchdog {
    pub fn limits(&mut self) -> &mut StallLimits {
        &mut self.limits
    }

    pub fn hear(&mut self, answer: &Frame<'_>, standing: Standing) {
        if let Some(case) = self.cases.get_mut(&answer.key()) {
            case.hear(
                answer.peer,
                standing,
                String::from_utf8_lossy(answer.control_bytes()).into(),
            );
        }
    }

    /// Whether the call's limit had passed by the last tick.
    pub fn is_overdue(&self, run: &Run) -> bool {
        let age = run.first_seen().zip(self.last_tick).map(|(seen, now)| now - seen);
        age.is_some_and(|age| age >= self.timeout_of(run))
    }

    fn timeout_of(&self, run: &Run) -> Duration {
        match run.timeout_ms() {
            0 => self.limits.timeout.unwrap_or(Duration::MAX),
            own => Duration::from_millis(own.into()),
        }
    }

    /// Looks after the calls that are pending at the time `now`, which never goes back.
    pub fn tick<T: Transport>(
        &mut self,
        calls: &mut Calls<T>,
        (history, roster): (&History, &Roster),
        now: Instant,
    ) {
        self.last_tick = Some(now);
        // A caller may still be waiting for the transport to pass on what these sent.
        if calls.links().transport().has_backlog() {
            calls.uncollected().for_each(|run| run.see(now));
        }
        calls.see_pending(now);
        let mut queues = BTreeMap::<_, Vec<Stalled>>::new();
        for run in calls.running() {
            let age = run.first_seen().map_or(Duration::ZERO, |seen| now - seen);
            let (key, left) = (run.key(), self.timeout_of(run).saturating_sub(age));
            // Leaving out the young also keeps a warm wait from allocating.
            if age >= FIRST_ASKING || left <= ANSWERING_TIME {
                let stalled = Stalled { ticket: run.ticket(), key, age, left };
                queues.entry((run.communicator(), key.peer())).or_default().push(stalled);
            }
        }
        self.cases.retain(|&key, _| calls.find(key).is_some());
        for mut queue in queues.into_values() {
            queue.sort_unstable_by_key(|it| it.ticket.serial());
            fail_for_the_dead(calls, roster, &queue, now);
            queue.retain(|it| calls.get(it.ticket).is_some_and(Run::is_running));
            self.watch(calls, history, &queue, now);
        }
    }

    /// `queue` has the calls that wait for the same ranks, the oldest first.
    fn watch<T: Transport>(
        &mut self,
        calls: &mut Calls<T>,
        history: &History,
        queue: &[Stalled],
        now: Instant,
    ) {
        let urgent = queue.iter().filter(|it| it.left <= ANSWERING_TIME).min_by_key(|it| it.left);
        let oldest = queue.first().filter(|it| urgent.is_none_or(|other| other.key != it.key));
        for call in urgent.into_iter().chain(oldest) {
            let mut case = self.cases.remove(&call.key).unwrap_or_else(|| Case::new(now));
            match case.look(calls, call.ticket, (call.age, call.left), self.limits.warning, now) {
                Finding::Nothing => {}
                Finding::AskingIsDue => {
                    self.ask_along(calls, &case, queue);
                    case.ask(calls, call.ticket, false);
                }
                Finding::Stalled => _ = self.warn(calls, history, &case, call, false),
                Finding::TimedOut => {
                    let stall = self.warn(calls, history, &case, call, true);
                    return time_out(calls, queue, call, stall);
                }
            }
            self.cases.insert(call.key, case);
        }
    }

    /// An answer about the oldest says nothing of a persistent call, or of another tag.
    fn ask_along<T: Transport>(&mut self, calls: &mut Calls<T>, case: &Case, queue: &[Stalled]) {
        self.turn = self.turn.wrapping_add(ASKED_ALONG);
        let (before, after) = queue.split_at(self.turn % queue.len());
        let line_of =
            |it: &Stalled| (it.key.stream, it.key.peer().map(|_| (it.key.role(), it.key.tag())));
        let others = after.iter().chain(before).filter(|it| line_of(it) != line_of(&queue[0]));
        for call in others.take(ASKED_ALONG) {
            let Some(run) = calls.get(call.ticket) else { continue };
            let question = question_about(run);
            let is_worth_asking = |peer| case.has_heard(peer) || !calls.links().is_congested(peer);
            if let Some([peer, _]) = calls.needed_by(run, is_worth_asking) {
                calls.links_mut().tell(peer, question, &[]);
            }
        }
    }

    fn warn<T: Transport>(
        &self,
        calls: &mut Calls<T>,
        history: &History,
        case: &Case,
        call: &Stalled,
        has_timed_out: bool,
    ) -> Stall {
        let run = calls.get(call.ticket).expect("it is running");
        let waited = if has_timed_out { self.timeout_of(run) } else { call.age };
        let stall = Stall { waited, has_timed_out, ..case.report(calls, run, history) };
        let cause = Cause::TimedOut(Box::new(stall.clone()));
        let error = CallError::new(run.rank(), run.kind(), call.key.number, cause);
        calls.notices().push(Notice::Stall(error));
        stall
    }
}

/// Fails the calls of `queue` that have had their time to finish without a rank that has died.
fn fail_for_the_dead<T: Transport>(
    calls: &mut Calls<T>,
    roster: &Roster,
    queue: &[Stalled],
    now: Instant,
) {
    let Some(run) = calls.get(queue[0].ticket) else { return };
    let long_dead = roster.dead().filter(|it| it.1.is_some_and(|it| now - it >= GRACE_AFTER_DEATH));
    let dead = long_dead.map(|it| it.0).find(|&dead| run.others().any(|it| it == dead));
    let Some(rank) = dead.and_then(|it| run.program().group().rank_of(it)) else { return };
    for call in queue.iter().filter(|it| it.age >= GRACE_AFTER_DEATH) {
        if !calls.get(call.ticket).is_some_and(Run::is_voting) {
            calls.fail(call.ticket, Cause::PeerLeft(rank));
        }
    }
}

/// Fails `call`, and those of its queue that are overdue too.
fn time_out<T: Transport>(calls: &mut Calls<T>, queue: &[Stalled], call: &Stalled, stall: Stall) {
    let kind = calls.get(call.ticket).map(Run::kind);
    calls.fail(call.ticket, Cause::TimedOut(Box::new(stall.clone())));
    for other in queue.iter().filter(|it| it.left.is_zero()) {
        let is_in_line = call.key.peer().is_none() && other.key.stream == call.key.stream;
        let ahead = kind.filter(|_| !is_in_line).map(|it| format!("a {it}"));
        let ahead = Some(ahead.unwrap_or_else(|| format!("call {}", call.key.number)));
        calls.fail(other.ticket, Cause::TimedOut(Box::new(Stall { ahead, ..stall.clone() })));
    }
}
