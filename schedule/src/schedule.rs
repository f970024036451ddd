//! One rank's part of an algorithm, as its author wrote it: rounds of steps.

use std::ops::Range;

use crate::region::narrow;
use crate::{Blocks, Buffer, Region, Shape};

/// One thing that a rank does.
///
/// The regions of a step have the same sizes, block by block. `to` either is one of the regions
/// that the step reads, or shares no block with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Sends a region as one message. The `k`th send to a peer meets its `k`th recv from this rank.
    Send {
        /// The receiving rank.
        peer: usize,
        /// What is sent.
        from: Region,
    },
    /// Receives one message.
    Recv {
        /// The sending rank.
        peer: usize,
        /// Where it lands.
        to: Region,
    },
    /// `to = left ∘ right`, element by element.
    Reduce {
        /// Where the result goes.
        to: Region,
        /// The operand that stands for the lower ranks.
        left: Region,
        /// The operand that stands for the higher ranks.
        right: Region,
    },
    /// `to = from`.
    Copy {
        /// What is written.
        to: Region,
        /// What is read.
        from: Region,
    },
}

impl Step {
    /// The regions that the step reads.
    pub fn reads(&self) -> impl Iterator<Item = Region> + use<> {
        let regions = match *self {
            Self::Send { from, .. } | Self::Copy { from, .. } => [Some(from), None],
            Self::Reduce { left, right, .. } => [Some(left), Some(right)],
            Self::Recv { .. } => [None, None],
        };
        regions.into_iter().flatten()
    }

    /// The region that the step writes.
    pub fn writes(&self) -> Option<Region> {
        match *self {
            Self::Recv { to, .. } | Self::Reduce { to, .. } | Self::Copy { to, .. } => Some(to),
            Self::Send { .. } => None,
        }
    }

    /// The rank at the other end of a send or a recv.
    pub fn peer(&self) -> Option<usize> {
        match *self {
            Self::Send { peer, .. } | Self::Recv { peer, .. } => Some(peer),
            Self::Reduce { .. } | Self::Copy { .. } => None,
        }
    }
}

/// What the regions of a schedule refer to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffers {
    /// The number of blocks that a [vector](crate::SharedSize::Vector) is cut into; otherwise 1.
    pub cut: usize,
    /// For each scratch buffer, the input or output blocks whose sizes its own blocks have.
    pub scratch: Vec<Region>,
    /// The block lists of regions that no stride describes.
    pub lists: Vec<Vec<u32>>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { cut: 1, scratch: Vec::new(), lists: Vec::new() }
    }
}

impl Buffers {
    /// The blocks of `region` in order, as ranges that do not wrap.
    #[inline]
    pub fn runs(&self, region: &Region) -> impl Iterator<Item = Range<usize>> + use<'_> {
        region.blocks.runs(&self.lists)
    }

    /// Adds a scratch buffer whose blocks have the sizes of those of `model`.
    pub fn add_scratch(&mut self, model: Region) -> Region {
        let sizes = match model.buffer {
            Buffer::Scratch(index) => self.select(self.scratch[index as usize], model),
            Buffer::Input | Buffer::Output => model,
        };
        let buffer = Buffer::Scratch(narrow(self.scratch.len()));
        self.scratch.push(sizes);
        Region { buffer, blocks: Blocks::all(model.len()) }
    }

    /// The blocks of `region` at the positions that the blocks of `positions` number.
    fn select(&mut self, region: Region, positions: Region) -> Region {
        let Blocks { first, run, stride, skip, len, list, .. } = positions.blocks;
        let [first, run, stride, skip, len] = [first, run, stride, skip, len].map(|n| n as usize);
        if list.is_none() && positions.blocks.is_consecutive() && first + len <= region.len() {
            region.range(first..first + len)
        } else if list.is_none() && skip == 0 && region.is_whole() {
            region.strided(first, run, stride, len)
        } else {
            let positions: Vec<usize> = self.runs(&positions).flatten().collect();
            self.pick(region, positions)
        }
    }

    /// The blocks of `region` at any `positions`, kept as a list.
    pub fn pick(&mut self, region: Region, positions: impl IntoIterator<Item = usize>) -> Region {
        let block = |at| self.runs(&region.block(at)).next().expect("a block is a run").start;
        let list: Vec<u32> = positions.into_iter().map(|at| narrow(block(at))).collect();
        let blocks = Blocks { list: Some(narrow(self.lists.len())), ..Blocks::all(list.len()) };
        self.lists.push(list);
        Region { buffer: region.buffer, blocks }
    }
}

/// One rank's part of an algorithm.
///
/// It must be right when the rank finishes each round before its next and no send is buffered.
/// Within a round, steps take effect in written order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The call that it serves.
    pub shape: Shape,
    /// What its regions refer to.
    pub buffers: Buffers,
    /// The steps, round by round. A round may be empty.
    pub rounds: Vec<Vec<Step>>,
}

impl Schedule {
    /// The number of steps in all rounds.
    pub fn step_count(&self) -> usize {
        self.rounds.iter().map(Vec::len).sum()
    }
}
