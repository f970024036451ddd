//! Scatter and scatterv: rank r gets block r of the root's input.

mod knomial;
mod linear;
mod two_level;

use rondel_schedule::Collective::{Scatter, Scatterv};

use crate::registry::Writer::{Chain, OneLevel, TwoLevels};
use crate::{Algorithm, Parameter, Requirements};

const LINEAR: Algorithm = Algorithm {
    collective: Scatter,
    name: "linear",
    requirements: Requirements::NONE,
    cost: "1 round, p-1 messages and n bytes at the root",
    parameter: None,
    logarithmic: false,
    write: OneLevel(|s, _| linear::write(s)),
};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    Algorithm {
        collective: Scatter,
        name: "knomial",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds, n bytes at the root",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(knomial::write),
    },
    Algorithm {
        collective: Scatter,
        name: "two_level",
        requirements: Requirements::NONE,
        cost: "log m / 2 rounds between nodes, n bytes at the root",
        parameter: None,
        logarithmic: false,
        write: TwoLevels(|s, _| two_level::write(s, 4)),
    },
];

/// Only the root knows the counts, so a rank that passes blocks on must first learn their sizes.
pub(crate) mod v {
    use super::*;

    pub(crate) const ALGORITHMS: &[Algorithm] = &[
        Algorithm { collective: Scatterv, ..LINEAR },
        Algorithm {
            collective: Scatterv,
            name: "two_level",
            requirements: Requirements::NONE,
            cost: "2 plans, 2(m-1) messages between nodes, n bytes at the root",
            parameter: None,
            logarithmic: false,
            write: Chain(|s, _| two_level::relay(s)),
        },
    ];
}
