//! Two-level reduce: up a tree on each node, then up a tree of the leaders.
//!
//! ```text
//! nodes {0 1 2} {3 4}, root 4    0     1     2     3     4
//! nodes                         0-2                     3-4
//! leaders                                               0-4
//! ```
//!
//! Cost: each node but the root's sends n bytes once. Keeps rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use crate::patterns::levels::{Levels, Planting};
use crate::patterns::{deliver, tree};

pub(super) fn write(s: &mut Builder, radix: usize, plant: Planting) {
    let (levels, input) = (Levels::of(s), s.input());
    let output = (s.rank() == s.root()).then(|| s.output());
    let share = tree::reduce(s, &levels.tree(s, radix), input, output);
    levels.between(s, |s| {
        let work = output.or((share != input).then_some(share));
        let total = tree::reduce(s, &plant(s, levels.root_node()), share, work);
        if let Some(output) = output {
            deliver(s, output, total);
        }
    });
}
