//! Barrier: no rank finishes before every rank has started.

mod dissemination;
mod recursive_doubling;
mod shallow;
mod tree;
pub(crate) mod two_level;

use crate::{Algorithm, Parameter};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::with_parameter("dissemination", Parameter::RADIX, dissemination::write)
        .costing("log p / log radix rounds of radix-1 empty messages")
        .in_log_time(),
    Algorithm::new("recursive_doubling", recursive_doubling::write)
        .costing("log p rounds of one empty message; 2 more rounds unless p is a power of two")
        .in_log_time(),
    Algorithm::with_parameter("tree", Parameter::RADIX, tree::write)
        .costing("2 log p / log radix rounds, 2(p-1) empty messages in all")
        .in_log_time(),
    Algorithm::new("two_level", two_level::write)
        .costing("log m rounds of one empty message between nodes")
        .on_two_levels()
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("2 hops a level, 2(p-1) empty messages in all")
        .following_groups()
        .in_log_time(),
];
