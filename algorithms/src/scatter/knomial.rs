//! Scatter down a k-nomial tree: a rank receives its subtree's blocks as one, and deals them out.
//!
//! ```text
//! radix 2, root 0    0       1    2     3    4     5
//! level 2            abcd                    ef
//! level 1            ab           cd         ef
//! level 0            a       b    c     d    e     f
//! ```
//!
//! Cost: ⌈log p / log k⌉ rounds of at most k − 1 messages, which suits short blocks. An inner rank
//! holds its subtree in scratch. No subtree wraps round, so no root has to rotate its input.

use rondel_schedule::{Builder, Region};

use crate::patterns::recv_like;
use crate::patterns::tree::Tree;

pub(super) fn write(s: &mut Builder, radix: usize) {
    deal(s, s.root(), radix, s.input(), s.output());
}

/// Fills each rank's `own` block from `all` at `root`. Elsewhere, `all` only gives the sizes.
pub(crate) fn deal(s: &mut Builder, root: usize, radix: usize, all: Region, own: Region) {
    let (rank, tree) = (s.rank(), Tree::knomial(s, root, radix));
    let (first, subtree) = match tree.parent {
        None => (0, all),
        Some(parent) if tree.levels.is_empty() => {
            s.recv(parent, own);
            return;
        }
        Some(parent) => (rank, recv_like(s, parent, all.range(rank..rank + tree.size()))),
    };
    s.round();
    for child in tree.levels.iter().rev().flatten() {
        s.send(child.rank, subtree.range(child.rank - first..child.rank - first + child.size));
    }
    s.copy(own, subtree.block(rank - first));
}
