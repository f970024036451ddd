//! All ranks of a job, and a seeded order in which they act.
//!
//! Every call that ends is checked here: its guards and input always, its result if it succeeded.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rondel_algorithms::Choice;
use rondel_progress::{
    Blame, Chosen, Executor, Fault, Group, Operands, Operator, StallLimits, Stream, Ticket,
};
use rondel_schedule::{Collective, Placement, Plan, compile};
use rondel_transport::simulated::{Simulated, network};

use crate::buffers::Buffers;
use crate::call::{Call, Spec};

/// The seeds of a test that wants `count` of them.
pub fn seeds(count: u64) -> Range<u64> {
    0..count * std::env::var("SOAK").map_or(1, |factor| factor.parse().expect("SOAK is a number"))
}

/// Names a call of a [`World`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(usize);

/// How one rank makes a call.
#[derive(Clone, Copy)]
pub struct Manner<'a> {
    pub placement: Placement,
    /// Whether the rank sends by reference from then on, by chance.
    pub may_refer: bool,
    pub operator: Operator,
    /// Applied to the plan after it is compiled.
    pub tamper: &'a dyn Fn(&mut Plan),
}

struct Rank {
    executor: Executor<Simulated>,
    /// Each call's ticket, and this rank's number in it.
    pending: Vec<(Ticket, CallId, usize)>,
    has_left: bool,
    is_stopped: bool,
    /// Whether it is leaving, and then whether it has anybody to wait for.
    is_parting: Option<bool>,
}

pub struct World {
    pub random: fastrand::Rng,
    seed: u64,
    now: Instant,
    /// Failures that came after their calls had succeeded: the job rank, and the fault.
    pub late: Vec<(usize, Fault)>,
    ranks: Vec<Rank>,
    /// For each stream and each number in its group: the job rank, and its handle.
    streams: Vec<Vec<(usize, Stream)>>,
    calls: Vec<Call>,
    /// `None` while a call that was started is pending.
    outcomes: HashMap<(CallId, usize), Option<Result<(), Fault>>>,
    /// Buffers that were given back, which nothing may write any more.
    returned: Vec<Buffers>,
}

pub fn algorithm_name(collective: Collective, id: u32) -> String {
    Choice::from_id(collective, id).unwrap().to_string()
}

impl World {
    /// A world whose stream 0 joins all ranks in order.
    pub fn new(ranks: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let rank = |end| Rank {
            executor: Executor::new(end, algorithm_name),
            pending: Vec::new(),
            has_left: false,
            is_stopped: false,
            is_parting: None,
        };
        let mut world = Self {
            ranks: network(ranks, random.u64(..)).into_iter().map(rank).collect(),
            random,
            seed,
            now: Instant::now(),
            late: Vec::new(),
            streams: Vec::new(),
            calls: Vec::new(),
            outcomes: HashMap::new(),
            returned: Vec::new(),
        };
        world.open_stream(&Vec::from_iter(0..ranks));
        world
    }

    pub fn open_stream(&mut self, members: &[usize]) -> usize {
        let id = self.random.u64(..);
        let open = |(rank, &member): (usize, &usize)| {
            let group = Group::new(rank, members.iter().copied()).with_communicator(id);
            (member, self.ranks[member].executor.open_stream(id, group))
        };
        self.streams.push(members.iter().enumerate().map(open).collect());
        self.streams.len() - 1
    }

    pub fn close_stream(&mut self, stream: usize, rank: usize) {
        let (member, handle) = self.streams[stream][rank];
        self.ranks[member].executor.close_stream(handle);
    }

    /// Draws the inputs of a call, which no rank has started yet.
    pub fn call(&mut self, stream: usize, spec: Spec) -> CallId {
        self.calls.push(Call::new(spec, stream, self.streams[stream].len(), &mut self.random));
        CallId(self.calls.len() - 1)
    }

