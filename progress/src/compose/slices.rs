//! Cuts each element-wise step where the ops around it begin and end.
//!
//! A ring allreduce, say, finishes its blocks in no useful order. With an op for each block, the step that
//! follows takes up whichever is ready.

use std::collections::BTreeSet;
use std::ops::Range;

use super::part::{Body, Part, Step};

/// No cut leaves a slice with fewer bytes than this in its widest operand, since it would not stream.
const LEAST_BYTES: usize = 32 << 10;

/// Buffers' numbers, and offsets in them.
type Cuts = BTreeSet<(usize, usize)>;

/// For each part, the elements of each op that computes it.
pub fn slices(parts: &[Part]) -> Vec<Vec<Range<usize>>> {
    let (mut cuts, mut steps) = (Cuts::new(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        match &part.body {
            Body::Step(step) => steps.push((index, step)),
            Body::Call(call) => {
                let touches = call.touches.iter().flatten().filter(|it| it.track.is_some());
                cuts.extend(
                    touches.flat_map(|it| [it.bytes.start, it.bytes.end].map(|at| (it.buffer, at))),
                );
            }
        }
    }
    // A step hands its cuts on to its other operands: to earlier steps first, and then to later ones.
    let mut slices = vec![Vec::new(); parts.len()];
    for &(index, step) in steps.iter().rev().chain(&steps) {
        slices[index] = cut(step, &cuts);
        for touch in slices[index].iter().flat_map(|slice| step.touches(slice.clone())) {
            cuts.extend([touch.bytes.start, touch.bytes.end].map(|at| (touch.buffer, at)));
        }
    }
    slices
}

fn cut(step: &Step, cuts: &Cuts) -> Vec<Range<usize>> {
    let mut places = BTreeSet::new();
    for operand in step.tracked().filter(|it| it.element_bytes > 0) {
        let [start, end] = [operand.elements.start, operand.elements.end]
            .map(|element| (operand.buffer, element * operand.element_bytes));
        places.extend(cuts.range(start..end).map(|cut| (cut.1 - start.1) / operand.element_bytes));
    }
    let (least, mut slices, mut start) = (LEAST_BYTES.div_ceil(step.stride()), Vec::new(), 0);
    for place in places {
        if place - start >= least && step.len() - place >= least {
            slices.push(std::mem::replace(&mut start, place)..place);
        }
    }
    slices.push(start..step.len());
    slices
}
