//! Users' steps, which are computed outside the engine's lock: by the piece, or all at once.

use super::local::{LONG_PIECE_BYTES, piece_bytes};
use super::stepped::Stepped;
use crate::program::Op;
use crate::run::cursors::{Flow, UNBOUNDED};
use crate::run::notice::Due;
use crate::run::resources::Resources;
use crate::run::state::Run;

/// Makes the next piece of `op` due, if there is one and the last is back.
#[inline(never)]
pub fn work<T>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Stepped {
    let (done, size, stride) = (run.cursor(op).done, run.size(op), run.slice(op).stride);
    let reach = run.cursors().reach(op, size, None);
    let end = match stride {
        Some(stride) => {
            let end = reach.min(size).min(done + piece_bytes(LONG_PIECE_BYTES, stride));
            Some(end - end % stride).filter(|&end| end > done || reach == UNBOUNDED)
        }
        None => (reach == UNBOUNDED).then_some(size),
    };
    if let Some(end) = end.filter(|_| run.cursor(op).flow != Flow::Computing) {
        run.cursor_mut(op.index).flow = Flow::Computing;
        let is_whole = stride.is_none();
        with.notices.push_step(Due { op: run.refer_to(op), bytes: [done, end], is_whole });
    }
    Stepped::Rests
}

/// Moves an op past a piece that has been computed since the time `began`.
pub fn finish_piece<T>(run: &mut Run, with: &mut Resources<T>, due: Due, began: u64) {
    // SAFETY: no op changes the run's program.
    let op = unsafe { &run.ops()[due.op.op as usize] };
    let (end, size) = (due.bytes[1], run.size(op));
    if let Some(recorder) = &mut with.recorder {
        recorder.begin_work_at(began, run, op);
    }
    run.cursor_mut(op.index).flow = Flow::Open;
    run.advance(op, [end, size], &mut with.ready);
    if end < size {
        run.let_on(op.index, &mut with.ready);
    }
    if let Some(recorder) = &mut with.recorder {
        recorder.end_work(run);
    }
}
