//! Describes a deadlock, as steps of which each waits for the next and the last for the first.

use rustc_hash::FxHashMap;

use super::error::locate;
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
        reason += &format!("\n  {}, which waits for", locate(parts[rank].plan, index));
    }
    if let Some(hidden @ 1..) = (cycle.len() - 1).checked_sub(WAITS_SHOWN) {
        reason += &format!("\n  {hidden} more in turn, the last of which waits for");
    }
    let (rank, index) = cycle[0].split();
    reason += &format!("\n  {}", locate(parts[rank].plan, index));
    parts[rank].blame(Defect::Deadlock, index, reason)
}
