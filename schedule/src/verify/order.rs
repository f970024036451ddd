//! Finds an order in which all ranks' steps can finish, or the cycle that prevents one.
//!
//! This is the strictest way to run a plan: every edge waits until its step has finished, and a
//! send and its recv happen as one. Buffering and streaming only let steps go sooner.

use super::cycle;
use super::messages::Messages;
use super::part::Part;
use super::{StepId, VerifyError};
use crate::Step;

/// Every step once, each after those that it waits for, and each recv right after its send.
pub(super) fn without_buffering(
    parts: &[Part],
    messages: &Messages,
) -> Result<Vec<StepId>, VerifyError> {
    let total = parts.iter().map(|part| part.plan.steps.len()).sum();
    // For each step, its unfinished predecessors, and one more until the first sweep reaches it.
    let mut waits: Vec<Vec<usize>> = parts
        .iter()
        .map(|part| part.plan.steps.iter().map(|step| step.predecessors.len() + 1).collect())
        .collect();
    let mut order = Vec::with_capacity(total);

    let mut release = |step: StepId, order: &mut Vec<StepId>| {
        let (rank, index) = step.split();
        waits[rank][index] -= 1;
        if waits[rank][index] > 0 {
            return;
        }
        match messages.partner(step) {
            None => order.push(step),
            Some(other) if waits[other.rank as usize][other.index as usize] > 0 => {}
            Some(other) => {
                let sends = matches!(parts[rank].plan.steps[index].step, Step::Send { .. });
                order.extend_from_slice(&if sends { [step, other] } else { [other, step] });
            }
        }
    };
    for part in parts {
        for index in 0..part.plan.steps.len() {
            release(StepId::new(part.rank, index), &mut order);
        }
    }
    let mut finished = 0;
    while let Some(&StepId { rank, index }) = order.get(finished) {
        finished += 1;
        for edge in parts[rank as usize].plan.successors(index as usize) {
            release(StepId { rank, index: edge.step }, &mut order);
        }
    }

    if order.len() == total { Ok(order) } else { Err(deadlock(parts, messages, &order)) }
}

#[cold]
fn deadlock(parts: &[Part], messages: &Messages, finished: &[StepId]) -> VerifyError {
    let mut stuck: Vec<_> = parts.iter().map(|part| vec![true; part.plan.steps.len()]).collect();
    for step in finished {
        stuck[step.rank as usize][step.index as usize] = false;
    }
    let awaited_by = |step: StepId| {
        let (rank, index) = step.split();
        let mut earlier = parts[rank].plan.predecessors(index).iter().map(|edge| edge.step);
        let earlier = earlier.find(|&earlier| stuck[rank][earlier as usize]);
        let awaited = earlier.map(|index| StepId { index, ..step }).or(messages.partner(step));
        awaited.expect("a stuck step has a stuck predecessor, or else a partner that has one")
    };
    let first = stuck.iter().enumerate().find_map(|(rank, stuck)| {
        stuck.iter().position(|&stuck| stuck).map(|index| StepId::new(rank, index))
    });
    let first = first.expect("not all steps have finished");
    cycle::deadlock(parts, first, awaited_by, "no send is buffered")
}
