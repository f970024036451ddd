//! Shallow exscan: a flat one within each group of k ranks, and the same again among their totals.
//!
//! ```text
//! radix 3           0     1     2     3     4
//! within a group    -     0    0-1    -     3
//! from the last     -     0    0-1   0-2   0-3
//! ```
//!
//! Cost: 2⌈log p / log k⌉ − 1 hops. A rank writes n bytes once for its group, and reduces up to k vectors
//! in one pass. A radix of p or more makes it one round. It suits short vectors on one node. Keeps rank
//! order.

use rondel_schedule::Builder;

use crate::patterns::prefixes;

pub(super) fn write(s: &mut Builder, radix: usize) {
    prefixes::shallow(s, radix, false);
}
