//! Linear alltoall: a round exchanges with a window of w ranks on each side, the nearest first.
//!
//! ```text
//! 8 ranks, window 2    rank 0 sends to    and receives from
//! round 0              1 7 2 6            7 1 6 2
//! round 1              3 5 4              5 3 4
//! ```
//!
//! Cost: ⌈⌊p/2⌋/w⌉ rounds that in all send p − 1 messages. With fences, a rank has at most 2w sends
//! and 2w recvs under way. Two ranks swap their blocks in one round, so in place the window also
//! bounds how many blocks of one size wait in scratch.

use rondel_schedule::Builder;

use super::{NextRound, keep_own_block};

pub(super) fn write(s: &mut Builder, window: usize, next_round: NextRound) {
    let (ranks, input, output) = (s.ranks(), s.input(), s.output());
    // A rank that is alone still needs a round, for its own block.
    for nearest in (1..=(ranks / 2).max(1)).step_by(window) {
        let mut distances: Vec<_> =
            (nearest..=ranks / 2).take(window).flat_map(|ahead| [ahead, ranks - ahead]).collect();
        // The rank opposite is on both sides.
        distances.dedup();
        if nearest == 1 {
            s.round()
        } else {
            next_round(s)
        }
        for &distance in &distances {
            let peer = s.rank_ahead(distance);
            s.send(peer, input.block(peer));
        }
        if nearest == 1 {
            keep_own_block(s);
        }
        for &distance in &distances {
            let peer = s.rank_behind(distance);
            s.recv(peer, output.block(peer));
        }
    }
}
