//! Which algorithm a call on an inter-communicator gets. Its limits follow the default rules.

use std::ops::RangeInclusive;

use rondel_schedule::Collective::*;

use crate::{Choice, Facts, SelectError, Selector};

/// A group of up to this many ranks needs no tree.
const FEW_RANKS: usize = 8;

/// The most bytes of a vector that is not pipelined, and of a block that ranks pass on for others.
const SHORT_VECTOR: usize = 32 << 10;
const SHORT_BLOCK: usize = 1 << 10;

impl Selector {
    /// The algorithm for a call whose second group starts at `boundary`, and the sizes that get the same.
    ///
    /// In an allgather, the size is that of the longer of the two groups' blocks.
    pub fn choose_between_groups(
        &self,
        facts: &Facts,
        boundary: usize,
    ) -> Result<(Choice, RangeInclusive<usize>), SelectError> {
        let Facts { collective, ranks, root, bytes, nodes, .. } = *facts;
        let served = if root < boundary { ranks - boundary } else { boundary };
        let largest = if collective.has_root() { served } else { boundary.max(ranks - boundary) };
        let by_size = |limit: usize, short, long| match bytes <= limit {
            true => (short, 0..=limit),
            false => (long, limit + 1..=usize::MAX),
        };
        let always = |name| (name, 0..=usize::MAX);
        let must_keep_order = self.is_reproducible || (!facts.commutes && facts.is_interleaved);
        let (name, sizes) = match collective {
            _ if collective.reduces() && must_keep_order => always("in_order"),
            _ if facts.wants_one_rounding() => always("flat"),
            _ if collective.reduces() => by_size(SHORT_VECTOR, "tree", "pipelined"),
            Bcast => by_size(SHORT_VECTOR, "tree", "pipelined"),
            Allgather if nodes > 1 => by_size(SHORT_VECTOR, "tree", "ring"),
            Allgatherv if nodes > 1 || largest > FEW_RANKS => always("bruck"),
            _ if largest <= FEW_RANKS => always("linear"),
            Barrier => always("tree"),
            Gather | Scatter | Allgather => by_size(SHORT_BLOCK, "tree", "linear"),
            _ => always("linear"),
        };
        let choice = Choice::inter_listed(collective).find(|it| it.algorithm().name == name);
        Ok((choice.ok_or(SelectError::NoAlgorithm(collective))?, sizes))
    }
}
