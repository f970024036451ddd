//! Which ranks of a node lie close together: in one socket, one NUMA node or one cache group.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Nodes;
use crate::region::narrow;

/// The groups within the nodes of a call, level by level.
///
/// The ranks are listed so that every node and every group is a range of positions. A node has the same
/// range as in its [`Nodes`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Groups {
    listed: Vec<u32>,
    positions: Vec<u32>,
    /// From the largest groups to the smallest: where each starts, and then the end.
    levels: Vec<Vec<u32>>,
}

impl Groups {
    /// The groups in which ranks of one node have equal `labels`, of which each rank has one for every
    /// level, the widest first. A level that parts no ranks, or all, is left out. `None` if none is left.
    pub fn of<L: Hash + Eq, const LEVELS: usize>(
        nodes: Option<&Nodes>,
        labels: impl IntoIterator<Item = [L; LEVELS]>,
    ) -> Option<Arc<Self>> {
        // For each rank its node, and then its group at each level. Groups count as they first appear.
        let mut numbers: [FxHashMap<(u32, L), u32>; LEVELS] =
            std::array::from_fn(|_| Default::default());
        let path = |(rank, labels): (usize, [L; LEVELS])| {
            let mut outer = nodes.map_or(0, |it| narrow(it.node_of(rank)));
            let mut inner = labels.into_iter().zip(&mut numbers);
            let node = outer;
            let groups: [u32; LEVELS] = std::array::from_fn(|_| {
                let (label, numbers) = inner.next().expect("there is one for each level");
                let next = narrow(numbers.len());
                outer = *numbers.entry((outer, label)).or_insert(next);
                outer
            });
            (node, groups)
        };
        let paths: Vec<_> = labels.into_iter().enumerate().map(path).collect();
        let (ranks, mut wider) = (narrow(paths.len()), nodes.map_or(1, Nodes::count));
        let mut parts = |level: &usize| {
            let count = numbers[*level].len();
            std::mem::replace(&mut wider, count) < count && count < paths.len()
        };
        let kept: Vec<usize> = (0..LEVELS).filter(&mut parts).collect();
        let finest = *kept.last()?;

        let (mut listed, mut positions) = (Vec::from_iter(0..ranks), vec![0; paths.len()]);
        listed.sort_by_key(|&rank| (paths[rank as usize].0, &paths[rank as usize].1[..=finest]));
        (0..).zip(&listed).for_each(|(position, &rank)| positions[rank as usize] = position);
        let starts = |level: usize| {
            let group = |position: u32| paths[listed[position as usize] as usize].1[level];
            let is_start = |&it: &u32| it == 0 || it == ranks || group(it) != group(it - 1);
            (0..=ranks).filter(is_start).collect()
        };
        let levels = kept.into_iter().map(starts).collect();
        Some(Arc::new(Self { listed, positions, levels }))
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.listed.len()
    }

    /// Whether the ranks of some node or group are not consecutive.
    pub fn is_interleaved(&self) -> bool {
        !self.listed.is_sorted()
    }

    /// Where `rank` is listed.
    pub fn position(&self, rank: usize) -> usize {
        self.positions[rank] as usize
    }

    /// The rank at that [`position`](Self::position).
    pub fn rank_at(&self, position: usize) -> usize {
        self.listed[position] as usize
    }

    /// From the largest groups to the smallest: the position at which each starts, and then the end.
    pub fn levels(&self) -> &[Vec<u32>] {
        &self.levels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_dealt_round_two_sockets_are_listed_group_by_group() {
        let groups = Groups::of(None, (0..8).map(|rank| [rank % 2, rank % 2, rank / 4])).unwrap();
        assert_eq!(groups.listed, [0, 2, 4, 6, 1, 3, 5, 7]);
        assert_eq!(groups.levels(), [vec![0, 4, 8], vec![0, 2, 4, 6, 8]]);
        assert!(
            groups.is_interleaved() && (0..8).all(|it| groups.rank_at(groups.position(it)) == it)
        );
    }

    #[test]
    fn a_group_never_spans_nodes_and_a_level_that_says_nothing_is_left_out() {
        let nodes = Nodes::of([0, 0, 0, 1, 1, 1]);
        let of = |labels: [u8; 6]| Groups::of(nodes.as_deref(), labels.map(|it| [it]));
        assert_eq!(of([0, 0, 1, 1, 1, 0]).unwrap().levels(), [vec![0, 2, 3, 5, 6]]);
        assert_eq!([of([7; 6]), of([0, 1, 2, 0, 1, 2])], [None, None]);
    }
}
