//! Two-level barrier: signals go up a tree on each node, the leaders disseminate, and signals go
//! back down.
//!
//! ```text
//! nodes {0 1 2} {3 4}
//! up         1 → 0, 2 → 0, 4 → 3
//! leaders    0 ↔ 3
//! down       0 → 1, 0 → 2, 3 → 4
//! ```
//!
//! Cost: ⌈log₂ m⌉ rounds of one empty message between m nodes.

use rondel_schedule::Builder;

use super::dissemination;
use super::tree::arrive;
use crate::patterns::levels::{Levels, WIDE};
use crate::patterns::tree;

pub(crate) fn write(s: &mut Builder) {
    let levels = Levels::of(s);
    let local = levels.tree(s, WIDE);
    arrive(s, &local);
    levels.between(s, |s| dissemination::write(s, 2));
    tree::bcast(s, &local, s.nothing());
}
