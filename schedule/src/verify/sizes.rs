//! The symbols in which a call is specified.
//!
//! Two sizes are equal only if they are equal for every count, so one proof covers all counts.

use std::fmt;
use std::ops::Range;

/// The size of a block or, where blocks are cut, of one chunk of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) of_block: BlockSize,
    pub(super) chunk: Option<u32>,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.chunk {
            Some(chunk) if self.of_block == BlockSize::Uniform => {
                write!(f, "the size of chunk {chunk}")
            }
            Some(chunk) => write!(f, "chunk {chunk}'s share of {}", self.of_block),
            None => self.of_block.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub(super) enum BlockSize {
    #[display("the size of block {_0} of the vector")]
    Piece(u32),
    #[display("the size that all blocks share")]
    Uniform,
    /// On an inter-communicator.
    #[display("the size that the group of rank {_0} shares")]
    OfGroup(u32),
    #[display("rank {_0}'s count")]
    Count(u32),
    #[display("the count from rank {from} to rank {to}")]
    Pair { from: u32, to: u32 },
    #[display("rank {rank}'s count for its destination {place}")]
    Destination { rank: u32, place: u32 },
    /// No other block shares it.
    #[display("rank {rank}'s count for its missing source {place}")]
    Missing { rank: u32, place: u32 },
}

/// Block `block`, where each chunk is one, of what each of `ranks` contributes, combined. There is at least one rank.
#[derive(Clone, Debug)]
pub(super) struct Inputs {
    pub(super) block: usize,
    pub(super) ranks: Range<usize>,
}
