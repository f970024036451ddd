//! Folds: one pass over many inputs, a piece at a time.
//!
//! The pieces that a fold's recvs get wait in their unexpected queues, mostly still in their senders'
//! outboxes, and are reduced from there. A piece that cannot wait so, or that ends elsewhere than the
//! others, is received into scratch as the plan says. No recv ever waits for its fold.

use std::ops::Range;
use std::ptr::{null, null_mut};

use rondel_transport::Transport;

use super::local::{LONG_PIECE_BYTES, Recv, apply, piece_bytes};
use super::recv;
use super::stepped::{Stepped, unexpected};
use crate::error::Fallible;
use crate::header::Frame;
use crate::kernels::{FoldKernel, MOST_WIDENING, Pass};
use crate::program::{Fold, Op, Term};
use crate::run::operands::Operator;
use crate::run::resources::{Operand, Resources};
use crate::run::state::Run;

/// The partial results of this many bytes stay in the nearest cache from one pass to the next.
const TILE_BYTES: usize = 8 << 10;

/// A core fetches about this many streams ahead.
const INPUTS_PER_PASS: usize = 8;

/// The piece that has the bytes of `term` from `done` on, if one waits for the fold.
fn waiting<'a, T>(
    run: &Run,
    with: &'a Resources<T>,
    recv: Option<&Op>,
    done: usize,
) -> Option<Frame<'a>> {
    let recv = recv.filter(|it| run.cursor(it).done == done)?;
    with.queues.first(run.cursor(recv).unexpected).filter(|it| recv::may_wait(run, recv, it))
}

/// The byte up to which all terms have come, unless some has nothing beyond `done`.
fn reach_of_terms<T>(
    run: &mut Run,
    with: &Resources<T>,
    ops: &[Op],
    terms: &[Term],
    [done, size]: [usize; 2],
) -> Option<usize> {
    let (first, mut reach) = (run.awaited_term().min(terms.len()), size);
    for index in (first..terms.len()).chain(0..first) {
        let recv = ops.get(terms[index].recv as usize).filter(|it| run.lead(it) <= 0);
        let Some(stored) = recv.map(|it| run.cursor(it).done) else { continue };
        reach = reach.min(stored + waiting(run, with, recv, done).map_or(0, |it| it.len()));
        if reach == done {
            run.await_term(index);
            return None;
        }
    }
    Some(reach)
}

/// Does the next piece of the fold `op`, if all its inputs have come.
#[inline(never)]
pub fn work<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    ops: &[Op],
    (op, fold): (&Op, &Fold),
) -> Fallible<Stepped> {
    let (done, size) = (run.cursor(op).done, run.size(op));
    let reach = match run.lead(op) {
        0 => size,
        1.. => return Ok(Stepped::Rests),
        _ => match reach_of_terms(run, with, ops, &fold.terms, [done, size]) {
            Some(reach) => reach.min(run.cursors().reach_among(&fold.others, size)),
            None => return Ok(Stepped::Rests),
        },
    };
    let whole = if reach < size { reach - reach % run.element_bytes(op) } else { size };
    let end = whole.min(done + piece_bytes(LONG_PIECE_BYTES, run.element_bytes(op)));
    if end <= done && run.lead(op) < 0 {
        return Ok(Stepped::Rests);
    }
    let mut operands = std::mem::take(&mut with.operands);
    let folded = fold_piece(run, with, ops, (op, fold), done..end, &mut operands);
    for Operand { bounces, .. } in operands.drain(..) {
        bounces.into_iter().flatten().for_each(|chunk| with.pool.give_back(chunk));
    }
    with.operands = operands;
    folded?;
    run.advance(op, [end, size], &mut with.ready);
    Ok(Stepped::at(op, [end, size], size))
}

fn fold_piece<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    ops: &[Op],
    (op, fold): (&Op, &Fold),
    bytes: Range<usize>,
    operands: &mut Vec<Operand>,
) -> Fallible {
    if bytes.is_empty() {
        return Ok(());
    }
    for term in &fold.terms {
        operands.push(locate(run, with, ops, term, bytes.clone())?);
    }
    let tile = piece_bytes(TILE_BYTES, run.element_bytes(op)).min(bytes.len());
    let partial = with.pool.take(MOST_WIDENING * tile.next_multiple_of(64))?;
    let kernel = fold.kernel.filter(|_| matches!(run.part(op).operator, Operator::Builtin));
    for at in (0..bytes.len()).step_by(tile) {
        let tile = at..bytes.len().min(at + tile);
        // SAFETY: each operand has all the bytes, and the partial results have their room.
        unsafe {
            match kernel {
                Some(kernel) => in_passes(kernel, operands, tile, partial.start()),
                None => in_pairs(run, op, operands, tile, partial.start())?,
            }
        }
    }
    with.pool.give_back(partial);

    for (term, operand) in fold.terms.iter().zip(&*operands) {
        if let (Some(port), Some(bounce)) = (term.result, &operand.bounces[1]) {
            // SAFETY: the fold writes this port, which has its size.
            unsafe { run.places_mut().write(port, bytes.clone(), bounce.start(), &mut with.pool)? };
        }
        if operand.is_waiting {
            finish_piece(run, with, &ops[term.recv as usize], bytes.end)?;
        }
    }
    Ok(())
}

