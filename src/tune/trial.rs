//! The calls that are timed: blocking, on doubles, with equal blocks, sums and rank 0 as the root.

use rondel_schedule::{Shape, SharedSize};

use crate::Collective::{self, *};
use crate::{Comm, Layout, Result, Sum};

/// Why a [`Rival`] failed. Its text becomes the error of the run.
pub type RivalError = Box<dyn std::error::Error + Send + Sync>;

/// An implementation outside rondel, such as an MPI library, which a [`Tuner`](crate::Tuner) times
/// beside the algorithms. It races in each collective that has an opaque algorithm of its name.
pub trait Rival {
    /// The name of those algorithms.
    fn name(&self) -> &str;

    /// Makes its own communicator of `members`, which are rising ranks of the one that is tuned.
    /// All ranks call this, members or not, before any trial. Groups count from 0.
    fn add_group(&mut self, members: &[usize]) -> Result<(), RivalError>;

    /// Makes the calls of `trial`, as do the other members of its group.
    fn run(&mut self, trial: &mut Trial<'_>) -> Result<(), RivalError>;
}

/// Equal blocking calls, one after another. The root is rank 0, the operator is a sum, and the
/// topology is a periodic ring. A broadcast has only an output.
#[derive(Debug)]
#[non_exhaustive]
pub struct Trial<'a> {
    /// Which of the [groups](Rival::add_group) makes them.
    pub group: usize,
    /// What they compute.
    pub collective: Collective,
    /// How many there are.
    pub calls: usize,
    /// The doubles in the vector, or in each block.
    pub count: usize,
    /// As long as the root's would be.
    pub input: &'a [f64],
    /// As long as the root's would be.
    pub output: &'a mut [f64],
}

/// How many blocks add up to the size that rules see.
pub(super) fn blocks_in_size(collective: Collective, ranks: usize) -> usize {
    if collective.shared_size() == SharedSize::Counts { ranks } else { 1 }
}

/// The blocks of the input and of the output.
pub(super) fn blocks(collective: Collective, ranks: usize) -> [usize; 2] {
    match collective {
        NeighborAllgather | NeighborAllgatherv => [1, 2],
        _ if collective.has_neighbors() => [2, 2],
        _ => {
            let shape = Shape::new(collective, ranks, 0);
            [shape.input_blocks(1), shape.output_blocks(1)]
        }
    }
}

impl Trial<'_> {
    /// Makes every call even after one fails, since other ranks may wait for the rest.
    pub(super) fn run(&mut self, comm: &Comm) -> Result<()> {
        let (collective, input, output) = (self.collective, self.input, &mut *self.output);
        let is_cut = collective.varying_buffers().contains(&true);
        let blocks = blocks(collective, comm.ranks()).into_iter().fold(0, usize::max);
        let cut = Layout::counts(&vec![self.count; if is_cut { blocks } else { 0 }]);
        let mut call = || match collective {
            Bcast => comm.bcast(&mut *output, 0),
            Reduce => comm.reduce((input, &mut *output), Sum, 0),
            Allreduce => comm.allreduce((input, &mut *output), Sum),
            Scan => comm.scan((input, &mut *output), Sum),
            Exscan => comm.exscan((input, &mut *output), Sum),
            Gather => comm.gather((input, &mut *output), 0),
            Gatherv => comm.gatherv((input, cut.over(&mut *output)), 0),
            Scatter => comm.scatter((input, &mut *output), 0),
            Scatterv => comm.scatterv((cut.over(input), &mut *output), 0),
            Allgather => comm.allgather((input, &mut *output)),
            Allgatherv => comm.allgatherv((input, cut.over(&mut *output))),
            Alltoall => comm.alltoall((input, &mut *output)),
            Alltoallv => comm.alltoallv((cut.over(input), cut.over(&mut *output))),
            Alltoallw => comm.alltoallw((cut.over(input), cut.over(&mut *output))),
            ReduceScatter => comm.reduce_scatter((cut.over(input), &mut *output), Sum),
            ReduceScatterBlock => comm.reduce_scatter_block((input, &mut *output), Sum),
            NeighborAllgather => comm.neighbor_allgather((input, &mut *output)),
            NeighborAllgatherv => comm.neighbor_allgatherv((input, cut.over(&mut *output))),
            NeighborAlltoall => comm.neighbor_alltoall((input, &mut *output)),
            NeighborAlltoallv => comm.neighbor_alltoallv((cut.over(input), cut.over(&mut *output))),
            NeighborAlltoallw => comm.neighbor_alltoallw((cut.over(input), cut.over(&mut *output))),
            _ => comm.barrier(),
        };
        let mut outcome = Ok(());
        for _ in 0..self.calls {
            outcome = outcome.and(call());
        }
        outcome
    }
}

/// Doubles that start on a page, and that every candidate uses, so that none has better memory.
pub(super) struct Pages(Vec<f64>);

impl Pages {
    const PAGE_BYTES: usize = 4096;

    /// `None` if memory has run out.
    pub fn new(count: usize) -> Option<Self> {
        let (mut doubles, count) = (Vec::new(), count + Self::PAGE_BYTES / size_of::<f64>());
        doubles.try_reserve_exact(count).ok()?;
        doubles.resize(count, 1.0);
        Some(Self(doubles))
    }

    pub fn first(&mut self, count: usize) -> &mut [f64] {
        let skipped = self.0.as_ptr().align_offset(Self::PAGE_BYTES);
        &mut self.0[skipped..skipped + count]
    }
}
