//! Users' steps, which are computed outside the engine's lock: by the piece, or all at once.

use smallvec::SmallVec;

use super::local::piece_bytes;
use super::stepped::Stepped;
use crate::error::Fallible;
use crate::program::Op;
use crate::run::cursors::{Flow, UNBOUNDED};
use crate::run::notice::Due;
use crate::run::operands::{Slice, SliceOperand};
use crate::run::resources::Resources;
use crate::run::state::Run;

/// The most of its widest operand that a step takes at a time. It is the longest piece of a message on a
/// node, since a turn does one piece of each op: with less, a step would fall ever further behind its input.
pub const STEP_PIECE_BYTES: usize = 128 << 10;

/// Makes the next piece of `op` due, if there is one and the last is back.
#[inline(never)]
pub fn work<T>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Fallible<Stepped> {
    // SAFETY: the run is in flight for all of this.
    let Slice { operands, stride, .. } = unsafe { run.slice(op) };
    let (done, size) = (run.cursor(op).done, run.size(op));
    let (reach, each) = (run.cursors().reach(op, size, None), stride.unwrap_or(1));
    let (first, most) = (done / each, piece_bytes(STEP_PIECE_BYTES, each) / each);
    let mut count = (reach.min(size).saturating_sub(done) / each).min(most);
    let may_go = reach == UNBOUNDED || (stride.is_some() && count > 0);
    if !may_go || run.cursor(op).flow == Flow::Computing {
        return Ok(Stepped::Rests);
    }
    for SliceOperand { port, element_bytes, .. } in operands {
        let together = run.places().rest_of_page(*port, first * element_bytes);
        count = together.map_or(count, |bytes| count.min(bytes / element_bytes));
    }
    let mut extents = SmallVec::new();
    for &SliceOperand { port, element_bytes, whole, .. } in operands {
        let (first, count) = whole.map_or((first, count), |all| (0, all));
        let bytes = first * element_bytes..(first + count) * element_bytes;
        let start = run.places_mut().address(port, bytes, &mut with.pool)?;
        extents.push((start.expect("they lie in one page"), count));
    }
    run.cursor_mut(op.index).flow = Flow::Computing;
    let end = stride.map_or(size, |stride| done + count * stride);
    let (op, is_whole) = (run.refer_to(op), stride.is_none());
    with.notices.push_step(Due { op, first, end, extents, is_whole });
    Ok(Stepped::Rests)
}

/// Moves an op past a piece that has been computed since the time `began`.
pub fn finish_piece<T>(run: &mut Run, with: &mut Resources<T>, due: &Due, began: u64) {
    // SAFETY: no op changes the run's program.
    let op = unsafe { &run.ops()[due.op.op as usize] };
    let (end, size) = (due.end, run.size(op));
    if let Some(recorder) = &mut with.recorder {
        recorder.begin_work_at(began, run, op);
    }
    run.cursor_mut(op.index).flow = Flow::Open;
    run.advance(op, [end, size], &mut with.ready);
    run.give_back_pages(&mut with.pool);
    if end < size {
        run.let_on(op.index, &mut with.ready);
    }
    if let Some(recorder) = &mut with.recorder {
        recorder.end_work(run);
    }
}
