//! The innermost loops, which move runs.
//!
//! A short run is one move of a fixed size, or two that overlap in its middle, so it costs no call
//! and touches no byte outside itself.
//!
//! Every function here has one contract: each run that it is given is valid on both sides, for
//! reading or writing as the direction needs, and the two sides do not overlap.

use std::mem::MaybeUninit;
use std::ptr;

/// How far ahead runs of about a cache line are prefetched. Measured, the processor keeps up with
/// shorter and longer runs by itself.
const RUNS_AHEAD: usize = 24;

/// Which way bytes move.
pub(super) trait Direction {
    const PACKS: bool;

    /// # Safety
    ///
    /// The module's contract.
    #[inline(always)]
    unsafe fn copy(len: usize, laid: *mut u8, packed: *mut u8) {
        let (to, from) = if Self::PACKS { (packed, laid) } else { (laid, packed) };
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from, to, len) }
    }
}

pub(super) struct Pack;
pub(super) struct Unpack;

impl Direction for Pack {
    const PACKS: bool = true;
}

impl Direction for Unpack {
    const PACKS: bool = false;
}

/// Bytes from one copy to the next, on each side.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub laid: isize,
    pub packed: usize,
}

impl Steps {
    #[inline(always)]
    pub fn take(self, times: usize, laid: *mut u8, packed: *mut u8) -> (*mut u8, *mut u8) {
        let laid = laid.wrapping_offset(self.laid.wrapping_mul(times as isize));
        (laid, packed.wrapping_add(self.packed.wrapping_mul(times)))
    }
}

/// Moves one run.
///
/// # Safety
///
/// The module's contract.
#[inline(always)]
pub(super) unsafe fn one<D: Direction>(len: usize, laid: *mut u8, packed: *mut u8) {
    // SAFETY: the caller's promise, and each length is in the range that its arm needs.
    unsafe {
        match len {
            8..=16 => ends::<D, 8>(len, laid, packed),
            4..8 => ends::<D, 4>(len, laid, packed),
            17..=32 => ends::<D, 16>(len, laid, packed),
            _ => any::<D>(len, laid, packed),
        }
    }
}

/// Moves `count` runs of `len` bytes, `steps` apart.
///
/// # Safety
///
/// The module's contract.
pub(super) unsafe fn many<D: Direction>(
    len: usize,
    count: usize,
    steps: Steps,
    laid: *mut u8,
    packed: *mut u8,
) {
    macro_rules! each {
        ($copy:expr, $len:expr $(, $ahead:expr)?) => {
            unrolled(count, steps, laid, packed, |laid, packed| {
                $(prefetch(steps.take($ahead, laid, packed).0);)?
                // SAFETY: the caller's promise, and each length is in the range that its arm needs.
                unsafe { $copy($len, laid, packed) }
            })
        };
    }
    match len {
        1 => each!(D::copy, 1),
        2 => each!(D::copy, 2),
        3 => each!(D::copy, 3),
        4 => each!(D::copy, 4),
        5..8 => each!(ends::<D, 4>, len),
        // SAFETY: the caller's promise, and the packed runs are adjacent.
        8 if steps.packed == 8 => unsafe { words::<D>(count, steps.laid, laid, packed) },
        8 => each!(D::copy, 8),
        9..16 => each!(ends::<D, 8>, len),
        16 => each!(D::copy, 16),
        17..=32 => each!(ends::<D, 16>, len),
        33..=64 => each!(ends::<D, 32>, len, RUNS_AHEAD),
        65..=128 => each!(ends::<D, 64>, len, RUNS_AHEAD),
        _ => each!(any::<D>, len),
    }
}

/// Moves a run that may be long.
#[inline(always)]
unsafe fn any<D: Direction>(len: usize, laid: *mut u8, packed: *mut u8) {
    let (to, from) = if D::PACKS { (packed, laid) } else { (laid, packed) };
    // SAFETY: the module's contract.
    unsafe { rondel_transport::copy(to, from, len) }
}

/// Moves runs of 8 bytes that are adjacent when packed, so that two share one access to that side.
#[inline(always)]
unsafe fn words<D: Direction>(count: usize, stride: isize, laid: *mut u8, packed: *mut u8) {
    let steps = Steps { laid: stride.wrapping_mul(2), packed: 16 };
    unrolled(count / 2, steps, laid, packed, |laid, packed| {
        let mut pair = MaybeUninit::<[u64; 2]>::uninit();
        let pair = pair.as_mut_ptr().cast::<u8>();
        // SAFETY: these are two of the caller's runs, and `pair` holds both.
        unsafe {
            if !D::PACKS {
                D::copy(16, pair, packed);
            }
            D::copy(8, laid, pair);
            D::copy(8, laid.wrapping_offset(stride), pair.add(8));
            if D::PACKS {
                D::copy(16, pair, packed);
            }
        }
    });
    if count % 2 == 1 {
        let (laid, packed) = steps.take(count / 2, laid, packed);
        // SAFETY: this is the caller's last run.
        unsafe { D::copy(8, laid, packed) }
    }
}

#[inline(always)]
fn unrolled(
    count: usize,
    steps: Steps,
    mut laid: *mut u8,
    mut packed: *mut u8,
    copy: impl Fn(*mut u8, *mut u8),
) {
    let mut next = || {
        copy(laid, packed);
        (laid, packed) = steps.take(1, laid, packed);
    };
    for _ in 0..count / 4 {
        next();
        next();
        next();
        next();
    }
    for _ in 0..count % 4 {
        next();
    }
}

/// Moves a run of `N` to `2 * N` bytes.
#[inline(always)]
unsafe fn ends<D: Direction, const N: usize>(len: usize, laid: *mut u8, packed: *mut u8) {
    // SAFETY: both moves lie within the run, since it has at least `N` bytes.
    unsafe {
        D::copy(N, laid, packed);
        D::copy(N, laid.add(len - N), packed.add(len - N));
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that accepts any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}
