//! Which calls a rule covers.

use std::ops::RangeInclusive;

use rondel_schedule::words::counted;

use crate::{Cores, Facts};

/// A range that ends at `usize::MAX` has no upper limit.
#[derive(Debug, PartialEq)]
pub(crate) struct Limits {
    pub(super) ranks: RangeInclusive<usize>,
    pub(super) nodes: RangeInclusive<usize>,
    pub(super) bytes: RangeInclusive<usize>,
    pub(super) min_bytes_per_rank: usize,
    /// On average.
    pub(super) min_ranks_per_node: usize,
    /// Whether the call must span nodes, of which some has several ranks.
    pub(super) two_levels: bool,
    /// Whether the ranks of some node must not be consecutive.
    pub(super) interleaved: bool,
    /// If given, all ranks must share memory, and have such cores.
    pub(super) cores: Option<Cores>,
    /// Whether the call must add `f16` or `bf16`.
    pub(super) halves: bool,
    /// Whether the operator must commute, or must not.
    pub(super) commutes: Option<bool>,
}

impl Limits {
    #[inline]
    pub(crate) fn cover(&self, facts: &Facts) -> bool {
        (!self.two_levels || (2..facts.ranks).contains(&facts.nodes))
            && (!self.interleaved || facts.is_interleaved)
            && self.ranks.contains(&facts.ranks)
            && self.bytes.contains(&facts.bytes)
            && self.nodes.contains(&facts.nodes)
            && facts.bytes >= self.min_bytes_per_rank.saturating_mul(facts.ranks)
            && facts.ranks >= self.min_ranks_per_node.saturating_mul(facts.nodes)
            && self.cores.is_none_or(|cores| facts.nodes == 1 && facts.cores == Some(cores))
            && (!self.halves || facts.is_sum_of_halves)
            && self.commutes.is_none_or(|commutes| commutes == facts.commutes)
    }

    /// The least size that it covers on `ranks`, and the least above those.
    pub(crate) fn size_edges(&self, ranks: usize) -> impl Iterator<Item = usize> {
        let least = self.min_bytes_per_rank.saturating_mul(ranks).max(*self.bytes.start());
        [Some(least), self.bytes.end().checked_add(1)].into_iter().flatten()
    }

    /// Whether the limits, of which no range is empty, agree with each other.
    pub(super) fn cover_some_call(&self) -> bool {
        let levels = usize::from(self.two_levels || self.interleaved);
        let nodes = (1 + levels).max(*self.nodes.start());
        let filled = nodes.saturating_mul(self.min_ranks_per_node);
        let ranks = filled.max(nodes.saturating_add(levels)).max(*self.ranks.start());
        self.nodes.contains(&nodes)
            && (nodes == 1 || self.cores.is_none())
            && self.ranks.contains(&ranks)
            && self.min_bytes_per_rank.saturating_mul(ranks) <= *self.bytes.end()
    }

    /// Each limit in words, exactly, since ranks compare them.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = String> {
        let Self { min_bytes_per_rank, min_ranks_per_node, .. } = *self;
        let conditions = [
            self.two_levels.then(|| "two levels".to_owned()),
            self.interleaved.then(|| "interleaved nodes".to_owned()),
            self.cores.map(|cores| match cores {
                Cores::Own => "a core for each rank".to_owned(),
                Cores::Shared => "ranks that share cores".to_owned(),
            }),
            self.halves.then(|| "a sum of f16 or bf16".to_owned()),
            span(&self.nodes, 1, |nodes| counted(nodes, "node")),
            (min_ranks_per_node > 1)
                .then(|| format!("at least {min_ranks_per_node} ranks per node on average")),
            span(&self.ranks, 1, |ranks| counted(ranks, "rank")),
            span(&self.bytes, 0, size),
            (min_bytes_per_rank > 0)
                .then(|| format!("at least {} per rank", size(min_bytes_per_rank))),
            self.commutes.map(|commutes| {
                format!("the operator {}", if commutes { "commutes" } else { "does not commute" })
            }),
        ];
        conditions.into_iter().flatten()
    }
}

/// Nothing for a range that leaves out no value from `least` up.
fn span(range: &RangeInclusive<usize>, least: usize, show: fn(usize) -> String) -> Option<String> {
    let (min, max) = (*range.start(), *range.end());
    match (min > least, max < usize::MAX) {
        (false, false) => None,
        (false, true) if max == least => Some(show(max)),
        (false, true) => Some(format!("up to {}", show(max))),
        (true, false) => Some(format!("at least {}", show(min))),
        (true, true) if min == max => Some(show(min)),
        (true, true) => Some(format!("from {} to {}", show(min), show(max))),
    }
}

fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(bits, _)| bytes > 0 && bytes.trailing_zeros() >= bits) {
        Some((bits, unit)) => format!("{} {unit}", bytes >> bits),
        None => counted(bytes, "byte"),
    }
}
