//! What each collective means on an inter-communicator: every result comes from the other group.
//!
//! The ranks of a group know the same sizes, but the two groups may differ in theirs.

use std::ops::Range;

use super::sizes::{BlockSize, Inputs};
use crate::Collective::{self, *};

/// A call between two groups.
#[derive(Clone, Copy)]
pub(super) struct Between {
    pub(super) collective: Collective,
    pub(super) root: usize,
    /// The first rank of the second group.
    pub(super) boundary: usize,
    pub(super) ranks: usize,
}

impl Between {
    pub(super) fn group_of(self, rank: usize) -> Range<usize> {
        if rank < self.boundary { 0..self.boundary } else { self.boundary..self.ranks }
    }

    pub(super) fn other_group(self, rank: usize) -> Range<usize> {
        self.group_of(if rank < self.boundary { self.boundary } else { 0 })
    }

    /// Whether `rank` passes `MPI_PROC_NULL`, and so is told nothing of the call.
    pub(super) fn is_bystander(self, rank: usize) -> bool {
        self.collective.has_root() && rank != self.root && self.group_of(self.root).contains(&rank)
    }

    /// Whether the groups cut one vector differently, each into a block for each of its own ranks.
    pub(super) fn cuts_differ(self) -> bool {
        matches!(self.collective, ReduceScatter | ReduceScatterBlock)
    }

    pub(super) fn input_size(self, rank: usize, block: usize) -> BlockSize {
        let (own, count_of) = (self.group_of(rank).start, |rank| BlockSize::Count(rank as u32));
        match self.collective {
            Gather | Scatter => BlockSize::Uniform,
            Allgather | Alltoall | ReduceScatterBlock => BlockSize::OfGroup(own as u32),
            Gatherv | Allgatherv => count_of(rank),
            Scatterv => count_of(self.other_group(self.root).start + block),
            ReduceScatter => count_of(own + block),
            Alltoallv | Alltoallw => BlockSize::Pair {
                from: rank as u32,
                to: (self.other_group(rank).start + block) as u32,
            },
            _ => BlockSize::Piece(block as u32),
        }
    }

    pub(super) fn output_size(self, rank: usize, block: usize) -> BlockSize {
        match self.inputs_for(rank, block) {
            Some(inputs) if self.cuts_differ() => self.input_size(rank, inputs.block),
            Some(inputs) => self.input_size(inputs.ranks.start, inputs.block),
            None => BlockSize::Piece(block as u32),
        }
    }

    /// What belongs in an output block, whether or not the rank has an output. Where
    /// [cuts differ](Self::cuts_differ), the block is one of this rank's cut.
    pub(super) fn inputs_for(self, rank: usize, block: usize) -> Option<Inputs> {
        let only = |rank: usize| rank..rank + 1;
        let (remote, served) = (self.other_group(rank), self.other_group(self.root));
        let local_rank = rank - self.group_of(rank).start;
        let (block, ranks) = match self.collective {
            Bcast => (block, only(self.root)),
            Reduce => (block, served),
            Allreduce => (block, remote),
            Gather | Gatherv => (0, only(served.start + block)),
            Scatter | Scatterv => (local_rank, only(self.root)),
            Allgather | Allgatherv => (0, only(remote.start + block)),
            Alltoall | Alltoallv | Alltoallw => (local_rank, only(remote.start + block)),
            ReduceScatter | ReduceScatterBlock => (local_rank, remote),
            _ => return None,
        };
        Some(Inputs { block, ranks })
    }

    /// Whether `rank` gets a result.
    pub(super) fn has_result(self, rank: usize) -> bool {
        match self.collective {
            Reduce | Gather | Gatherv => rank == self.root,
            Bcast | Scatter | Scatterv => self.other_group(self.root).contains(&rank),
            _ => true,
        }
    }
}
