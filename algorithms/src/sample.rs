//! Schedules to look at or to time, where there is no call to take a shape from.

use std::sync::Arc;

use rondel_schedule::{Collective, Grid, Groups, Nodes, Schedule, Shape, Stage};

use crate::Choice;

impl Choice {
    /// The part of `rank` among `ranks`. A collective without a root ignores `root`, and a neighbor
    /// collective runs on a periodic ring.
    ///
    /// # Panics
    /// If `rank` or `root` is not among the ranks.
    pub fn sample(&self, ranks: usize, rank: usize, root: usize) -> Schedule {
        self.sample_on((None, None), Stage::Only, ranks, rank, root)
    }

    /// Like [`sample`](Self::sample), for one of the [`stages`](Self::stages) on some nodes and groups.
    pub fn sample_on(
        &self,
        (nodes, groups): (Option<&Arc<Nodes>>, Option<&Arc<Groups>>),
        stage: Stage,
        ranks: usize,
        rank: usize,
        root: usize,
    ) -> Schedule {
        assert!(root < ranks, "no root {root} among {ranks}");
        let plain = shape(self.collective(), ranks, rank, root);
        self.schedule(Shape { nodes: nodes.cloned(), groups: groups.cloned(), stage, ..plain })
    }
}

pub(crate) fn shape(collective: Collective, ranks: usize, rank: usize, root: usize) -> Shape {
    let ring = || Grid::new(&[ranks], &[true]).expect("some ranks make a ring").neighbors(rank);
    Shape {
        root: if collective.has_root() { root } else { 0 },
        neighbors: collective.has_neighbors().then(|| Arc::new(ring())),
        ..Shape::new(collective, ranks, rank)
    }
}
