//! Trees that follow the machine: nodes, and within each its sockets, NUMA nodes and cache groups.
//!
//! At each level the parts of a group meet at its leader, so data crosses each boundary once. Where a
//! group has more parts than the radix, they first meet in smaller groups of even sizes.
//!
//! ```text
//! caches {0 1 2} {3 4 5}, root 4    0    1    2    3    4    5
//! within a cache                    0 ←  1,   2    3 →  4 ←  5
//! between caches                    0 ───────────────→  4
//! ```

use std::ops::Range;
use std::sync::Arc;

use rondel_schedule::{Builder, Groups, Nodes, Region};

use super::tree::{Subtree, Tree};

/// A rank's part in the meeting of one level.
pub(crate) enum Meeting {
    /// It has none, since it does not lead its part, or that is the whole group.
    Absent,
    /// It stands for its part before this leader.
    Follows(usize),
    /// It leads the group of these parts, in order. One of them is its own.
    Leads(Vec<Part>),
}

/// Some ranks, by their positions, and the one that stands for them.
pub(crate) struct Part {
    pub leader: usize,
    pub positions: Range<usize>,
}

/// One rank's view of the machine. Its ranks are those of the whole communicator, listed so that each
/// group is a range of positions.
pub(crate) struct Hierarchy {
    nodes: Option<Arc<Nodes>>,
    groups: Option<Arc<Groups>>,
    rank: usize,
    /// The positions that the trees span.
    span: Range<usize>,
}

/// Some parts of a level, by their numbers. With no `starts`, a part is a rank.
struct Run<'a> {
    starts: Option<&'a [u32]>,
    parts: Range<usize>,
}

impl<'a> Run<'a> {
    fn within(starts: Option<&'a [u32]>, positions: Range<usize>) -> Self {
        let run = Self { starts, parts: 0..0 };
        Self { parts: run.part_at(positions.start)..run.part_at(positions.end), ..run }
    }

    fn part_at(&self, position: usize) -> usize {
        self.starts
            .map_or(position, |it| it.partition_point(|&start| start as usize <= position) - 1)
    }

    fn positions(&self, parts: Range<usize>) -> Range<usize> {
        self.starts.map_or(parts.clone(), |it| it[parts.start] as usize..it[parts.end] as usize)
    }

    /// The fewest even shares of it that need one level less.
    fn shares(&self, radix: usize) -> usize {
        let (count, mut below) = (self.parts.len(), 1usize);
        while below.saturating_mul(radix) < count {
            below *= radix;
        }
        count.div_ceil(below)
    }

    fn share(&self, share: usize, shares: usize) -> Range<usize> {
        let start = |share: usize| self.parts.start + share * self.parts.len() / shares;
        start(share)..start(share + 1)
    }

    /// The share that holds `position`.
    fn share_at(&self, position: usize, shares: usize) -> usize {
        ((self.part_at(position) - self.parts.start + 1) * shares - 1) / self.parts.len()
    }
}

impl Hierarchy {
    /// That of all ranks.
    pub(crate) fn of(s: &Builder) -> Self {
        Self { nodes: s.nodes(), groups: s.groups(), rank: s.rank(), span: 0..s.ranks() }
    }

    /// That of the ranks of this rank's node.
    pub(crate) fn of_node(s: &Builder) -> Self {
        Self::of_node_in(s, s.nodes(), s.groups())
    }

    /// The same where the ranks that are being written for lie on `nodes` and in `groups`.
    pub(crate) fn of_node_in(
        s: &Builder,
        nodes: Option<Arc<Nodes>>,
        groups: Option<Arc<Groups>>,
    ) -> Self {
        let rank = s.rank();
        let node = |nodes: &Nodes| nodes.positions(nodes.node_of(rank)..nodes.node_of(rank) + 1);
        Self { span: nodes.as_deref().map_or(0..s.ranks(), node), nodes, groups, rank }
    }

    fn position(&self, rank: usize) -> usize {
        match (&self.groups, &self.nodes) {
            (Some(groups), _) => groups.position(rank),
            (None, nodes) => nodes.as_ref().map_or(rank, |it| it.position(rank)),
        }
    }

    fn rank_at(&self, position: usize) -> usize {
        match (&self.groups, &self.nodes) {
            (Some(groups), _) => groups.rank_at(position),
            (None, nodes) => nodes.as_ref().map_or(position, |it| it.rank_at(position)),
        }
    }

    /// Of `all`, which has a block for each rank, those at `positions`.
    pub(crate) fn blocks(&self, s: &mut Builder, all: Region, positions: Range<usize>) -> Region {
        let (first, ranks) =
            (self.rank_at(positions.start), positions.clone().map(|it| self.rank_at(it)));
        match ranks.clone().eq(first..first + positions.len()) {
            true => all.range(first..first + positions.len()),
            false => s.pick(all, ranks),
        }
    }

    /// This rank's meetings on the way to `root`, the nearest first. With a radix of all ranks, every
    /// root gives as many. A group without the root is led by its rank number `turn`, going round.
    pub(crate) fn meetings(&self, root: usize, radix: usize, turn: usize) -> Vec<Meeting> {
        let groups = self.groups.iter().flat_map(|it| it.levels()).map(Vec::as_slice);
        let levels = self.nodes.iter().map(|it| it.starts()).chain(groups).map(Some).chain([None]);
        let (own, mut leader) = (self.position(self.rank), self.position(root));
        let (mut group, mut meetings) = (self.span.clone(), Vec::new());
        for starts in levels {
            let mut run = Run::within(starts, group.clone());
            loop {
                let shares = run.shares(radix);
                let leader_of = |share| {
                    let part = run.positions(run.share(share, shares));
                    (
                        if part.contains(&leader) {
                            leader
                        } else {
                            part.start + turn % part.len()
                        },
                        part,
                    )
                };
                let part = |(leader, positions)| Part { leader: self.rank_at(leader), positions };
                let share = run.share_at(own, shares);
                let (nearest, positions) = leader_of(share);
                meetings.push(match (nearest == own, leader == own) {
                    _ if shares == 1 => Meeting::Absent,
                    (_, true) => Meeting::Leads((0..shares).map(leader_of).map(part).collect()),
                    (true, _) => Meeting::Follows(self.rank_at(leader)),
                    _ => Meeting::Absent,
                });
                (leader, group, run.parts) = (nearest, positions, run.share(share, shares));
                if run.parts.len() == 1 {
                    break;
                }
            }
        }
        meetings.reverse();
        meetings
    }

    /// This rank's place in the tree of those meetings.
    pub(crate) fn tree(&self, root: usize, radix: usize) -> Tree {
        let mut tree = Tree { parent: None, levels: Vec::new() };
        for meeting in self.meetings(root, radix, 0) {
            match meeting {
                Meeting::Absent => {}
                Meeting::Follows(leader) => tree.parent = Some(leader),
                Meeting::Leads(parts) => {
                    let own =
                        parts.iter().position(|it| it.leader == self.rank).expect("it leads one");
                    let outwards = parts[..own].iter().rev().chain(&parts[own + 1..]);
                    let child = |it: &Part| Subtree { rank: it.leader, size: it.positions.len() };
                    tree.levels.push(outwards.map(child).collect());
                }
            }
        }
        tree
    }
}
