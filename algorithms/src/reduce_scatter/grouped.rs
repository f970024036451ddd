//! Grouped reduce-scatter: one rank of each group reduces a block for it, and sends that to the owner.
//!
//! ```text
//! caches {0 1} {2 3}    rank 0      rank 1      rank 2      rank 3
//! within a cache        a c: 0-1    b d: 0-1    a c: 2-3    b d: 2-3
//! between caches        a:   0-3    b:   0-3    c:   0-3    d:   0-3
//! ```
//!
//! Cost: a round for each level of the machine, and p − 1 messages from each rank. Each block leaves each
//! cache group, NUMA node and node once. Keeps rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use crate::patterns::slices::Slices;

pub(super) fn write(s: &mut Builder) {
    Slices::of(s).reduce(s, s.input(), Some(s.output()));
}
