//! Grouped allgather: each block goes to one rank of every other group, which passes it on there.
//!
//! ```text
//! caches {0 1} {2 3}    0      1      2      3
//! between caches        a.c.   .b.d   a.c.   .b.d
//! within a cache        abcd   abcd   abcd   abcd
//! ```
//!
//! Cost: a round for each level of the machine, and p − 1 messages to each rank. Each block enters each
//! cache group, NUMA node and node once. Among the ranks of one group it is the linear allgather.

use rondel_schedule::Builder;

use crate::patterns::slices::Slices;

pub(super) fn write(s: &mut Builder) {
    let (input, output) = (s.input(), s.output());
    Slices::of(s).spread(s, input, output);
    s.copy(output.block(s.rank()), input);
}
