//! Reduce-scatter, with counts or with one size of block: rank r gets the reduction of every
//! rank's block r.
//!
//! All ranks know all counts, so the two share their algorithms.

mod butterfly;
mod circulant;
mod pairwise;
mod recursive_halving;
mod ring;

use rondel_schedule::Collective::{self, ReduceScatter, ReduceScatterBlock};

use crate::registry::Writer::OneLevel;
use crate::{Algorithm, Requirements};

const fn algorithms(collective: Collective) -> [Algorithm; 5] {
    [
        Algorithm {
            collective,
            name: "pairwise",
            requirements: Requirements::NONE,
            cost: "p-1 rounds, n bytes",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| pairwise::write(s)),
        },
        Algorithm {
            collective,
            name: "ring",
            requirements: Requirements::COMMUTATIVE,
            cost: "p-1 rounds, n bytes, all to one neighbour",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| ring::write(s)),
        },
        Algorithm {
            collective,
            name: "recursive_halving",
            requirements: Requirements::COMMUTATIVE,
            cost: "log p rounds, n bytes; 2 more rounds unless p is a power of two",
            parameter: None,
            logarithmic: true,
            write: OneLevel(|s, _| recursive_halving::write(s)),
        },
        Algorithm {
            collective,
            name: "butterfly",
            requirements: Requirements::NONE,
            cost: "log p rounds, n bytes; 2 more rounds unless p is a power of two",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| butterfly::write(s)),
        },
        Algorithm {
            collective,
            name: "circulant",
            requirements: Requirements::COMMUTATIVE,
            cost: "log p rounds, n bytes",
            parameter: None,
            logarithmic: true,
            write: OneLevel(|s, _| circulant::write(s)),
        },
    ]
}

pub(crate) const ALGORITHMS: &[Algorithm] = &algorithms(ReduceScatter);

pub(crate) mod block {
    use super::*;

    pub(crate) const ALGORITHMS: &[Algorithm] = &algorithms(ReduceScatterBlock);
}
