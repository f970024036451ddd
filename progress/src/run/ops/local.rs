//! Reduces and copies, a cache-sized piece at a time.

use std::ops::Range;
use std::ptr::NonNull;

use rondel_transport::copy_past_cache;

use super::stepped::Stepped;
use crate::error::{Cause, Fallible};
use crate::program::{Action, Op, PIECE_BYTES};
use crate::run::operands::Operator;
use crate::run::pool::Pool;
use crate::run::resources::Resources;
use crate::run::state::Run;
use crate::user_code;

/// A long op keeps pace with its call's messages in pieces of up to this.
pub const LONG_PIECE_BYTES: usize = 64 << 10;

/// From this size, the C library is the faster at copying bytes that are not with another core.
const LEAST_OWN_BYTES: usize = 128 << 10;

/// Outputs of this many bytes in all, with their inputs, overflow a cache that up to [`RANKS_OF_A_CACHE`]
/// ranks share. Streaming less would speed up the call, but slow the program that reads its output.
const UNCACHED_BYTES: usize = 16 << 20;
const RANKS_OF_A_CACHE: usize = 8;

/// Whether the cache would not keep what `op` writes anyway.
fn is_uncached(run: &Run, op: &Op) -> bool {
    let share = UNCACHED_BYTES / run.program().group().ranks().min(RANKS_OF_A_CACHE);
    let [input, output] = [0, 1].map(|buffer| run.places().bytes(buffer));
    op.next.is_none()
        && op.joins.is_empty()
        && output >= share
        // Once what arrives goes past the cache, a rank's own block may fit there.
        && (op.action != Action::Copy || input + output >= 2 * share)
        && run.program().kind(0).pair().is_none()
}

/// Writes `bytes` of a recv or a copy straight to memory if the cache would not keep them anyway, and
/// gives where they now lie.
///
/// # Safety
/// They are its next, it may reach their end, and they can be read at `from`.
pub unsafe fn write_if_uncached(
    run: &Run,
    op: &Op,
    bytes: Range<usize>,
    from: *const u8,
) -> *const u8 {
    let to = run.places().start(op.ports[0]).map(|it| it.as_ptr().wrapping_add(bytes.start));
    match to.filter(|to| is_uncached(run, op) && to.addr().abs_diff(from.addr()) >= bytes.len()) {
        // SAFETY: the caller's promise, and the two do not overlap.
        Some(to) => unsafe {
            copy_past_cache(to, from, bytes.len());
            to
        },
        None => from,
    }
}

/// A piece's worth of whole elements.
pub fn piece_bytes(most: usize, element_bytes: usize) -> usize {
    (most / element_bytes).max(1) * element_bytes
}

/// Does the next piece of a reduce or a copy, if there is one.
#[inline(never)]
pub fn work<T>(run: &mut Run, with: &mut Resources<T>, op: &Op) -> Fallible<Stepped> {
    let (done, size) = (run.cursor(op).done, run.size(op));
    let reach = run.cursors().reach(op, size, None);
    if reach <= done {
        return Ok(Stepped::Rests);
    }
    let limit = reach.min(size);
    let mut end = limit;
    if limit < size || size - done > PIECE_BYTES {
        let most = run.affordable_piece(size).clamp(PIECE_BYTES, LONG_PIECE_BYTES);
        let whole = if limit < size { limit - limit % run.element_bytes(op) } else { size };
        end = whole.min(done + piece_bytes(most, run.element_bytes(op)));
        if end == done {
            return Ok(Stepped::Rests);
        }
    }
    // SAFETY: `end` is within the op's size.
    unsafe { do_piece(run, with, op, done..end, size)? };
    Ok(Stepped::at(op, [end, size], limit))
}

