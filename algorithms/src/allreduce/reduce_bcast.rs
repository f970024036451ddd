//! Allreduce as a reduce up a k-nomial tree to rank 0, and a broadcast back down.
//!
//! ```text
//! radix 2       0     1     2     3
//! round 0      0-1         2-3
//! round 1      0-3
//! round 2      0-3         0-3
//! round 3      0-3   0-3   0-3   0-3
//! ```
//!
//! Cost: 2⌈log p / log k⌉ rounds of up to (k − 1)n bytes, but only 2(p − 1) messages in all, which
//! suits ranks that share cores. Keeps rank order.

use rondel_schedule::Builder;

use crate::patterns::deliver;
use crate::patterns::tree::{self, Tree};

pub(super) fn write(s: &mut Builder, radix: usize) {
    along(s, &Tree::knomial(s, 0, radix));
}

pub(super) fn along(s: &mut Builder, tree: &Tree) {
    let output = s.output();
    let total = tree::reduce(s, tree, s.input(), Some(output));
    if tree.parent.is_none() {
        deliver(s, output, total);
    }
    tree::bcast(s, tree, output);
}
