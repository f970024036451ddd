//! Gather and gatherv: the root gets every rank's block, in rank order.

pub(crate) mod knomial;
mod linear;
mod two_level;

use crate::{Algorithm, Parameter};

const LINEAR: Algorithm = Algorithm::new("linear", linear::write)
    .costing("1 round, p-1 messages and n bytes at the root");

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    Algorithm::with_parameter("knomial", Parameter::RADIX, knomial::write)
        .costing("log p / log radix rounds, n bytes at the root")
        .in_log_time(),
    Algorithm::new("two_level", |s| two_level::write(s, 4))
        .costing("log m / 2 rounds between nodes, n bytes at the root")
        .on_two_levels(),
];

/// Only the root knows the counts, so a rank that passes blocks on must first learn their sizes.
pub(crate) const V_ALGORITHMS: &[Algorithm] = &[
    LINEAR,
    Algorithm::new("two_level", two_level::relay)
        .costing("2 plans, 2(m-1) messages between nodes, n bytes at the root")
        .in_two_stages(),
];
