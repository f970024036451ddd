//! How kernels read their operands: where it costs nothing, with volatile loads.
//!
//! Such a kernel may read a peer's memory in place, even if that changes meanwhile.

use bytemuck::Pod;

use super::Basic;

/// Whether an operand of this type's kernels may change while they run. The result is then arbitrary.
pub fn tolerates_change(basic: Basic) -> bool {
    let is_wide = matches!(basic, Basic::I128 | Basic::U128);
    cfg!(target_arch = "x86_64") && basic.size().is_power_of_two() && !is_wide
}

/// Whether the loops over `T` keep their speed if they [`load`] whole vectors. That is so for at least
/// the types that [tolerate change](tolerates_change).
pub(super) const fn suits_vectors<T>() -> bool {
    size_of::<T>().is_power_of_two() && align_of::<T>() <= 8
}

/// Reads a `T` that is made of `Element`s, in one volatile load if it has the size of a register.
///
/// # Safety
/// As for [`std::ptr::read_unaligned`].
#[inline(always)]
pub(super) unsafe fn load<Element, T: Pod>(from: *const u8) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128d, __m128i, __m256d, __m256i, __m512d, __m512i};

        #[repr(C, packed)]
        struct Unaligned<Register>(Register);

        macro_rules! through {
            ($($register:ty),*) => {$(
                if const { size_of::<T>() == size_of::<$register>() } {
                    // SAFETY: the caller's promise, and any bits are a valid `T`.
                    return unsafe {
                        std::mem::transmute_copy(&from.cast::<Unaligned<$register>>().read_volatile())
                    };
                }
            )*};
        }
        // With integer lanes, LLVM makes the min of `f64`s a compare and a blend, at half speed.
        if const { align_of::<Element>() == 8 } {
            through!(__m128d, __m256d, __m512d);
        }
        through!(u8, u16, u32, u64, __m128i, __m256i, __m512i);
    }
    // SAFETY: the caller's promise.
    unsafe { from.cast::<T>().read_unaligned() }
}
