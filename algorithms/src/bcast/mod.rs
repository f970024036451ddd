//! Broadcast: every rank gets the root's vector.
//!
//! There is only an output, which the root brings filled and never writes.

mod chain;
mod circulant;
mod double_binary_tree;
mod knomial;
mod linear;
mod scatter_allgather;
mod shallow;
mod two_level;

use rondel_schedule::Builder;

use crate::{Algorithm, Parameter};

const BLOCKS: Parameter =
    Parameter { name: "blocks", default: 16, range: 1..=1024, verified: &[1, 3, 16] };

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::with_parameter("knomial", Parameter::RADIX, knomial::write)
        .costing("log p / log radix rounds of (radix-1)n bytes")
        .in_log_time(),
    Algorithm::new("linear", linear::write).costing("1 round, (p-1)n bytes"),
    Algorithm::new("chain", chain::write).costing("p-1 pipelined hops, n bytes").in_log_time(),
    Algorithm::new("double_binary_tree", double_binary_tree::write)
        .costing("log p pipelined hops, n bytes")
        .in_log_time(),
    Algorithm::new("scatter_allgather", scatter_allgather::write)
        .costing("2 log p rounds, 2n bytes")
        .in_log_time(),
    Algorithm::with_parameter("circulant", BLOCKS, circulant::write)
        .costing("blocks-1 + log p rounds of n/blocks bytes"),
    Algorithm::new("two_level", two_level::write)
        .costing("log m / 2 rounds of 3n bytes between nodes")
        .on_two_levels()
        .in_log_time(),
    Algorithm::new("two_level_pipelined", two_level::pipelined)
        .costing("log m pipelined hops, n bytes between nodes")
        .on_two_levels()
        .in_log_time(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("1 hop a level, n bytes written once")
        .following_groups()
        .in_log_time(),
];

/// Writes `algorithm` with the ranks renumbered round the ring, so that `root` is rank 0.
fn from_root(s: &mut Builder, root: usize, algorithm: impl FnOnce(&mut Builder)) {
    let ranks = s.ranks();
    s.among(ranks, s.rank_behind(root), |number| (number + root) % ranks, algorithm);
}
