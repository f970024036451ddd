//! Reductions: a group reduces to its first rank, which hands the total to the other group.
//!
//! ```text
//! groups {0 1} {2 3 4}    0      1      2      3      4
//! reduce                  0-1           2-4
//! allreduce               2-4    2-4    0-1    0-1    0-1
//! ```
//!
//! A long vector streams up one tree and down the other. Each group cuts the vector of a reduce-scatter
//! by counts that the other does not know, so it crosses whole.

use rondel_schedule::{Builder, Region};

use super::group::{bcast_into, levels_of, within};
use super::{BLOCK_RADIX, inter_of};
use crate::patterns::levels::{Levels, NARROW, Planting, SHALLOW, SHARED_OUT, WIDE};
use crate::patterns::shift;
use crate::scatter::knomial::deal;

/// The trees of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Trees {
    /// That of the reduce within a node.
    radix: usize,
    between_nodes: Planting,
    /// Whether the reduce goes node by node, which is out of rank order if those are interleaved.
    follows_nodes: bool,
    /// Whether the blocks of a reduce-scatter are short enough to be passed on.
    has_short_blocks: bool,
}

pub(super) const TREE: Trees =
    Trees { radix: WIDE, between_nodes: SHALLOW, follows_nodes: true, has_short_blocks: true };
pub(super) const PIPELINED: Trees =
    Trees { radix: SHARED_OUT, between_nodes: NARROW, has_short_blocks: false, ..TREE };
pub(super) const IN_ORDER: Trees =
    Trees { follows_nodes: false, has_short_blocks: true, ..PIPELINED };
/// One fold, which rounds a sum of 16-bit floats only once.
pub(super) const FLAT: Trees = Trees { radix: usize::MAX, ..IN_ORDER };

/// Reduces the inputs of this rank's group, and returns the total on its first rank.
fn total(s: &mut Builder, trees: Trees) -> Option<Region> {
    let local = inter_of(s).local();
    within(s, &local, |s| {
        let levels = match trees.follows_nodes {
            true => levels_of(s, |number| local.start + number),
            false => Levels::on(s, None),
        };
        levels.reduce(s, (trees.radix, trees.between_nodes), s.input(), None)
    })
}

pub(super) fn reduce(s: &mut Builder, trees: Trees) {
    let (root, served) = (s.root(), inter_of(s).opposite(s.root()));
    if s.rank() == root {
        s.recv(served.start, s.output());
    } else if served.contains(&s.rank())
        && let Some(total) = total(s, trees)
    {
        s.round();
        s.send(root, total);
    }
}

pub(super) fn allreduce(s: &mut Builder, trees: Trees) {
    let (inter, total) = (inter_of(s), total(s, trees));
    for group in inter.groups() {
        let data = if group == inter.local() { Some(s.output()) } else { total };
        if let Some(data) = data {
            bcast_into(s, inter.opposite(group.start).start, &group, trees.between_nodes, data);
        }
    }
}

pub(super) fn reduce_scatter(s: &mut Builder, trees: Trees) {
    let (inter, total) = (inter_of(s), total(s, trees));
    let (peer, theirs) = (inter.remote().start, s.scratch_like(s.input()));
    if let Some(total) = total {
        shift(s, (peer, total), (peer, theirs));
    }
    let radix = if trees.has_short_blocks { BLOCK_RADIX } else { s.ranks() };
    s.round();
    within(s, &inter.local(), |s| deal(s, 0, radix, theirs, s.output()));
}
