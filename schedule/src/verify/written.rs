//! The sends and recvs of a schedule as it was written, and where each is in a plan.
//!
//! A message is found by its peer and its ordinal, so this trusts nothing else about the plan.

use rustc_hash::FxHashMap;

use crate::{Plan, Schedule, Step};

/// A send or a recv as it was written.
pub(super) struct Message {
    pub(super) round: usize,
    pub(super) step: Step,
    /// How many messages, from the first on, must have finished before it starts.
    pub(super) awaited: usize,
}

/// All of them, in written order.
pub(super) fn messages(schedule: &Schedule) -> Vec<Message> {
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

/// For each step of `plan`, its place among `messages`, if it is one of them.
pub(super) fn places(plan: &Plan, messages: &[Message]) -> Vec<Option<usize>> {
    let route = |step: &Step| Some((step.peer()?, matches!(step, Step::Send { .. })));
    let mut by_route = FxHashMap::<_, Vec<usize>>::default();
    for (place, message) in messages.iter().enumerate() {
        by_route.entry(route(&message.step)).or_default().push(place);
    }
    let steps = plan.steps.iter();
    steps.map(|it| by_route.get(&route(&it.step))?.get(it.ordinal as usize).copied()).collect()
}
