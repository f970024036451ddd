//! Alltoall, alltoallv and alltoallw: block j of rank i's input becomes block i of rank j's output.

mod bruck;
mod linear;
mod pairwise;

use rondel_schedule::Builder;
use rondel_schedule::Collective::{self, Alltoall, Alltoallv, Alltoallw};

use crate::registry::Writer::OneLevel;
use crate::{Algorithm, Parameter, Requirements};

const LINEAR: Algorithm = Algorithm {
    collective: Alltoall,
    name: "linear",
    requirements: Requirements::NONE,
    cost: "p / (2 window) rounds, p-1 messages, n bytes",
    parameter: Some(Parameter {
        name: "window",
        default: 8,
        range: 1..=1024,
        verified: &[1, 3, 8],
    }),
    logarithmic: false,
    write: OneLevel(linear::write),
};

const PAIRWISE: Algorithm = Algorithm {
    collective: Alltoall,
    name: "pairwise",
    requirements: Requirements::NONE,
    cost: "p-1 rounds, n bytes",
    parameter: None,
    logarithmic: false,
    write: OneLevel(|s, _| pairwise::write(s)),
};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    PAIRWISE,
    Algorithm {
        collective: Alltoall,
        name: "bruck",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds of radix-1 messages, under n bytes each round",
        parameter: Some(Parameter::RADIX),
        logarithmic: false,
        write: OneLevel(bruck::write),
    },
];

/// The algorithms that pass no block on, and so need no sizes but a rank's own.
const fn direct(collective: Collective) -> [Algorithm; 2] {
    [Algorithm { collective, ..LINEAR }, Algorithm { collective, ..PAIRWISE }]
}

/// Blocks of different sizes cannot share scratch, so in place each has its own, whichever the
/// algorithm.
pub(crate) mod v {
    use super::*;

    pub(crate) const ALGORITHMS: &[Algorithm] = &direct(Alltoallv);
}

/// As [`v`]: a schedule does not see datatypes.
pub(crate) mod w {
    use super::*;

    pub(crate) const ALGORITHMS: &[Algorithm] = &direct(Alltoallw);
}

fn keep_own_block(s: &mut Builder) {
    s.copy(s.output().block(s.rank()), s.input().block(s.rank()));
}
