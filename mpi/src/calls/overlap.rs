//! Finding out whether a call's send and receive buffers share a byte.
//!
//! Nearly all calls are cleared by their buffers' bounds, in one comparison. The rest may lawfully
//! interleave, as the faces and halos of one array do, so their bytes are compared exactly.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;

use rondel_progress::Description;
use rondel_schedule::{LayoutBlock, Neighbors, Shape};

use crate::blocks::{blocks_in_use, layout_of};

/// How far the input's address lies past the output's. It wraps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Distance(usize);

impl Distance {
    #[inline(always)]
    pub fn between(input: *mut c_void, output: *mut c_void) -> Self {
        Self(input.addr().wrapping_sub(output.addr()))
    }
}

/// Whether the bounds of the input and the output meet.
#[inline(always)]
pub fn bounds_meet(description: &Description, distance: Distance) -> bool {
    let Description { input_bytes, output_bytes, layouts: [input, output], .. } = description;
    let input = if let Some(it) = input { it.bounds() } else { 0..*input_bytes as isize };
    let output = if let Some(it) = output { it.bounds() } else { 0..*output_bytes as isize };
    let first = output.start.wrapping_sub(input.end).wrapping_add(1) as usize;
    let past = output.end.wrapping_sub(input.start) as usize;
    *input_bytes > 0
        && *output_bytes > 0
        && distance.0.wrapping_sub(first) < past.wrapping_sub(first)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Apart,
    Overlapping,
    /// A type names a byte twice by itself, or is too irregular to search.
    Unknown,
}

/// All that a verdict depends on.
type Case = (Distance, Description, Option<Arc<Neighbors>>);

const VERDICTS_KEPT: usize = 16;

thread_local! {
    /// The latest first. A halo exchange asks the same in every step.
    static VERDICTS: RefCell<VecDeque<(Case, Verdict)>> = const { RefCell::new(VecDeque::new()) };
}

/// Compares the bytes that a call reads with those that it writes.
pub fn judge(shape: &Shape, description: &Description, distance: Distance) -> Verdict {
    let search = || {
        let Description { input_bytes, output_bytes, layouts: [input, output], .. } = description;
        let mut input = blocks_in_use(shape, 0, input.as_ref(), *input_bytes);
        for block in &mut input {
            block.displacement = block.displacement.wrapping_add_unsigned(distance.0);
        }
        compare(&input, &blocks_in_use(shape, 1, output.as_ref(), *output_bytes))
    };
    let recalled = VERDICTS.try_with(|verdicts| {
        let mut verdicts = verdicts.borrow_mut();
        let is_this =
            |case: &Case| (case.0, &case.1, &case.2) == (distance, description, &shape.neighbors);
        verdicts.iter().find(|it| is_this(&it.0)).map(|it| it.1).unwrap_or_else(|| {
            verdicts.truncate(VERDICTS_KEPT - 1);
            verdicts
                .push_front(((distance, description.clone(), shape.neighbors.clone()), search()));
            verdicts[0].1
        })
    });
    // A thread that is ending keeps none.
    recalled.unwrap_or_else(|_| search())
}

fn compare(input: &[LayoutBlock], output: &[LayoutBlock]) -> Verdict {
    let repeats = |first: &[LayoutBlock], second: &[LayoutBlock]| {
        layout_of(first.iter().chain(second)).and_then(|all| all.overlaps()).ok()
    };
    let judge = |input: &[LayoutBlock]| match repeats(input, output) {
        Some(false) => Verdict::Apart,
        Some(true) if [input, output].iter().all(|it| repeats(it, &[]) == Some(false)) => {
            Verdict::Overlapping
        }
        _ => Verdict::Unknown,
    };
    match judge(input) {
        // Several blocks may send the same bytes.
        Verdict::Unknown if input.len() > 1 => {
            let mut each = input.chunks(1).map(judge);
            each.find(|&it| it != Verdict::Apart).unwrap_or(Verdict::Apart)
        }
        verdict => verdict,
    }
}
