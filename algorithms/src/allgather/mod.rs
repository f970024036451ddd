//! Allgather and allgatherv: every rank gets every rank's block, in rank order.
//!
//! All ranks know all counts, so the two share their algorithms. None needs scratch.

pub(crate) mod bruck;
mod grouped;
mod linear;
mod neighbor_exchange;
mod recursive_doubling;
mod ring;
mod shallow;
mod sparbit;
mod two_level;

use rondel_schedule::Builder;

use crate::{Algorithm, Parameter, Requirements};

pub(crate) const ALGORITHMS: &[Algorithm] = &[
    Algorithm::new("linear", linear::write).costing("1 round, p-1 messages, n bytes"),
    Algorithm::new("ring", ring::write).costing("p-1 rounds, n bytes"),
    Algorithm::new("recursive_doubling", recursive_doubling::write)
        .costing("log p rounds, n bytes; 2 more rounds unless p is a power of two")
        .in_log_time(),
    Algorithm::new("bruck", bruck::write).costing("log p rounds, n bytes").in_log_time(),
    Algorithm::new("neighbor_exchange", neighbor_exchange::write)
        .costing("p/2 rounds, n bytes")
        .needing(Requirements::EVEN_RANKS),
    Algorithm::new("sparbit", sparbit::write)
        .costing("log p rounds, n bytes, most of them to the nearest ranks"),
    Algorithm::new("two_level", two_level::write)
        .costing("log m rounds, n bytes between nodes")
        .on_two_levels(),
    Algorithm::with_parameter("shallow", Parameter::WIDE_RADIX, shallow::write)
        .costing("2 hops a level, 2(p-1) messages in all")
        .following_groups(),
    Algorithm::new("grouped", grouped::write)
        .costing("1 round a level, p-1 messages, n bytes")
        .following_groups(),
];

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