    /// In place or not, and by reference or not, by chance.
    pub fn manner(&mut self, id: CallId, rank: usize) -> Manner<'static> {
        let call = &self.calls[id.0];
        let is_in_place = call.shape(rank).aliasing().is_some() && self.random.bool();
        Manner {
            placement: if is_in_place { Placement::InPlace } else { Placement::Apart },
            may_refer: self.random.bool(),
            operator: call.spec.element.operator(),
            tamper: &|_| (),
        }
    }

    pub fn start(&mut self, id: CallId, rank: usize) {
        let manner = self.manner(id, rank);
        self.start_as(id, rank, manner);
    }

    pub fn start_as(&mut self, id: CallId, rank: usize, manner: Manner<'_>) {
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let (shape, description) = (call.shape(rank), call.description(rank, manner.placement));
        let buffers =
            Buffers::new(&call.inputs[rank], &shape, &description, self.random.usize(..8));
        let choose = || {
            let mut plan = compile(&call.spec.choice.schedule(shape), manner.placement).unwrap();
            (manner.tamper)(&mut plan);
            Ok(Chosen { plan: Arc::new(plan), algorithm: call.spec.choice.id() })
        };
        let locate = |buffers: &mut Buffers| {
            let [input, output] = buffers.memory();
            Operands { input, output, operator: manner.operator, sequel: None }
        };
        let Rank { executor, pending, .. } = &mut self.ranks[member];
        executor.transport().may_refer = manner.may_refer;
        // SAFETY: the buffers were made for the description, and the executor owns them.
        let outcome = match unsafe { executor.start(stream, &description, choose, buffers, locate) }
        {
            Ok(ticket) => {
                pending.push((ticket, id, rank));
                None
            }
            Err((failure, buffers)) => {
                assert!(buffers.is_untouched(), "a refused call wrote to its buffers");
                Some(Err(failure.fault))
            }
        };
        self.outcomes.insert((id, rank), outcome);
    }

    pub fn skip(&mut self, id: CallId, rank: usize) {
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let description = call.description(rank, Placement::Apart);
        self.ranks[member].executor.skip(stream, &description, call.spec.choice.id());
    }

    pub fn refuse(&mut self, id: CallId, rank: usize, fault: Fault) {
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let failure = self.ranks[member].executor.refuse(stream, call.spec.collective(), fault);
        self.outcomes.insert((id, rank), Some(Err(failure.fault)));
    }

    /// The job rank `member` leaves, and takes no more turns.
    pub fn leave(&mut self, member: usize) {
        self.ranks[member].executor.leave();
        self.ranks[member].has_left = true;
        self.collect(member);
    }

    /// The job rank `member` ends without a word.
    pub fn kill(&mut self, member: usize) {
        self.ranks[member].executor.die();
        self.ranks[member].has_left = true;
    }

    /// The job rank `member` makes no more calls, and leaves when the others do.
    pub fn begin_parting(&mut self, member: usize) {
        self.ranks[member].executor.begin_leaving();
        self.ranks[member].is_parting = Some(true);
    }

    /// It waits for the others no longer.
    pub fn give_up_parting(&mut self, member: usize) {
        let Rank { executor, is_parting, has_left, .. } = &mut self.ranks[member];
        if !*has_left && is_parting.replace(false) == Some(true) {
            executor.give_up_parting(None);
        }
    }

    pub fn has_left(&self, member: usize) -> bool {
        self.ranks[member].has_left
    }

    /// What kind of complaint it has.
    pub fn verdict(&mut self, member: usize) -> Option<Blame> {
        self.ranks[member].executor.farewell().complaint.map(|it| it.fault.blame())
    }

    /// The job rank `member` takes no turns, or does again.
    pub fn stop(&mut self, member: usize, is_stopped: bool) {
        self.ranks[member].is_stopped = is_stopped;
    }

    pub fn limit_calls(&mut self, timeout: Option<Duration>) {
        let limits = StallLimits { warning: None, timeout };
        self.ranks.iter_mut().for_each(|it| it.executor.limit_stalls(limits));
    }

    pub fn spec(&self, id: CallId) -> Spec {
        self.calls[id.0].spec
    }

    /// Lets `tenths` of a second pass, in each of which all ranks patrol and then come to rest.
    pub fn wait(&mut self, tenths: u32) {
        for _ in 0..tenths {
            self.now += Duration::from_millis(100);
            let awake = self.ranks.iter_mut().filter(|it| !it.has_left && !it.is_stopped);
            awake.for_each(|it| it.executor.patrol(self.now));
            self.settle();
        }
    }

    /// Adds to the late failures those that no call has reported.
    pub fn hear_the_rest(&mut self) {
        for (member, rank) in self.ranks.iter_mut().enumerate() {
            self.late.extend(rank.executor.farewell().unheard.map(|it| (member, it.fault)));
        }
    }

    /// Has every rank `act` on each of its `calls`: in order on each stream, but otherwise in any,
    /// and with any amount of progress in between. Then runs until nothing moves.
    pub fn run_with(&mut self, calls: &[CallId], mut act: impl FnMut(&mut Self, CallId, usize)) {
        let mut queues = Vec::new();
        for (stream, members) in self.streams.iter().enumerate() {
            let its = calls.iter().filter(|id| self.calls[id.0].stream == stream);
            queues.extend((0..members.len()).map(|rank| (rank, VecDeque::from_iter(its.clone()))));
        }
        while !queues.is_empty() {
            let at = self.random.usize(..queues.len());
            match (queues[at].0, queues[at].1.pop_front()) {
                (rank, Some(&id)) => act(self, id, rank),
                (_, None) => drop(queues.swap_remove(at)),
            }
            self.stir();
        }
        self.settle();
    }

    /// Runs `calls` on all their ranks, where they must succeed.
    pub fn run(&mut self, calls: &[CallId]) {
        self.run_with(calls, Self::start);
        calls.iter().for_each(|&id| self.assert_succeeded(id));
    }

    /// Lets time pass: none, a little, or so much that whoever acts next is late.
    pub fn stir(&mut self) {
        match self.random.usize(..10) {
            0 => self.settle(),
            1..5 => {}
            _ => {
                for _ in 0..self.random.usize(..20 * self.ranks.len()) {
                    let member = self.random.usize(..self.ranks.len());
                    self.turn(member);
                }
            }
        }
    }

    /// Gives turns, in bursts, until no rank has anything to do.
    pub fn settle(&mut self) {
        // A turn looks at one link by chance, so this many miss a frame with odds of e^-25.
        let patience = 25 * self.ranks.len().pow(2);
        let (mut idle, mut turns) = (0, 0u64);
        while idle < patience {
            let member = self.random.usize(..self.ranks.len());
            let burst = if idle == 0 { self.random.usize(1..30) } else { 1 };
            for _ in 0..burst {
                idle = if self.turn(member) { 0 } else { idle + 1 };
            }
            turns += 1;
            assert!(turns < 50_000_000, "the ranks keep working and never finish");
        }
    }

    fn turn(&mut self, member: usize) -> bool {
        let Rank { executor, has_left, is_stopped, .. } = &mut self.ranks[member];
        let has_worked = !*has_left && !*is_stopped && executor.turn();
        self.collect(member) || self.part(member) || has_worked
    }

    /// Takes a rank that is parting further, as its engine would. Says whether it has left.
    fn part(&mut self, member: usize) -> bool {
        let Rank { executor, pending, is_parting, has_left, .. } = &mut self.ranks[member];
        let Some(awaits) = is_parting.as_mut().filter(|_| pending.is_empty() && !*has_left) else {
            return false;
        };
        executor.settle_accounts();
        *awaits = *awaits && (executor.is_busy() || executor.part().is_some());
        let may_leave = !*awaits && !executor.is_busy();
        if may_leave {
            self.leave(member);
        }
        may_leave
    }

    /// Checks a call of `member` that has ended, and says whether there was one.
    fn collect(&mut self, member: usize) -> bool {
        let Rank { executor, pending, .. } = &mut self.ranks[member];
        let Some(at) = pending.iter().position(|it| executor.has_ended(it.0)) else { return false };
        let (ticket, id, rank) = pending.remove(at);
        // SAFETY: every call is started with `Buffers`.
        let (mut buffers, mut outcome) = unsafe { executor.collect::<Buffers>(ticket) };
        if outcome.as_ref().is_err_and(|it| it.had_finished) {
            self.late.push((member, std::mem::replace(&mut outcome, Ok(())).unwrap_err().fault));
        }
        let call = &self.calls[id.0];
        let who = format_args!("rank {rank} of {:?}", call.spec);
        assert!(buffers.is_untouched_around_output(), "{who} wrote outside its output");
        if outcome.is_ok() {
            let expected = call.expected(rank);
            let absent = expected.needs.clone().find(|&it| !self.outcomes.contains_key(&(id, it)));
            assert_eq!(absent, None, "{who} ended before a rank that it needs had started");
            match expected.output {
                Some(output) => assert!(buffers.output() == output, "{who} has a wrong result"),
                None => assert!(buffers.is_untouched(), "{who} wrote its output"),
            }
        }
        buffers.spoil();
        self.returned.push(buffers);
        self.outcomes.insert((id, rank), Some(outcome.map_err(|failure| failure.fault)));
        true
    }

    /// `None` unless the rank has made the call and it has ended.
    pub fn outcome(&self, id: CallId, rank: usize) -> Option<Result<(), Fault>> {
        self.outcomes.get(&(id, rank))?.clone()
    }

    /// Whether `rank` cannot get its result without `other`.
    pub fn needs(&self, id: CallId, rank: usize, other: usize) -> bool {
        self.calls[id.0].expected(rank).needs.contains(&other)
    }

    #[track_caller]
    pub fn assert_succeeded(&self, id: CallId) {
        let Call { spec, inputs, .. } = &self.calls[id.0];
        for rank in 0..inputs.len() {
            assert_eq!(self.outcome(id, rank), Some(Ok(())), "rank {rank} of {spec:?}");
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let (seed, ranks) = (self.seed, self.ranks.len());
        if std::thread::panicking() {
            let first = self.calls.first().map(|call| (call.spec.choice.to_string(), call.spec));
            return eprintln!("seed {seed}, {ranks} ranks, first call {first:?}");
        }
        let is_untouched = self.returned.iter().all(Buffers::is_untouched);
        assert!(is_untouched, "seed {seed}, {ranks} ranks: a call wrote after it had ended");
    }
}
