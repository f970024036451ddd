//! The pieces of users' steps, on their way out of the engine's lock and back.
//!
//! An op only makes a piece due. A thread that drives the engine takes it, computes it without the lock,
//! and gives it back. Meanwhile its call may fail, but does not end.

use std::ptr::NonNull;

use rondel_transport::Transport;

use super::calls::Calls;
use super::notice::Due;
use super::operands::Slice;
use super::ops::finish_piece;
use super::state::Ticket;
use crate::error::Cause;
use crate::float_mode::FloatMode;
use crate::user_code::in_call_unlocked;

/// A piece that has been taken. It must be [given back](give_back), once.
#[derive(Clone)]
pub struct Piece {
    due: Due,
    slice: NonNull<Slice>,
    mode: FloatMode,
    /// When it was taken, if the rank records.
    began: u64,
}

// SAFETY: a slice may be used on any thread.
unsafe impl Send for Piece {}

impl Piece {
    /// Whether it is all of a step that cannot be cut, and so may take any time.
    pub fn is_whole(&self) -> bool {
        self.due.is_whole
    }

    /// # Safety
    /// It has yet to be given back, and is computed only once.
    pub unsafe fn compute(&self) -> Result<(), Cause> {
        // SAFETY: the call has not ended, so its parts are there.
        let Slice { name, work, operands, .. } = unsafe { self.slice.as_ref() };
        for (operand, &(start, count)) in operands.iter().zip(&self.due.extents) {
            let first = self.due.first * operand.element_bytes;
            let end = first + count * operand.element_bytes;
            let blanks = &operand.blanks[operand.blanks.partition_point(|it| it.end <= first)..];
            for blank in blanks.iter().take_while(|it| it.start < end) {
                let bytes = blank.start.max(first)..blank.end.min(end);
                // SAFETY: they lie in the extent, which the step may write and whose type takes zeros.
                unsafe { start.add(bytes.start - first).write_bytes(0, bytes.len()) };
            }
        }
        let computed = self.mode.run(|| in_call_unlocked(|| work(&self.due.extents)));
        computed.map_err(|message| Cause::StepPanicked(name, message))
    }
}

/// Takes the oldest piece that is due and `is_wanted`.
pub fn take<T: Transport>(calls: &mut Calls<T>, is_wanted: impl Fn(&Due) -> bool) -> Option<Piece> {
    let (table, _, with) = calls.parts();
    loop {
        let due = with.notices.take_step(&is_wanted)?;
        let Some(run) = table.get_mut(Ticket::of(due.op)).filter(|it| it.is_running()) else {
            continue;
        };
        // SAFETY: the call does not end until the piece is back.
        let slice = unsafe { run.slice(&run.program().ops()[due.op.op as usize]) }.into();
        let began = with.recorder.as_ref().map_or(0, |it| it.now());
        return Some(Piece { due, slice, mode: run.hand_out_piece(), began });
    }
}

/// Goes on with the call of a piece that has been computed.
pub fn give_back<T: Transport>(calls: &mut Calls<T>, piece: Piece, computed: Result<(), Cause>) {
    let ((table, _, with), slot) = (calls.parts(), piece.due.op.slot);
    let run = &mut table[slot];
    run.take_back_piece();
    if run.is_draining() {
        return calls.end_if_drained(slot);
    }
    if computed.is_ok() {
        finish_piece(run, with, &piece.due, piece.began);
    }
    calls.settle(slot, computed.map_err(Box::new));
}
