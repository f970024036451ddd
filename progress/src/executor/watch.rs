//! Watching calls that take long: asking their peers, warning, and timing out.
//!
//! A start reads no clock. Whoever drives the engine [patrols](Executor::patrol) some times a second,
//! and a call's age counts from the first patrol that sees it. Only a stream's oldest call and its
//! most overdue one are asked about, so a deep queue of calls sends no more questions than one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rondel_transport::Transport;
use rustc_hash::FxHashMap;

use super::call::{Call, Phase};
use super::questions::Standing;
use super::wire::CallKey;
use super::{Executor, Notice};
use crate::{Failure, Fault, Group};

/// How long a call waits before it asks those that it waits for, and then between two askings.
const FIRST_ASKING: Duration = Duration::from_millis(200);
const ASKING_PERIOD: Duration = Duration::from_millis(500);

/// The time that a rank has to answer, before it counts as silent. A parked helper needs a third.
const ANSWERING_TIME: Duration = Duration::from_millis(300);

/// The time that a call has to finish without a rank that has died, which may have done its part.
const GRACE_AFTER_DEATH: Duration = Duration::from_millis(300);

/// The most ranks that a call asks: as a matter of course, and for a report.
const MOST_ASKED: usize = 64;
const MOST_SURVEYED: usize = 256;

/// When a pending call is reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct StallLimits {
    /// It warns once after this long.
    pub warning: Option<Duration>,
    /// It fails after this long, unless it has a [limit of its own](crate::Handling::timeout_ms).
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Watch {
    pub limits: StallLimits,
    cases: FxHashMap<CallKey, Case>,
    /// The job ranks that have ended without leaving, and when a patrol first knew.
    dead: Vec<(usize, Option<Instant>)>,
    last_patrol: Option<Instant>,
}

/// What is known of a call that is being watched.
pub struct Case {
    opened: Instant,
    last_asking: Option<Instant>,
    /// When all of its ranks were asked, if that is for a report that is still due.
    survey: Option<Instant>,
    has_warned: bool,
    /// By job rank, with the last calls of those that are absent.
    pub peers: BTreeMap<usize, (Standing, String)>,
}

impl Watch {
    pub fn hear(&mut self, key: CallKey, peer: usize, standing: Standing, last_calls: String) {
        if let Some(case) = self.cases.get_mut(&key) {
            case.peers.insert(peer, (standing, last_calls));
        }
    }

    pub fn note_death(&mut self, peer: usize) {
        self.dead.push((peer, None));
    }

    /// The number in `group` of a rank that makes its calls and has died.
    pub fn dead_member(&self, group: &Group) -> Option<usize> {
        self.member_dead_for(group, |_| true)
    }

    fn member_dead_for(
        &self,
        group: &Group,
        is_long_enough: impl Fn(Option<Instant>) -> bool,
    ) -> Option<usize> {
        let dead = self.dead.iter().filter(|it| is_long_enough(it.1));
        dead.filter_map(|it| group.others().find(|&other| other == it.0))
            .find_map(|member| group.rank_of(member))
    }

    /// Whether the call's limit had passed by the last patrol.
    pub fn is_overdue(&self, call: &Call) -> bool {
        let seen = call.first_seen.filter(|it| it.0 == call.generation);
        let age = seen.zip(self.last_patrol).map(|(seen, now)| now - seen.1);
        age.is_some_and(|age| self.timeout_of(call).is_some_and(|limit| age >= limit))
    }

    fn timeout_of(&self, call: &Call) -> Option<Duration> {
        match call.bound().description.handling.timeout_ms {
            0 => self.limits.timeout,
            own => Some(Duration::from_millis(own.into())),
        }
    }
}

/// A pending call, as a patrol finds it.
#[derive(Clone, Copy)]
struct Pending {
    slot: u32,
    key: CallKey,
    age: Duration,
    timeout: Option<Duration>,
}

impl Pending {
    fn is_due_within(&self, time: Duration) -> bool {
        self.timeout.is_some_and(|timeout| self.age + time >= timeout)
    }
}

fn age_of(call: &mut Call, now: Instant) -> Duration {
    let seen = call.first_seen.filter(|it| it.0 == call.generation);
    now - call.first_seen.insert(seen.unwrap_or((call.generation, now))).1
}

impl<T: Transport> Executor<T> {
    /// Sets when calls are reported.
    pub fn limit_stalls(&mut self, limits: StallLimits) {
        self.watch.limits = limits;
    }

    pub(crate) fn stall_limits(&self) -> StallLimits {
        self.watch.limits
    }

    /// Looks after the calls that are pending at the time `now`, which never goes back.
    #[cold]
    pub fn patrol(&mut self, now: Instant) {
        self.watch.dead.iter_mut().for_each(|it| _ = it.1.get_or_insert(now));
        self.watch.last_patrol = Some(now);
        // A caller may still be waiting for the transport to pass on what these sent.
        if self.has_backlog() {
            self.calls.ended().for_each(|call| _ = age_of(call, now));
        }
        let (watch, mut streams) = (&self.watch, BTreeMap::<u64, Vec<Pending>>::new());
        self.calls.for_each_listed(|call| {
            if call.phase == Phase::Running {
                let (age, timeout) = (age_of(call, now), watch.timeout_of(call));
                let pending = Pending { slot: call.slot, key: call.key, age, timeout };
                // Leaving out the young also keeps a warm wait from allocating.
                if age >= FIRST_ASKING || pending.is_due_within(ANSWERING_TIME) {
                    streams.entry(call.key.stream).or_default().push(pending);
                }
            }
        });
        let calls = &self.calls;
        self.watch.cases.retain(|&key, _| calls.find(key).is_some());
        streams.into_values().for_each(|calls| self.watch_stream(&calls, now));
        self.workshop.links.transport.flush();
    }

