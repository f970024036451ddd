//! Reduce-scatter, with counts or with one size of block: rank r gets the reduction of every
//! rank's block r.
//!
//! All ranks know all counts, so the two share their algorithms.

mod butterfly;
mod circulant;
mod grouped;
mod pairwise;
mod recursive_halving;
mod ring;
mod shallow;

use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::new("pairwise", pairwise::write).costing("p-1 rounds, n bytes"),
    Algorithm::new("ring", ring::write)
        .costing("p-1 rounds, n bytes, all to one neighbour")
        .needing(Requirements::COMMUTATIVE),
    Algorithm::new("recursive_halving", recursive_halving::write)
        .costing("log p rounds, n bytes; 2 more rounds unless p is a power of two")
        .needing(Requirements::COMMUTATIVE)
        .in_log_time(),
    Algorithm::new("butterfly", butterfly::write)
        .costing("log p rounds, n bytes; 2 more rounds unless p is a power of two"),
    Algorithm::new("circulant", circulant::write)
        .costing("log p rounds, n bytes")
        .needing(Requirements::COMMUTATIVE)
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("1 hop a level and 1 more, 2(p-1) messages in all")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves(),
    Algorithm::new("grouped", grouped::write)
        .costing("1 round a level, p-1 messages, n bytes")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves(),
];
