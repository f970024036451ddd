//! The collectives of an [inter-communicator](Inter), in which every result comes from the other group.
//!
//! Each runs the patterns of the other folders within a group, and adds the messages that cross. Where
//! data goes both ways, one way is written first. The compiler then lets both run at once.
//!
//! Costs are for a group of p ranks that sends n bytes to one of q. The ranks beside a root are not told
//! who that is, or any size, so they have no steps.

mod allgather;
mod direct;
mod group;
mod reductions;
mod rooted;

use rondel_schedule::{Builder, Inter};

use crate::patterns::levels::{NARROW, SHALLOW};
use crate::{Algorithm, Requirements};
use reductions::{FLAT, IN_ORDER, PIPELINED, TREE};

const fn linear(write: fn(&mut Builder)) -> Algorithm {
    Algorithm::new("linear", write).costing("1 round, each block straight to its ranks")
}

const fn tree(write: fn(&mut Builder)) -> Algorithm {
    Algorithm::new("tree", write).costing("log p + log q rounds")
}

const fn pipelined(write: fn(&mut Builder)) -> Algorithm {
    Algorithm::new("pipelined", write).costing("log p + log q pipelined hops")
}

/// The forms of a reduction.
macro_rules! reductions {
    ($write:path) => {
        &[
            tree(|s| $write(s, TREE)).needing(Requirements::NODE_ORDER).on_two_levels(),
            pipelined(|s| $write(s, PIPELINED)).needing(Requirements::NODE_ORDER).on_two_levels(),
            Algorithm::new("in_order", |s| $write(s, IN_ORDER))
                .costing("log p + log q pipelined hops, whatever the nodes")
                .widening_halves(),
            Algorithm::new("flat", |s| $write(s, FLAT))
                .costing("1 fold of p vectors, and log q rounds")
                .widening_halves(),
        ]
    };
}

pub(crate) const BARRIERS: &[Algorithm] =
    &[linear(direct::barrier), tree(crate::barrier::two_level::write).on_two_levels()];
pub(crate) const BCASTS: &[Algorithm] = &[
    tree(|s| rooted::bcast(s, SHALLOW)).on_two_levels(),
    pipelined(|s| rooted::bcast(s, NARROW)).on_two_levels(),
];
pub(crate) const REDUCES: &[Algorithm] = reductions!(reductions::reduce);
pub(crate) const ALLREDUCES: &[Algorithm] = reductions!(reductions::allreduce);
pub(crate) const REDUCE_SCATTERS: &[Algorithm] = reductions!(reductions::reduce_scatter);
pub(crate) const ALLTOALLS: &[Algorithm] = &[linear(direct::alltoall)];
pub(crate) const GATHERS: &[Algorithm] = &[linear(direct::gather), tree(rooted::gather)];
pub(crate) const SCATTERS: &[Algorithm] = &[linear(direct::scatter), tree(rooted::scatter)];
pub(crate) const ALLGATHERS: &[Algorithm] = &[
    linear(direct::allgather),
    tree(allgather::tree),
    Algorithm::new("ring", allgather::ring).costing("q pipelined rounds, n bytes"),
];

// In these, no rank knows the sizes that the others of its group send.
pub(crate) const GATHERVS: &[Algorithm] = &[linear(direct::gather)];
pub(crate) const SCATTERVS: &[Algorithm] = &[linear(direct::scatter)];
pub(crate) const ALLGATHERVS: &[Algorithm] = &[
    linear(direct::allgather),
    Algorithm::new("bruck", allgather::bruck).costing("p/q messages to a rank, then log q rounds"),
];

/// The radix of the trees that gather and scatter short blocks.
const BLOCK_RADIX: usize = 8;

fn inter_of(s: &Builder) -> Inter {
    s.inter().expect("the call is on an inter-communicator")
}
