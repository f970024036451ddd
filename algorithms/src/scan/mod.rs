//! Scan: rank r gets the reduction of the inputs of ranks 0 to r, in that order.

mod chain;
mod doubling;
mod pipelined_tree;
mod recursive_doubling;
mod two_level;

use rondel_schedule::Collective::Scan;

use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Scan,
        name: "chain",
        requirements: Requirements::NONE,
        cost: "p-1 pipelined hops, n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| chain::write(s)),
    },
    Algorithm {
        collective: Scan,
        name: "recursive_doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds, n log p bytes; up to two reductions a round",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| recursive_doubling::write(s)),
    },
    Algorithm {
        collective: Scan,
        name: "doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds, n log p bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| doubling::write(s)),
    },
    Algorithm {
        collective: Scan,
        name: "pipelined_tree",
        requirements: Requirements::NONE,
        cost: "2 log p pipelined hops, 3n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| pipelined_tree::write(s)),
    },
    Algorithm {
        collective: Scan,
        name: "two_level",
        requirements: Requirements::CONSECUTIVE_NODES,
        cost: "log m rounds, n log m bytes between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s)),
    },
];
