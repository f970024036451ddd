//! Shallow reduce-scatter: a reduce up a wide tree that follows the machine, and a scatter from its root.
//!
//! ```text
//! blocks a b c    rank 0      rank 1    rank 2
//! reduce          abc: 0-2
//! scatter         a           b         c
//! ```
//!
//! Cost: a hop for each level and one more, and 2(p − 1) messages in all, so it suits short blocks. Keeps
//! rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use crate::patterns::hierarchy::Hierarchy;
use crate::patterns::tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    let output = s.output();
    let total = tree::reduce(s, &Hierarchy::of(s).tree(0, radix), s.input(), None);
    s.round();
    if s.rank() > 0 {
        s.recv(0, output);
        return;
    }
    for owner in 1..s.ranks() {
        s.send(owner, total.block(owner));
    }
    s.copy(output, total.block(0));
}
