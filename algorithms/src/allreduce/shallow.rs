//! Shallow allreduce: up a wide tree that follows the machine, and back down.
//!
//! ```text
//! caches {0 1 2} {3 4}    0     1     2     3     4
//! within a cache         0-2               3-4
//! between caches         0-4
//! and back               0-4   0-4   0-4   0-4   0-4
//! ```
//!
//! Cost: two hops for each level, and 2(p − 1) messages in all. A leader reduces its group in one pass,
//! and writes the result once. With a radix of p or more, ranks of one group all meet at rank 0, which
//! suits ranks that share cores. Keeps rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use super::reduce_bcast;
use crate::patterns::hierarchy::Hierarchy;

pub(super) fn write(s: &mut Builder, radix: usize) {
    reduce_bcast::along(s, &Hierarchy::of(s).tree(0, radix));
}
