//! Allreduce: every rank gets the reduction of all inputs.
//!
//! All ranks must get the same bits, so wherever two ranks compute the same block they do it with
//! the same operands on the same sides.

mod circulant;
mod dual_root;
mod rabenseifner;
mod recursive_doubling;
mod recursive_multiplying;
mod reduce_bcast;
mod ring;
mod two_level;

use rondel_schedule::Collective::Allreduce;

use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Allreduce,
        name: "recursive_doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds, n log p bytes; 2 more rounds unless p is a power of two",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| recursive_doubling::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "rabenseifner",
        requirements: Requirements::NONE,
        cost: "2 log p rounds, 2n bytes; 2 more rounds unless p is a power of two",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| rabenseifner::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "ring",
        requirements: Requirements::COMMUTATIVE,
        cost: "2(p-1) rounds, 2n bytes",
        parameter: None,
        logarithmic: false,
        write: OneLevel(|s, _| ring::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "circulant",
        requirements: Requirements::COMMUTATIVE,
        cost: "2 log p rounds, 2n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| circulant::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "recursive_multiplying",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds of (radix-1)n bytes; 2 more rounds if ranks fold",
        parameter: Some(Parameter { default: 4, ..Parameter::RADIX }),
        logarithmic: true,
        write: OneLevel(recursive_multiplying::write),
    },
    Algorithm {
        collective: Allreduce,
        name: "reduce_bcast",
        requirements: Requirements::NONE,
        cost: "2 log p / log radix rounds of (radix-1)n bytes, 2(p-1) messages in all",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(reduce_bcast::write),
    },
    Algorithm {
        collective: Allreduce,
        name: "dual_root",
        requirements: Requirements::NONE,
        cost: "2 log p pipelined hops, 3n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| dual_root::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "two_level",
        requirements: Requirements::NODE_ORDER,
        cost: "recursive_doubling on m ranks between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "two_level_rabenseifner",
        requirements: Requirements::NODE_ORDER,
        cost: "rabenseifner on m ranks between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::rabenseifner(s)),
    },
    Algorithm {
        collective: Allreduce,
        name: "two_level_circulant",
        requirements: Requirements::COMMUTATIVE,
        cost: "circulant on m ranks between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::circulant(s)),
    },
];
