//! Broadcast: every rank gets the root's vector.
//!
//! There is only an output, which the root brings filled and never writes.

mod chain;
mod circulant;
mod double_binary_tree;
mod knomial;
mod linear;
mod scatter_allgather;
mod two_level;

use rondel_schedule::Builder;
use rondel_schedule::Collective::Bcast;

use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Bcast,
        name: "knomial",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds of (radix-1)n bytes",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(knomial::write),
    },
    Algorithm {
        collective: Bcast,
        name: "linear",
        requirements: Requirements::NONE,
        cost: "1 round, (p-1)n bytes",
        parameter: None,
        logarithmic: false,
        write: OneLevel(|s, _| linear::write(s)),
    },
    Algorithm {
        collective: Bcast,
        name: "chain",
        requirements: Requirements::NONE,
        cost: "p-1 pipelined hops, n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| chain::write(s)),
    },
    Algorithm {
        collective: Bcast,
        name: "double_binary_tree",
        requirements: Requirements::NONE,
        cost: "log p pipelined hops, n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| double_binary_tree::write(s)),
    },
    Algorithm {
        collective: Bcast,
        name: "scatter_allgather",
        requirements: Requirements::NONE,
        cost: "2 log p rounds, 2n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| scatter_allgather::write(s)),
    },
    Algorithm {
        collective: Bcast,
        name: "circulant",
        requirements: Requirements::NONE,
        cost: "blocks-1 + log p rounds of n/blocks bytes",
        parameter: Some(Parameter {
            name: "blocks",
            default: 16,
            range: 1..=1024,
            verified: &[1, 3, 16],
        }),
        logarithmic: false,
        write: OneLevel(circulant::write),
    },
    Algorithm {
        collective: Bcast,
        name: "two_level",
        requirements: Requirements::NONE,
        cost: "log m / 2 rounds of 3n bytes between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s)),
    },
    Algorithm {
        collective: Bcast,
        name: "two_level_pipelined",
        requirements: Requirements::NONE,
        cost: "log m pipelined hops, n bytes between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::pipelined(s)),
    },
];

/// Writes `algorithm` with the ranks renumbered round the ring, so that `root` is rank 0.
fn from_root(s: &mut Builder, root: usize, algorithm: impl FnOnce(&mut Builder)) {
    let ranks = s.ranks();
    s.among(ranks, s.rank_behind(root), |number| (number + root) % ranks, algorithm);
}
