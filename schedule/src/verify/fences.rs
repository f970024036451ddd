//! Proves that a plan keeps the fences of the schedule that it was compiled from.
//!
//! It takes them from the schedule as written, and finds each message in the plan by its peer and its
//! ordinal. As in a [barrier](super::barrier), only a [`Wait::Whole`] edge keeps a step from starting.

use rustc_hash::FxHashMap;

use super::error::quote;
use super::part::Part;
use super::{Defect, VerifyError};
use crate::{Schedule, Step, Wait};

/// A send or a recv as it was written.
pub(super) struct Message {
    pub(super) round: usize,
    pub(super) step: Step,
    /// How many messages, from the first on, must have finished before it starts.
    awaited: usize,
}

/// All of them, in written order.
pub(super) fn written(schedule: &Schedule) -> Vec<Message> {
    // Where each round that has any begins.
    let (mut messages, mut starts, mut awaited) = (Vec::new(), Vec::new(), 0);
    for (round, steps) in schedule.rounds.iter().enumerate() {
        starts.push(messages.len());
        if let Some(window) = schedule.fences.get(&round) {
            awaited = awaited.max(starts[starts.len().saturating_sub(window.get())]);
        }
        let own = steps.iter().filter(|step| step.peer().is_some());
        messages.extend(own.map(|&step| Message { round, step, awaited }));
        if starts.last() == Some(&messages.len()) {
            starts.pop();
        }
    }
    messages
}

/// For each step of `part`, its place among `messages`, if it is one of them.
pub(super) fn places(part: &Part, messages: &[Message]) -> Vec<Option<usize>> {
    let route = |step: &Step| Some((step.peer()?, matches!(step, Step::Send { .. })));
    let mut by_route = FxHashMap::<_, Vec<usize>>::default();
    for (place, message) in messages.iter().enumerate() {
        by_route.entry(route(&message.step)).or_default().push(place);
    }
    let steps = part.plan.steps.iter();
    steps.map(|it| by_route.get(&route(&it.step))?.get(it.ordinal as usize).copied()).collect()
}

pub(super) fn check(part: &Part) -> Result<(), VerifyError> {
    let Some(schedule) = part.source.filter(|it| !it.fences.is_empty()) else { return Ok(()) };
    let (plan, messages) = (part.plan, written(schedule));
    let places = places(part, &messages);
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