/// Reduces or copies `bytes` of `op`, which has `size`.
///
/// # Safety
/// They are its next, are whole elements, and it may reach their end.
#[inline(always)]
pub unsafe fn do_piece<T>(
    run: &mut Run,
    with: &mut Resources<T>,
    op: &Op,
    bytes: Range<usize>,
    size: usize,
) -> Fallible {
    let end = bytes.end;
    // SAFETY: the caller's promise; all ports have the op's size.
    unsafe {
        match (op.action, run.places().start(op.ports[1])) {
            (Action::Reduce, _) => reduce(run, &mut with.pool, op, bytes, None)?,
            (_, Some(from)) => {
                let from = from.as_ptr().wrapping_add(bytes.start);
                match run.places().start(op.ports[0]).filter(|_| size >= LEAST_OWN_BYTES) {
                    Some(_) if write_if_uncached(run, op, bytes.clone(), from) != from => {}
                    Some(to) => to.as_ptr().add(bytes.start).copy_from(from, bytes.len()),
                    None => run.places_mut().write(op.ports[0], bytes, from, &mut with.pool)?,
                }
            }
            _ => copy_scattered(run, &mut with.pool, op, bytes)?,
        }
    }
    run.advance(op, [end, size], &mut with.ready);
    Ok(())
}

/// # Safety
/// `op` is a copy, and `bytes` are within its size.
#[inline(never)]
unsafe fn copy_scattered(run: &mut Run, pool: &mut Pool, op: &Op, bytes: Range<usize>) -> Fallible {
    let ([to, from, _], places) = (op.ports, run.places_mut());
    // SAFETY: both ports have the op's size, and a bounce buffer has that of `bytes`.
    unsafe {
        if let Some(from) = places.address(from, bytes.clone(), pool)? {
            return places.write(to, bytes, from.as_ptr(), pool);
        }
        if let Some(to) = places.address(to, bytes.clone(), pool)? {
            return places.read(from, bytes, to.as_ptr(), pool);
        }
        let bounce = pool.take(bytes.len())?;
        places.read(from, bytes.clone(), bounce.start(), pool)?;
        places.write(to, bytes, bounce.start(), pool)?;
        pool.give_back(bounce);
    }
    Ok(())
}

/// A recv, and the reduce that it is fused with.
#[derive(Clone, Copy)]
pub struct Recv<'a> {
    pub op: &'a Op,
    pub fused: Option<&'a Op>,
}

impl<'a> Recv<'a> {
    #[inline(always)]
    pub fn new(ops: &'a [Op], op: &'a Op) -> Self {
        Self { op, fused: ops.get(op.fused_with as usize) }
    }

    /// The reduce, if it can take the bytes of the recv up to `end` at once.
    pub fn ready_reduce(self, run: &Run, bytes @ [end, size]: [usize; 2]) -> Option<&'a Op> {
        self.fused.filter(|reduce| {
            run.cursor(reduce).done == run.cursor(self.op).done
                && (end == size || end.is_multiple_of(run.element_bytes(reduce)))
                && run.cursors().may_reach(reduce, bytes, Some(self.op))
        })
    }
}

/// Hands `bytes` of `recv`, which lie at `from`, to its `fused` reduce, or else copies them to their place.
///
/// # Safety
/// They are its next and can be read, and both ops may reach their end.
#[inline(always)]
pub unsafe fn absorb(
    run: &mut Run,
    pool: &mut Pool,
    recv: &Op,
    fused: Option<&Op>,
    from: *const u8,
    bytes: Range<usize>,
) -> Fallible {
    // SAFETY: the caller's promise; a reduce is as long as its recv.
    unsafe {
        match fused {
            Some(op) => reduce(run, pool, op, bytes, Some((from, recv.is_left_operand))),
            None => run.places_mut().write(recv.ports[0], bytes, from, pool),
        }
    }
}

/// An operand that lies in the transport's memory, and whether it is the left one.
type Arriving = Option<(*const u8, bool)>;

