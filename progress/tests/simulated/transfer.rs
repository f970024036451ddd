//! A job whose calls move bytes from one sender: broadcasts and point-to-point pairs, each either
//! one plan or a chain that sends the length first.
//!
//! A chain's sequel runs at once or after many turns, by the seed, since an engine runs it outside its
//! lock while other threads go on taking frames.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rondel_algorithms::Choice;
use rondel_progress::{
    CallKind, Cause, Description, Endpoint, Group, Memory, Operands, Pair, Program, Sequel, Stage,
    Start, Stream, Summary, Ticket,
};
use rondel_schedule::{Builder, Collective, Placement, Shape, compile};

use crate::simulated::{Simulated, network};

const PLAIN: u8 = 0;
const LENGTH: u8 = 1;
const DATA: u8 = 2;

#[derive(Clone, Copy)]
pub enum Route {
    /// With the algorithm for the length, and the one for the data.
    Bcast {
        root: usize,
        choices: [Choice; 2],
    },
    Pair(Pair),
}

/// One rank's part in a call, and the call's cargo.
pub struct Part {
    pub route: Route,
    /// What is sent, or the room for it. A chain's receiver needs none.
    pub bytes: Vec<u8>,
    pub is_chain: bool,
    /// Whether its rank sends by reference from then on, by chance.
    pub may_refer: bool,
    /// What a chain fails with once it has the length.
    pub cause: Option<Cause>,
    /// Its time limit, unless 0.
    pub timeout_ms: u32,
    /// Which of the job's two communicators it is on.
    pub communicator: usize,
}

/// A rank's programs, by their algorithms, which its sequels share.
type Programs = Arc<Mutex<HashMap<Option<Choice>, Vec<Arc<Program>>>>>;

thread_local! {
    static SEQUELS_RUN: Cell<u64> = const { Cell::new(0) };
}

struct Cargo {
    part: Part,
    group: Group,
    programs: Programs,
    stage: u8,
    length: usize,
}

impl Cargo {
    fn program(&self) -> (Description, Arc<Program>) {
        let bytes = if self.stage == LENGTH { size_of::<usize>() } else { self.part.bytes.len() };
        let (choice, root, pair) = match self.part.route {
            Route::Bcast { root, choices } => {
                (Some(choices[usize::from(self.stage != LENGTH)]), root, None)
            }
            Route::Pair(pair) => (None, 0, Some(pair)),
        };
        let description = Description {
            pair,
            root: root as u32,
            input_bytes: bytes,
            output_bytes: bytes,
            shared_bytes: bytes,
            stage: self.stage,
            ..Description::empty(Collective::Bcast)
        };
        let mut programs = self.programs.lock().unwrap();
        let programs = programs.entry(choice).or_default();
        if let Some(program) = programs.iter().find(|it| it.serves(&description)) {
            return (description, program.clone());
        }
        let shape = |ranks, rank| Shape { root, ..Shape::new(Collective::Bcast, ranks, rank) };
        let schedule = match choice.ok_or_else(|| pair.unwrap().is_sender) {
            Ok(choice) => choice.schedule(shape(self.group.ranks(), self.group.rank())),
            Err(true) => Builder::build(shape(2, 0), |s| s.send(1, s.output())),
            Err(false) => Builder::build(shape(2, 1), |s| _ = s.recv(0, s.output())),
        };
        let (plan, algorithm) =
            (compile(&schedule, Placement::Apart).unwrap(), choice.map_or(0, |it| it.id()));
        let program = Program::bind(&plan, algorithm, &self.group, &description, 0..=usize::MAX);
        let program = Arc::new(program.unwrap());
        programs.push(program.clone());
        (description, program)
    }

    fn operands(&mut self) -> Operands {
        let (cargo, stage) = (std::ptr::from_mut(self), self.stage);
        // SAFETY: it was just made from a reference.
        let base = unsafe {
            match stage {
                LENGTH => (&raw mut (*cargo).length).cast(),
                _ => (*cargo).part.bytes.as_mut_ptr(),
            }
        };
        let sequel = (stage == LENGTH).then_some(Sequel { next, state: cargo.cast() });
        let memory = Memory { base, site: None };
        Operands { input: memory, output: memory, sequel, ..Operands::default() }
    }
}

