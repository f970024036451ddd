//! Scan: rank r gets the reduction of the inputs of ranks 0 to r, in that order.

mod chain;
mod doubling;
mod pipelined_tree;
mod recursive_doubling;
mod shallow;
mod sliced;
mod two_level;

use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::new("chain", chain::write).costing("p-1 pipelined hops, n bytes").in_log_time(),
    Algorithm::new("recursive_doubling", recursive_doubling::write)
        .costing("log p rounds, n log p bytes; up to two reductions a round")
        .in_log_time(),
    Algorithm::new("doubling", doubling::write)
        .costing("log p rounds, n log p bytes")
        .in_log_time(),
    Algorithm::new("pipelined_tree", pipelined_tree::write)
        .costing("2 log p pipelined hops, 3n bytes")
        .in_log_time(),
    Algorithm::new("two_level", two_level::write)
        .costing("log m rounds, n log m bytes between nodes")
        .needing(Requirements::CONSECUTIVE_NODES)
        .on_two_levels()
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("2 log p / log radix - 1 hops, up to (radix-1)n bytes read in each")
        .widening_halves()
        .in_log_time(),
    Algorithm::new("sliced", sliced::write)
        .costing("2 rounds, 2(p-1) messages, 2n bytes")
        .widening_halves(),
];
