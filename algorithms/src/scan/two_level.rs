//! Two-level scan: a scan on each node, an exscan of the nodes' totals among their last ranks, and a
//! broadcast on each node of what comes before it.
//!
//! ```text
//! nodes {0 1 2} {3 4}    0     1     2     3     4
//! nodes                  0    0-1   0-2    3    3-4
//! before the node        -     -     -    0-2   0-2
//! result                 0    0-1   0-2   0-3   0-4
//! ```
//!
//! Cost: ⌈log₂ m⌉ rounds of at most n bytes between m nodes. Keeps rank order. Nodes must hold
//! consecutive ranks, since otherwise no prefix is made of whole nodes.

use rondel_schedule::Builder;

use crate::exscan;
use crate::patterns::hierarchy::Hierarchy;
use crate::patterns::levels::{Levels, WIDE};
use crate::patterns::{prefixes, tree};

/// A rank reads up to this many vectors in a round, and they may be long.
const RADIX: usize = 4;

pub(super) fn write(s: &mut Builder) {
    let (levels, output) = (Levels::of(s), s.output());
    let last_of = |node| levels.members(node).next_back().expect("a node has a rank");
    levels.within(s, |s| prefixes::shallow(s, RADIX, true));
    let before = if levels.node() > 0 { s.scratch_like(output) } else { s.nothing() };
    if s.rank() == last_of(levels.node()) {
        let exscan = |s: &mut Builder| exscan::recursive_doubling::combine(s, output, before);
        s.among(levels.nodes(), levels.node(), last_of, exscan);
    }
    if levels.node() > 0 {
        tree::bcast(s, &Hierarchy::of_node(s).tree(last_of(levels.node()), WIDE), before);
        s.round();
        s.reduce(output, before, output);
    }
}
