//! Proves that a plan keeps the fences of the schedule that it was compiled from.
//!
//! It takes them from the schedule as [written]. As in a [barrier](super::barrier), only a
//! [`Wait::Whole`] edge keeps a step from starting.

use super::error::quote;
use super::part::Part;
use super::written::{self, Message};
use super::{Defect, VerifyError};
use crate::Wait;

pub(super) fn check(part: &Part) -> Result<(), VerifyError> {
    let Some(schedule) = part.source.filter(|it| !it.fences.is_empty()) else { return Ok(()) };
    let (plan, messages) = (part.plan, written::messages(schedule));
    let places = written::places(plan, &messages);
    let planned = plan.steps.iter().filter(|it| it.step.peer().is_some()).count();
    if [planned, places.iter().flatten().count()] != [messages.len(); 2] {
        let reason = "its plan has other sends and recvs than its schedule";
        return Err(VerifyError::of_rank(Defect::Malformed, part.rank, reason));
    }

    // For each step, a row of bits: the messages that have finished when it has.
    let width = messages.len().div_ceil(64);
    let mut finished = vec![0_u64; width * plan.steps.len()];
    for (index, place) in places.into_iter().enumerate() {
        let (done, row) = finished.split_at_mut(index * width);
        let row = &mut row[..width];
        let add = |row: &mut [u64], wait| {
            for edge in plan.predecessors(index).iter().filter(|edge| edge.wait == wait) {
                let earlier = &done[edge.step as usize * width..];
                row.iter_mut().zip(earlier).for_each(|(word, earlier)| *word |= earlier);
            }
        };
        add(row, Wait::Whole);
        if let Some(place) = place {
            let full = row.iter().take_while(|&&word| word == u64::MAX).count();
            let first_open = 64 * full + row[full].trailing_ones() as usize;
            if first_open < messages[place].awaited {
                let Message { round, step, .. } = &messages[first_open];
                let step = quote(&schedule.shape, &schedule.buffers, step);
                let reason = format!(
                    "it can start before {step} of round {round} has finished, despite a fence"
                );
                return Err(part.blame(Defect::Unfenced, index, reason));
            }
            row[place / 64] |= 1 << (place % 64);
        }
        add(row, Wait::Stream);
    }
    Ok(())
}
