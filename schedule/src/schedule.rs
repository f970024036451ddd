//! One rank's part of an algorithm, as its author wrote it: rounds of steps.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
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
    /// The number of blocks that a [vector](crate::SharedSize::Vector) is cut into, or else of chunks
    /// that each block is. Regions count each chunk as a block: chunk `c` of block `b` is `b * cut + c`.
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
        Region::new(buffer, Blocks::all(model.len()))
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
        self.add_list(region.buffer, blocks_at(region, positions, &self.lists))
    }

    /// The region of these blocks of `buffer`.
    pub(crate) fn add_list(&mut self, buffer: Buffer, list: Vec<u32>) -> Region {
        let blocks = Blocks { list: Some(narrow(self.lists.len())), ..Blocks::all(list.len()) };
        self.lists.push(list);
        Region::new(buffer, blocks)
    }
}

/// The number of the block at each of `positions` of `region`.
#[track_caller]
pub(crate) fn blocks_at(
    region: Region,
    positions: impl IntoIterator<Item = usize>,
    lists: &[Vec<u32>],
) -> Vec<u32> {
    // No closure, whose panic would name this line and not the author's.
    let mut blocks = Vec::new();
    for position in positions {
        blocks.extend(region.block(position).blocks.runs(lists).map(|run| run.start as u32));
    }
    blocks
}

/// The rounds that begin with a fence, each with its window.
///
/// No send or recv of that round or a later one starts until the sends and recvs of all earlier rounds
/// have finished, but for the last `window - 1` rounds that have any.
pub type Fences = BTreeMap<usize, NonZeroUsize>;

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
    /// Where the compiler keeps the order of the rounds.
    pub fences: Fences,
}

impl Schedule {
    /// The number of steps in all rounds.
    pub fn step_count(&self) -> usize {
        self.rounds.iter().map(Vec::len).sum()
    }

    /// The same without its empty rounds, and without the fences that have nothing to wait for.
    pub fn compacted(self) -> Self {
        let (mut rounds, mut fences, mut window) = (Vec::new(), Fences::new(), None);
        for (round, steps) in self.rounds.into_iter().enumerate() {
            window = window.into_iter().chain(self.fences.get(&round).copied()).min();
            if !steps.is_empty() {
                let window = window.take().filter(|it| it.get() <= rounds.len());
                fences.extend(window.map(|window| (rounds.len(), window)));
                rounds.push(steps);
            }
        }
        Self { rounds, fences, ..self }
    }
}
