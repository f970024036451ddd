//! Proves that no rank leaves a barrier before all have entered it, or all of the other group.
//!
//! A send may be buffered, so news travels only from a send to its recv. An empty send behind a
//! [`Wait::Stream`] edge has no byte to wait for, so it passes on nothing from that edge.

use super::limits::Budget;
use super::messages::Messages;
use super::part::Part;
use super::spec::Spec;
use super::{Defect, StepId, VerifyError};
use crate::{Step, Wait};

pub(super) fn check(
    parts: &[Part],
    spec: &Spec,
    messages: &Messages,
    order: &[StepId],
    budget: &mut Budget,
) -> Result<(), VerifyError> {
    // One word of ranks at a time, so that memory stays in proportion to the steps.
    let mut started: Vec<_> = parts.iter().map(|part| vec![0; part.plan.steps.len()]).collect();
    let mut finished = started.clone();
    for lowest in (0..parts.len()).step_by(64) {
        budget.spend(parts.len() + order.len())?;
        let ranks = lowest..parts.len().min(lowest + 64);
        let only = |rank| if ranks.contains(&rank) { 1_u64 << (rank - lowest) } else { 0 };

        // For each step, those of `ranks` that have entered when it starts and when it finishes.
        for &step in order {
            let (rank, index) = step.split();
            let plan = parts[rank].plan;
            let (mut at_start, mut at_finish) = (only(rank), 0);
            for edge in plan.predecessors(index) {
                match edge.wait {
                    Wait::Whole => at_start |= finished[rank][edge.step as usize],
                    Wait::Stream => at_finish |= finished[rank][edge.step as usize],
                }
            }
            if let (Step::Recv { .. }, Some(send)) =
                (plan.steps[index].step, messages.partner(step))
            {
                at_finish |= started[send.rank as usize][send.index as usize];
            }
            started[rank][index] = at_start;
            finished[rank][index] = at_start | at_finish;
        }

        for (rank, finished) in finished.iter().enumerate() {
            let entered = finished.iter().fold(only(rank), |entered, step| entered | step);
            let awaited = spec.sources_of(rank);
            let mut awaited = awaited.start.max(ranks.start)..awaited.end.min(ranks.end);
            if let Some(absent) = awaited.find(|&it| entered & only(it) == 0) {
                let reason = format!("it can leave the barrier before rank {absent} has entered");
                return Err(VerifyError::of_rank(Defect::EarlyExit, rank, reason).advising(
                    "news travels only from a send to its recv, and on through the sends of later rounds"));
            }
        }
    }
    Ok(())
}
