//! Exscan: rank r gets the reduction of the inputs of ranks 0 to r − 1, in that order.
//!
//! Rank 0 gets nothing, and its output is never written.

mod chain;
mod doubling_123;
pub(crate) mod recursive_doubling;

use rondel_schedule::Collective::Exscan;

use crate::registry::Writer::OneLevel;
use crate::{Algorithm, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm {
        collective: Exscan,
        name: "chain",
        requirements: Requirements::NONE,
        cost: "p-1 pipelined hops, n bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| chain::write(s)),
    },
    Algorithm {
        collective: Exscan,
        name: "recursive_doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds, n log p bytes; up to two reductions a round",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| recursive_doubling::write(s)),
    },
    Algorithm {
        collective: Exscan,
        name: "123_doubling",
        requirements: Requirements::NONE,
        cost: "log p rounds, n log p bytes",
        parameter: None,
        logarithmic: true,
        write: OneLevel(|s, _| doubling_123::write(s)),
    },
];
