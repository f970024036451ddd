//! The notation in which algorithms are written.

use std::sync::Arc;

use crate::{
    Blocks, Buffer, Buffers, Groups, Neighbors, Nodes, Region, Schedule, Shape, SharedSize, Stage,
    Step,
};

/// 1, 2, 4, … for as long as they are below `limit`.
pub fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..usize::BITS - limit.saturating_sub(1).leading_zeros()).map(|exponent| 1 << exponent)
}

/// Collects one rank's steps, in rounds.
///
/// They must be right when each rank finishes a round before its next and no send is buffered. Within
/// a round, steps take effect in written order, and the `k`th send to a peer meets that peer's `k`th
/// recv from this rank.
///
/// An algorithm sees only what all ranks share: no count, datatype or in-place flag.
#[derive(Debug)]
pub struct Builder {
    schedule: Schedule,
    /// This rank and the number of ranks, within the subgroup that is being written.
    rank: usize,
    ranks: usize,
}

impl Builder {
    /// The schedule that `algorithm` writes for `shape`.
    #[doc(hidden)]
    pub fn build(shape: Shape, algorithm: impl FnOnce(&mut Self)) -> Schedule {
        let (rank, ranks) = (shape.rank, shape.ranks);
        let schedule =
            Schedule { shape: shape.clone(), buffers: Buffers::default(), rounds: Vec::new() };
        let mut builder = Self { schedule, rank, ranks };
        algorithm(&mut builder);
        // The shape decides which buffers a plan may touch, and `algorithm` can swap builders.
        Schedule { shape, ..builder.schedule }
    }

    /// The rank whose part is being written.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The root of the call, numbered as in the whole communicator; 0 where there is none.
    pub fn root(&self) -> usize {
        self.schedule.shape.root
    }

    /// This rank's edges, in a neighbor collective.
    pub fn neighbors(&self) -> Option<&Neighbors> {
        self.schedule.shape.neighbors.as_deref()
    }

    /// Which node each rank of the whole communicator is on; `None` if all are on one.
    pub fn nodes(&self) -> Option<Arc<Nodes>> {
        self.schedule.shape.nodes.clone()
    }

    /// Which ranks of a node lie close together.
    #[doc(hidden)]
    pub fn groups(&self) -> Option<Arc<Groups>> {
        self.schedule.shape.groups.clone()
    }

    /// Which plan of the call is being written.
    #[doc(hidden)]
    pub fn stage(&self) -> Stage {
        self.schedule.shape.stage
    }

    /// The rank `distance` above this one, if there is one.
    pub fn rank_above(&self, distance: usize) -> Option<usize> {
        self.rank.checked_add(distance).filter(|&rank| rank < self.ranks)
    }

    /// The rank `distance` below this one, if there is one.
    pub fn rank_below(&self, distance: usize) -> Option<usize> {
        self.rank.checked_sub(distance)
    }

    /// The rank `distance` ahead of this one on a ring.
    pub fn rank_ahead(&self, distance: usize) -> usize {
        (self.rank + distance % self.ranks) % self.ranks
    }

    /// The rank `distance` behind this one on a ring.
    pub fn rank_behind(&self, distance: usize) -> usize {
        self.rank_ahead(self.ranks - distance % self.ranks)
    }

    /// Cuts the vector of a broadcast, reduce, allreduce or scan into `blocks` even blocks.
    ///
    /// # Panics
    /// If the collective has no vector, or steps have been written already.
    #[track_caller]
    pub fn cut(&mut self, blocks: usize) {
        let Schedule { shape, buffers, rounds } = &mut self.schedule;
        assert!(shape.collective.shared_size() == SharedSize::Vector, "only a vector can be cut");
        assert!(blocks > 0, "a vector has at least one block");
        assert!(rounds.is_empty() && buffers.scratch.is_empty(), "cut before the first step");
        buffers.cut = blocks;
    }

    /// The whole input.
    pub fn input(&self) -> Region {
        let blocks = self.schedule.shape.input_blocks(self.schedule.buffers.cut);
        Region { buffer: Buffer::Input, blocks: Blocks::all(blocks) }
    }

    /// The whole output.
    pub fn output(&self) -> Region {
        let blocks = self.schedule.shape.output_blocks(self.schedule.buffers.cut);
        Region { buffer: Buffer::Output, blocks: Blocks::all(blocks) }
    }

    /// A region of no blocks, for messages that only signal.
    pub fn nothing(&self) -> Region {
        self.output().range(0..0)
    }

    /// A new scratch buffer whose blocks have the sizes of those of `model`.
    pub fn scratch_like(&mut self, model: Region) -> Region {
        self.schedule.buffers.add_scratch(model)
    }

    /// The blocks of `region` at any `positions`. Prefer [`Region::strided`], which needs no list.
    ///
    /// # Panics
    /// If `region` has no such position.
    pub fn pick(&mut self, region: Region, positions: impl IntoIterator<Item = usize>) -> Region {
        self.schedule.buffers.pick(region, positions)
    }

    /// Begins the next round.
    pub fn round(&mut self) {
        self.schedule.rounds.push(Vec::new());
    }

    /// Sends `from` to `peer`, which may be this rank.
    pub fn send(&mut self, peer: usize, from: Region) {
        self.push(Step::Send { peer, from });
    }

    /// Receives from `peer` into `to`, and returns `to`.
    pub fn recv(&mut self, peer: usize, to: Region) -> Region {
        self.push(Step::Recv { peer, to });
        to
    }

    /// Sets `to = left ∘ right`, where `left` stands for the lower ranks, and returns `to`.
    pub fn reduce(&mut self, to: Region, left: Region, right: Region) -> Region {
        self.push(Step::Reduce { to, left, right });
        to
    }

    /// Sets `to = from`, and returns `to`. It costs nothing where the two are the same region.
    pub fn copy(&mut self, to: Region, from: Region) -> Region {
        self.push(Step::Copy { to, from });
        to
    }

    /// Writes `algorithm` for a subgroup of `ranks` ranks, in which this one is number `rank` and
    /// number `i` is `member(i)` of the enclosing group.
    pub fn among<R>(
        &mut self,
        ranks: usize,
        rank: usize,
        member: impl Fn(usize) -> usize,
        algorithm: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = (self.rank, self.ranks);
        let open_round = self.schedule.rounds.len().saturating_sub(1);
        let written = self.schedule.rounds.last().map_or(0, Vec::len);
        (self.rank, self.ranks) = (rank, ranks);
        let result = algorithm(self);
        (self.rank, self.ranks) = outer;
        for step in self.schedule.rounds[open_round..].iter_mut().flatten().skip(written) {
            if let Step::Send { peer, .. } | Step::Recv { peer, .. } = step {
                *peer = member(*peer);
            }
        }
        result
    }

    fn push(&mut self, step: Step) {
        match self.schedule.rounds.last_mut() {
            Some(round) => round.push(step),
            None => self.schedule.rounds.push(vec![step]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Collective;

    #[test]
    fn no_distance_overflows() {
        let counts = [0, 1, 2, 8, 9, usize::MAX].map(|limit| doublings(limit).count());
        assert_eq!(counts, [0, 0, 1, 3, 4, usize::BITS as usize]);
        Builder::build(Shape::new(Collective::Scan, 3, 2), |s| {
            // Three divides the largest number.
            let far = usize::MAX;
            assert_eq!((s.rank_above(far), s.rank_ahead(far), s.rank_behind(far)), (None, 2, 2));
        });
    }
}
