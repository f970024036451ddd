//! A schedule in the form of a plan, step for step as it was written, so that the checks of plans
//! can read it. It has no edges: its [rounds](super::rounds) order it.

use rustc_hash::FxHashMap;

use crate::{Blocks, Buffer, Placement, Plan, PlanStep, Region, Schedule, Step};

pub(super) fn of(schedule: &Schedule) -> Plan {
    let mut steps = Vec::with_capacity(schedule.step_count());
    // The sends to each peer so far, and the recvs from it.
    let mut messages = FxHashMap::<usize, [u32; 2]>::default();
    let mut is_used = vec![false; schedule.buffers.scratch.len()];
    for (round, written) in schedule.rounds.iter().enumerate() {
        for &step in written {
            // `Builder::copy` promises that this does nothing, whatever the region holds.
            if matches!(step, Step::Copy { to, from } if to == from) {
                continue;
            }
            for region in step.reads().chain(step.writes()).filter(|it| !it.is_empty()) {
                if let Buffer::Scratch(index) = region.buffer
                    && let Some(is_used) = is_used.get_mut(index as usize)
                {
                    *is_used = true;
                }
            }
            let mut ordinal = 0;
            if let Some(peer) = step.peer() {
                let is_recv = matches!(step, Step::Recv { .. });
                let count = &mut messages.entry(peer).or_default()[usize::from(is_recv)];
                ordinal = std::mem::replace(count, *count + 1);
            }
            let (round, predecessors, successors) = (round as u32, 0..0, 0..0);
            steps.push(PlanStep {
                step,
                round,
                ordinal,
                fused_with: None,
                shares_write_with: None,
                folded: None,
                predecessors,
                successors,
            });
        }
    }

    // An author may ask for scratch on every rank, even on those that are not told its sizes.
    let mut buffers = schedule.buffers.clone();
    for (model, _) in buffers.scratch.iter_mut().zip(is_used).filter(|&(_, is_used)| !is_used) {
        *model = Region::new(Buffer::Output, Blocks::all(0));
    }
    let shape = schedule.shape.clone();
    Plan { shape, placement: Placement::Apart, buffers, steps, edges: Vec::new() }
}
