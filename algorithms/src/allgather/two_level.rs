//! Two-level allgather: a gather on each node, Bruck's allgather of the leaders, and a broadcast on
//! each node.
//!
//! ```text
//! nodes {0 2} {1 3}    0      1      2      3
//! nodes                a.c.   .b.d
//! leaders              abcd   abcd
//! nodes                abcd   abcd   abcd   abcd
//! ```
//!
//! Cost: ⌈log₂ m⌉ rounds between m nodes, in which each block enters each other node once.

use rondel_schedule::{Builder, doublings};

use super::bruck;
use crate::patterns::levels::{Levels, WIDE};
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder) {
    let (levels, input, output) = (Levels::of(s), s.input(), s.output());
    if let Some(leader) = levels.followed() {
        s.send(leader, input);
    } else {
        s.copy(output.block(s.rank()), input);
        for mate in levels.mates() {
            s.recv(mate, output.block(mate));
        }
    }
    levels.between(s, |s| {
        for held in doublings(s.ranks()) {
            bruck::double(s, held, |s, first, count| levels.blocks(s, output, first, count));
        }
    });
    tree::bcast(s, &levels.tree(s, WIDE), output);
}
