//! Barrier: no rank finishes before every rank has started.

mod dissemination;
mod recursive_doubling;
mod tree;
mod two_level;

use rondel_schedule::Collective::Barrier;

use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Barrier,
        name: "dissemination",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds of radix-1 empty messages",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(dissemination::write),
    },
    Algorithm {
        collective: Barrier,
        name: "recursive_doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds of one empty message; 2 more rounds unless p is a power of two",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| recursive_doubling::write(s)),
    },
    Algorithm {
        collective: Barrier,
        name: "tree",
        requirements: Requirements::NONE,
        cost: "2 log p / log radix rounds, 2(p-1) empty messages in all",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(tree::write),
    },
    Algorithm {
        collective: Barrier,
        name: "two_level",
        requirements: Requirements::NONE,
        cost: "log m rounds of one empty message between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s)),
    },
];
