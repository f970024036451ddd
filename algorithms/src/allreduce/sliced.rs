//! Sliced allreduce: each rank reduces one block of all ranks' vectors, and writes it once for all.
//!
//! ```text
//! blocks a b c    rank 0    rank 1    rank 2
//! round 0         a: 0-2    b: 0-2    c: 0-2
//! round 1         abc       abc       abc
//! ```
//!
//! Cost: two rounds for each level of the machine. In all, a rank writes n bytes and reads 2n, so it
//! suits long vectors on one node. Keeps rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use crate::patterns::slices::Slices;

pub(super) fn write(s: &mut Builder) {
    s.cut(s.ranks());
    let (slices, output) = (Slices::of(s), s.output());
    let own = slices.reduce(s, s.input(), Some(output.block(s.rank())));
    slices.spread(s, own, output);
}
