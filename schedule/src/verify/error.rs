//! What the verifier reports: the kind of defect, where it is, and a sentence about it.

use std::fmt::Display;

use crate::words::hinted;
use crate::{Buffers, Notation, Plan, Shape, Step};

/// The kinds of defect, in the order in which they are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Defect {
    /// The plans exceed the verifier's limits, and may be right or wrong.
    TooLarge,
    /// The ranks disagree about the call, or a plan breaks the contract of its type: a block out
    /// of bounds, a write to a buffer that must be left alone, a wrong edge or ordinal.
    Malformed,
    /// Blocks that must have the same size differ for some counts.
    SizeMismatch,
    /// A send has no recv, or a recv no send.
    Unmatched,
    /// Steps wait for each other when no send is buffered: along a plan's edges, or through a
    /// schedule's rounds.
    Deadlock,
    /// Two steps use a block, one writes it, and the rank's edges do not order them.
    Race,
    /// A recv is marked as fused although its data must be stored.
    IllegalFusion,
    /// Sends share a write, or reduces a fold, although that changes what they do.
    IllegalMerge,
    /// A send or a recv can start before one that a fence of its schedule has it wait for has finished.
    Unfenced,
    /// A block is read while it holds nothing.
    UnwrittenRead,
    /// An output block ends with the wrong contents.
    WrongResult,
    /// The ranks of an allreduce combine in different ways, and so may end with different bits.
    DifferentTrees,
    /// A rank can leave a barrier before another has entered it.
    EarlyExit,
}

/// Why some plans are wrong. It prints as the rank, the round, the step and the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct VerifyError {
    /// The kind of defect.
    pub defect: Defect,
    /// The rank to blame, where there is one.
    pub rank: Option<usize>,
    /// The step to blame, where there is one, as an index into that rank's [`Plan::steps`].
    pub step: Option<usize>,
    message: String,
}

impl VerifyError {
    #[cold]
    pub(super) fn of_call(defect: Defect, reason: impl Display) -> Self {
        Self { defect, rank: None, step: None, message: reason.to_string() }
    }

    #[cold]
    pub(super) fn of_rank(defect: Defect, rank: usize, reason: impl Display) -> Self {
        Self { defect, rank: Some(rank), step: None, message: format!("rank {rank}: {reason}") }
    }

    /// `place` is where a person finds the `step` of `rank`.
    #[cold]
    pub(super) fn of_step(
        defect: Defect,
        rank: usize,
        step: usize,
        place: &str,
        reason: impl Display,
    ) -> Self {
        Self { defect, rank: Some(rank), step: Some(step), message: format!("{place}: {reason}") }
    }

    /// The same, with what its author most likely has to do.
    #[cold]
    pub(super) fn advising(self, remedy: &str) -> Self {
        Self { message: hinted(&self.message, Some(remedy)), ..self }
    }
}

/// A step in backticks, with its lists spelled out.
pub(super) fn quote(shape: &Shape, buffers: &Buffers, step: &Step) -> String {
    format!("`{}`", Notation::of(shape, buffers).spelling_lists().step(step))
}

/// A step of the rank that a message is about.
pub(super) fn mention(plan: &Plan, step: usize) -> String {
    let step = &plan.steps[step];
    format!("{} of round {}", quote(&plan.shape, &plan.buffers, &step.step), step.round)
}
