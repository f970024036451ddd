//! Reduce: the root gets the reduction of all inputs.
//!
//! The other ranks have no output, so they keep partial results in scratch.

mod binary_tree;
mod chain;
mod knomial;
mod linear;
mod rabenseifner;
mod two_level;

use rondel_schedule::Builder;
use rondel_schedule::Collective::Reduce;

use crate::patterns::deliver;
use crate::patterns::levels::{NARROW, SHALLOW};
use crate::patterns::tree::{self, Tree};
use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Reduce,
        name: "knomial",
        requirements: Requirements::NONE,
        cost: "log p / log radix rounds of (radix-1)n bytes into the root",
        parameter: Some(Parameter::RADIX),
        logarithmic: true,
        write: OneLevel(knomial::write),
    },
    Algorithm {
        collective: Reduce,
        name: "linear",
        requirements: Requirements::NONE,
        cost: "1 round, (p-1)n bytes into the root",
        parameter: None,
        logarithmic: false,
        write: OneLevel(|s, _| linear::write(s)),
    },
    Algorithm {
        collective: Reduce,
        name: "chain",
        requirements: Requirements::NONE,
        cost: "p-1 pipelined hops, n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| chain::write(s)),
    },
    Algorithm {
        collective: Reduce,
        name: "binary_tree",
        requirements: Requirements::NONE,
        cost: "log p pipelined hops, n bytes; two reductions a rank",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| binary_tree::write(s)),
    },
    Algorithm {
        collective: Reduce,
        name: "rabenseifner",
        requirements: Requirements::NONE,
        cost: "2 log p rounds, 2n bytes into the root; 1 more round unless p is a power of two",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| rabenseifner::write(s)),
    },
    Algorithm {
        collective: Reduce,
        name: "two_level",
        requirements: Requirements::NODE_ORDER,
        cost: "log m / 2 rounds of 3n bytes into the root's node",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s, SHALLOW)),
    },
    Algorithm {
        collective: Reduce,
        name: "two_level_pipelined",
        requirements: Requirements::NODE_ORDER,
        cost: "log m pipelined hops, n bytes between nodes",
        parameter: None,
        logarithmic: true,
        write: TwoLevels(|s, _| two_level::write(s, NARROW)),
    },
];

/// Reduces the whole vector up `tree`.
fn along(s: &mut Builder, tree: &Tree) {
    let output = tree.parent.is_none().then(|| s.output());
    let total = tree::reduce(s, tree, s.input(), output);
    if let Some(output) = output {
        deliver(s, output, total);
    }
}
