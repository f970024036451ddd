//! Allgather by recursive doubling: partners swap all that they hold, at distances 1, 2, 4, …
//!
//! ```text
//! rank          0       1       2       3
//! distance 1    ab..    ab..    ..cd    ..cd
//! distance 2    abcd    abcd    abcd    abcd
//! ```
//!
//! Cost: ⌊log₂ p⌋ rounds that in all send p − 1 blocks. Unless p is a power of two, folding adds
//! two rounds, the last of which sends as many again.

use rondel_schedule::{Builder, doublings};

use crate::patterns::fold::{Folding, Pair};

pub(super) fn write(s: &mut Builder) {
    let (rank, ranks, input, output) = (s.rank(), s.ranks(), s.input(), s.output());
    let folding = Folding::of(s);
    let all_but = |rank| output.wrapping(rank + 1, ranks - 1);
    match folding.pair(s) {
        None => folding.among(s, |s| double(s, folding, rank)),
        Some(Pair { partner, stays: true }) => {
            s.copy(output.block(rank), input);
            s.recv(partner, output.block(partner));
            folding.among(s, |s| double(s, folding, rank));
            s.round();
            s.send(partner, all_but(partner));
        }
        Some(Pair { partner, stays: false }) => {
            s.send(partner, input);
            s.copy(output.block(rank), input);
            s.round();
            s.recv(partner, all_but(rank));
        }
    }
}

/// The rounds among the survivors. One that stands only for itself, as `rank` of all the ranks,
/// has yet to put its block in place.
fn double(s: &mut Builder, folding: Folding, rank: usize) {
    let (input, output) = (s.input(), s.output());
    let own = output.block(rank);
    if s.ranks() == 1 {
        s.copy(own, input);
    }
    for distance in doublings(s.ranks()) {
        let held_by = |number: usize| {
            let first = number - number % distance;
            output.range(folding.first_rank(first)..folding.first_rank(first + distance))
        };
        let (held, partner) = (held_by(s.rank()), s.rank() ^ distance);
        s.round();
        if held == own {
            s.send(partner, input);
            s.copy(own, input);
        } else {
            s.send(partner, held);
        }
        s.recv(partner, held_by(partner));
    }
}