/// # Safety
/// `op` is a reduce, `bytes` are whole elements within its size, and an arriving operand can be read
/// for as many.
#[inline(always)]
unsafe fn reduce(
    run: &mut Run,
    pool: &mut Pool,
    op: &Op,
    bytes: Range<usize>,
    arriving: Arriving,
) -> Fallible {
    let (places, from) = (run.places(), bytes.start);
    let (to, kept) = (
        places.start(op.ports[0]),
        places.start(op.ports[if let Some((_, true)) = arriving { 2 } else { 1 }]),
    );
    let other = match arriving {
        Some((other, _)) => Some(other),
        None => places.start(op.ports[2]).map(|it| it.as_ptr().cast_const().wrapping_add(from)),
    };
    // SAFETY: the caller's promise; all ports have the op's size.
    unsafe {
        let (Some(to), Some(kept), Some(other), true) = (to, kept, other, from < bytes.end) else {
            return reduce_scattered(run, pool, op, from..bytes.end, arriving);
        };
        let kept = kept.as_ptr().cast_const().wrapping_add(from);
        let (left, right) =
            if let Some((_, true)) = arriving { (other, kept) } else { (kept, other) };
        apply(run, op, to.as_ptr().wrapping_add(from), left, right, bytes.end - from)
    }
}

/// Reduces through bounce buffers for those ports that have no address.
///
/// # Safety
/// As for [`reduce`].
#[inline(never)]
unsafe fn reduce_scattered(
    run: &mut Run,
    pool: &mut Pool,
    op: &Op,
    bytes: Range<usize>,
    arriving: Arriving,
) -> Fallible {
    if bytes.is_empty() {
        return Ok(());
    }
    let (mut addresses, places) = ([None; 3], run.places_mut());
    for (operand, address) in addresses.iter_mut().enumerate() {
        *address = match arriving.filter(|it| operand == if it.1 { 1 } else { 2 }) {
            Some((from, _)) => Some(from.cast_mut()),
            None => places.address(op.ports[operand], bytes.clone(), pool)?.map(NonNull::as_ptr),
        };
    }
    if let [Some(to), Some(left), Some(right)] = addresses {
        // SAFETY: the caller's promise.
        return unsafe { apply(run, op, to, left, right, bytes.len()) };
    }
    let (ports, most) =
        (op.ports, piece_bytes(PIECE_BYTES, run.element_bytes(op)).min(bytes.len()));
    let bounce = pool.take(2 * most)?;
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
                    run.places_mut().read(ports[operand], piece.clone(), at, pool)?;
                }
            }
            apply(run, op, to, left, right, piece.len())?;
            if addresses[0].is_none() {
                run.places_mut().write(ports[0], piece, to, pool)?;
            }
        }
    }
    pool.give_back(bounce);
    Ok(())
}

/// # Safety
/// As for a [`Kernel`](crate::kernels::Kernel), and the call is running.
#[inline(always)]
pub unsafe fn apply(
    run: &Run,
    op: &Op,
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) -> Fallible {
    // SAFETY: the caller's promise.
    unsafe {
        match (run.operator(), op.kernel) {
            ((Operator::Builtin, _), Some(kernel)) | ((Operator::Kernel(kernel), _), _) => {
                kernel(to, left, right, bytes)
            }
            _ => return apply_other(run, op, to, left, right, bytes),
        }
    }
    Ok(())
}

/// Applies a user's operator, or that of a part of a composition.
///
/// # Safety
/// As for [`apply`].
#[inline(never)]
unsafe fn apply_other(
    run: &Run,
    op: &Op,
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) -> Fallible {
    match (run.part(op).operator, op.kernel) {
        (Operator::Closure(closure, state), _) => {
            // SAFETY: the caller's promise.
            let reduce = || unsafe { closure(state, to, left, right, bytes) };
            let reduced = run.operator().1.run(|| user_code::in_call(reduce));
            reduced.map_err(|it| Box::new(Cause::OperatorPanicked(it)))
        }
        (Operator::Builtin, Some(kernel)) | (Operator::Kernel(kernel), _) => {
            // SAFETY: the caller's promise.
            unsafe { kernel(to, left, right, bytes) };
            Ok(())
        }
        _ => Err(Cause::misfit("it reduces, but the call has no operator")),
    }
}
