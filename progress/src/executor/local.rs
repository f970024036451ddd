//! Reduce and copy steps, a cache-sized piece at a time.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rondel_transport::Transport;

use super::call::{Action, Call, Flow};
use super::{Stepped, Workshop};
use crate::binding::misfit;
use crate::{Fault, Operator, engine, panic_message};

pub const PIECE_BYTES: usize = 16 << 10;

/// A long step keeps pace with its call's messages in pieces of up to this.
const LONG_PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// Where a reduce finds its operands.
#[derive(Clone, Copy)]
pub enum Source {
    Regions,
    /// One of them is still in the transport's memory.
    Arriving(Side, *const u8),
}

/// A piece's worth of whole elements.
fn piece_bytes(most: usize, element_bytes: usize) -> usize {
    (most / element_bytes).max(1) * element_bytes
}

impl<T: Transport> Workshop<T> {
    /// Does the next piece of a reduce or a copy, if there is one.
    #[inline]
    pub fn work_locally(&mut self, call: &mut Call, step: usize) -> Result<Stepped, Fault> {
        let reach = call.reach(step, None);
        let task = &call.tasks[step];
        let (done, size, action) = (task.mark.done, task.size, task.action);
        if reach <= done || task.mark.flow == Flow::Finished {
            return Ok(Stepped::Rests);
        }
        let limit = reach.min(size);
        let mut end = limit;
        if limit < size || size - done > PIECE_BYTES {
            let element_bytes = call.bound().description.element_bytes;
            let most = call.affordable_piece(step).clamp(PIECE_BYTES, LONG_PIECE_BYTES);
            end = (limit - limit % element_bytes).min(done + piece_bytes(most, element_bytes));
            if end == done {
                return Ok(Stepped::Rests);
            }
        }
        // SAFETY: `end` is within the step's size.
        unsafe {
            match action {
                Action::Reduce => self.reduce(call, step, done..end, Source::Regions)?,
                _ => self.copy(call, step, done..end)?,
            }
        }
        call.advance(step, end, None, &mut self.ready);
        Ok(if end < limit { Stepped::HasMore } else { Stepped::Rests })
    }

    /// # Safety
    /// `step` is a copy, and `bytes` are within its size.
    #[inline]
    unsafe fn copy(
        &mut self,
        call: &mut Call,
        step: usize,
        bytes: Range<usize>,
    ) -> Result<(), Fault> {
        let [to, from, _] = call.tasks[step].operands;
        let (binding, pool) = (&mut call.binding, &mut self.pool);
        // SAFETY: both operands have the step's size, and a bounce buffer has that of `bytes`.
        unsafe {
            if let Some(from) = binding.address(from, bytes.clone(), pool)? {
                return binding.write(to, bytes, from, pool);
            }
            if let Some(to) = binding.address(to, bytes.clone(), pool)? {
                return binding.read(from, bytes, to, pool);
            }
            let bounce = pool.take(bytes.len())?;
            binding.read(from, bytes.clone(), bounce.start(), pool)?;
            binding.write(to, bytes, bounce.start(), pool)?;
            pool.give_back(bounce);
        }
        Ok(())
    }

    /// # Safety
    /// `step` is a reduce, `bytes` are whole elements within its size, and an arriving operand can
    /// be read for as many.
    #[inline]
    pub unsafe fn reduce(
        &mut self,
        call: &mut Call,
        step: usize,
        bytes: Range<usize>,
        source: Source,
    ) -> Result<(), Fault> {
        if bytes.is_empty() {
            return Ok(());
        }
        let [to, left, right] = call.tasks[step].operands;
        let mut address = |operand, side| match source {
            Source::Arriving(arriving, from) if Some(arriving) == side => Ok(Some(from.cast_mut())),
            _ => call.binding.address(operand, bytes.clone(), &mut self.pool),
        };
        let addresses = [
            address(to, None)?,
            address(left, Some(Side::Left))?,
            address(right, Some(Side::Right))?,
        ];
        // SAFETY: the caller's promise; all operands have the step's size.
        unsafe {
            match addresses {
                [Some(to), Some(left), Some(right)] => apply(call, to, left, right, bytes.len()),
                _ => self.reduce_scattered(call, step, bytes, addresses),
            }
        }
    }

    /// Reduces through bounce buffers for those operands that have no address.
    ///
    /// # Safety
    /// As for [`reduce`](Self::reduce); each address is that of `bytes` of its operand.
    #[inline(never)]
    unsafe fn reduce_scattered(
        &mut self,
        call: &mut Call,
        step: usize,
        bytes: Range<usize>,
        addresses: [Option<*mut u8>; 3],
    ) -> Result<(), Fault> {
        let operands = call.tasks[step].operands;
        let most =
            piece_bytes(PIECE_BYTES, call.bound().description.element_bytes).min(bytes.len());
        let bounce = self.pool.take(2 * most)?;
        for start in bytes.clone().step_by(most) {
            let piece = start..bytes.end.min(start + most);
            // The result may replace the left operand, so the two share a bounce buffer.
            let [to, left, right] = [(0, 0), (1, 0), (2, most)].map(|(operand, bounce_offset)| {
                let direct = addresses[operand].map(|at| at.wrapping_add(start - bytes.start));
                direct.unwrap_or(bounce.start().wrapping_add(bounce_offset))
            });
            // SAFETY: the caller's promise; each half of the bounce buffer holds a piece.
            unsafe {
                for (operand, at) in [(1, left), (2, right)] {
                    if addresses[operand].is_none() {
                        call.binding.read(operands[operand], piece.clone(), at, &mut self.pool)?;
                    }
                }
                apply(call, to, left, right, piece.len())?;
                if addresses[0].is_none() {
                    call.binding.write(operands[0], piece, to, &mut self.pool)?;
                }
            }
        }
        self.pool.give_back(bounce);
        Ok(())
    }
}

/// # Safety
/// As for a [`Kernel`](crate::kernels::Kernel), and the call is running.
#[inline]
unsafe fn apply(
    call: &Call,
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) -> Result<(), Fault> {
    match call.operator {
        // SAFETY: the caller's promise.
        Operator::Kernel(kernel) => unsafe { kernel(to, left, right, bytes) },
        Operator::Closure(closure, state) => {
            // SAFETY: the caller's promise.
            let reduce = || unsafe { closure(state, to, left, right, bytes) };
            return call.float_mode.run(|| contain(reduce));
        }
        Operator::None => return Err(misfit("it reduces, but the call has no operator")),
    }
    Ok(())
}

/// Runs a user's code. If it panics, its call fails and the engine goes on.
#[inline(never)]
pub fn contain<R>(operator: impl FnOnce() -> R) -> Result<R, Fault> {
    engine::as_operator(|| {
        catch_unwind(AssertUnwindSafe(operator)).map_err(|panic| {
            let fault = Fault::OperatorPanicked(panic_message(&*panic));
            // What a panic carries may itself panic when dropped.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
            fault
        })
    })
}
