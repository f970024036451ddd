//! Shallow broadcast: down a wide tree that follows the machine.
//!
//! ```text
//! caches {0 1 2} {3 4 5}, root 4    4 → 0, 3, 5    then 0 → 1, 2
//! ```
//!
//! Cost: a hop for each level. A leader writes the vector once for all its children, and it enters each
//! cache group, NUMA node and node once.

use rondel_schedule::Builder;

use crate::patterns::hierarchy::Hierarchy;
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    tree::bcast(s, &Hierarchy::of(s).tree(s.root(), radix), s.output());
}
