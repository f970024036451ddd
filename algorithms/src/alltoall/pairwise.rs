//! Pairwise alltoall: the ranks meet as in a round-robin tournament, and each pair swaps blocks.
//!
//! ```text
//! partner of    0    1    2    3
//! round 0       3    2    1    0
//! round 1       2    3    0    1
//! round 2       1    0    3    2
//! ```
//!
//! Cost: p − 1 rounds of one block, or p rounds for an odd p, of which each rank sits one out. With
//! fences, a rank has one send and one recv under way. In place, blocks of one size take turns in
//! two blocks of scratch.

use rondel_schedule::Builder;

use super::{NextRound, keep_own_block};

pub(super) fn write(s: &mut Builder, next_round: NextRound) {
    let (rank, ranks, input, output) = (s.rank(), s.ranks(), s.input(), s.output());
    // An odd number of ranks sit in a circle, and each meets its mirror image about the rank whose
    // round it is. That one meets the rank that is left over, if there is one.
    let circle = if ranks % 2 == 1 { ranks } else { ranks - 1 };
    for round in 0..circle {
        let partner = if rank == round {
            (circle < ranks).then_some(circle)
        } else {
            Some(if rank == circle { round } else { (2 * round + circle - rank) % circle })
        };
        if round == 0 {
            s.round()
        } else {
            next_round(s)
        }
        if let Some(partner) = partner {
            s.send(partner, input.block(partner));
        }
        if round == rank % circle {
            keep_own_block(s);
        }
        if let Some(partner) = partner {
            s.recv(partner, output.block(partner));
        }
    }
}
