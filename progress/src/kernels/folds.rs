//! Kernels with many inputs, which keep what they have so far in registers.
//!
//! As in `loops`, everything is inlined, and a line is read from all inputs before it is written.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Pod;
use half::bf16;

use super::halves::Lanes;
use super::loads::load;
use super::operators::{Operator, Sum, narrow_to_bf16, widen_bf16};

pub(super) const LINE_BYTES: usize = 64;
const HALVES: usize = LINE_BYTES / size_of::<u16>();

/// Partial results take up to this many times the bytes of an input, rounded up to a cache line.
pub const MOST_WIDENING: usize = 2;

/// One pass of a [`FoldKernel`]. A pointer that is null is not used.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// The partial results of an earlier pass, which come before the inputs.
    pub so_far: *const u8,
    /// At least one, and with no earlier pass at least two.
    pub inputs: &'a [*const u8],
    /// Where the partial results go, for a later pass.
    pub keep: *mut u8,
    /// Where the results go, as elements.
    pub to: *mut u8,
}

/// Reduces `bytes` bytes of each input from left to right, with the bits that a [`Kernel`](super::Kernel)
/// would give step by step, unless it widens.
///
/// # Safety
/// The rules of a kernel hold for `to` and each input, and no input changes. Partial results have
/// [room](MOST_WIDENING) of their own.
pub type FoldKernel = unsafe fn(pass: &Pass<'_>, bytes: usize);

/// How the partial results of a line of elements are kept.
pub(super) trait Accumulator {
    type Line: Pod;

    /// # Safety
    /// A line can be read there, and the CPU has the instructions that this type needs.
    unsafe fn load(from: *const u8) -> Self::Line;

    fn apply(left: Self::Line, right: Self::Line) -> Self::Line;

    /// # Safety
    /// The CPU has those instructions.
    unsafe fn round(line: Self::Line) -> [u8; LINE_BYTES];
}

/// As the elements themselves, whose size divides that of a line.
pub(super) struct Plain<T, O>(PhantomData<(T, O)>);

impl<T: Pod, O: Operator<T>> Accumulator for Plain<T, O> {
    type Line = [u8; LINE_BYTES];

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Line {
        // SAFETY: the caller's promise.
        unsafe { load::<T, _>(from) }
    }

    #[inline(always)]
    fn apply(mut left: Self::Line, right: Self::Line) -> Self::Line {
        let (lefts, rights) = (left.as_mut_ptr().cast::<T>(), right.as_ptr().cast::<T>());
        for index in 0..LINE_BYTES / size_of::<T>() {
            // SAFETY: the element lies within both lines, and any bits are a valid `T`.
            unsafe {
                let (left, right) = (lefts.add(index), rights.add(index));
                left.write_unaligned(O::apply(left.read_unaligned(), right.read_unaligned()));
            }
        }
        left
    }

    #[inline(always)]
    unsafe fn round(line: Self::Line) -> [u8; LINE_BYTES] {
        line
    }
}

#[inline(always)]
fn add(mut left: [f32; HALVES], right: [f32; HALVES]) -> [f32; HALVES] {
    (0..HALVES).for_each(|lane| left[lane] = Sum::apply(left[lane], right[lane]));
    left
}

/// Sums of `bf16`, in `f32`.
pub(super) struct WideBf16;

impl Accumulator for WideBf16 {
    type Line = [f32; HALVES];

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Line {
        // SAFETY: the caller's promise.
        let (halves, mut line) = (unsafe { load::<u16, [bf16; HALVES]>(from) }, [0.0; HALVES]);
        (0..HALVES).for_each(|lane| line[lane] = widen_bf16(halves[lane]));
        line
    }

    #[inline(always)]
    fn apply(left: Self::Line, right: Self::Line) -> Self::Line {
        add(left, right)
    }

    #[inline(always)]
    unsafe fn round(line: Self::Line) -> [u8; LINE_BYTES] {
        let mut halves = [bf16::ZERO; HALVES];
        (0..HALVES).for_each(|lane| halves[lane] = narrow_to_bf16(line[lane]));
        bytemuck::cast(halves)
    }
}

/// Sums of `f16`, in `f32`.
pub(super) struct WideF16<L>(PhantomData<L>);

impl<L: Lanes> Accumulator for WideF16<L> {
    type Line = [f32; HALVES];

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Line {
        let mut line = [0.0; HALVES];
        for at in (0..LINE_BYTES).step_by(L::BYTES) {
            // SAFETY: the caller's promise, and lanes divide a line.
            unsafe { L::widen(line.as_mut_ptr().byte_add(2 * at), from.add(at)) };
        }
        line
    }

    #[inline(always)]
    fn apply(left: Self::Line, right: Self::Line) -> Self::Line {
        add(left, right)
    }

    #[inline(always)]
    unsafe fn round(line: Self::Line) -> [u8; LINE_BYTES] {
        let mut halves = [0; LINE_BYTES];
        for at in (0..LINE_BYTES).step_by(L::BYTES) {
            // SAFETY: the caller's promise, and lanes divide a line.
            unsafe { L::narrow(halves.as_mut_ptr().add(at), line.as_ptr().byte_add(2 * at)) };
        }
        halves
    }
}

/// # Safety
/// The rules of a [`FoldKernel`] hold, and the CPU has the instructions that `A` needs.
#[inline(always)]
pub(super) unsafe fn fold<A: Accumulator>(pass: &Pass<'_>, bytes: usize) {
    let whole = bytes - bytes % LINE_BYTES;
    // SAFETY: the caller's promise; the lines add up to `bytes`.
    unsafe {
        for at in (0..whole).step_by(LINE_BYTES) {
            line::<A, true>(pass, at, LINE_BYTES);
            // Emits nothing, but stops LLVM from vectorising across lines too, with slow gathers.
            compiler_fence(Ordering::SeqCst);
        }
        if whole < bytes {
            line::<A, false>(pass, whole, bytes - whole);
        }
    }
}

/// Covers the `len` bytes from `at` on.
#[inline(always)]
unsafe fn line<A: Accumulator, const IS_WHOLE: bool>(pass: &Pass<'_>, at: usize, len: usize) {
    let (Pass { so_far, inputs, keep, to }, index) = (*pass, at / LINE_BYTES);
    // SAFETY: the caller vouches for these bytes of every input, and for a whole line of the rest.
    unsafe {
        let (mut total, inputs) = match so_far.is_null() {
            true => (input::<A, IS_WHOLE>(inputs[0].add(at), len), &inputs[1..]),
            false => (so_far.cast::<A::Line>().add(index).read_unaligned(), inputs),
        };
        for from in inputs {
            total = A::apply(total, input::<A, IS_WHOLE>(from.add(at), len));
        }
        if !keep.is_null() {
            keep.cast::<A::Line>().add(index).write_unaligned(total);
        }
        if !to.is_null() {
            to.add(at).copy_from_nonoverlapping(A::round(total).as_ptr(), len);
        }
    }
}

/// A line of which `len` bytes lie at `from`, and the rest are zero.
#[inline(always)]
unsafe fn input<A: Accumulator, const IS_WHOLE: bool>(from: *const u8, len: usize) -> A::Line {
    let mut padded = [0; LINE_BYTES];
    // SAFETY: the caller vouches for these bytes.
    unsafe {
        if IS_WHOLE {
            return A::load(from);
        }
        rondel_transport::copy(padded.as_mut_ptr(), from, len);
        A::load(padded.as_ptr())
    }
}
