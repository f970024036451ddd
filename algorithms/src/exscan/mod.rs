//! Exscan: rank r gets the reduction of the inputs of ranks 0 to r − 1, in that order.
//!
//! Rank 0 gets nothing, and its output is never written.

mod chain;
mod doubling_123;
pub(crate) mod recursive_doubling;
mod shallow;
mod sliced;

use crate::{Algorithm, Parameter};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::new("chain", chain::write).costing("p-1 pipelined hops, n bytes").in_log_time(),
    Algorithm::new("recursive_doubling", recursive_doubling::write)
        .costing("log p rounds, n log p bytes; up to two reductions a round")
        .in_log_time(),
    Algorithm::new("123_doubling", doubling_123::write)
        .costing("log p rounds, n log p bytes")
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("2 log p / log radix - 1 hops, up to (radix-1)n bytes read in each")
        .widening_halves()
        .in_log_time(),
    Algorithm::new("sliced", sliced::write)
        .costing("2 rounds, 2(p-1) messages, 2n bytes")
        .widening_halves(),
];
