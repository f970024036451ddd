//! The arithmetic of a mean, apart from its sum.
//!
//! The kernels of [`Builtin::Mean`](super::Builtin) only add. Whoever makes the call divides each result
//! afterwards, and first widens an input of `f16`, whose sums could overflow.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::Basic;
use super::folds::{Accumulator, LINE_BYTES, WideF16};
use super::loops::Compiled;
use super::operators::{narrow_to_bf16, widen_bf16};

/// Converts as many elements as take `bytes` in the call's own type.
type Conversion = unsafe fn(to: *mut u8, from: *const u8, bytes: usize, terms: usize);

/// How a mean of one type is found. Its results do not depend on the CPU or the floating-point mode.
#[derive(Clone, Copy, Debug)]
pub struct MeanRule {
    summed_as: Basic,
    widen: Option<Conversion>,
    divide: Conversion,
}

impl MeanRule {
    pub(super) const fn new<C: Compiled>(basic: Basic) -> Option<Self> {
        let divide: Conversion = match basic {
            Basic::F32 | Basic::ComplexF32 => C::convert::<Divide<f32>>,
            Basic::F64 | Basic::ComplexF64 => C::convert::<Divide<f64>>,
            Basic::Bf16 => C::convert::<Divide<bf16>>,
            Basic::F16 => {
                let (widen, divide) = (
                    C::convert::<Widen<WideF16<C::Lanes>>>,
                    C::convert::<DivideAndNarrow<WideF16<C::Lanes>>>,
                );
                return Some(Self { summed_as: Basic::WideF16, widen: Some(widen), divide });
            }
            _ => return None,
        };
        Some(Self { summed_as: basic, widen: None, divide })
    }

    /// The type of the sums, which the call is described with.
    pub fn summed_as(&self) -> Basic {
        self.summed_as
    }

    /// Whether the sums take twice the bytes of the elements. If not, they have the elements' type.
    pub fn widens(&self) -> bool {
        self.widen.is_some()
    }

    /// Turns `bytes` bytes of elements into terms of the sum, if it [widens](Self::widens).
    ///
    /// # Safety
    /// They can be read at `from`, and twice as many written at `to`, apart from them.
    pub unsafe fn widen(&self, to: *mut u8, from: *const u8, bytes: usize) {
        if let Some(widen) = self.widen {
            // SAFETY: the caller's promise.
            unsafe { widen(to, from, bytes, 1) }
        }
    }

    /// Turns sums of `terms` terms each into `bytes` bytes of means.
    ///
    /// # Safety
    /// The sums can be read at `from`, and the means written at `to`, which is `from` or apart from
    /// them. Neither need be aligned.
    pub unsafe fn divide(&self, to: *mut u8, from: *const u8, bytes: usize, terms: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.divide)(to, from, bytes, terms) }
    }
}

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

struct Divide<T>(PhantomData<T>);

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

struct Widen<A>(PhantomData<A>);

impl<A: Accumulator<Line = Wide>> LineRule for Widen<A> {
    type From = Bytes;
    type To = Wide;

    #[inline(always)]
    unsafe fn apply(line: Bytes, _terms: usize) -> Wide {
        // SAFETY: it is a whole line, and the caller vouches for the instructions.
        unsafe { A::load(line.as_ptr()) }
    }
}

struct DivideAndNarrow<A>(PhantomData<A>);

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
/// As for [`MeanRule::widen`] or [`MeanRule::divide`], and the CPU has the instructions that `R` needs.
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
