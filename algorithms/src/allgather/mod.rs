//! Allgather and allgatherv: every rank gets every rank's block, in rank order.
//!
//! All ranks know all counts, so the two share their algorithms. None needs scratch.

mod bruck;
mod linear;
mod neighbor_exchange;
mod recursive_doubling;
mod ring;
mod sparbit;
mod two_level;

use rondel_schedule::Builder;
use rondel_schedule::Collective::{self, Allgather, Allgatherv};

use crate::registry::Writer::{OneLevel, TwoLevels};
use crate::{Algorithm, Requirements};

const fn algorithms(collective: Collective) -> [Algorithm; 7] {
    [
        Algorithm {
            collective,
            name: "linear",
            requirements: Requirements::NONE,
            cost: "1 round, p-1 messages, n bytes",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| linear::write(s)),
        },
        Algorithm {
            collective,
            name: "ring",
            requirements: Requirements::NONE,
            cost: "p-1 rounds, n bytes",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| ring::write(s)),
        },
        Algorithm {
            collective,
            name: "recursive_doubling",
            requirements: Requirements::NONE,
            cost: "log p rounds, n bytes; 2 more rounds unless p is a power of two",
            parameter: None,
            logarithmic: true,
            write: OneLevel(|s, _| recursive_doubling::write(s)),
        },
        Algorithm {
            collective,
            name: "bruck",
            requirements: Requirements::NONE,
            cost: "log p rounds, n bytes",
            parameter: None,
            logarithmic: true,
            write: OneLevel(|s, _| bruck::write(s)),
        },
        Algorithm {
            collective,
            name: "neighbor_exchange",
            requirements: Requirements::EVEN_RANKS,
            cost: "p/2 rounds, n bytes",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| neighbor_exchange::write(s)),
        },
        Algorithm {
            collective,
            name: "sparbit",
            requirements: Requirements::NONE,
            cost: "log p rounds, n bytes, most of them to the nearest ranks",
            parameter: None,
            logarithmic: false,
            write: OneLevel(|s, _| sparbit::write(s)),
        },
        Algorithm {
            collective,
            name: "two_level",
            requirements: Requirements::NONE,
            cost: "log m rounds, n bytes between nodes",
            parameter: None,
            logarithmic: false,
            write: TwoLevels(|s, _| two_level::write(s)),
        },
    ]
}

pub(crate) const ALGORITHMS: &[Algorithm] = &algorithms(Allgather);

pub(crate) mod v {
    use super::*;

    pub(crate) const ALGORITHMS: &[Algorithm] = &algorithms(Allgatherv);
}

/// Sends this rank's block `to` one rank and receives the block of another, unless it is alone.
/// The block leaves from the input, so that it does not wait to be copied to the output.
fn first_round(s: &mut Builder, to: usize, from: usize) {
    let (input, output, alone) = (s.input(), s.output(), s.ranks() == 1);
    s.round();
    if !alone {
        s.send(to, input);
    }
    s.copy(output.block(s.rank()), input);
    if !alone {
        s.recv(from, output.block(from));
    }
}
