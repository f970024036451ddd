//! What each collective means: the size of every block, what it starts with and what it ends with.

use std::ops::Range;

use super::inter::Between;
use super::limits::Budget;
use super::sizes::{BlockSize, Inputs, Size};
use super::topology::{self, Origin};
use super::{Defect, VerifyError};
use crate::Collective::{self, *};
use crate::words::hinted;
use crate::{Aliasing, Buffer, Nodes, Placement, Plan, SharedSize, Stage};

/// A call on which all ranks agree.
pub(super) struct Spec<'a> {
    pub(super) collective: Collective,
    pub(super) ranks: usize,
    /// How many chunks each block has. Where it says so, a `part` counts those.
    pub(super) chunks: usize,
    /// The two groups, on an inter-communicator.
    pub(super) between: Option<Between>,
    root: usize,
    nodes: Option<&'a Nodes>,
    stage: Stage,
    plans: &'a [Plan],
    origins: Vec<Vec<Option<Origin>>>,
}

impl<'a> Spec<'a> {
    pub(super) fn agreed_by(plans: &'a [Plan], budget: &mut Budget) -> Result<Self, VerifyError> {
        let Some(first) = plans.first() else {
            return Err(VerifyError::of_call(Defect::Malformed, "a call has at least one rank"));
        };
        budget.spend(plans.len())?;
        for (rank, plan) in plans.iter().enumerate() {
            if let Some(reason) = disagreement(plan, rank, first, plans.len()) {
                return Err(VerifyError::of_rank(Defect::Malformed, rank, reason));
            }
        }
        let (collective, root) = (first.shape.collective, first.shape.root);
        let origins =
            if collective.has_neighbors() { topology::origins(plans, budget)? } else { Vec::new() };
        let (nodes, stage) = (first.shape.nodes.as_deref(), first.shape.stage);
        let chunks = first.shape.chunks(first.buffers.cut);
        let (ranks, boundary) = (plans.len(), first.shape.boundary);
        let between = (boundary != 0).then_some(Between { collective, root, boundary, ranks });
        let is_meddling = |&rank: &usize| {
            between.is_some_and(|it| it.is_bystander(rank)) && !plans[rank].steps.is_empty()
        };
        if let Some(rank) = (0..ranks).find(is_meddling) {
            let reason =
                "it has steps, but the other ranks of the root's group know nothing of the call";
            return Err(VerifyError::of_rank(Defect::Malformed, rank, reason));
        }
        Ok(Self { collective, ranks, chunks, between, root, nodes, stage, plans, origins })
    }

    /// The ranks whose inputs an allreduce gives to `rank`, and that it waits for in a barrier.
    pub(super) fn sources_of(&self, rank: usize) -> Range<usize> {
        self.between.map_or(0..self.ranks, |it| it.other_group(rank))
    }

    /// The first of the ranks that get the same result from an allreduce as `rank`.
    pub(super) fn first_like(&self, rank: usize) -> usize {
        self.between.map_or(0, |it| it.group_of(rank).start)
    }

    /// Whether a message between these ranks is cut into other blocks as it arrives.
    pub(super) fn recuts(&self, sender: usize, receiver: usize) -> bool {
        self.between.is_some_and(|it| it.cuts_differ() && !it.group_of(sender).contains(&receiver))
    }

    /// How the buffers of `rank` overlap, unless they are apart.
    pub(super) fn aliasing(&self, rank: usize) -> Option<Aliasing> {
        let plan = &self.plans[rank];
        plan.shape.aliasing().filter(|_| plan.placement == Placement::InPlace)
    }

    pub(super) fn input_size(&self, rank: usize, part: usize) -> Size {
        self.size(part, |block| self.input_block_size(rank, block))
    }

    pub(super) fn output_size(&self, rank: usize, part: usize) -> Size {
        self.size(part, |block| self.output_block_size(rank, block))
    }

    fn size(&self, part: usize, of_block: impl FnOnce(usize) -> BlockSize) -> Size {
        let chunk = (self.chunks > 1).then_some((part % self.chunks) as u32);
        Size { of_block: of_block(part / self.chunks), chunk }
    }