/// Finds `bytes` of `term`, and of any result that it has. Those that do not lie together get a bounce.
#[inline(always)]
fn locate<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    ops: &[Op],
    term: &Term,
    bytes: Range<usize>,
) -> Fallible<Operand> {
    let recv = ops.get(term.recv as usize).filter(|it| run.lead(it) <= 0);
    let piece = waiting(run, with, recv, bytes.start).map(|it| (it.payload(), it.len()));
    let (mut operand, is_waiting) =
        (Operand::default(), piece.is_some_and(|it| it.1 == bytes.len()));
    if let Some(recv) = recv.filter(|_| piece.is_some() && !is_waiting) {
        recv::resume(run, with, Recv::new(ops, recv))?;
    }
    let (places, pool) = (run.places_mut(), &mut with.pool);
    operand.from = match piece {
        Some((payload, _)) if is_waiting => payload,
        _ => match places.address(term.port, bytes.clone(), pool)? {
            Some(from) => from.as_ptr(),
            None => {
                let bounce = operand.bounces[0].insert(pool.take(bytes.len())?).start();
                // SAFETY: the port has the fold's size, and the bounce that of `bytes`.
                unsafe { places.read(term.port, bytes.clone(), bounce, pool)? };
                bounce
            }
        },
    };
    if let Some(port) = term.result {
        operand.to = match places.address(port, bytes.clone(), pool)? {
            Some(to) => to.as_ptr(),
            None => operand.bounces[1].insert(pool.take(bytes.len())?).start(),
        };
    }
    Ok(Operand { is_left: term.is_left, is_waiting, ..operand })
}

/// Lets go of the first piece that waits for `recv`, which has been reduced up to the byte `end`.
fn finish_piece<T: Transport>(
    run: &mut Run,
    with: &mut Resources<T>,
    recv: &Op,
    end: usize,
) -> Fallible {
    let (size, queue) = (run.size(recv), &mut run.cursor_mut(recv.index).unexpected);
    let kept = with.queues.pop_front(queue).expect("it was just read");
    let surplus = with.queues.first(*queue).filter(|_| end == size);
    let misfit = surplus.or(Some(kept.frame()).filter(|it| it.header.is_last() != (end == size)));
    let result = misfit.map_or(Ok(()), |frame| Err(unexpected(run, frame)));
    with.discard(kept);
    run.advance_unstored(recv, [end, size]);
    result
}

/// # Safety
/// Each operand has the bytes of `tile`, and `partial` has room for their partial results.
unsafe fn in_passes(
    kernel: FoldKernel,
    operands: &[Operand],
    tile: Range<usize>,
    partial: *mut u8,
) {
    let (mut inputs, mut count, mut so_far) = ([null(); INPUTS_PER_PASS], 0, null());
    for (index, Operand { from, to, .. }) in operands.iter().enumerate() {
        (inputs[count], count) = (from.wrapping_add(tile.start), count + 1);
        if count == INPUTS_PER_PASS || !to.is_null() {
            let keep = if index + 1 < operands.len() { partial } else { null_mut() };
            let to = if to.is_null() { *to } else { to.wrapping_add(tile.start) };
            // SAFETY: the caller's promise; the first term has no result.
            unsafe { kernel(&Pass { so_far, inputs: &inputs[..count], keep, to }, tile.len()) };
            (count, so_far) = (0, partial);
        }
    }
}

/// The same with an operator that takes two operands at a time.
///
/// # Safety
/// As for [`in_passes`].
unsafe fn in_pairs(
    run: &Run,
    op: &Op,
    operands: &[Operand],
    tile: Range<usize>,
    partial: *mut u8,
) -> Fallible {
    let mut so_far = operands[0].from.wrapping_add(tile.start);
    for Operand { from, to, is_left, .. } in &operands[1..] {
        let to = if to.is_null() { partial } else { to.wrapping_add(tile.start) };
        let next = from.wrapping_add(tile.start);
        let (left, right) = if *is_left { (next, so_far) } else { (so_far, next) };
        // SAFETY: the caller's promise.
        unsafe { apply(run, op, to, left, right, tile.len())? };
        so_far = to;
    }
    Ok(())
}
