//! The plans of all ranks, cut down to what timing needs.
//!
//! Plans are taken one at a time and dropped, so millions of steps fit in memory. Steps are numbered
//! across all ranks, and every send knows its recv.

use std::borrow::Borrow;
use std::sync::Arc;

use rondel_schedule::{
    CompileError, Nodes, Placement, Plan, Schedule, SharedSize, Stage, Step, Wait, compile,
};

/// The longest payload that lies in its cell, and so is written for each reader.
pub(super) const INLINE_BYTES: f64 = 80.0;

/// The most steps of all ranks together. With their edges, they take about 1 GiB to play.
pub const MAX_STEPS: usize = 12_000_000;
const MAX_EDGES: usize = 8 * MAX_STEPS;

/// The size of what the first plan of a chain passes for each block.
const RECORD_BYTES: f64 = 16.0;

/// Why a call cannot be predicted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProgramError {
    /// The plans are too large.
    #[error("its plans have more than {MAX_STEPS} steps or {MAX_EDGES} edges in all")]
    TooLarge,
    /// A schedule did not compile.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// Sends and recvs do not pair off.
    #[error("the sends of rank {from} to rank {to} do not match its recvs")]
    Unmatched {
        /// The sending rank.
        from: u32,
        /// The receiving rank.
        to: u32,
    },
    /// Some step of this rank can never run.
    #[error("rank {0} never finishes")]
    Deadlock(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Send,
    Recv,
    /// A recv whose pieces are reduced as they arrive, and so never copied.
    FusedRecv,
    Reduce,
    Copy,
}

pub(super) struct Task {
    pub bytes: f64,
    pub rank: u32,
    /// For a send or a recv, the step at the other end.
    pub partner: u32,
    /// For a send, the one that writes its payload: itself, unless they share that.
    pub writer: u32,
    /// Where its predecessors start among the edges, where its successors do, and where those end.
    edges: [u32; 3],
    pub action: Action,
}

/// The step at the other end of an edge, and in the lowest bit whether the edge streams.
#[derive(Clone, Copy)]
pub(super) struct PackedEdge(u32);

impl PackedEdge {
    pub fn step(self) -> usize {
        (self.0 >> 1) as usize
    }

    pub fn streams(self) -> bool {
        self.0 & 1 == 1
    }
}

/// One end of a message. Its order is that in which the two ends pair off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    from: u32,
    to: u32,
    step: u32,
}

/// One plan of each rank of a call, with sizes.
#[derive(Default)]
pub struct Program {
    pub(super) ranks: usize,
    pub(super) nodes: Option<Arc<Nodes>>,
    pub(super) tasks: Vec<Task>,
    edges: Vec<PackedEdge>,
}

impl Program {
    /// Takes the plan of each rank in order, for a call whose blocks all have one size.
    ///
    /// `bytes` is the [shared size](rondel_schedule::Collective::shared_size): the vector, one block, or the
    /// sum of the counts. Where ranks share none, it is one block.
    ///
    /// # Errors
    /// If a plan is missing, the plans are too large, or their messages do not match.
    pub fn load(
        plans: impl IntoIterator<Item = Result<impl Borrow<Plan>, CompileError>>,
        bytes: usize,
    ) -> Result<Self, ProgramError> {
        let mut program = Self::default();
        let (mut sends, mut recvs) = (Vec::new(), Vec::new());
        for plan in plans {
            program.append(plan?.borrow(), bytes as f64, &mut sends, &mut recvs)?;
        }
        sends.sort_unstable();
        recvs.sort_unstable();
        for index in 0..sends.len().max(recvs.len()) {
            let ends = [sends.get(index), recvs.get(index)];
            let bytes_of = |end: &End| program.tasks[end.step as usize].bytes;
            match ends {
                [Some(send), Some(recv)]
                    if (send.from, send.to, bytes_of(send))
                        == (recv.from, recv.to, bytes_of(recv)) =>
                {
                    program.tasks[send.step as usize].partner = recv.step;
                    program.tasks[recv.step as usize].partner = send.step;
                }
                _ => {
                    let &End { from, to, .. } =
                        ends.into_iter().flatten().min().expect("one list reaches this far");
                    return Err(ProgramError::Unmatched { from, to });
                }
            }
        }
        Ok(program)
    }

    /// Compiles and [loads](Self::load) the `part` of each of `ranks`, for two buffers.
    ///
    /// # Errors
    /// As there, and at once if even the lightest of a few ranks shows that all have too many steps.
    pub fn compile(
        part: impl Fn(usize) -> Schedule,
        ranks: usize,
        bytes: usize,
    ) -> Result<Self, ProgramError> {
        Self::check_size(&part, ranks)?;
        Self::load((0..ranks).map(|rank| compile(&part(rank), Placement::Apart)), bytes)
    }