/// # Safety
/// `state` is the cargo of a call whose first plan has finished.
unsafe fn next(state: *mut ()) -> Result<Option<Stage>, Cause> {
    // SAFETY: the caller's promise.
    let cargo = unsafe { &mut *state.cast::<Cargo>() };
    SEQUELS_RUN.set(SEQUELS_RUN.get() + 1);
    cargo.part.cause.take().map_or(Ok(()), Err)?;
    // A peer that still reads the length gets a wrong one.
    cargo.part.bytes.resize(std::mem::take(&mut cargo.length), 0);
    cargo.stage = DATA;
    let (description, program) = cargo.program();
    Ok(Some((description, program, cargo.operands())))
}

/// Names a started [`Part`].
#[derive(Clone, Copy)]
pub struct PartId(usize);

pub struct Job {
    pub random: fastrand::Rng,
    seed: u64,
    endpoints: Vec<Endpoint<Simulated>>,
    has_left: Vec<bool>,
    /// Whether a rank's sequels wait, however long.
    holds_sequels: Vec<bool>,
    /// Otherwise they run after one in so many starts and turns.
    sequel_odds: u32,
    now: Instant,
    streams: Vec<[Stream; 2]>,
    programs: Vec<Programs>,
    pending: Vec<(usize, Ticket, PartId)>,
    outcomes: Vec<Option<Result<Vec<u8>, Cause>>>,
    /// Overwritten and kept, so that a peer that still reads them gets a wrong result.
    returned: Vec<Vec<u8>>,
}

impl Job {
    pub fn new(ranks: usize, seed: u64) -> Self {
        let mut endpoints: Vec<_> = network(ranks, seed).into_iter().map(Endpoint::new).collect();
        let open = |(rank, endpoint): (usize, &mut Endpoint<_>)| {
            [0, 1].map(|id| endpoint.open_stream(id, id, Group::new(rank, 0..ranks)))
        };
        let mut random = fastrand::Rng::with_seed(!seed);
        Self {
            sequel_odds: random.choice([1, 4, 100]).unwrap(),
            random,
            seed,
            streams: endpoints.iter_mut().enumerate().map(open).collect(),
            endpoints,
            has_left: vec![false; ranks],
            holds_sequels: vec![false; ranks],
            now: Instant::now(),
            programs: (0..ranks).map(|_| Programs::default()).collect(),
            pending: Vec::new(),
            outcomes: Vec::new(),
            returned: Vec::new(),
        }
    }

    pub fn random_bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    /// A part in the transfer of `data`, whose memory is shared or not by chance.
    pub fn part(&mut self, rank: usize, route: Route, data: &[u8], is_chain: bool) -> Part {
        let is_sender = match route {
            Route::Bcast { root, .. } => rank == root,
            Route::Pair(pair) => pair.is_sender,
        };
        let room = if is_chain { 0 } else { data.len() };
        let bytes = if is_sender { data.to_vec() } else { vec![0; room] };
        Part {
            route,
            bytes,
            is_chain,
            may_refer: self.random.bool(),
            cause: None,
            timeout_ms: 0,
            communicator: 0,
        }
    }

    pub fn start(&mut self, rank: usize, part: Part) -> PartId {
        self.endpoints[rank].transport().may_refer = part.may_refer;
        let (group, programs) =
            (Group::new(rank, 0..self.endpoints.len()), self.programs[rank].clone());
        let (stream, timeout_ms) = (self.streams[rank][part.communicator], part.timeout_ms);
        let stage = if part.is_chain { LENGTH } else { PLAIN };
        let cargo = Cargo { length: part.bytes.len(), part, group, programs, stage };
        let (description, program) = &cargo.program();
        let start = Start { stream, timeout_ms, program, description };
        // SAFETY: the cargo describes and locates its own memory, and the endpoint owns it.
        let started = unsafe { self.endpoints[rank].start(&start, cargo, Cargo::operands) };
        let id = PartId(self.outcomes.len());
        self.outcomes.push(None);
        match started {
            Ok(ticket) => self.pending.push((rank, ticket, id)),
            Err((error, _)) => {
                let is_send = description.pair.is_some_and(|it| it.is_sender);
                let has_recv_failed = is_send && matches!(error.cause, Cause::PeerFailed { .. });
                assert!(has_recv_failed, "{error}");
                self.outcomes[id.0] = Some(Err(error.cause));
            }
        }
        self.follow_up(rank);
        id
    }

    /// Uses up the place of a send or a recv on a call that is refused.
    pub fn refuse(&mut self, rank: usize, Part { route, communicator, .. }: Part, why: &str) {
        let Route::Pair(pair) = route else { panic!("only a send or a recv is refused here") };
        let (stream, cause) = (self.streams[rank][communicator], Cause::Invalid(why.to_owned()));
        self.endpoints[rank].refuse(stream, CallKind::Pair(pair), cause);
    }

