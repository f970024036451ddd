//! Reduce: the root gets the reduction of all inputs.
//!
//! The other ranks have no output, so they keep partial results in scratch.

mod binary_tree;
mod chain;
mod knomial;
mod linear;
mod rabenseifner;
mod shallow;
mod sliced;
mod two_level;

use rondel_schedule::Builder;

use crate::patterns::deliver;
use crate::patterns::levels::{NARROW, SHALLOW, SHARED_OUT, WIDE};
use crate::patterns::tree::{self, Tree};
use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::with_parameter("knomial", Parameter::RADIX, knomial::write)
        .costing("log p / log radix rounds of (radix-1)n bytes into the root")
        .in_log_time(),
    Algorithm::new("linear", linear::write).costing("1 round, (p-1)n bytes into the root"),
    Algorithm::new("chain", chain::write).costing("p-1 pipelined hops, n bytes").in_log_time(),
    Algorithm::new("binary_tree", binary_tree::write)
        .costing("log p pipelined hops, n bytes; two reductions a rank")
        .in_log_time(),
    Algorithm::new("rabenseifner", rabenseifner::write)
        .costing("2 log p rounds, 2n bytes into the root; 1 more round unless p is a power of two")
        .in_log_time(),
    Algorithm::new("two_level", |s| two_level::write(s, WIDE, SHALLOW))
        .costing("log m / 2 rounds of 3n bytes into the root's node")
        .needing(Requirements::NODE_ORDER)
        .on_two_levels()
        .in_log_time(),
    Algorithm::new("two_level_pipelined", |s| two_level::write(s, SHARED_OUT, NARROW))
        .costing("log m pipelined hops, n bytes between nodes")
        .needing(Requirements::NODE_ORDER)
        .on_two_levels()
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("1 hop a level, up to (radix-1)n bytes into a leader")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves()
        .in_log_time(),
    Algorithm::new("sliced", sliced::write)
        .costing("1 round a level and 1 more, 2n bytes into the root")
        .needing(Requirements::NODE_ORDER)
        .following_groups()
        .widening_halves(),
];

/// Reduces the whole vector up `tree`.
fn along(s: &mut Builder, tree: &Tree) {
    let output = tree.parent.is_none().then(|| s.output());
    let total = tree::reduce(s, tree, s.input(), output);
    if let Some(output) = output {
        deliver(s, output, total);
    }
}
