//! A compiled schedule: a DAG of steps in flat arrays, which serves every count.

use std::ops::Range;

use crate::{Buffer, Buffers, Shape, Step};

/// Whether a rank's input and output share memory. Ranks of one call may differ in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    /// Two buffers that do not overlap.
    Apart,
    /// One buffer, as [`Shape::aliasing`] describes. The plan's steps name only the enclosing
    /// buffer, except under [`OutputOverInput`](crate::Aliasing::OutputOverInput).
    InPlace,
}

/// Which of a rank's buffers are on a device. Ranks of one call may differ in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Staged(u8);

impl Staged {
    /// Both are in the host's memory.
    pub const NONE: Self = Self(0);

    /// For the input, and for the output.
    #[inline(always)]
    pub const fn new(input: bool, output: bool) -> Self {
        Self(input as u8 | (output as u8) << 1)
    }

    /// One for each buffer.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether `buffer` is on a device.
    #[inline]
    pub const fn has(self, buffer: Buffer) -> bool {
        match buffer {
            Buffer::Input => self.0 & 1 != 0,
            Buffer::Output => self.0 & 2 != 0,
            Buffer::Scratch(_) => false,
        }
    }
}

/// How long a step waits for an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The later step may work up to the byte that the earlier has reached. The two have the same
    /// size, and wherever they conflict they use the very same region.
    Stream,
    /// The later step starts when the earlier has finished.
    Whole,
}

/// One end of a dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The step at the other end, as an index into [`Plan::steps`].
    pub step: u32,
    /// How the later step waits.
    pub wait: Wait,
}

/// How a reduce goes on in a fold: a chain of reduces that is done in one pass over all their inputs.
///
/// Every step outside the fold that waits for one of its reduces also waits for its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Folded {
    /// The next reduce, which has this one's result as exactly one operand.
    pub into: u32,
    /// Whether the result is written to its region too, since something else may read it there.
    pub is_stored: bool,
}

/// A step and its place in the DAG.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanStep {
    /// What is done.
    pub step: Step,
    /// The round that it came from. Only people read this: the engine has no rounds.
    pub round: u32,
    /// For a send or a recv, its number among this rank's sends to, or recvs from, that peer.
    pub ordinal: u32,
    /// For a recv, a reduce that may take each piece as it arrives, so that the recv's region is
    /// never written. That reduce has the region as exactly one operand and a [`Wait::Stream`] edge
    /// from the recv, and nothing else reads what was received.
    pub fused_with: Option<u32>,
    /// For a send, the first of those that send the same bytes within the node, so that one write to
    /// the outbox serves them all. The first names itself.
    pub shares_write_with: Option<u32>,
    /// For a reduce of a fold, but not its last, how it goes on.
    pub folded: Option<Folded>,
    /// The steps that this one waits for, as a range of [`Plan::edges`].
    pub predecessors: Range<u32>,
    /// The steps that wait for this one, as a range of [`Plan::edges`].
    pub successors: Range<u32>,
}

/// One rank's compiled schedule.
///
/// Every edge runs from a lower index to a higher one, and joins a pair of steps at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The call that it serves.
    pub shape: Shape,
    /// Whether it was compiled for one buffer or two.
    pub placement: Placement,
    /// What its regions refer to.
    pub buffers: Buffers,
    /// The steps, in written order.
    pub steps: Vec<PlanStep>,
    /// Each dependency twice: among the predecessors of one step and the successors of the other.
    pub edges: Vec<Edge>,
}

impl Plan {
    /// The reduces of each fold, in order.
    pub fn folds(&self) -> Vec<Vec<usize>> {
        let next = |&step: &usize| Some(self.steps[step].folded?.into as usize);
        let mut is_first = Vec::from_iter(self.steps.iter().map(|it| it.folded.is_some()));
        (0..self.steps.len()).filter_map(|it| next(&it)).for_each(|it| is_first[it] = false);
        let firsts = (0..self.steps.len()).filter(|&step| is_first[step]);
        firsts.map(|first| std::iter::successors(Some(first), next).collect()).collect()
    }

    /// The steps that `step` waits for.
    #[inline]
    pub fn predecessors(&self, step: usize) -> &[Edge] {
        let Range { start, end } = self.steps[step].predecessors;
        &self.edges[start as usize..end as usize]
    }

    /// The steps that wait for `step`.
    #[inline]
    pub fn successors(&self, step: usize) -> &[Edge] {
        let Range { start, end } = self.steps[step].successors;
        &self.edges[start as usize..end as usize]
    }
}
