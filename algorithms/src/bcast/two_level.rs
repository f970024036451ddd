//! Two-level broadcast: down a tree of the leaders, then down a tree on each node.
//!
//! ```text
//! nodes {0 1 2} {3 4}, root 1
//! leaders    1 → 3
//! nodes      1 → 0, 1 → 2, 3 → 4
//! ```
//!
//! Cost: the vector enters each of m nodes once. Short ones take ⌈log₄ m⌉ rounds between nodes. Long
//! ones stream through a double binary tree, so no node sends more than n bytes.

use rondel_schedule::Builder;

use super::double_binary_tree;
use crate::patterns::levels::{Levels, SHALLOW, WIDE};
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder) {
    Levels::of(s).bcast(s, SHALLOW, s.output());
}

pub(super) fn pipelined(s: &mut Builder) {
    let levels = Levels::of(s);
    s.cut(double_binary_tree::trees(levels.nodes()));
    levels.between(s, |s| double_binary_tree::spread(s, levels.root_node()));
    // A block streams on only in the region in which it came.
    for block in 0..s.output().len() {
        tree::bcast(s, &levels.tree(s, WIDE), s.output().block(block));
    }
}
