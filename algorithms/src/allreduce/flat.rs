//! Flat allreduce: every rank writes its vector once, and reduces all ranks' in one pass.
//!
//! ```text
//! rank         0     1     2     3
//! round 0     0-3   0-3   0-3   0-3
//! ```
//!
//! Cost: one round, in which each rank writes n bytes and reads (p − 1)n. It suits short vectors on a few
//! ranks of one node. Keeps rank order.

use rondel_schedule::Builder;

use crate::patterns::{deliver, fold, recv_like};

pub(super) fn write(s: &mut Builder) {
    let (rank, input, output) = (s.rank(), s.input(), s.output());
    if s.ranks() == 1 {
        return deliver(s, output, input);
    }
    for distance in 1..s.ranks() {
        s.send(s.rank_ahead(distance), input);
    }
    let ranks = 0..s.ranks();
    let operands =
        Vec::from_iter(ranks.map(|it| if it == rank { input } else { recv_like(s, it, input) }));
    fold(s, &operands, Some(output));
}
