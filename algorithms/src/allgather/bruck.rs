//! Bruck's allgather: a rank holds the blocks from its own onwards, and doubles them each round.
//!
//! ```text
//! 5 ranks       rank 3 sends    and receives
//! distance 1    d   to 2        e   from 4
//! distance 2    d e to 1        a b from 0
//! distance 4    d   to 4        c   from 2
//! ```
//!
//! Cost: q rounds that in all send p − 1 blocks, for any p. Regions go round the end of the
//! output, so blocks land where they belong and there is no final rotation.

use rondel_schedule::{Builder, Region, doublings};

use super::first_round;
use crate::patterns::shift;

pub(super) fn write(s: &mut Builder) {
    let output = s.output();
    first_round(s, s.rank_behind(1), s.rank_ahead(1));
    for held in doublings(s.ranks()).skip(1) {
        double(s, held, |_, first, count| output.wrapping(first, count));
    }
}

/// The round for ranks that hold `held` shares each. `shares` gives the region of so many from a
/// first one on, going round the end.
pub(crate) fn double(
    s: &mut Builder,
    held: usize,
    shares: impl Fn(&mut Builder, usize, usize) -> Region,
) {
    let moved = held.min(s.ranks() - held);
    let [mine, theirs] = [s.rank(), s.rank_ahead(held)].map(|first| shares(s, first, moved));
    shift(s, (s.rank_behind(held), mine), (s.rank_ahead(held), theirs));
}
