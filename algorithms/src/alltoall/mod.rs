//! Alltoall, alltoallv and alltoallw: block j of rank i's input becomes block i of rank j's output.

mod bruck;
mod linear;
mod pairwise;

use rondel_schedule::Builder;

use crate::{Algorithm, Parameter};

const WINDOW: Parameter =
    Parameter { name: "window", default: 8, range: 1..=1024, verified: &[1, 3, 8] };

const LINEAR: Algorithm = Algorithm::with_parameter("linear", WINDOW, linear::write)
    .costing("p / (2 window) rounds, p-1 messages, n bytes");

const PAIRWISE: Algorithm =
    Algorithm::new("pairwise", pairwise::write).costing("p-1 rounds, n bytes");

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    PAIRWISE,
    Algorithm::with_parameter("bruck", Parameter::RADIX, bruck::write)
        .costing("log p / log radix rounds of radix-1 messages, under n bytes each round"),
];

/// For alltoallv and alltoallw: those that pass no block on, and so need no sizes but a rank's own.
/// Blocks of different sizes cannot share scratch, so in place each has its own, whichever the
/// algorithm.
pub(crate) const V_ALGORITHMS: &[Algorithm] = &[LINEAR, PAIRWISE];

fn keep_own_block(s: &mut Builder) {
    s.copy(s.output().block(s.rank()), s.input().block(s.rank()));
}
