//! A call as one rank sees it, and what that says about the rank's buffers.

use std::sync::Arc;

use crate::Collective::{self, *};
use crate::{Groups, Inter, Neighbors, Nodes, SharedSize};

/// How the two buffers of an in-place call overlap, in whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aliasing {
    /// Input block `i` is output block `first + i`.
    InputInOutput {
        /// The output block that holds input block 0.
        first: usize,
    },
    /// Output block `i` is input block `first + i`.
    OutputInInput {
        /// The input block that holds output block 0.
        first: usize,
    },
    /// The output starts where the input does, and may cover any of its blocks.
    OutputOverInput,
}

/// Which plan of a call this is.
///
/// Only the root of a gatherv or scatterv knows all counts. To pass through the nodes' leaders, such
/// a call is a chain of two plans.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Stage {
    /// The only one.
    #[default]
    Only,
    /// The first of two. Each input block is a record of the size of that block in the call. Output
    /// block `r` gets the record of rank `r` on its [relay](Nodes::relay_of), and in a gatherv on the
    /// root too, which checks it.
    Sizes,
    /// The second: the call itself, in which each relay knows those sizes.
    Data,
}

/// All that an algorithm may know of a call, as one rank sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// What is computed.
    pub collective: Collective,
    /// How many ranks take part.
    pub ranks: usize,
    /// Whose part this is.
    pub rank: usize,
    /// The root; 0 where the collective has none.
    pub root: usize,
    /// This rank's edges, for the neighbor collectives.
    pub neighbors: Option<Arc<Neighbors>>,
    /// Which node each rank is on; `None` if all are on one.
    pub nodes: Option<Arc<Nodes>>,
    /// Which ranks of a node lie close together, if the algorithm is to follow that.
    pub groups: Option<Arc<Groups>>,
    /// Which plan of the call this is.
    pub stage: Stage,
    /// On an [inter-communicator](Inter), the first rank of the second group; else 0.
    pub boundary: usize,
}

impl Shape {
    /// The part of `rank` in a call on one node, with root 0 and no topology.
    #[inline]
    pub fn new(collective: Collective, ranks: usize, rank: usize) -> Self {
        let (root, neighbors, nodes, groups, stage, boundary) = Default::default();
        Self { collective, ranks, rank, root, neighbors, nodes, groups, stage, boundary }
    }

    /// The two groups, on an inter-communicator.
    #[inline(always)]
    pub fn inter(&self) -> Option<Inter> {
        Inter::new(self.boundary, self.ranks, self.rank)
    }

    /// This rank's number within its group.
    #[inline(always)]
    pub fn local_rank(&self) -> usize {
        self.inter().map_or(self.rank, Inter::local_rank)
    }

