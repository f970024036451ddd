//! The calls that are audited: a fixed grid, and both sides of every change of algorithm along it.

use std::fmt;
use std::sync::Arc;

use rondel_algorithms::{Choice, Facts, Selector};
use rondel_schedule::{Collective, Nodes, SharedSize};

/// No rank's buffer is larger.
const MAX_BUFFER_BYTES: usize = 256 << 20;

/// How many consecutive ranks fill a node. The rules for one node rest on timings and counts instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout(usize);

impl Layout {
    pub const ALL: [Self; 3] = [Self(1), Self(4), Self(16)];

    pub fn nodes(self, ranks: usize) -> Option<Arc<Nodes>> {
        Nodes::of((0..ranks).map(|rank| rank / self.0))
    }

    fn node_count(self, ranks: usize) -> usize {
        ranks.div_ceil(self.0)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per node", self.0)
    }
}

/// Rank counts and sizes, both ascending.
pub struct Grid {
    pub ranks: Vec<usize>,
    pub sizes: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub ranks: usize,
    pub bytes: usize,
    pub commutes: bool,
}

/// One collective on one layout, under some rules.
#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    pub selector: &'a Selector,
    pub collective: Collective,
    pub layout: Layout,
}

impl Sheet<'_> {
    pub fn choose(&self, Call { ranks, bytes, commutes }: Call) -> Choice {
        let nodes = self.layout.node_count(ranks);
        let facts = Facts { commutes, nodes, ..Facts::new(self.collective, ranks, bytes) };
        self.selector.choose(&facts).expect("some rule fits every call")
    }

    /// The calls of `grid` that belong on this sheet.
    pub fn calls(&self, grid: &Grid) -> Vec<Call> {
        let sizes = if self.collective == Collective::Barrier { &[0][..] } else { &grid.sizes };
        let operators = if self.collective.reduces() { &[true, false][..] } else { &[true] };
        let mut calls = Vec::new();
        for &commutes in operators {
            for &ranks in &grid.ranks {
                calls.extend(sizes.iter().map(|&bytes| Call { ranks, bytes, commutes }));
            }
        }
        calls.retain(|&call| self.holds(call));
        calls
    }

    fn holds(&self, Call { ranks, bytes, .. }: Call) -> bool {
        let has_blocks =
            matches!(self.collective.shared_size(), SharedSize::Block | SharedSize::Nothing);
        self.layout.node_count(ranks) > 1 && (!has_blocks || ranks * bytes <= MAX_BUFFER_BYTES)
    }

    /// Pairs of calls one rank or one byte apart: those in `grid`, and those between which the rules
    /// change algorithm.
    pub fn neighbours(&self, grid: &Grid) -> Vec<[Call; 2]> {
        let mut pairs = Vec::new();
        for call in self.calls(grid) {
            if let Some(&next) = grid.ranks.iter().find(|&&ranks| ranks > call.ranks) {
                let steps = (call.ranks..next).map(|at| [at, at + 1]);
                let steps = steps.map(|step| step.map(|ranks| Call { ranks, ..call }));
                let differs = |&[a, b]: &[Call; 2]| self.choose(a) != self.choose(b);
                pairs.extend(steps.filter(|step| next == call.ranks + 1 || differs(step)));
            }
            if let Some(&bytes) = grid.sizes.iter().find(|&&bytes| bytes > call.bytes) {
                self.bisect_sizes(call, Call { bytes, ..call }, &mut pairs);
            }
        }
        pairs.retain(|&[_, larger]| self.holds(larger));
        pairs
    }

    fn bisect_sizes(&self, low: Call, high: Call, pairs: &mut Vec<[Call; 2]>) {
        if self.choose(low) == self.choose(high) {
            return;
        }
        if low.bytes + 1 == high.bytes {
            return pairs.push([low, high]);
        }
        let middle = Call { bytes: low.bytes.midpoint(high.bytes), ..low };
        self.bisect_sizes(low, middle, pairs);
        self.bisect_sizes(middle, high, pairs);
    }
}
