//! The two levels of a call: the ranks of each node, and a leader for each node.
//!
//! Only leaders send between nodes. Both groups keep the order of the ranks, so a reduction within
//! nodes and then between them is in rank order unless nodes are interleaved.
//!
//! ```text
//! rank           0    1    2    3    4
//! node           0    1    0    1    2
//! leads, root 3  yes  -    -    yes  yes
//! ```

use std::ops::Range;
use std::sync::Arc;

use rondel_schedule::{Builder, Groups, Nodes, Region};

use super::hierarchy::Hierarchy;
use super::in_order::InOrder;
use super::tree::{self, Tree};

/// Makes this rank's place in a tree with the given root.
pub(crate) type Planting = fn(&Builder, usize) -> Tree;

/// A tree of few hops, for short messages.
pub(crate) const SHALLOW: Planting = |s, root| Tree::knomial(s, root, 4);

/// A tree of few children, through which long messages stream.
pub(crate) const NARROW: Planting = |s, root| InOrder::under(s, root).tree();

/// The radix within a node, where a leader writes once for all its children, and reduces them in one pass.
pub(crate) const WIDE: usize = 8;

/// The same for reducing long vectors, which a leader of many would hold up.
pub(crate) const SHARED_OUT: usize = 3;

/// One rank's view of the levels.
pub(crate) struct Levels {
    /// `None` on one node, which needs no tables.
    table: Option<Arc<Nodes>>,
    groups: Option<Arc<Groups>>,
    rank: usize,
    ranks: usize,
    /// It leads its node. Any other node is led by its first rank.
    root: usize,
}

impl Levels {
    /// The levels of the whole communicator.
    pub(crate) fn of(s: &Builder) -> Self {
        Self { groups: s.groups(), root: s.root(), ..Self::on(s, s.nodes()) }
    }

    /// Those of the ranks that are being [written for](Builder::among), which lie on `table`. The first
    /// is the root.
    pub(crate) fn on(s: &Builder, table: Option<Arc<Nodes>>) -> Self {
        Self { table, groups: None, rank: s.rank(), ranks: s.ranks(), root: 0 }
    }

    /// The number of nodes.
    pub(crate) fn nodes(&self) -> usize {
        self.table.as_ref().map_or(1, |table| table.count())
    }

    fn node_of(&self, rank: usize) -> usize {
        self.table.as_ref().map_or(0, |table| table.node_of(rank))
    }

    /// This rank's node.
    pub(crate) fn node(&self) -> usize {
        self.node_of(self.rank)
    }

    pub(crate) fn root_node(&self) -> usize {
        self.node_of(self.root)
    }

    /// Where `rank` comes when the ranks are listed node by node.
    pub(crate) fn position(&self, rank: usize) -> usize {
        self.table.as_ref().map_or(rank, |table| table.position(rank))
    }

    fn rank_at(&self, position: usize) -> usize {
        self.table.as_ref().map_or(position, |table| table.rank_at(position))
    }

    /// The positions of the ranks of `nodes`, of which there is at least one.
    pub(crate) fn positions(&self, nodes: Range<usize>) -> Range<usize> {
        self.table.as_ref().map_or(0..self.ranks, |table| table.positions(nodes))
    }

    /// The ranks of `node`, rising.
    pub(crate) fn members(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.positions(node..node + 1).map(|position| self.rank_at(position))
    }

    /// The other ranks of this rank's node.
    pub(crate) fn mates(&self) -> impl Iterator<Item = usize> {
        self.members(self.node()).filter(|&rank| rank != self.rank)
    }

    pub(crate) fn leader_of(&self, node: usize) -> usize {
        if node == self.root_node() {
            self.root
        } else {
            self.rank_at(self.positions(node..node + 1).start)
        }
    }

    /// The leader of this rank's node, unless it is this rank.
    pub(crate) fn followed(&self) -> Option<usize> {
        Some(self.leader_of(self.node())).filter(|&leader| leader != self.rank)
    }

    /// This rank's place in a tree of its node, under the leader, that follows the groups there.
    pub(crate) fn tree(&self, s: &Builder, radix: usize) -> Tree {
        let node = Hierarchy::of_node_in(s, self.table.clone(), self.groups.clone());
        node.tree(self.leader_of(self.node()), radix)
    }

    /// Fills `data` with the root's: down a tree of the leaders, and then down one on each node.
    pub(crate) fn bcast(&self, s: &mut Builder, plant: Planting, data: Region) {
        self.between(s, |s| tree::bcast(s, &plant(s, self.root_node()), data));
        tree::bcast(s, &self.tree(s, WIDE), data);
    }

    /// Reduces `input` the opposite way, and returns the total at the root. It is built in `work`, or in
    /// scratch on a rank that has none.
    pub(crate) fn reduce(
        &self,
        s: &mut Builder,
        (radix, plant): (usize, Planting),
        input: Region,
        work: Option<Region>,
    ) -> Option<Region> {
        let share = tree::reduce(s, &self.tree(s, radix), input, work);
        let work = work.or((share != input).then_some(share));
        let total = self.between(s, |s| tree::reduce(s, &plant(s, self.root_node()), share, work));
        total.filter(|_| self.rank == self.root)
    }

    /// Writes `algorithm` among the ranks of this node.
    pub(crate) fn within(&self, s: &mut Builder, algorithm: impl FnOnce(&mut Builder)) {
        let Range { start, end } = self.positions(self.node()..self.node() + 1);
        let number = self.position(self.rank) - start;
        s.among(end - start, number, |number| self.rank_at(start + number), algorithm);
    }

    /// Writes `algorithm` among the leaders, if this rank is one. They are numbered as their nodes.
    pub(crate) fn between<R>(
        &self,
        s: &mut Builder,
        algorithm: impl FnOnce(&mut Builder) -> R,
    ) -> Option<R> {
        let leads = self.followed().is_none();
        leads.then(|| s.among(self.nodes(), self.node(), |node| self.leader_of(node), algorithm))
    }

    /// Of `all`, which has a block per rank, those of `count` nodes from `first` on, going round
    /// the end. They come node by node, and need a list only if nodes are interleaved.
    pub(crate) fn blocks(
        &self,
        s: &mut Builder,
        all: Region,
        first: usize,
        count: usize,
    ) -> Region {
        let before_end = self.positions(first..self.nodes().min(first + count));
        let wrapped = (first + count).saturating_sub(self.nodes());
        let after_end = if wrapped > 0 { self.positions(0..wrapped) } else { 0..0 };
        if self.table.as_ref().is_some_and(|table| table.is_interleaved()) {
            s.pick(all, before_end.chain(after_end).map(|position| self.rank_at(position)))
        } else {
            all.wrapping(before_end.start, before_end.len() + after_end.len())
        }
    }

    /// The nodes whose leaders [relay](Nodes::relay_of) a gatherv or scatterv, with those leaders.
    pub(crate) fn relays(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.nodes()).filter_map(|node| Some((node, self.relay_of(self.leader_of(node))?)))
    }

    /// See [`Nodes::relay_of`].
    pub(crate) fn relay_of(&self, rank: usize) -> Option<usize> {
        self.table.as_ref()?.relay_of(rank, self.root)
    }
}
