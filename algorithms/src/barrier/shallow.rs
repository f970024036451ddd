//! Shallow barrier: signals go up a wide tree that follows the machine, and back down.
//!
//! ```text
//! caches {0 1 2} {3 4}
//! up      1 → 0, 2 → 0, 4 → 3    then 3 → 0
//! down    0 → 3, 1, 2            then 3 → 4
//! ```
//!
//! Cost: two hops for each level, and 2(p − 1) empty messages in all.

use rondel_schedule::Builder;

use super::tree::arrive;
use crate::patterns::hierarchy::Hierarchy;
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    let tree = Hierarchy::of(s).tree(0, radix);
    arrive(s, &tree);
    tree::bcast(s, &tree, s.nothing());
}
