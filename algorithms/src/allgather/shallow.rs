//! Shallow allgather: a gather up a wide tree that follows the machine, and a broadcast back down.
//!
//! ```text
//! caches {0 1} {2 3}    0      1      2      3
//! within a cache        ab..          ..cd
//! between caches        abcd
//! and back              abcd   abcd   abcd   abcd
//! ```
//!
//! Cost: two hops for each level, and 2(p − 1) messages in all, so it suits short blocks.

use rondel_schedule::Builder;

use crate::patterns::hierarchy::{Hierarchy, Meeting};
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    let (hierarchy, rank, input, output) = (Hierarchy::of(s), s.rank(), s.input(), s.output());
    let (tree, mut held) = (hierarchy.tree(0, radix), input);
    if tree.parent.is_none() || !tree.levels.is_empty() {
        s.copy(output.block(rank), input);
    }
    for meeting in hierarchy.meetings(0, radix, 0) {
        let Meeting::Leads(parts) = meeting else { continue };
        for part in parts.iter().filter(|it| it.leader != rank) {
            let theirs = hierarchy.blocks(s, output, part.positions.clone());
            s.recv(part.leader, theirs);
        }
        held = hierarchy.blocks(
            s,
            output,
            parts[0].positions.start..parts[parts.len() - 1].positions.end,
        );
    }
    if let Some(parent) = tree.parent {
        s.round();
        s.send(parent, held);
    }
    tree::bcast(s, &tree, output);
}
