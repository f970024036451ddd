//! The bounds on the verifier's time and memory.
//!
//! A few bytes of a plan can name billions of blocks, so every stage pays before it expands
//! anything. Whatever has been paid for can be counted in a `u32`.

use super::{Defect, VerifyError};
use crate::Plan;

/// The race check takes memory in the square of this.
const MAX_STEPS_PER_RANK: usize = 1 << 14;

const MAX_ITEMS: usize = 1 << 25;

pub(super) fn check_steps(plan: &Plan) -> Result<(), VerifyError> {
    let steps = plan.steps.len();
    if steps > MAX_STEPS_PER_RANK {
        let reason = format!("too large to verify: {steps} steps, over {MAX_STEPS_PER_RANK}");
        return Err(VerifyError::of_rank(Defect::TooLarge, plan.shape.rank, reason));
    }
    Ok(())
}

/// How many more items (ranks, steps, edges, blocks, words of rank sets) a proof may visit.
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn new() -> Self {
        Self(MAX_ITEMS)
    }

    #[inline]
    pub(super) fn spend(&mut self, items: usize) -> Result<(), VerifyError> {
        self.0 = self.0.checked_sub(items).ok_or_else(exhausted)?;
        Ok(())
    }
}

#[cold]
fn exhausted() -> VerifyError {
    let reason = format!("too large to verify: over {MAX_ITEMS} steps, edges and blocks in all");
    VerifyError::of_call(Defect::TooLarge, reason)
}
