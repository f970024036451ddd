//! All ranks of a job, and a seeded order in which they act.
//!
//! Every call that ends is checked here: its guards and input always, its result if it succeeded.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rondel_algorithms::Choice;
use rondel_progress::{
    CallKind, Cause, Endpoint, ErrorKind, Group, Operands, Operator, Program, StallLimits, Start,
    Stream, Summary, Ticket,
};
use rondel_schedule::{Placement, Plan, compile};

use crate::buffers::Buffers;
use crate::call::{Call, Spec};
use crate::elements::Element;
use crate::simulated::{Simulated, network};

/// The seeds of a test that wants `count` of them.
pub fn seeds(count: u64) -> Range<u64> {
    0..count * std::env::var("SOAK").map_or(1, |factor| factor.parse().expect("SOAK is a number"))
}

/// What other ranks hear of an error that is the rank `peer`'s own.
pub fn failed_on(peer: usize, text: impl Display) -> Cause {
    Cause::PeerFailed { peer, cause: Summary::new(ErrorKind::PeerFailed, vec![peer], text) }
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
    pub tamper: Option<&'a dyn Fn(&mut Plan)>,
    /// Its own time limit, unless 0.
    pub timeout_ms: u32,
}

struct Rank {
    endpoint: Endpoint<Simulated>,
    /// Each call's ticket, and this rank's number in it.
    pending: Vec<(Ticket, CallId, usize)>,
    has_left: bool,
    is_stopped: bool,
    /// Whether it is leaving, and then whether it has anybody to wait for.
    is_parting: Option<bool>,
}

/// The communicator, the rank, and what is called but for its count.
type ProgramKey = (u64, usize, Choice, Element, usize, Placement);

pub struct World {
    pub random: fastrand::Rng,
    seed: u64,
    now: Instant,
    /// Failures that came after their calls had succeeded: the job rank, and the cause.
    pub late: Vec<(usize, Cause)>,
    ranks: Vec<Rank>,
    /// For each stream and each number in its group: the job rank, and its handle.
    streams: Vec<Vec<(usize, Stream)>>,
    /// For each stream, the identity of its communicator.
    communicators: Vec<u64>,
    /// Kept as a context keeps them, so that runs are used again for other counts.
    programs: HashMap<ProgramKey, Arc<Program>>,
    calls: Vec<Call>,
    /// `None` while a call that was started is pending.
    outcomes: HashMap<(CallId, usize), Option<Result<(), Cause>>>,
    /// Buffers that were given back, which nothing may write any more.
    returned: Vec<Buffers>,
}

impl World {
    /// A world whose stream 0 joins all ranks in order.
    pub fn new(ranks: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let rank = |end| Rank {
            endpoint: Endpoint::new(end),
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
            communicators: Vec::new(),
            programs: HashMap::new(),
            calls: Vec::new(),
            outcomes: HashMap::new(),
            returned: Vec::new(),
        };
        world.open_stream(&Vec::from_iter(0..ranks));
        world
    }

    /// Opens the stream of a new communicator.
    pub fn open_stream(&mut self, members: &[usize]) -> usize {
        let id = self.random.u64(..);
        self.open(id, id, members)
    }

    /// Opens that of a persistent call, on the communicator of the stream `parent`.
    pub fn open_persistent(&mut self, parent: usize) -> usize {
        let members: Vec<_> = self.streams[parent].iter().map(|it| it.0).collect();
        let id = self.random.u64(..);
        self.open(id, self.communicators[parent], &members)
    }

    pub fn open(&mut self, id: u64, communicator: u64, members: &[usize]) -> usize {
        let open = |(rank, &member): (usize, &usize)| {
            let group = Group::new(rank, members.iter().copied());
            (member, self.ranks[member].endpoint.open_stream(id, communicator, group))
        };
        self.streams.push(members.iter().enumerate().map(open).collect());
        self.communicators.push(communicator);
        self.streams.len() - 1
    }

