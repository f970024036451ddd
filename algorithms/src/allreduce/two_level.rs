//! Two-level allreduce: a reduce on each node, an allreduce of the leaders, and a broadcast on each
//! node.
//!
//! ```text
//! nodes {0 1 2} {3 4}    0     1     2     3     4
//! nodes                 0-2               3-4
//! leaders               0-4               0-4
//! nodes                 0-4   0-4   0-4   0-4   0-4
//! ```
//!
//! Cost: between m nodes, exactly the messages of the leaders' algorithm on m ranks. Keeps rank
//! order if that does, unless nodes are interleaved.

use rondel_schedule::{Builder, Region};

use super::{circulant, rabenseifner, recursive_doubling};
use crate::patterns::levels::{Levels, SHARED_OUT, WIDE};
use crate::patterns::{fold, tree};

pub(super) fn write(s: &mut Builder) {
    around(s, WIDE, recursive_doubling::combine);
}

pub(super) fn rabenseifner(s: &mut Builder) {
    s.cut(fold::survivors(Levels::of(s).nodes()));
    around(s, SHARED_OUT, rabenseifner::combine);
}

pub(super) fn circulant(s: &mut Builder) {
    s.cut(Levels::of(s).nodes());
    around(s, SHARED_OUT, circulant::combine);
}

/// Has the leaders `combine` the totals of their nodes.
fn around(s: &mut Builder, radix: usize, combine: fn(&mut Builder, Region)) {
    let (levels, input, output) = (Levels::of(s), s.input(), s.output());
    let share = tree::reduce(s, &levels.tree(s, radix), input, Some(output));
    levels.between(s, |s| combine(s, share));
    tree::bcast(s, &levels.tree(s, WIDE), output);
}
