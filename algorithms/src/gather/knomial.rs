//! Gather up a k-nomial tree: a rank collects its subtree's blocks, and sends them on as one.
//!
//! ```text
//! radix 2, root 0    0         1    2     3    4     5
//! level 0            ab        -    cd    -    ef    -
//! level 1            abcd           -          ef
//! level 2            abcdef                    -
//! ```
//!
//! Cost: ⌈log p / log k⌉ rounds of at most k − 1 messages, which suits short blocks. An inner rank
//! holds its subtree in scratch. No subtree wraps round, so no root has to rotate its output.

use rondel_schedule::{Builder, Region};

use crate::patterns::tree::Tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    collect(s, s.root(), radix, s.input(), s.output());
}

/// Puts each rank's `own` block in `all` at `root`. Elsewhere, `all` only gives the sizes.
pub(crate) fn collect(s: &mut Builder, root: usize, radix: usize, own: Region, all: Region) {
    let (rank, tree) = (s.rank(), Tree::knomial(s, root, radix));
    let (first, subtree) = match tree.parent {
        None => (0, all),
        Some(parent) if tree.levels.is_empty() => return s.send(parent, own),
        Some(_) => (rank, s.scratch_like(all.range(rank..rank + tree.size()))),
    };
    s.copy(subtree.block(rank - first), own);
    for child in tree.levels.iter().flatten() {
        s.recv(child.rank, subtree.range(child.rank - first..child.rank - first + child.size));
    }
    if let Some(parent) = tree.parent {
        s.round();
        s.send(parent, subtree);
    }
}