    /// The job rank that is `rank` of `stream`, and its handle on that.
    pub fn handle(&self, stream: usize, rank: usize) -> (usize, Stream) {
        self.streams[stream][rank]
    }

    pub fn endpoint(&mut self, member: usize) -> &mut Endpoint<Simulated> {
        &mut self.ranks[member].endpoint
    }

    pub fn close_stream(&mut self, stream: usize, rank: usize) {
        let (member, handle) = self.streams[stream][rank];
        self.ranks[member].endpoint.close_stream(handle);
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
            tamper: None,
            timeout_ms: 0,
        }
    }

    pub fn start(&mut self, id: CallId, rank: usize) {
        let manner = self.manner(id, rank);
        self.start_as(id, rank, manner);
    }

    /// The program for a call, which is the last one's if only the count differs.
    fn program(
        &mut self,
        id: CallId,
        rank: usize,
        manner: Manner<'_>,
    ) -> Result<Arc<Program>, Box<Cause>> {
        let (call, placement) = (&self.calls[id.0], manner.placement);
        let Spec { choice, element, root, .. } = call.spec;
        let bind = || {
            let mut plan = compile(&choice.schedule(call.shape(rank)), placement).unwrap();
            manner.tamper.inspect(|tamper| tamper(&mut plan));
            let group = Group::new(rank, self.streams[call.stream].iter().map(|it| it.0));
            let description = call.description(rank, placement);
            Program::bind(&plan, choice.id(), &group, &description, 0..=usize::MAX).map(Arc::new)
        };
        if manner.tamper.is_some() {
            return bind();
        }
        let key = (self.communicators[call.stream], rank, choice, element, root, placement);
        Ok(self.programs.entry(key).or_insert_with(|| bind().unwrap()).clone())
    }

    pub fn start_as(&mut self, id: CallId, rank: usize, manner: Manner<'_>) {
        let program = &match self.program(id, rank, manner) {
            Ok(program) => program,
            Err(cause) => return self.refuse(id, rank, *cause),
        };
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let (shape, description) = (call.shape(rank), &call.description(rank, manner.placement));
        let buffers = Buffers::new(&call.inputs[rank], &shape, description, self.random.usize(..8));
        assert!(program.serves(description));
        let start = Start { stream, timeout_ms: manner.timeout_ms, program, description };
        let locate = |buffers: &mut Buffers| {
            let [input, output] = buffers.memory();
            Operands { input, output, operator: manner.operator, sequel: None }
        };
        let Rank { endpoint, pending, .. } = &mut self.ranks[member];
        endpoint.transport().may_refer = manner.may_refer;
        // SAFETY: the buffers were made for the description, and the endpoint owns them.
        let outcome = match unsafe { endpoint.start(&start, buffers, locate) } {
            Ok(ticket) => {
                pending.push((ticket, id, rank));
                None
            }
            Err((error, buffers)) => {
                assert!(buffers.is_untouched(), "a refused call wrote to its buffers");
                Some(Err(error.cause))
            }
        };
        self.outcomes.insert((id, rank), outcome);
    }

    pub fn skip(&mut self, id: CallId, rank: usize) {
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let description = call.description(rank, Placement::Apart);
        self.ranks[member].endpoint.skip(stream, &description, call.spec.choice.id());
    }

    pub fn refuse(&mut self, id: CallId, rank: usize, cause: Cause) {
        let call = &self.calls[id.0];
        let (member, stream) = self.streams[call.stream][rank];
        let kind = CallKind::Collective(call.spec.collective());
        let error = self.ranks[member].endpoint.refuse(stream, kind, cause);
        self.outcomes.insert((id, rank), Some(Err(error.cause)));
    }

    /// The job rank `member` leaves, and takes no more turns.
    pub fn leave(&mut self, member: usize) {
        self.ranks[member].endpoint.leave();
        self.ranks[member].has_left = true;
        self.collect(member);
    }

    /// The job rank `member` ends without a word.
    pub fn kill(&mut self, member: usize) {
        self.ranks[member].endpoint.die();
        self.ranks[member].has_left = true;
    }

    /// The job rank `member` makes no more calls, and leaves when the others do.
    pub fn begin_parting(&mut self, member: usize) {
        self.ranks[member].endpoint.begin_leaving();
        self.ranks[member].is_parting = Some(true);
    }

    /// It waits for the others no longer.
    pub fn give_up_parting(&mut self, member: usize) {
        let Rank { endpoint, is_parting, has_left, .. } = &mut self.ranks[member];
        if !*has_left && is_parting.replace(false) == Some(true) {
            endpoint.give_up_parting(None);
        }
    }

    pub fn has_left(&self, member: usize) -> bool {
        self.ranks[member].has_left
    }

    /// What kind of complaint it has.
    pub fn verdict(&mut self, member: usize) -> Option<ErrorKind> {
        self.ranks[member].endpoint.farewell().complaint.map(|it| it.kind)
    }

    /// The job rank `member` takes no turns, or does again.
    pub fn stop(&mut self, member: usize, is_stopped: bool) {
        self.ranks[member].is_stopped = is_stopped;
    }

    pub fn limit_calls(&mut self, timeout: Option<Duration>) {
        let limits = StallLimits { warning: None, timeout };
        self.ranks.iter_mut().for_each(|it| *it.endpoint.stall_limits() = limits);
    }

    pub fn spec(&self, id: CallId) -> Spec {
        self.calls[id.0].spec
    }

    /// Lets `tenths` of a second pass, in each of which all ranks tick and then come to rest.
    pub fn wait(&mut self, tenths: u32) {
        for _ in 0..tenths {
            self.now += Duration::from_millis(100);
            let awake = self.ranks.iter_mut().filter(|it| !it.has_left && !it.is_stopped);
            awake.for_each(|it| it.endpoint.tick(self.now));
            self.settle();
        }
    }

    /// Adds to the late failures those that no call has reported.
    pub fn hear_the_rest(&mut self) {
        for (member, rank) in self.ranks.iter_mut().enumerate() {
            self.late.extend(rank.endpoint.farewell().unheard.map(|it| (member, it.cause)));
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

    pub fn turn(&mut self, member: usize) -> bool {
        let Rank { endpoint, has_left, is_stopped, .. } = &mut self.ranks[member];
        let has_worked = !*has_left && !*is_stopped && endpoint.turn();
        endpoint.run_sequels();
        self.collect(member) || self.part(member) || has_worked
    }

    /// Takes a rank that is parting further, as its engine would. Says whether it has left.
    fn part(&mut self, member: usize) -> bool {
        let Rank { endpoint, pending, is_parting, has_left, .. } = &mut self.ranks[member];
        let Some(awaits) = is_parting.as_mut().filter(|_| pending.is_empty() && !*has_left) else {
            return false;
        };
        endpoint.settle_accounts();
        *awaits = *awaits && (endpoint.is_busy() || endpoint.part().is_some());
        let may_leave = !*awaits && !endpoint.is_busy();
        if may_leave {
            self.leave(member);
        }
        may_leave
    }

    /// Checks a call of `member` that has ended, and says whether there was one.
    fn collect(&mut self, member: usize) -> bool {
        let Rank { endpoint, pending, .. } = &mut self.ranks[member];
        let Some(at) = pending.iter().position(|it| endpoint.has_ended(it.0)) else { return false };
        let (ticket, id, rank) = pending.remove(at);
        // SAFETY: every call is started with `Buffers`.
        let (mut buffers, mut outcome) = unsafe { endpoint.collect::<Buffers>(ticket) };
        if outcome.as_ref().is_err_and(|it| it.finished_on.is_some()) {
            self.late.push((member, std::mem::replace(&mut outcome, Ok(())).unwrap_err().cause));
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
        self.outcomes.insert((id, rank), Some(outcome.map_err(|error| error.cause)));
        true
    }

    /// `None` unless the rank has made the call and it has ended.
    pub fn outcome(&self, id: CallId, rank: usize) -> Option<Result<(), Cause>> {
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
