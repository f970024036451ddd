//! The notation in which algorithms are written.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::region::Chunks;
use crate::schedule::blocks_at;
use crate::{
    Blocks, Buffer, Groups, Inter, Neighbors, Nodes, Region, Schedule, Shape, Stage, Step,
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
    /// The lists of the picks whose blocks have chunks. Steps get flat lists, and never these.
    lists_of_cut_blocks: Vec<Vec<u32>>,
    /// The number of each list, by whether it is one of those, so that equal picks are one region.
    list_numbers: FxHashMap<(bool, Vec<u32>), u32>,
}

impl Builder {
    /// The schedule that `algorithm` writes for `shape`.
    #[doc(hidden)]
    pub fn build(shape: Shape, algorithm: impl FnOnce(&mut Self)) -> Schedule {
        let (rank, ranks) = (shape.rank, shape.ranks);
        let (buffers, rounds, fences, lists_of_cut_blocks, list_numbers) = Default::default();
        let schedule = Schedule { shape: shape.clone(), buffers, rounds, fences };
        let mut builder = Self { schedule, rank, ranks, lists_of_cut_blocks, list_numbers };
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

    /// The two groups, on an inter-communicator.
    #[doc(hidden)]
    pub fn inter(&self) -> Option<Inter> {
        self.schedule.shape.inter()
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

    /// Cuts the vector of a broadcast, reduce, allreduce or scan into `parts` even blocks. In any other
    /// collective, cuts each block into `parts` even [chunks](Region::chunk).
    ///
    /// Call it before taking any region. Parts are empty where there is too little data for all.
    ///
    /// # Panics
    /// If steps have been written already, or a buffer would have no parts, or 2³¹.
    #[track_caller]
    pub fn cut(&mut self, parts: usize) {
        let Schedule { shape, buffers, rounds, .. } = &mut self.schedule;
        let most = shape.input_blocks(parts).max(shape.output_blocks(parts)).max(parts);
        assert!(parts > 0 && i32::try_from(most).is_ok(), "cannot cut into {parts} parts");
        let is_first = rounds.iter().all(Vec::is_empty) && buffers.scratch.is_empty();
        assert!(is_first, "cut before the first step");
        buffers.cut = parts;
    }

    /// The whole input.
    pub fn input(&self) -> Region {
        self.whole(Buffer::Input, self.schedule.shape.input_blocks(self.schedule.buffers.cut))
    }

    /// The whole output.
    pub fn output(&self) -> Region {
        self.whole(Buffer::Output, self.schedule.shape.output_blocks(self.schedule.buffers.cut))
    }

    fn whole(&self, buffer: Buffer, parts: usize) -> Region {
        let chunks = self.schedule.shape.chunks(self.schedule.buffers.cut);
        Region { buffer, blocks: Blocks::all(parts / chunks), chunks: Chunks::all(chunks) }
    }

    /// A region of no blocks, for messages that only signal.
    pub fn nothing(&self) -> Region {
        self.output().range(0..0)
    }

    /// A new scratch buffer whose blocks and chunks have the sizes of those of `model`.
    pub fn scratch_like(&mut self, model: Region) -> Region {
        let flat = self.flatten(model);
        let scratch = self.schedule.buffers.add_scratch(flat);
        match model.chunks.len as usize {
            0 | 1 => scratch,
            chunks => {
                Region { blocks: Blocks::all(model.len()), chunks: Chunks::all(chunks), ..scratch }
            }
        }
    }

    /// The blocks of `region` at any `positions`. Prefer [`Region::strided`], which needs no list.
    ///
    /// # Panics
    /// If `region` has no such position.
    #[track_caller]
    pub fn pick(&mut self, region: Region, positions: impl IntoIterator<Item = usize>) -> Region {
        let list = blocks_at(region, positions, self.lists_of(region));
        self.listed(region, list)
    }

    /// The same data with each chunk as a block of its own, so that [`pick`](Self::pick) and the
    /// methods of a region can select any chunks. With `n` to a block, chunk `c` of block `b` is at
    /// `b * n + c`.
    pub fn flatten(&mut self, region: Region) -> Region {
        region.flat().unwrap_or_else(|| {
            let list = region.flat_list(self.lists_of(region));
            self.listed(Region::new(region.buffer, region.blocks), list)
        })
    }

    fn lists_of(&mut self, region: Region) -> &mut Vec<Vec<u32>> {
        let is_cut = region.chunks.of > 1;
        if is_cut { &mut self.lists_of_cut_blocks } else { &mut self.schedule.buffers.lists }
    }

    /// `region` with the blocks of `list` in place of its own.
    fn listed(&mut self, region: Region, list: Vec<u32>) -> Region {
        let (all, next) = (Blocks::all(list.len()), self.lists_of(region).len() as u32);
        let number = *self.list_numbers.entry((region.chunks.of > 1, list.clone())).or_insert(next);
        self.lists_of(region).extend((number == next).then_some(list));
        Region { blocks: Blocks { list: Some(number), ..all }, ..region }
    }

    /// Begins the next round. The compiler lets its steps start as soon as their data allows.
    pub fn round(&mut self) {
        self.schedule.rounds.push(Vec::new());
    }

    /// Begins the next round, and keeps the order: no later send or recv of this rank starts until all
    /// of its earlier ones have finished.
    ///
    /// A send has finished once the transport has taken its data, and a recv once all of it is there.
    pub fn fence(&mut self) {
        self.sliding_fence(1);
    }

    /// Like [`fence`](Self::fence), but does not wait for the last `window - 1` rounds that send or
    /// receive. Begin each round with it, and at most `window` rounds are under way at once.
    ///
    /// # Panics
    /// If `window` is 0.
    #[track_caller]
    pub fn sliding_fence(&mut self, window: usize) {
        let window = NonZeroUsize::new(window).expect("a window holds at least one round");
        self.schedule.fences.insert(self.schedule.rounds.len(), window);
        self.round();
    }

    /// Sends `from` to `peer`, which may be this rank.
    pub fn send(&mut self, peer: usize, from: Region) {
        let from = self.flatten(from);
        self.push(Step::Send { peer, from });
    }

    /// Receives from `peer` into `to`, and returns `to`.
    pub fn recv(&mut self, peer: usize, to: Region) -> Region {
        let step = Step::Recv { peer, to: self.flatten(to) };
        self.push(step);
        to
    }

    /// Sets `to = left ∘ right`, where `left` stands for the lower ranks, and returns `to`.
    pub fn reduce(&mut self, to: Region, left: Region, right: Region) -> Region {
        let (left, right) = (self.flatten(left), self.flatten(right));
        let step = Step::Reduce { to: self.flatten(to), left, right };
        self.push(step);
        to
    }

    /// Sets `to = from`, and returns `to`. It costs nothing where the two are the same region.
    pub fn copy(&mut self, to: Region, from: Region) -> Region {
        let step = Step::Copy { to: self.flatten(to), from: self.flatten(from) };
        self.push(step);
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