    fn input_block_size(&self, rank: usize, block: usize) -> BlockSize {
        if let Some(between) = self.between {
            return between.input_size(rank, block);
        }
        match self.collective {
            _ if self.stage == Stage::Sizes => BlockSize::Uniform,
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => BlockSize::Piece(block as u32),
            Gather | Scatter | Allgather | Alltoall | ReduceScatterBlock => BlockSize::Uniform,
            Scatterv | ReduceScatter => BlockSize::Count(block as u32),
            Gatherv | Allgatherv => BlockSize::Count(rank as u32),
            NeighborAllgather | NeighborAllgatherv | NeighborAlltoall => {
                BlockSize::Count(rank as u32)
            }
            NeighborAlltoallv | NeighborAlltoallw => {
                BlockSize::Destination { rank: rank as u32, place: block as u32 }
            }
            Alltoallv | Alltoallw => {
                // In place, what a rank sends to a peer lies where the peer's answer goes.
                let symmetric = self.aliasing(rank).is_some() || self.aliasing(block).is_some();
                let (from, to) =
                    if symmetric { (rank.min(block), rank.max(block)) } else { (rank, block) };
                BlockSize::Pair { from: from as u32, to: to as u32 }
            }
        }
    }

    /// An output block is as large as the inputs that belong there.
    fn output_block_size(&self, rank: usize, block: usize) -> BlockSize {
        if let Some(between) = self.between {
            return between.output_size(rank, block);
        }
        match self.inputs_for(rank, block) {
            Some(inputs) => self.input_block_size(inputs.ranks.start, inputs.block),
            None if self.collective.has_neighbors() => {
                BlockSize::Missing { rank: rank as u32, place: block as u32 }
            }
            None if self.stage == Stage::Sizes => BlockSize::Uniform,
            None => BlockSize::Piece(block as u32),
        }
    }

    /// Whether `rank` is told `size`, which is that of one of its input or output blocks.
    pub(super) fn knows(&self, rank: usize, Size { of_block: size, .. }: Size) -> bool {
        !matches!(self.collective, Gatherv | Scatterv)
            || rank == self.root
            || size == BlockSize::Count(rank as u32)
            || match size {
                BlockSize::Count(owner) => {
                    self.stage == Stage::Data && self.learns(rank, owner as usize)
                }
                _ => size == BlockSize::Uniform,
            }
    }

    /// Whether the first plan of a chain tells `rank` the count of `owner`.
    fn learns(&self, rank: usize, owner: usize) -> bool {
        let relay = self.nodes.and_then(|nodes| nodes.relay_of(owner, self.root));
        relay
            .is_some_and(|relay| rank == relay || (rank == self.root && self.collective == Gatherv))
    }

    /// The buffer and block where block 0 of what `rank` contributes starts out; the rest follow.
    pub(super) fn contribution(&self, rank: usize) -> Option<(Buffer, usize)> {
        match self.aliasing(rank) {
            Some(Aliasing::InputInOutput { first }) => Some((Buffer::Output, first * self.chunks)),
            _ if self.collective == Bcast && rank == self.root => Some((Buffer::Output, 0)),
            _ => self.plans[rank].shape.has_input().then_some((Buffer::Input, 0)),
        }
    }

    /// What a part of the output must hold at the end; `None` where it must be left alone.
    pub(super) fn result(&self, rank: usize, part: usize) -> Option<Inputs> {
        let Inputs { block, ranks } = self.inputs_for(rank, part / self.chunks)?;
        let block = block * self.chunks + part % self.chunks;
        self.has_result(rank).then_some(Inputs { block, ranks })
    }

    fn has_result(&self, rank: usize) -> bool {
        let within_group = || self.plans[rank].shape.writes_output();
        self.between.map_or_else(within_group, |it| it.has_result(rank))
    }

