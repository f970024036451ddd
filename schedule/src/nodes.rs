//! Which node each rank of a call is on.
//!
//! One layout has one spelling. Every question is answered in constant time, from tables that a
//! communicator makes once.

use std::fmt;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::region::narrow;

/// Which of two or more nodes each rank is on.
///
/// Nodes are numbered as they first appear among the ranks. A method panics if it is given a rank or
/// a node that there is not.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Nodes {
    node_of: Vec<u32>,
    /// The ranks, node by node, and rising within each.
    listed: Vec<u32>,
    /// Where each rank is in `listed`.
    positions: Vec<u32>,
    /// Where each node starts in `listed`, and then the end.
    starts: Vec<u32>,
    is_interleaved: bool,
}

impl Nodes {
    /// The layout in which ranks with equal `labels` share a node, or `None` if all do.
    #[doc(hidden)]
    pub fn of<L: Hash + Eq>(labels: impl IntoIterator<Item = L>) -> Option<Arc<Self>> {
        let mut numbers = FxHashMap::default();
        let number = |label| {
            let next = narrow(numbers.len());
            *numbers.entry(label).or_insert(next)
        };
        let node_of: Vec<u32> = labels.into_iter().map(number).collect();
        if numbers.len() < 2 {
            return None;
        }
        let mut listed: Vec<u32> = (0..narrow(node_of.len())).collect();
        listed.sort_by_key(|&rank| node_of[rank as usize]);
        let (mut positions, mut starts) = (vec![0; listed.len()], vec![0; numbers.len() + 1]);
        for (position, &rank) in (0..).zip(&listed) {
            positions[rank as usize] = position;
            starts[node_of[rank as usize] as usize + 1] = position + 1;
        }
        let is_interleaved = !node_of.is_sorted();
        Some(Arc::new(Self { node_of, listed, positions, starts, is_interleaved }))
    }

    /// The number of nodes.
    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.node_of.len()
    }

    /// Whether the ranks of some node are not consecutive.
    #[inline]
    pub fn is_interleaved(&self) -> bool {
        self.is_interleaved
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: usize) -> usize {
        self.node_of[rank] as usize
    }

    /// The node of each rank.
    pub(crate) fn by_rank(&self) -> &[u32] {
        &self.node_of
    }

    /// Where `rank` comes when the ranks are listed node by node, rising within each.
    #[doc(hidden)]
    pub fn position(&self, rank: usize) -> usize {
        self.positions[rank] as usize
    }

    /// The rank at that [`position`](Self::position).
    #[doc(hidden)]
    pub fn rank_at(&self, position: usize) -> usize {
        self.listed[position] as usize
    }

    /// The [positions](Self::position) of the ranks of `nodes`.
    #[doc(hidden)]
    pub fn positions(&self, nodes: Range<usize>) -> Range<usize> {
        self.starts[nodes.start] as usize..self.starts[nodes.end] as usize
    }

    /// The position at which each node starts, and then the end.
    #[doc(hidden)]
    pub fn starts(&self) -> &[u32] {
        &self.starts
    }

    /// The ranks of `node`, rising.
    pub fn members(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.listed[self.positions(node..node + 1)].iter().map(|&rank| rank as usize)
    }

    /// The leader that is told the size of the block of `rank`, in a [chain](crate::Stage) with
    /// this `root`: the first rank of its node. A rank has none if it is alone, or with the root.
    #[doc(hidden)]
    pub fn relay_of(&self, rank: usize, root: usize) -> Option<usize> {
        let node = self.node_of(rank);
        let mut members = self.members(node);
        (node != self.node_of(root) && members.len() > 1).then(|| members.next())?
    }
}

/// The node of each rank, as `0,0,1,0`.
impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.node_of.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_numbered_as_they_first_appear() {
        let nodes = Nodes::of(["z", "a", "z", "m", "a"]).unwrap();
        assert_eq!((nodes.to_string().as_str(), nodes.count()), ("0,1,0,2,1", 3));
        assert!(nodes.members(1).eq([1, 4]) && nodes.is_interleaved());
        assert!((0..5).all(|rank| nodes.rank_at(nodes.position(rank)) == rank));
        assert!(!Nodes::of([7, 7, 3]).unwrap().is_interleaved());
        assert_eq!([Nodes::of([7, 7]), Nodes::of([0; 0])], [None, None]);
    }
}
