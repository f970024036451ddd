//! Runs one rank's steps on made-up data, a block at a time.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use rondel_schedule::Collective::{Scatter, Scatterv};
use rondel_schedule::{
    Aliasing, Buffer, Buffers, Placement, Plan, Region, Schedule, Shape, Step, Wait,
};

use crate::generate::blocks;

/// What can be seen of a run from outside.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// By peer, ordinal and position.
    sent: BTreeMap<(usize, u32, usize), u64>,
    /// The caller's blocks at the end.
    memory: BTreeMap<(Buffer, usize), u64>,
}

fn mix(a: u64, b: u64) -> u64 {
    Rng::with_seed(a.rotate_left(17) ^ b.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
}

fn received(peer: usize, ordinal: u32, position: usize) -> u64 {
    mix(mix(peer as u64 + 100, ordinal.into()), position as u64)
}

/// The block whose memory `block` is.
fn home(
    shape: &Shape,
    cut: usize,
    placement: Placement,
    block: (Buffer, usize),
) -> (Buffer, usize) {
    match (shape.aliasing().filter(|_| placement == Placement::InPlace), block) {
        (Some(Aliasing::InputInOutput { first }), (Buffer::Input, at)) => {
            (Buffer::Output, first * cut + at)
        }
        (Some(Aliasing::OutputInInput { first }), (Buffer::Output, at)) => {
            (Buffer::Input, first * cut + at)
        }
        _ => block,
    }
}

struct Machine<'a> {
    buffers: &'a Buffers,
    outcome: Outcome,
}

impl<'a> Machine<'a> {
    fn new(shape: &Shape, buffers: &'a Buffers, placement: Placement) -> Self {
        let outputs = (0..shape.output_blocks(buffers.cut)).map(|at| (Buffer::Output, at));
        let inputs = (0..shape.input_blocks(buffers.cut)).map(|at| (Buffer::Input, at));
        let memory = outputs.chain(inputs).map(|block @ (buffer, at)| {
            (
                home(shape, buffers.cut, placement, block),
                mix(u64::from(buffer == Buffer::Input), at as u64),
            )
        });
        let mut outcome = Outcome::default();
        outcome.memory.extend(memory);
        Self { buffers, outcome }
    }

    /// Does one block of `step`. `piece` is an operand that is taken straight from a message.
    fn advance(&mut self, step: &Step, ordinal: u32, at: usize, pieces: &[(Region, u64)]) {
        let read = |region| match pieces.iter().find(|it| it.0 == region) {
            Some(&(_, value)) => value,
            _ => self.outcome.memory[&blocks(self.buffers, region)[at]],
        };
        let (to, value) = match *step {
            Step::Send { peer, from } => {
                self.outcome.sent.insert((peer, ordinal, at), read(from));
                return;
            }
            Step::Recv { peer, to } => (to, received(peer, ordinal, at)),
            Step::Reduce { to, left, right } => (to, mix(read(left), read(right))),
            Step::Copy { to, from } => (to, read(from)),
        };
        self.outcome.memory.insert(blocks(self.buffers, to)[at], value);
    }

    fn finish(mut self) -> Outcome {
        self.outcome.memory.retain(|(buffer, _), _| !matches!(buffer, Buffer::Scratch(_)));
        self.outcome
    }
}

fn len(step: &Step) -> usize {
    step.reads().chain(step.writes()).next().unwrap().len()
}

/// The meaning of a schedule: its steps in written order on two buffers, with the blocks that they
/// wrote then put where `placement` has them.
pub fn in_order(schedule: &Schedule, placement: Placement) -> Outcome {
    let Schedule { shape, buffers, rounds, .. } = schedule;
    let mut machine = Machine::new(shape, buffers, Placement::Apart);
    let mut ordinals = HashMap::<_, u32>::new();
    for step in rounds.iter().flatten() {
        let ordinal = ordinals.entry((step.peer(), step.writes().is_some())).or_default();
        (0..len(step)).for_each(|at| machine.advance(step, *ordinal, at, &[]));
        *ordinal += 1;
    }
    let apart = machine.finish();
    let mut memory = Machine::new(shape, buffers, placement).finish().memory;
    // In place, the root of a scatter leaves its buffer alone.
    let is_read_only =
        placement == Placement::InPlace && matches!(shape.collective, Scatter | Scatterv);
    let written = rounds.iter().flatten().filter_map(Step::writes).filter(|_| !is_read_only);
    for block in written.flat_map(|to| blocks(buffers, to)).filter(|b| b.0 == Buffer::Output) {
        memory.insert(home(shape, buffers.cut, placement, block), apart.memory[&block]);
    }
    Outcome { memory, ..apart }
}

/// Runs a plan in some order that its edges allow, fusing some of the pairs that it marks.
pub fn in_any_order(plan: &Plan, rng: &mut Rng) -> Outcome {
    let steps = &plan.steps;
    let mut machine = Machine::new(&plan.shape, &plan.buffers, plan.placement);
    let fused = Vec::from_iter(steps.iter().map(|step| step.fused_with.filter(|_| rng.bool())));
    // A step takes one more turn to finish, so that steps of no blocks are ordered too.
    let mut turns = vec![0; steps.len()];
    let finished = |turns: &[usize], index: usize| turns[index] > len(&steps[index].step);
    let overlaid = plan.placement == Placement::InPlace
        && plan.shape.aliasing() == Some(Aliasing::OutputOverInput);
    let mut input_is_gone = false;
    // Each step keeps a pace of its own, so that some fall far behind.
    let paces = Vec::from_iter(steps.iter().map(|_| rng.u32(1..1000)));
    loop {
        let ready = (0..steps.len()).filter(|&index| {
            !finished(&turns, index)
                && plan.predecessors(index).iter().all(|edge| match edge.wait {
                    Wait::Whole => finished(&turns, edge.step as usize),
                    Wait::Stream => turns[edge.step as usize] > turns[index],
                })
        });
        let Some(index) = ready.max_by_key(|&index| rng.u32(..paces[index])) else { break };
        let (step, at) = (&steps[index].step, turns[index]);
        turns[index] += 1;
        if at == len(step) || fused[index].is_some() {
            continue;
        }
        assert!(!input_is_gone || step.reads().all(|from| from.buffer != Buffer::Input));
        input_is_gone |= overlaid && step.writes().is_some_and(|to| to.buffer == Buffer::Output);
        let piece =
            (0..steps.len()).filter(|&recv| fused[recv] == Some(index as u32)).map(|recv| {
                let Step::Recv { peer, to } = steps[recv].step else { panic!("only recvs fuse") };
                (to, received(peer, steps[recv].ordinal, at))
            });
        machine.advance(step, steps[index].ordinal, at, &Vec::from_iter(piece));
    }
    assert!((0..steps.len()).all(|index| finished(&turns, index)));
    machine.finish()
}
