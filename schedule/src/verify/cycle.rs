//! Describes a deadlock, as steps of which each waits for the next and the last for the first.

use rustc_hash::FxHashMap;

use super::part::Part;
use super::{Defect, StepId, VerifyError};

/// How many waits of a cycle an error shows.
const WAITS_SHOWN: usize = 16;

/// The cycle that `stuck` leads to. `awaited_by` gives a stuck step that a stuck step waits for.
#[cold]
pub(super) fn deadlock(
    parts: &[Part],
    stuck: StepId,
    awaited_by: impl Fn(StepId) -> StepId,
    condition: &str,
) -> VerifyError {
    let (mut step, mut walk, mut places) = (stuck, Vec::new(), FxHashMap::default());
    let cycle = loop {
        if let Some(start) = places.insert(step.split(), walk.len()) {
            break &walk[start..];
        }
        walk.push(step);
        step = awaited_by(step);
    };

    let mut reason = format!("deadlock when {condition}: it waits for");
    for step in cycle[1..].iter().take(WAITS_SHOWN) {
        let (rank, index) = step.split();
        reason += &format!("\n  {}, which waits for", parts[rank].locate(index));
    }
    if let Some(hidden @ 1..) = (cycle.len() - 1).checked_sub(WAITS_SHOWN) {
        reason += &format!("\n  {hidden} more in turn, the last of which waits for");
    }
    let (rank, index) = cycle[0].split();
    reason += &format!("\n  {}", parts[rank].locate(index));
    let round_of = |step: StepId| parts[step.split().0].plan.steps[step.split().1].round;
    let waits_for_round = cycle.iter().any(|&step| {
        let awaited = awaited_by(step);
        awaited.rank == step.rank && round_of(awaited) < round_of(step)
    });
    parts[rank].blame(Defect::Deadlock, index, reason).advising(if waits_for_round {
        "a rank finishes a round before it begins the next, so put both halves of an exchange in one round"
    } else {
        "steps that use the same block take effect in written order, so send a block before receiving into it, or receive into scratch"
    })
}
