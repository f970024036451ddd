//! The two groups of an inter-communicator.
//!
//! A call numbers the ranks of both in one sequence: those of the first group, and then those of the
//! second. Roots and peers are numbered so too. A buffer has a block for each rank of one group.

use std::ops::Range;

use crate::Collective::{self, *};

/// Where the ranks of an inter-communicator divide, as one of them sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inter {
    boundary: usize,
    ranks: usize,
    rank: usize,
}

impl Inter {
    /// The second group starts at the rank `boundary`. `None` if that is 0.
    #[inline(always)]
    pub fn new(boundary: usize, ranks: usize, rank: usize) -> Option<Self> {
        (boundary != 0).then_some(Self { boundary, ranks, rank })
    }

    /// The first group and the second.
    pub fn groups(self) -> [Range<usize>; 2] {
        [0..self.boundary, self.boundary..self.ranks]
    }

    /// The group that `rank` is not in.
    pub fn opposite(self, rank: usize) -> Range<usize> {
        if rank < self.boundary { self.boundary..self.ranks } else { 0..self.boundary }
    }

    /// This rank's group.
    pub fn local(self) -> Range<usize> {
        self.opposite(self.remote().start)
    }

    /// The other group.
    pub fn remote(self) -> Range<usize> {
        self.opposite(self.rank)
    }

    /// This rank's number within its group.
    pub fn local_rank(self) -> usize {
        self.rank - self.local().start
    }

    /// Whether this rank is in the group of `root` without being it. It then has no part in a rooted call.
    pub fn stands_by(self, root: usize) -> bool {
        self.rank != root && self.local().contains(&root)
    }

    /// How many blocks the input and the output have.
    #[inline(never)]
    pub(crate) fn blocks(self, collective: Collective, root: usize) -> [usize; 2] {
        let (remote, served) = (self.remote().len(), self.opposite(root).len());
        match collective {
            Gather | Gatherv => [1, served],
            Scatter | Scatterv => [served, 1],
            Allgather | Allgatherv => [1, remote],
            Alltoall | Alltoallv | Alltoallw => [remote, remote],
            ReduceScatter | ReduceScatterBlock => [self.local().len(), 1],
            _ => [1, 1],
        }
    }

    /// Whether this rank has an input to read, and an output to write.
    #[inline(never)]
    pub(crate) fn buffers(self, collective: Collective, root: usize) -> [bool; 2] {
        let (is_root, is_served) = (self.rank == root, self.remote().contains(&root));
        match collective {
            Barrier => [false, false],
            Bcast => [false, is_served],
            Reduce | Gather | Gatherv => [is_served, is_root],
            Scatter | Scatterv => [is_root, is_served],
            _ => [true, true],
        }
    }
}
