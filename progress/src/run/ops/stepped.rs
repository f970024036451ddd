//! What an op says when it has done a piece of work.

use crate::error::{Cause, Disagreement, What};
use crate::header::Frame;
use crate::program::Op;
use crate::run::state::Run;

/// What an op wants after a piece of work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stepped {
    /// Nothing, until a predecessor or a peer moves.
    Rests,
    HasMore,
    /// Room on the way to its peer.
    Blocked,
    /// This op has finished: itself, or the reduce that it is fused with.
    Finished(u32),
}

impl Stepped {
    /// That of an op which has come to the byte `end` of `size`, and may go on to `limit`.
    #[inline]
    pub fn at(op: &Op, [end, size]: [usize; 2], limit: usize) -> Self {
        match (end == size, end < limit) {
            (true, _) => Self::Finished(op.index),
            (_, true) => Self::HasMore,
            _ => Self::Rests,
        }
    }
}

/// What the recv wants next: `Ok` if it has used up the frame, and `Err` if it needs it again.
pub type Took = Result<Stepped, Stepped>;

/// The error of a frame that fits no recv as it stands.
#[cold]
pub fn unexpected(run: &Run, frame: Frame<'_>) -> Box<Cause> {
    let ranks = [run.rank(), frame.header.source() as usize];
    Disagreement::new(ranks, What::Unexpected(frame.header.ordinal())).into()
}
