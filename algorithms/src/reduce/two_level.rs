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

use crate::patterns::deliver;
use crate::patterns::levels::{Levels, Planting};

pub(super) fn write(s: &mut Builder, radix: usize, plant: Planting) {
    let output = (s.rank() == s.root()).then(|| s.output());
    if let Some(total) = Levels::of(s).reduce(s, (radix, plant), s.input(), output) {
        deliver(s, s.output(), total);
    }
}
