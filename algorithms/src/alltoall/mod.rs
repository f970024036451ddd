//! Alltoall, alltoallv and alltoallw: block j of rank i's input becomes block i of rank j's output.

mod bruck;
mod linear;
mod pairwise;

use rondel_schedule::Builder;

use crate::{Algorithm, Parameter};

const WINDOW: Parameter =
    Parameter { name: "window", default: 8, range: 1..=1024, verified: &[1, 3, 8] };

const LINEAR: Algorithm = Algorithm::with_parameter("linear", WINDOW, |s, window| {
    linear::write(s, window, Builder::fence)
})
.costing("p / (2 window) rounds in turn, p-1 messages, n bytes");

const PAIRWISE: Algorithm = Algorithm::new("pairwise", |s| pairwise::write(s, Builder::fence))
    .costing("p-1 rounds in turn, n bytes");

/// With no fences, these two wait for no slow peer. In place, their rounds still bound the scratch.
const LINEAR_AT_ONCE: Algorithm = Algorithm::with_parameter(
    "linear_at_once",
    Parameter { verified: &[8], ..WINDOW },
    |s, window| {
        linear::write(s, window, Builder::round);
    },
)
.costing("p-1 messages at once, n bytes; in place, 4 window blocks of scratch");

const PAIRWISE_AT_ONCE: Algorithm =
    Algorithm::new("pairwise_at_once", |s| pairwise::write(s, Builder::round))
        .costing("p-1 messages at once, n bytes; in place, 2 blocks of scratch");

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    PAIRWISE,
    Algorithm::with_parameter("bruck", Parameter::RADIX, bruck::write)
        .costing("log p / log radix rounds of radix-1 messages, under n bytes each round"),
    LINEAR_AT_ONCE,
    PAIRWISE_AT_ONCE,
];

/// For alltoallv and alltoallw: those that pass no block on, and so need no sizes but a rank's own.
/// Blocks of different sizes cannot share scratch, so in place each has its own, whichever the
/// algorithm.
pub(crate) const V_ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    PAIRWISE,
    LINEAR_AT_ONCE.costing("p-1 messages at once, n bytes"),
    PAIRWISE_AT_ONCE.costing("p-1 messages at once, n bytes"),
];

/// Begins a round after the first: [`Builder::fence`], or [`Builder::round`] to start all at once.
type NextRound = fn(&mut Builder);

fn keep_own_block(s: &mut Builder) {
    s.copy(s.output().block(s.rank()), s.input().block(s.rank()));
}