    /// Whether `peer` is on this rank's node.
    pub fn is_near(&self, peer: usize) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.node_of(peer) == nodes.node_of(self.rank))
    }

    /// Whether the ranks of some node or group are not consecutive.
    pub fn is_interleaved(&self) -> bool {
        self.nodes.as_deref().is_some_and(Nodes::is_interleaved)
            || self.groups.as_deref().is_some_and(Groups::is_interleaved)
    }

    /// What is wrong with its nodes, its boundary or its stage, if anything.
    pub(crate) fn misfit(&self) -> Option<String> {
        let Self { collective, ranks, stage, boundary, .. } = *self;
        let placed = self.nodes.as_ref().map_or(ranks, |nodes| nodes.ranks());
        if placed != ranks {
            return Some(format!("there are {ranks} ranks, but nodes are given for {placed}"));
        }
        if boundary >= ranks.max(1) {
            return Some(format!("a second group cannot start at rank {boundary} of {ranks}"));
        }
        if boundary != 0 && !collective.works_between_groups() {
            return Some(format!("{collective} has no meaning on an inter-communicator"));
        }
        let has_stage =
            stage == Stage::Only || (matches!(collective, Gatherv | Scatterv) && boundary == 0);
        (!has_stage).then(|| format!("{collective} has no stages"))
    }

    /// How many chunks each block has under a [`cut`](crate::Buffers::cut). A vector is cut into
    /// blocks instead.
    #[inline]
    pub fn chunks(&self, cut: usize) -> usize {
        if self.collective.shared_size() == SharedSize::Vector { 1 } else { cut }
    }

    /// The number of input blocks under a [`cut`](crate::Buffers::cut), where each chunk is one.
    ///
    /// A rank that has no such buffer still has its blocks, as sizes for scratch.
    #[inline(always)]
    pub fn input_blocks(&self, cut: usize) -> usize {
        if let Some(inter) = self.inter() {
            return cut.saturating_mul(inter.blocks(self.collective, self.root)[0]);
        }
        cut.saturating_mul(match self.collective {
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => 1,
            Gather | Gatherv | Allgather | Allgatherv => 1,
            NeighborAllgather | NeighborAllgatherv => 1,
            Scatter | Scatterv | Alltoall | Alltoallv | Alltoallw => self.ranks,
            ReduceScatter | ReduceScatterBlock => self.ranks,
            NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
                self.neighbors.as_ref().map_or(0, |edges| edges.destinations.len())
            }
        })
    }

    /// The number of output blocks; see [`input_blocks`](Self::input_blocks).
    #[inline(always)]
    pub fn output_blocks(&self, cut: usize) -> usize {
        if let Some(inter) = self.inter() {
            return cut.saturating_mul(inter.blocks(self.collective, self.root)[1]);
        }
        cut.saturating_mul(match self.collective {
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => 1,
            Scatterv if self.stage == Stage::Sizes => self.ranks,
            Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => 1,
            Gather | Gatherv | Allgather | Allgatherv => self.ranks,
            Alltoall | Alltoallv | Alltoallw => self.ranks,
            _ => self.neighbors.as_ref().map_or(0, |edges| edges.sources.len()),
        })
    }

    /// Whether this rank has an input to read. A broadcast has only an output, which the root
    /// brings filled.
    #[inline(always)]
    pub fn has_input(&self) -> bool {
        if let Some(inter) = self.inter() {
            return inter.buffers(self.collective, self.root)[0];
        }
        match self.collective {
            Barrier | Bcast => false,
            Scatter | Scatterv => self.rank == self.root,
            _ => true,
        }
    }

    /// Whether this rank has an output that steps may write.
    #[inline(always)]
    pub fn writes_output(&self) -> bool {
        if let Some(inter) = self.inter() {
            return inter.buffers(self.collective, self.root)[1];
        }
        match self.collective {
            Barrier => false,
            Bcast => self.rank != self.root,
            Gatherv if self.stage == Stage::Sizes => true,
            Reduce | Gather | Gatherv => self.rank == self.root,
            Exscan => self.rank != 0,
            _ => true,
        }
    }

    /// How this rank's buffers overlap in place, or `None` where MPI has no such form.
    #[inline(always)]
    pub fn aliasing(&self) -> Option<Aliasing> {
        let is_root = self.rank == self.root;
        match self.collective {
            _ if self.boundary != 0 => None,
            Allreduce | Scan | Exscan | Alltoall | Alltoallv | Alltoallw => {
                Some(Aliasing::InputInOutput { first: 0 })
            }
            Gatherv | Scatterv if self.stage == Stage::Sizes => None,
            Reduce if is_root => Some(Aliasing::InputInOutput { first: 0 }),
            Gather | Gatherv if is_root => Some(Aliasing::InputInOutput { first: self.rank }),
            Allgather | Allgatherv => Some(Aliasing::InputInOutput { first: self.rank }),
            Scatter | Scatterv if is_root => Some(Aliasing::OutputInInput { first: self.rank }),
            ReduceScatterBlock => Some(Aliasing::OutputInInput { first: 0 }),
            ReduceScatter => Some(Aliasing::OutputOverInput),
            _ => None,
        }
    }
}