    /// Why `rank` must leave a part alone, if it must.
    pub(super) fn write_ban(&self, rank: usize, buffer: Buffer, part: usize) -> Option<&str> {
        let block = part / self.chunks;
        match buffer {
            Buffer::Scratch(_) => None,
            Buffer::Input => match self.aliasing(rank) {
                None => Some("the input is only to be read"),
                Some(_) if matches!(self.collective, Scatter | Scatterv) => {
                    Some("the root's blocks must stay as they are")
                }
                Some(_) => None,
            },
            Buffer::Output if !self.has_result(rank) => Some("this rank has no output to write"),
            Buffer::Output if self.stage == Stage::Sizes => {
                (!self.learns(rank, block)).then_some("this rank has no room for that size")
            }
            Buffer::Output => (self.collective.has_neighbors()
                && self.origins[rank][block].is_none())
            .then_some("the block of a missing neighbour must stay as it is"),
        }
    }

    /// What belongs in an output block, whether or not the rank has an output.
    fn inputs_for(&self, rank: usize, block: usize) -> Option<Inputs> {
        if let Some(between) = self.between {
            return between.inputs_for(rank, block);
        }
        let only = |rank: usize| rank..rank + 1;
        let (block, ranks) = match self.collective {
            _ if self.stage == Stage::Sizes && !self.learns(rank, block) => return None,
            Scatterv if self.stage == Stage::Sizes => (block, only(self.root)),
            Barrier => return None,
            Exscan if rank == 0 => return None,
            Bcast => (block, only(self.root)),
            Reduce | Allreduce => (block, 0..self.ranks),
            Scan => (block, 0..rank + 1),
            Exscan => (block, 0..rank),
            Gather | Gatherv | Allgather | Allgatherv => (0, only(block)),
            Scatter | Scatterv => (rank, only(self.root)),
            Alltoall | Alltoallv | Alltoallw => (rank, only(block)),
            ReduceScatter | ReduceScatterBlock => (rank, 0..self.ranks),
            NeighborAllgather | NeighborAllgatherv => (0, only(self.origins[rank][block]?.rank)),
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
                let origin = self.origins[rank][block]?;
                (origin.place, only(origin.rank))
            }
        };
        Some(Inputs { block, ranks })
    }
}

/// Why `plan` cannot be that of `rank` among `ranks`, in the call that `first` serves.
fn disagreement(plan: &Plan, rank: usize, first: &Plan, ranks: usize) -> Option<String> {
    let (shape, cut) = (&plan.shape, plan.buffers.cut);
    let (collective, root) = (shape.collective, shape.root);
    let is_vector = collective.shared_size() == SharedSize::Vector;
    Some(if (shape.rank, shape.ranks) != (rank, ranks) {
        format!("its plan is for rank {} of {}, not {rank} of {ranks}", shape.rank, shape.ranks)
    } else if collective != first.shape.collective {
        format!("its plan is for {collective}, but rank 0's is for {}", first.shape.collective)
    } else if root != first.shape.root {
        format!("its root is {root}, but rank 0's is {}", first.shape.root)
    } else if root >= ranks || (root != 0 && !collective.has_root()) {
        format!("{collective} on {ranks} ranks cannot have root {root}")
    } else if (&shape.nodes, shape.stage) != (&first.shape.nodes, first.shape.stage) {
        "its plan is for other nodes, or another stage, than rank 0's".to_owned()
    } else if shape.boundary != first.shape.boundary {
        let (own, first) = (shape.boundary, first.shape.boundary);
        format!("its second group starts at rank {own}, but rank 0's at {first}")
    } else if let Some(cause) = shape.misfit() {
        cause
    } else if cut != first.buffers.cut {
        let (what, parts) =
            if is_vector { ("the vector", "blocks") } else { ("each block", "chunks") };
        let reason =
            format!("it cuts {what} into {cut} {parts}, but rank 0 into {}", first.buffers.cut);
        hinted(reason, Some("every rank calls `cut` with the same number"))
    } else if cut == 0 || (cut != 1 && shape.stage != Stage::Only) {
        format!("{collective} cannot be cut into {cut} blocks")
    } else if shape.neighbors.is_some() && !collective.has_neighbors() {
        format!("{collective} follows no topology")
    } else if plan.placement == Placement::InPlace && shape.aliasing().is_none() {
        format!("{collective} has no in-place form on this rank")
    } else {
        return None;
    })
}
