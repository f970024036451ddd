//! The loops that take one operand: they divide, widen or narrow, a cache line at a time.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::folds::{Accumulator, LINE_BYTES, WideBf16};
use super::operators::{narrow_to_bf16, widen_bf16};

/// What a conversion does to one cache line of elements. Each side has one or two lines of bytes.
pub(super) trait LineRule {
    type From: Pod;
    type To: Pod;

    /// # Safety
    /// The CPU has the instructions that this type needs.
    unsafe fn apply(line: Self::From, terms: usize) -> Self::To;
}

type Bytes = [u8; LINE_BYTES];
type Wide = [f32; LINE_BYTES / 2];

pub(super) struct Divide<T>(PhantomData<T>);

macro_rules! divisions {
    ($($float:ty),*) => {$(
        impl LineRule for Divide<$float> {
            type From = [$float; LINE_BYTES / size_of::<$float>()];
            type To = Self::From;

            /// A sum's only NaN is the fixed one, which division keeps.
            #[inline(always)]
            unsafe fn apply(mut line: Self::From, terms: usize) -> Self::To {
                line.iter_mut().for_each(|sum| *sum /= terms as $float);
                line
            }
        }
    )*};
}

divisions!(f32, f64);

pub(super) struct Widen<A>(PhantomData<A>);

impl<A: Accumulator<Line = Wide>> LineRule for Widen<A> {
    type From = Bytes;
    type To = Wide;

    #[inline(always)]
    unsafe fn apply(line: Bytes, _terms: usize) -> Wide {
        // SAFETY: it is a whole line, and the caller vouches for the instructions.
        unsafe { A::load(line.as_ptr()) }
    }
}

pub(super) struct DivideAndNarrow<A>(PhantomData<A>);

impl<A: Accumulator<Line = Wide>> LineRule for DivideAndNarrow<A> {
    type From = Wide;
    type To = Bytes;

    #[inline(always)]
    unsafe fn apply(mut line: Wide, terms: usize) -> Bytes {
        line.iter_mut().for_each(|sum| *sum /= terms as f32);
        // SAFETY: the caller's promise.
        unsafe { A::round(line) }
    }
}

/// Rounds any `f32`s to the nearest `bf16`s.
pub(super) struct ToBf16;

impl LineRule for ToBf16 {
    type From = Wide;
    type To = Bytes;

    #[inline(always)]
    unsafe fn apply(mut line: Wide, _terms: usize) -> Bytes {
        line.iter_mut()
            .for_each(|it| *it = if it.is_nan() { f32::from_bits(0x7fc0_0000) } else { *it });
        // SAFETY: it needs no instructions.
        unsafe { WideBf16::round(line) }
    }
}

/// Converts as many elements as take `bytes` in the narrower type.
pub(super) type Conversion = unsafe fn(to: *mut u8, from: *const u8, bytes: usize, terms: usize);

impl LineRule for Divide<bf16> {
    type From = [bf16; LINE_BYTES / 2];
    type To = Self::From;

    #[inline(always)]
    unsafe fn apply(mut line: Self::From, terms: usize) -> Self::To {
        for sum in &mut line {
            *sum = narrow_to_bf16(widen_bf16(*sum) / terms as f32);
        }
        line
    }
}

/// # Safety
/// The elements can be read at `from` and written at `to`, which is `from` or apart from them, and the
/// CPU has the instructions that `R` needs. `bytes` is the size of the narrower side.
#[inline(always)]
pub(super) unsafe fn convert<R: LineRule>(
    to: *mut u8,
    from: *const u8,
    bytes: usize,
    terms: usize,
) {
    let (to, from) = (to.cast::<R::To>(), from.cast::<R::From>());
    let (lines, rest) = (bytes / LINE_BYTES, bytes % LINE_BYTES);
    // SAFETY: the caller's promise; the whole lines and the rest add up to `bytes`.
    unsafe {
        for line in 0..lines {
            to.add(line).write_unaligned(R::apply(from.add(line).read_unaligned(), terms));
            // Emits nothing, but stops LLVM from vectorising across lines too, with slow gathers.
            compiler_fence(Ordering::SeqCst);
        }
        if rest > 0 {
            let [read, written] =
                [size_of::<R::From>(), size_of::<R::To>()].map(|it| it / LINE_BYTES);
            let mut padded = R::From::zeroed();
            rondel_transport::copy((&raw mut padded).cast(), from.add(lines).cast(), rest * read);
            let result = R::apply(padded, terms);
            rondel_transport::copy(
                to.add(lines).cast(),
                (&raw const result).cast(),
                rest * written,
            );
        }
    }
}
