//! Sums and products of `f16`, which the compiler cannot vectorise without help.
//!
//! They are computed in `f32` and rounded again. An `f32` has over twice the precision, so that
//! gives the correctly rounded result, and its fixed NaN narrows to the fixed NaN of `f16`.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::loads::load;
use super::operators::Operator;

/// A way to compute on several `f16` at once.
pub(super) trait Lanes {
    const BYTES: usize;

    /// What covers the elements that are left over.
    type Narrower: Lanes;

    /// # Safety
    ///
    /// The rules of [`Kernel`](super::Kernel) hold for `BYTES` bytes, and the CPU has the
    /// instructions of these lanes and the narrower ones.
    unsafe fn reduce<O: Operator<f32>>(to: *mut u8, left: *const u8, right: *const u8);
}

/// # Safety
///
/// The rules of [`Kernel`](super::Kernel) hold, and the CPU has the instructions of `L`.
#[inline(always)]
pub(super) unsafe fn reduce<L: Lanes, O: Operator<f32>>(
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let mut at = 0;
    macro_rules! cover {
        ($lanes:ty) => {
            while bytes - at >= <$lanes>::BYTES {
                // SAFETY: these bytes are in bounds, and the caller vouches for the rest.
                unsafe { <$lanes>::reduce::<O>(to.add(at), left.add(at), right.add(at)) };
                at += <$lanes>::BYTES;
            }
        };
    }
    cover!(L);
    cover!(L::Narrower);
    cover!(One);
}

/// One element, on any CPU.
pub(super) struct One;

impl Lanes for One {
    const BYTES: usize = size_of::<f16>();
    type Narrower = Self;

    #[inline(always)]
    unsafe fn reduce<O: Operator<f32>>(to: *mut u8, left: *const u8, right: *const u8) {
        // SAFETY: the caller vouches for the bounds, and any bits are a valid `f16`.
        unsafe {
            let left = load::<f16, f16>(left).to_f32();
            let right = load::<f16, f16>(right).to_f32();
            to.cast::<f16>().write_unaligned(f16::from_f32(O::apply(left, right)));
        }
    }
}

/// A cache line of elements, on any CPU. `half` converts them with whatever instructions it finds.
pub(super) struct Portable;

impl Lanes for Portable {
    const BYTES: usize = 64;
    type Narrower = One;

    #[inline(always)]
    unsafe fn reduce<O: Operator<f32>>(to: *mut u8, left: *const u8, right: *const u8) {
        const COUNT: usize = Portable::BYTES / One::BYTES;
        let [mut results, right] = [left, right].map(|from| {
            let mut wide = [0.0; COUNT];
            // SAFETY: the caller vouches for the bounds, and any bits are a valid `f16`.
            unsafe { load::<f16, [f16; COUNT]>(from) }.convert_to_f32_slice(&mut wide);
            wide
        });
        for lane in 0..COUNT {
            results[lane] = O::apply(results[lane], right[lane]);
        }
        let mut narrow = [f16::ZERO; COUNT];
        narrow.convert_from_f32_slice(&results);
        // SAFETY: the caller vouches for the bounds.
        unsafe { to.cast::<[f16; COUNT]>().write_unaligned(narrow) };
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::{
        _MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph, _mm512_cvtph_ps,
        _mm512_cvtps_ph,
    };

    use bytemuck::cast;

    use super::{Lanes, One, Operator, load};

    macro_rules! lanes {
        ($($(#[$doc:meta])* $name:ident: $count:literal, $widen:ident, $narrow:ident, $next:ty;)*) => {$(
            $(#[$doc])*
            pub(in crate::kernels) struct $name;

            impl Lanes for $name {
                const BYTES: usize = $count * One::BYTES;
                type Narrower = $next;

                #[inline(always)]
                unsafe fn reduce<O: Operator<f32>>(to: *mut u8, left: *const u8, right: *const u8) {
                    type Bits = [u16; $count];
                    // SAFETY: the caller vouches for the bounds and the instructions.
                    unsafe {
                        let left = $widen(cast(load::<u16, Bits>(left)));
                        let right = $widen(cast(load::<u16, Bits>(right)));
                        let [mut results, right]: [[f32; $count]; 2] = cast([left, right]);
                        for lane in 0..$count {
                            results[lane] = O::apply(results[lane], right[lane]);
                        }
                        let results = $narrow::<_MM_FROUND_TO_NEAREST_INT>(cast(results));
                        to.cast::<Bits>().write_unaligned(cast(results));
                    }
                }
            }
        )*};
    }

    lanes! {
        /// Needs AVX and F16C.
        Eight: 8, _mm256_cvtph_ps, _mm256_cvtps_ph, One;
        /// Needs AVX-512 F.
        Sixteen: 16, _mm512_cvtph_ps, _mm512_cvtps_ph, Eight;
    }
}