    /// Looks at the [`samples`](Self::samples) alone, and takes the lightest of them.
    ///
    /// # Errors
    /// If all ranks would have too many steps.
    pub fn check_size(part: impl Fn(usize) -> Schedule, ranks: usize) -> Result<(), ProgramError> {
        let has_too_many = |rank| part(rank).step_count().saturating_mul(ranks) > MAX_STEPS;
        if Self::samples(ranks).into_iter().all(has_too_many) {
            Err(ProgramError::TooLarge)
        } else {
            Ok(())
        }
    }

    /// A few ranks to judge the effort by, since a root or a leader alone would mislead.
    pub fn samples(ranks: usize) -> [usize; 4] {
        [ranks - 1, ranks / 2, ranks / 3, ranks / 5]
    }

    fn append(
        &mut self,
        plan: &Plan,
        bytes: f64,
        sends: &mut Vec<End>,
        recvs: &mut Vec<End>,
    ) -> Result<(), ProgramError> {
        if self.tasks.len() + plan.steps.len() > MAX_STEPS
            || self.edges.len() + plan.edges.len() > MAX_EDGES
        {
            return Err(ProgramError::TooLarge);
        }
        let block_bytes = match plan.shape.collective.shared_size() {
            _ if plan.shape.stage == Stage::Sizes => RECORD_BYTES,
            SharedSize::Counts => bytes / plan.shape.ranks as f64,
            SharedSize::Vector | SharedSize::Block | SharedSize::Nothing => bytes,
        } / plan.buffers.cut as f64;
        let (rank, first) = (self.ranks as u32, self.tasks.len() as u32);
        self.ranks += 1;
        self.nodes.clone_from(&plan.shape.nodes);
        for (index, planned) in plan.steps.iter().enumerate() {
            let step = first + index as u32;
            let (action, region) = match planned.step {
                Step::Send { peer, from } => {
                    sends.push(End { from: rank, to: peer as u32, step });
                    (Action::Send, from)
                }
                Step::Recv { peer, to } => {
                    recvs.push(End { from: peer as u32, to: rank, step });
                    (planned.fused_with.map_or(Action::Recv, |_| Action::FusedRecv), to)
                }
                Step::Reduce { to, .. } => (Action::Reduce, to),
                Step::Copy { to, .. } => (Action::Copy, to),
            };
            let start = self.edges.len() as u32;
            let [middle, end] = [plan.predecessors(index), plan.successors(index)].map(|edges| {
                self.edges.extend(edges.iter().map(|edge| {
                    PackedEdge(((first + edge.step) << 1) | u32::from(edge.wait == Wait::Stream))
                }));
                self.edges.len() as u32
            });
            let (bytes, edges) = (region.len() as f64 * block_bytes, [start, middle, end]);
            let shared = planned.shares_write_with.filter(|_| bytes > INLINE_BYTES);
            let writer = shared.map_or(step, |it| first + it);
            self.tasks.push(Task { bytes, rank, writer, partner: step, edges, action });
        }
        Ok(())
    }

    /// How many messages are sent.
    pub fn messages(&self) -> usize {
        self.tasks.iter().filter(|task| task.action == Action::Send).count()
    }

    /// How many bytes go from one node to another.
    pub fn bytes_between_nodes(&self) -> f64 {
        let sends = self.tasks.iter().filter(|task| task.action == Action::Send);
        sends.filter(|send| self.crosses_nodes(send)).fold(0.0, |sum, send| sum + send.bytes)
    }

    pub(super) fn node_of(&self, rank: u32) -> usize {
        self.nodes.as_ref().map_or(0, |nodes| nodes.node_of(rank as usize))
    }

    pub(super) fn crosses_nodes(&self, task: &Task) -> bool {
        self.node_of(task.rank) != self.node_of(self.tasks[task.partner as usize].rank)
    }

    /// How many pieces of `piece` bytes the steps have beyond one each.
    pub(super) fn further_pieces(&self, piece: f64) -> f64 {
        self.tasks.iter().map(|task| pieces_in(task.bytes, piece) - 1.0).sum()
    }

    pub(super) fn predecessors(&self, step: usize) -> &[PackedEdge] {
        let [start, end, _] = self.tasks[step].edges;
        &self.edges[start as usize..end as usize]
    }

    pub(super) fn successors(&self, step: usize) -> &[PackedEdge] {
        let [_, start, end] = self.tasks[step].edges;
        &self.edges[start as usize..end as usize]
    }
}

/// An empty step still has one piece.
pub(super) fn pieces_in(bytes: f64, piece: f64) -> f64 {
    (bytes / piece).ceil().max(1.0)
}
