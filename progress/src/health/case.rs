//! What is known of one call that takes long: who has been asked, and what each has said.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rondel_transport::Transport;

use super::history::History;
use super::standing::{Standing, question_about};
use crate::error::Stall;
use crate::run::{Calls, Run, Ticket};

/// How long a call waits before it asks those that it waits for, and then between two askings.
pub const FIRST_ASKING: Duration = Duration::from_millis(200);
const ASKING_PERIOD: Duration = Duration::from_millis(500);

/// The time that a rank has to answer, before it counts as silent. A parked helper needs a third.
pub const ANSWERING_TIME: Duration = Duration::from_millis(300);

/// The most ranks that a call asks: as a matter of course, and for a report.
const MOST_ASKED: usize = 64;
const MOST_SURVEYED: usize = 256;

pub struct Case {
    opened: Instant,
    last_asking: Option<Instant>,
    /// When all of its ranks were asked, if that is for a report that is still due.
    survey: Option<Instant>,
    has_warned: bool,
    /// By job rank, with the last calls of those that are absent.
    peers: BTreeMap<usize, (Standing, String)>,
}

/// What a look at a case has found.
#[derive(PartialEq, Eq)]
pub enum Finding {
    Nothing,
    /// It is time to ask the ranks that the call waits for.
    AskingIsDue,
    Stalled,
    TimedOut,
}

impl Case {
    pub fn new(now: Instant) -> Self {
        let (last_asking, survey, has_warned, peers) = Default::default();
        Self { opened: now, last_asking, survey, has_warned, peers }
    }

    pub fn hear(&mut self, peer: usize, standing: Standing, last_calls: String) {
        self.peers.insert(peer, (standing, last_calls));
    }

    /// Whether `peer` has answered the last question that it was asked.
    pub fn has_heard(&self, peer: usize) -> bool {
        self.peers.get(&peer).is_some_and(|it| it.0 != Standing::Silent)
    }

    /// Looks at a call of this `age`, which has `left` until its time limit.
    pub fn look<T: Transport>(
        &mut self,
        calls: &mut Calls<T>,
        ticket: Ticket,
        (age, left): (Duration, Duration),
        warning: Option<Duration>,
        now: Instant,
    ) -> Finding {
        // Counted from when it became the oldest, so that a queue behind one stall stays quiet.
        let waited = (now - self.opened + FIRST_ASKING).min(age);
        let must_warn = !self.has_warned && warning.is_some_and(|it| waited >= it);
        let is_awaited = |&peer: &usize| !self.has_heard(peer) && !calls.links().is_gone(peer);
        match self.survey {
            None if left <= ANSWERING_TIME || must_warn => {
                self.survey = Some(now);
                self.ask(calls, ticket, true);
            }
            None if self.last_asking.is_none_or(|last| now - last >= ASKING_PERIOD) => {
                self.last_asking = Some(now);
                return Finding::AskingIsDue;
            }
            None => {}
            Some(began) if now - began < ANSWERING_TIME && self.peers.keys().any(is_awaited) => {}
            Some(_) if left.is_zero() => return Finding::TimedOut,
            Some(_) if must_warn => {
                (self.has_warned, self.survey) = (true, None);
                return Finding::Stalled;
            }
            Some(_) => {}
        }
        Finding::Nothing
    }

    /// Asks the ranks that the call waits for, and in a survey the others too. A rank that owes an
    /// answer is not asked again, so questions never pile up.
    pub fn ask<T: Transport>(&mut self, calls: &mut Calls<T>, ticket: Ticket, is_survey: bool) {
        let Some(run) = calls.get(ticket) else { return };
        let (most, question) =
            (if is_survey { MOST_SURVEYED } else { MOST_ASKED }, question_about(run));
        let awaited =
            run.open_messages().filter(|it| !run.has_backlog(it)).map(|it| it.peer as usize);
        let mut peers = BTreeSet::new();
        for peer in awaited.chain(run.others().take(if is_survey { most } else { 0 })) {
            if peers.len() < most {
                peers.insert(peer);
            }
        }
        for peer in peers {
            let before = self.peers.insert(peer, (Standing::Silent, String::new()));
            if before.is_none_or(|it| it.0 != Standing::Silent) {
                calls.links_mut().tell(peer, question, &[]);
            }
        }
    }

    /// Who holds up `run`, by the answers so far.
    pub fn report<T: Transport>(&self, calls: &Calls<T>, run: &Run, history: &History) -> Stall {
        let (group, mut stall) = (run.program().group(), Stall::default());
        for rank in 0..group.ranks() {
            let peer = group.member(rank).expect("it is in the group");
            match self.peers.get(&peer) {
                Some(_) if calls.links().is_gone(peer) => stall.culprits[2].push(rank),
                Some((Standing::Silent, _)) => stall.culprits[1].push(rank),
                Some((Standing::Absent, last_calls)) => {
                    stall.culprits[0].push(rank);
                    stall.last_calls.resize(1, (rank, last_calls.clone()));
                }
                _ => {}
            }
        }
        stall.step = run.busy_step().map(|name| (group.rank(), name));
        stall.awaited = run.awaited();
        stall.unasked = run.others().filter(|peer| !self.peers.contains_key(peer)).count();
        let own = history.last_calls(run.key().stream, calls.matcher().streams());
        stall.last_calls.push((group.rank(), own));
        stall
    }
}