    /// `rank` makes no more calls and answers for those that it never made, but takes turns yet.
    pub fn settle_accounts(&mut self, rank: usize) {
        self.endpoints[rank].begin_leaving();
        self.endpoints[rank].settle_accounts();
    }

    /// What `rank` would complain of if it left now.
    pub fn complaint(&mut self, rank: usize) -> Option<Summary> {
        self.endpoints[rank].farewell().complaint
    }

    /// `rank` ends without a word.
    pub fn kill(&mut self, rank: usize) {
        self.endpoints[rank].die();
        self.has_left[rank] = true;
        self.run_sequels(rank);
    }

    pub fn leave(&mut self, rank: usize) {
        self.endpoints[rank].leave();
        self.has_left[rank] = true;
        self.run_sequels(rank);
    }

    /// Gives a few turns, or none, to ranks that are picked by chance.
    pub fn stir(&mut self) {
        let most = self.random.choice([1, 10, 200]).unwrap();
        for _ in 0..self.random.usize(..most) {
            self.turn_any();
        }
    }

    /// Gives turns until no rank has anything to do.
    pub fn settle(&mut self) {
        // A turn looks at one link by chance, so this many miss a frame with odds of e^-25.
        let patience = 25 * self.endpoints.len().pow(2);
        let mut idle = 0;
        for _ in 0..50_000_000 {
            idle = if self.turn_any() { 0 } else { idle + 1 };
            if idle == patience {
                if (0..self.endpoints.len()).filter(|&rank| self.run_sequels(rank)).count() == 0 {
                    return;
                }
                idle = 0;
            }
        }
        panic!("the ranks keep working and never finish");
    }

    fn turn_any(&mut self) -> bool {
        let rank = self.random.usize(..self.endpoints.len());
        self.turn(rank)
    }

    pub fn turn(&mut self, rank: usize) -> bool {
        let has_worked = !self.has_left[rank] && self.endpoints[rank].turn();
        self.follow_up(rank) || has_worked
    }

    /// Collects the calls that have ended, and by chance runs the sequels. Says whether any ran.
    fn follow_up(&mut self, rank: usize) -> bool {
        self.collect(rank);
        self.random.u32(..self.sequel_odds) == 0 && self.run_sequels(rank)
    }

    /// Runs those that are due unless they are held, and says whether there were any.
    pub fn run_sequels(&mut self, rank: usize) -> bool {
        let before = SEQUELS_RUN.get();
        if !self.holds_sequels[rank] {
            self.endpoints[rank].run_sequels();
        }
        self.collect(rank);
        SEQUELS_RUN.get() != before
    }

    /// Keeps the sequels of `rank` from running, or lets them again.
    pub fn hold_sequels(&mut self, rank: usize, holds: bool) {
        self.holds_sequels[rank] = holds;
    }

    /// Lets `tenths` of a second pass, in each of which all ranks tick and then come to rest.
    pub fn wait(&mut self, tenths: u32) {
        for _ in 0..tenths {
            self.now += Duration::from_millis(100);
            let ranks = self.endpoints.iter_mut().zip(&self.has_left);
            ranks.filter(|it| !it.1).for_each(|it| it.0.tick(self.now));
            self.settle();
        }
    }

    fn collect(&mut self, rank: usize) {
        let endpoint = &mut self.endpoints[rank];
        self.pending.retain(|&(its_rank, ticket, id)| {
            let has_ended = its_rank == rank && endpoint.has_ended(ticket);
            if has_ended {
                // SAFETY: every call is started with a `Cargo`.
                let (Cargo { mut part, .. }, outcome) = unsafe { endpoint.collect(ticket) };
                let outcome = outcome.map(|()| part.bytes.clone()).map_err(|it| it.cause);
                self.outcomes[id.0] = Some(outcome);
                part.bytes.fill(0xA5);
                self.returned.push(part.bytes);
            }
            !has_ended
        });
    }

    /// `None` while the call is pending.
    pub fn outcome(&self, id: PartId) -> Option<Result<&[u8], &Cause>> {
        self.outcomes[id.0].as_ref().map(|outcome| outcome.as_deref())
    }

    #[track_caller]
    pub fn assert_ended_with(&self, id: PartId, data: &[u8]) {
        assert_eq!(self.outcome(id).map(|it| it.map(|bytes| bytes == data)), Some(Ok(true)));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, {} ranks", self.seed, self.endpoints.len());
        }
    }
}
