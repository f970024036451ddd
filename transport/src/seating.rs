//! Where the ranks of a job lie. All ranks learn the same of any two that share memory.

use crate::topology::Locality;

/// RDMA hardware that a job has had to pass over.
#[derive(Clone, Debug, derive_more::Display)]
#[display("rank {rank} has RDMA ({device}), but the job cannot use it: {cause}")]
pub struct UnusedRdma {
    pub(crate) rank: usize,
    pub(crate) device: String,
    pub(crate) cause: String,
    pub(crate) joins_nodes: bool,
}

impl UnusedRdma {
    /// Whether two nodes have it, so that another library may well be using it.
    pub fn joins_nodes(&self) -> bool {
        self.joins_nodes
    }
}

/// One rank's knowledge of where all lie. The default is one shared memory, with a core for each rank.
#[derive(Clone, Debug, Default)]
pub struct Seating {
    pub(crate) nodes: Option<Box<[u32]>>,
    pub(crate) localities: Option<Box<[Locality]>>,
    /// The ranks that share memory with this one, ascending, unless all do.
    pub(crate) near_ranks: Option<Box<[u32]>>,
    pub(crate) is_crowded: bool,
    pub(crate) unused_rdma: Option<UnusedRdma>,
}

impl Seating {
    /// The node of each rank, numbered by first appearance, unless all are on one.
    pub fn nodes(&self) -> Option<&[u32]> {
        self.nodes.as_deref()
    }

    /// Where each rank lies on its node, unless that is the same for all.
    pub fn localities(&self) -> Option<&[Locality]> {
        self.localities.as_deref()
    }

    /// Whether `rank` is reached through shared memory.
    pub fn shares_memory_with(&self, rank: usize) -> bool {
        self.near_ranks.as_ref().is_none_or(|it| it.binary_search(&(rank as u32)).is_ok())
    }

    /// Whether the ranks on this rank's machine outnumber its cores.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// All ranks learn the same of it.
    pub fn unused_rdma(&self) -> Option<&UnusedRdma> {
        self.unused_rdma.as_ref()
    }
}