    fn watch_stream(&mut self, calls: &[Pending], now: Instant) {
        let group = &self.calls[calls[0].slot].bound().group;
        let is_long_dead =
            |since: Option<Instant>| since.is_some_and(|it| now - it >= GRACE_AFTER_DEATH);
        if let Some(dead) = self.watch.member_dead_for(group, is_long_dead) {
            let doomed = calls.iter().filter(|it| it.age >= GRACE_AFTER_DEATH);
            return doomed.for_each(|it| self.fail_if_running(it, Fault::PeerLeft(dead)));
        }
        let number = |it: &&Pending| it.key.number;
        let oldest = calls.iter().min_by_key(number);
        let urgent = calls.iter().filter(|it| it.is_due_within(ANSWERING_TIME));
        let urgent = urgent
            .min_by_key(|it| (it.timeout.map(|limit| limit.saturating_sub(it.age)), number(it)));
        for call in urgent
            .into_iter()
            .chain(oldest.filter(|it| urgent.is_none_or(|other| other.key != it.key)))
        {
            let Some(report) = self.watch_call(call, now) else { continue };
            self.warn(call, Fault::TimedOut(report.clone()));
            self.fail_if_running(call, Fault::TimedOut(report.clone()));
            let behind = format!("it timed out with call {}, of which: {report}", call.key.number);
            for other in calls.iter().filter(|it| it.is_due_within(Duration::ZERO)) {
                self.fail_if_running(other, Fault::TimedOut(behind.clone()));
            }
            return;
        }
    }

    /// Gives a report if the call has timed out.
    fn watch_call(&mut self, call: &Pending, now: Instant) -> Option<String> {
        let is_urgent = call.is_due_within(ANSWERING_TIME);
        let mut case = self.watch.cases.remove(&call.key).unwrap_or(Case {
            opened: now,
            last_asking: None,
            survey: None,
            has_warned: false,
            peers: BTreeMap::new(),
        });
        // Counted from when it became the oldest, so that a queue behind one stall stays quiet.
        let waited = (now - case.opened + FIRST_ASKING).min(call.age);
        let must_warn =
            !case.has_warned && self.watch.limits.warning.is_some_and(|it| waited >= it);
        let mut timed_out = None;
        match case.survey {
            None if is_urgent || must_warn => {
                case.survey = Some(now);
                self.ask_all(call.slot, &mut case, true);
            }
            None if case.last_asking.is_none_or(|last| now - last >= ASKING_PERIOD) => {
                case.last_asking = Some(now);
                self.ask_all(call.slot, &mut case, false);
            }
            None => {}
            Some(began) => {
                let links = &self.workshop.links.peers;
                let is_awaited = |(&peer, it): (&usize, &(Standing, String))| {
                    it.0 == Standing::Silent && !links[peer].is_gone
                };
                let is_complete =
                    now - began >= ANSWERING_TIME || !case.peers.iter().any(is_awaited);
                if is_complete && call.is_due_within(Duration::ZERO) {
                    let limit = call.timeout.unwrap_or_default();
                    timed_out = Some(format!(
                        "timed out after {limit:?}: {}",
                        self.report(call.slot, &case)
                    ));
                } else if is_complete && must_warn {
                    (case.has_warned, case.survey) = (true, None);
                    let report = self.report(call.slot, &case);
                    self.warn(
                        call,
                        Fault::TimedOut(format!("still pending after {:.1?}: {report}", call.age)),
                    );
                }
            }
        }
        self.watch.cases.insert(call.key, case);
        timed_out
    }

    /// Asks the ranks that the call waits for, and in a survey the others too. A rank that owes an
    /// answer is not asked again, so questions never pile up.
    fn ask_all(&mut self, slot: u32, case: &mut Case, is_survey: bool) {
        let call = &self.calls[slot];
        let awaited =
            call.tasks.iter().filter(|it| it.is_open_message()).map(|it| it.peer as usize);
        let others = call.bound().group.others().take(if is_survey { MOST_SURVEYED } else { 0 });
        let mut peers = BTreeSet::new();
        for peer in awaited.chain(others) {
            if peers.len() < if is_survey { MOST_SURVEYED } else { MOST_ASKED } {
                peers.insert(peer);
            }
        }
        for peer in peers {
            let before = case.peers.insert(peer, (Standing::Silent, String::new()));
            if before.is_none_or(|it| it.0 != Standing::Silent) {
                self.ask(slot, peer);
            }
        }
    }

    fn warn(&mut self, call: &Pending, fault: Fault) {
        let bound = self.calls[call.slot].bound();
        let failure =
            Failure::new(&bound.group, bound.description.collective, call.key.number, fault);
        self.notices.push(Notice::Stall(failure.to_string()));
    }

    fn fail_if_running(&mut self, call: &Pending, fault: Fault) {
        if self.calls[call.slot].phase == Phase::Running {
            self.settle(call.slot, Err(fault));
        }
    }
}
