//! The arithmetic of a mean, apart from its sum.
//!
//! The kernels of [`Builtin::Mean`](super::Builtin) only add. Whoever makes the call divides each result
//! afterwards, and first widens an input of `f16`, whose sums could overflow.

use half::bf16;

use super::Basic;
use super::conversions::{Conversion, Divide, DivideAndNarrow, Widen};
use super::folds::WideF16;
use super::loops::Compiled;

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
