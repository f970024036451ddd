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
    /// `BYTES` bytes can be read at `from` and twice as many written at `to`, and the CPU has the
    /// instructions of these lanes.
    unsafe fn widen(to: *mut f32, from: *const u8);

    /// # Safety
    ///
    /// The same the other way round.
    unsafe fn narrow(to: *mut u8, from: *const f32);
}

/// The most that any lanes hold.
const MOST_LANES: usize = 32;

/// # Safety
///
/// The rules of [`Kernel`](super::Kernel) hold for `L::BYTES` bytes, and the CPU has the instructions.
#[inline(always)]
unsafe fn reduce_lanes<L: Lanes, O: Operator<f32>>(to: *mut u8, left: *const u8, right: *const u8) {
    let (mut results, mut rights) = ([0.0; MOST_LANES], [0.0; MOST_LANES]);
    // SAFETY: the caller's promise, and both arrays have room.
    unsafe {
        L::widen(results.as_mut_ptr(), left);
        L::widen(rights.as_mut_ptr(), right);
        for lane in 0..L::BYTES / One::BYTES {
            results[lane] = O::apply(results[lane], rights[lane]);
        }
        L::narrow(to, results.as_ptr());
    }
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
                unsafe { reduce_lanes::<$lanes, O>(to.add(at), left.add(at), right.add(at)) };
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
    unsafe fn widen(to: *mut f32, from: *const u8) {
        // SAFETY: the caller vouches for the bounds, and any bits are a valid `f16`.
        unsafe { to.write(load::<f16, f16>(from).to_f32()) }
    }

    #[inline(always)]
    unsafe fn narrow(to: *mut u8, from: *const f32) {
        // SAFETY: the caller vouches for the bounds.
        unsafe { to.cast::<f16>().write_unaligned(f16::from_f32(from.read())) }
    }
}

/// A cache line of elements, on any CPU. `half` converts them with whatever instructions it finds.
pub(super) struct Portable;

impl Lanes for Portable {
    const BYTES: usize = 64;
    type Narrower = One;

    #[inline(always)]
    unsafe fn widen(to: *mut f32, from: *const u8) {
        // SAFETY: the caller vouches for the bounds, and any bits are a valid `f16`.
        unsafe {
            load::<f16, [f16; MOST_LANES]>(from)
                .convert_to_f32_slice(&mut *to.cast::<[f32; MOST_LANES]>())
        }
    }

    #[inline(always)]
    unsafe fn narrow(to: *mut u8, from: *const f32) {
        let mut narrow = [f16::ZERO; MOST_LANES];
        // SAFETY: the caller vouches for the bounds.
        unsafe {
            narrow.convert_from_f32_slice(&*from.cast::<[f32; MOST_LANES]>());
            to.cast::<[f16; MOST_LANES]>().write_unaligned(narrow);
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::{
        _MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph, _mm512_cvtph_ps,
        _mm512_cvtps_ph,
    };

    use bytemuck::cast;

    use super::{Lanes, One, load};

    macro_rules! lanes {
        ($($(#[$doc:meta])* $name:ident: $count:literal, $widen:ident, $narrow:ident, $next:ty;)*) => {$(
            $(#[$doc])*
            pub(in crate::kernels) struct $name;

            impl Lanes for $name {
                const BYTES: usize = $count * One::BYTES;
                type Narrower = $next;

                #[inline(always)]
                unsafe fn widen(to: *mut f32, from: *const u8) {
                    // SAFETY: the caller vouches for the bounds and the instructions.
                    unsafe {
                        let wide = $widen(cast(load::<u16, [u16; $count]>(from)));
                        to.cast::<[f32; $count]>().write(cast(wide));
                    }
                }

                #[inline(always)]
                unsafe fn narrow(to: *mut u8, from: *const f32) {
                    // SAFETY: the caller vouches for the bounds and the instructions.
                    unsafe {
                        let wide = cast(from.cast::<[f32; $count]>().read());
                        let narrow = $narrow::<_MM_FROUND_TO_NEAREST_INT>(wide);
                        to.cast::<[u16; $count]>().write_unaligned(cast(narrow));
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
