//! Allreduce: every rank gets the reduction of all inputs.
//!
//! All ranks must get the same bits, so wherever two ranks compute the same block they do it with
//! the same operands on the same sides.

mod circulant;
mod dual_root;
mod flat;
mod rabenseifner;
mod recursive_doubling;
mod recursive_multiplying;
mod reduce_bcast;
mod ring;
mod shallow;
mod sliced;
mod two_level;

use crate::{Algorithm, Parameter, Requirements};

const RADIX_OF_FOUR: Parameter = Parameter { default: 4, ..Parameter::RADIX };

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::new("recursive_doubling", recursive_doubling::write)
        .costing("log p rounds, n log p bytes; 2 more rounds unless p is a power of two")
        .in_log_time(),
    Algorithm::new("rabenseifner", rabenseifner::write)
        .costing("2 log p rounds, 2n bytes; 2 more rounds unless p is a power of two")
        .in_log_time(),
    Algorithm::new("ring", ring::write)
        .costing("2(p-1) rounds, 2n bytes")
        .needing(Requirements::COMMUTATIVE),
    Algorithm::new("circulant", circulant::write)
        .costing("2 log p rounds, 2n bytes")
        .needing(Requirements::COMMUTATIVE)
        .in_log_time(),
    Algorithm::with_parameter("recursive_multiplying", RADIX_OF_FOUR, recursive_multiplying::write)
        .costing("log p / log radix rounds of (radix-1)n bytes; 2 more rounds if ranks fold")
        .in_log_time(),
    Algorithm::with_parameter("reduce_bcast", Parameter::RADIX, reduce_bcast::write)
        .costing("2 log p / log radix rounds of (radix-1)n bytes, 2(p-1) messages in all")
        .in_log_time(),
    Algorithm::new("dual_root", dual_root::write)
        .costing("2 log p pipelined hops, 3n bytes")
        .in_log_time(),
    Algorithm::new("two_level", two_level::write)
        .costing("recursive_doubling on m ranks between nodes")
        .needing(Requirements::NODE_ORDER)
        .on_two_levels()
        .in_log_time(),
    Algorithm::new("two_level_rabenseifner", two_level::rabenseifner)
        .costing("rabenseifner on m ranks between nodes")
        .needing(Requirements::NODE_ORDER)
        .on_two_levels()
        .in_log_time(),
    Algorithm::new("two_level_circulant", two_level::circulant)
        .costing("circulant on m ranks between nodes")
        .needing(Requirements::COMMUTATIVE)
        .on_two_levels()
        .in_log_time(),
    Algorithm::new("flat", flat::write)
        .costing("1 round, n bytes written once and (p-1)n read")
        .widening_halves(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("2 hops a level, 2(p-1) messages in all")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves()
        .in_log_time(),
    Algorithm::new("sliced", sliced::write)
        .costing("2 rounds a level, 2(p-1) messages, n bytes written and 2n read")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves(),
];
