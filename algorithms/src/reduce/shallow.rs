//! Shallow reduce: up a wide tree that follows the machine.
//!
//! ```text
//! caches {0 1 2} {3 4}, root 4    0     1     2     3     4
//! within a cache                 0-2                     3-4
//! between caches                                         0-4
//! ```
//!
//! Cost: a hop for each level, in which a leader reduces up to radix vectors in one pass. Keeps rank order
//! unless nodes are interleaved.

use rondel_schedule::Builder;

use super::along;
use crate::patterns::hierarchy::Hierarchy;

pub(super) fn write(s: &mut Builder, radix: usize) {
    along(s, &Hierarchy::of(s).tree(s.root(), radix));
}
