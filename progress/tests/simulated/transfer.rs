//! A job whose calls move bytes from one sender: broadcasts and point-to-point pairs, each either
//! one plan or a chain that sends the length first.

use std::collections::HashMap;
use std::sync::Arc;

use rondel_algorithms::Choice;
use rondel_progress::{
    Chosen, Description, Executor, Fault, Group, Memory, Operands, Pair, Sequel, Stage, Stream,
    Ticket,
};
use rondel_schedule::{Builder, Collective, Neighbors, Placement, Shape, compile};
use rondel_transport::simulated::{Simulated, network};

use crate::world::algorithm_name;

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
    pub fault: Option<Fault>,
}

struct Cargo {
    part: Part,
    group: Group,
    stage: u8,
    length: usize,
}

impl Cargo {
    fn plan(&self) -> (Description, Chosen) {
        let bytes = if self.stage == LENGTH { size_of::<usize>() } else { self.part.bytes.len() };
        let shape = |collective| Shape::new(collective, self.group.ranks(), self.group.rank());
        let (schedule, algorithm, shared_bytes) = match self.part.route {
            Route::Bcast { root, choices } => {
                let choice = choices[usize::from(self.stage != LENGTH)];
                (choice.schedule(Shape { root, ..shape(Collective::Bcast) }), choice.id(), bytes)
            }
            Route::Pair(Pair { peer, is_sender, .. }) => {
                let mut edges = Neighbors::default();
                (if is_sender { &mut edges.destinations } else { &mut edges.sources })
                    .push(Some(peer));
                let neighbors = Some(Arc::new(edges));
                let shape = Shape { neighbors, ..shape(Collective::NeighborAlltoall) };
                let write = |s: &mut Builder| match is_sender {
                    true => s.send(peer, s.input()),
                    false => _ = s.recv(peer, s.output()),
                };
                (Builder::build(shape, write), 0, 0)
            }
        };
        let description = Description {
            root: schedule.shape.root as u32,
            input_bytes: bytes,
            output_bytes: bytes,
            shared_bytes,
            stage: self.stage,
            ..Description::empty(schedule.shape.collective)
        };
        let plan = Arc::new(compile(&schedule, Placement::Apart).unwrap());
        (description, Chosen { plan, algorithm })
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
unsafe fn next(state: *mut ()) -> Result<Option<Stage>, Fault> {
    // SAFETY: the caller's promise.
    let cargo = unsafe { &mut *state.cast::<Cargo>() };
    cargo.part.fault.take().map_or(Ok(()), Err)?;
    // A peer that still reads the length gets a wrong one.
    cargo.part.bytes.resize(std::mem::take(&mut cargo.length), 0);
    cargo.stage = DATA;
    let (description, chosen) = cargo.plan();
    Ok(Some((description, chosen, cargo.operands())))
}

/// Names a started [`Part`].
#[derive(Clone, Copy)]
pub struct PartId(usize);

pub struct Job {
    pub random: fastrand::Rng,
    seed: u64,
    executors: Vec<Executor<Simulated>>,
    has_left: Vec<bool>,
    streams: HashMap<(usize, Option<Pair>), Stream>,
    pending: Vec<(usize, Ticket, PartId)>,
    outcomes: Vec<Option<Result<Vec<u8>, Fault>>>,
    /// Overwritten and kept, so that a peer that still reads them gets a wrong result.
    returned: Vec<Vec<u8>>,
}

impl Job {
    pub fn new(ranks: usize, seed: u64) -> Self {
        let ends = network(ranks, seed).into_iter();
        Self {
            random: fastrand::Rng::with_seed(!seed),
            seed,
            executors: ends.map(|end| Executor::new(end, algorithm_name)).collect(),
            has_left: vec![false; ranks],
            streams: HashMap::new(),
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
        Part { route, bytes, is_chain, may_refer: self.random.bool(), fault: None }
    }

    pub fn start(&mut self, rank: usize, part: Part) -> PartId {
        self.executors[rank].transport().may_refer = part.may_refer;
        let all = Group::new(rank, 0..self.executors.len());
        let (group, id) = match part.route {
            Route::Bcast { .. } => (all, 0),
            Route::Pair(pair @ Pair { peer, tag, is_sender }) => {
                let (from, to) = if is_sender { (rank, peer) } else { (peer, rank) };
                let id = (u64::from(tag) + 1) << 32 | (from << 16 | to << 1) as u64;
                (all.with_pair(pair), id | u64::from(is_sender))
            }
        };
        let executor = &mut self.executors[rank];
        let stream = self.streams.entry((rank, group.pair()));
        let stream = *stream.or_insert_with(|| executor.open_stream(id, group.clone()));
        let stage = if part.is_chain { LENGTH } else { PLAIN };
        let cargo = Cargo { length: part.bytes.len(), part, group, stage };
        let (description, chosen) = cargo.plan();
        // SAFETY: the cargo describes and locates its own memory, and the executor owns it.
        let started =
            unsafe { executor.start(stream, &description, || Ok(chosen), cargo, Cargo::operands) };
        let id = PartId(self.outcomes.len());
        self.pending.push((rank, started.map_err(|(failure, _)| failure).unwrap(), id));
        self.outcomes.push(None);
        self.collect(rank);
        id
    }

    pub fn leave(&mut self, rank: usize) {
        self.executors[rank].leave();
        self.has_left[rank] = true;
        self.collect(rank);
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
        let patience = 25 * self.executors.len().pow(2);
        let mut idle = 0;
        for _ in 0..50_000_000 {
            idle = if self.turn_any() { 0 } else { idle + 1 };
            if idle == patience {
                return;
            }
        }
        panic!("the ranks keep working and never finish");
    }

    fn turn_any(&mut self) -> bool {
        let rank = self.random.usize(..self.executors.len());
        self.turn(rank)
    }

    pub fn turn(&mut self, rank: usize) -> bool {
        let has_worked = !self.has_left[rank] && self.executors[rank].turn();
        self.collect(rank);
        has_worked
    }

    fn collect(&mut self, rank: usize) {
        let executor = &mut self.executors[rank];
        self.pending.retain(|&(its_rank, ticket, id)| {
            let has_ended = its_rank == rank && executor.has_ended(ticket);
            if has_ended {
                // SAFETY: every call is started with a `Cargo`.
                let (Cargo { mut part, .. }, outcome) = unsafe { executor.collect(ticket) };
                let outcome = outcome.map(|()| part.bytes.clone()).map_err(|it| it.fault);
                self.outcomes[id.0] = Some(outcome);
                part.bytes.fill(0xA5);
                self.returned.push(part.bytes);
            }
            !has_ended
        });
    }

    /// `None` while the call is pending.
    pub fn outcome(&self, id: PartId) -> Option<Result<&[u8], &Fault>> {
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
            eprintln!("seed {}, {} ranks", self.seed, self.executors.len());
        }
    }
}
