//! Why a schedule does not compile, in words that its author can act on.

use crate::words::{counted, hinted};
use crate::{Buffer, Collective, Region};

/// A schedule that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "rank {rank}{}: {}",
    at.as_ref().map_or(String::new(), |at| format!(", {at}")),
    hinted(flaw, flaw.remedy())
)]
pub struct CompileError {
    /// Whose schedule it is.
    pub rank: usize,
    /// The step at fault, where there is one.
    pub at: Option<Box<Location>>,
    /// What is wrong.
    pub flaw: Flaw,
}

/// A step of a schedule, as it was written.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("round {round}, step {index} ({step})")]
pub struct Location {
    /// Its round, from 0.
    pub round: usize,
    /// Its place in that round, from 0.
    pub index: usize,
    /// What it does.
    pub step: String,
}

/// What keeps a schedule from compiling.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Flaw {
    #[error("the number of {what} is {count}, but must be from 1 to 2^31 - 1")]
    Count { what: &'static str, count: usize },
    #[error("there is no {role} {rank} among {ranks} ranks")]
    NoSuchRank { role: &'static str, rank: usize, ranks: usize },
    #[error("{0} has no root")]
    NoRoot(Collective),
    #[error("{0}")]
    Shape(String),
    #[error("{0} {verb} neighbors", verb = if .0.has_neighbors() { "needs" } else { "takes no" })]
    Neighbors(Collective),
    #[error("a call of two plans cannot be cut into chunks")]
    CutInStages,
    #[error("{0} has no operator to reduce with")]
    NoOperator(Collective),
    #[error("{0} has no in-place form on this rank")]
    NotInPlace(Collective),
    #[error("the sizes of tmp{scratch}: {flaw}")]
    Model { scratch: usize, flaw: Box<Flaw> },
    #[error("they must come from the input or the output, not from {0}")]
    ModelIsScratch(Buffer),
    #[error("this rank has no buffer `{0}`")]
    NoSuchBuffer(Buffer),
    #[error("there is no list {0}")]
    NoSuchList(u32),
    #[error("this rank may not write `{0}`")]
    ReadOnly(Buffer),
    #[error("a region of `{buffer}` wraps at {wrap}, but selects from {blocks} blocks")]
    Wrap { buffer: Buffer, wrap: u32, blocks: usize },
    #[error("{region} is out of bounds: it selects from {blocks} blocks")]
    OutOfBounds { region: Region, blocks: usize },
    #[error("runs need skip < run <= stride < 2^31, not skip {skip}, run {run}, stride {stride}")]
    Runs { skip: u32, run: u32, stride: u32 },
    #[error("{region} names {unit} {block} twice")]
    RepeatedBlock { region: String, unit: &'static str, block: usize },
    #[error("it writes {} from {read}", counted(*written, unit))]
    Lengths { written: usize, read: usize, unit: &'static str },
    #[error("what it writes overlaps {0} without being the same region")]
    Overlap(String),
    /// A pass may handle about 4 million separate runs of blocks or edges, and 16 more per step.
    #[error("the schedule is too intricate: it has millions of separate runs or dependencies")]
    TooIntricate,
}

impl Flaw {
    /// What its author most likely has to do.
    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoSuchRank { role: "peer", .. } => {
                "`rank_ahead` and `rank_behind` go round the ring, and `only_on` keeps an algorithm \
                 to some numbers of ranks"
            }
            Self::NoSuchBuffer(Buffer::Input) => {
                "only the root of a scatter has an input, and a bcast has its data in the output"
            }
            Self::NoSuchBuffer(Buffer::Output) => {
                "only a rank that gets a result has an output; use `scratch_like` on the others"
            }
            Self::ReadOnly(_) => "write to scratch, or to the output of a rank that gets a result",
            Self::Wrap { .. } => "call `cut` before taking any region",
            Self::Lengths { .. } => {
                "take as much on each side; a buffer with a block for each rank needs `block(rank)`"
            }
            Self::Overlap(_) => "copy to scratch first, and from there to the target",
            Self::Model { flaw, .. } => return flaw.remedy(),
            _ => return None,
        })
    }
}
