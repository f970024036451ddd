//! Copying payloads, where the C library's way is not the fastest.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static SHARES_CORES: AtomicBool = AtomicBool::new(false);

/// Ranks that share cores find their buffers out of the near caches. The C library's way is then the
/// faster, since it does not read the lines that it overwrites.
pub(crate) fn set_shares_cores(shares_cores: bool) {
    SHARES_CORES.store(shares_cores, Relaxed);
}

/// Like [`std::ptr::copy`], but quicker for one or two words, and for long stretches on AMD's older cores.
///
/// # Safety
/// As there.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    type Word = std::mem::MaybeUninit<u64>;
    // SAFETY: the caller's promise. Both words lie within `len`, and are read before either is
    // written.
    unsafe {
        match len {
            0 => {}
            8..=16 => {
                let words = [0, len - 8].map(|at| from.add(at).cast::<Word>().read_unaligned());
                to.cast::<Word>().write_unaligned(words[0]);
                to.add(len - 8).cast::<Word>().write_unaligned(words[1]);
            }
            #[cfg(target_arch = "x86_64")]
            long::LEAST_BYTES.. => long::copy(to, from, len),
            _ => to.copy_from(from, len),
        }
    }
}

/// Copies straight to memory, for bytes that would leave the cache before they are read. That saves
/// reading each line before it is overwritten.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy_past_cache(to: *mut u8, from: *const u8, len: usize) {
    let head = to.addr().wrapping_neg() % 64;
    // SAFETY: the caller's promise, and the checks here.
    unsafe {
        if len < head + 64 || !streaming::is_available() {
            return copy(to, from, len);
        }
        copy(to, from, head);
        streaming::copy(to.add(head), from.add(head), len - head, from.wrapping_add(head + 1024));
    }
}

/// Copies bytes that another process may be changing, with volatile loads. The copy may then hold
/// anything, but stays as it is.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], but for those changes.
pub unsafe fn copy_changing(to: *mut u8, from: *const u8, len: usize) {
    let in_words = len - len % size_of::<u64>();
    // SAFETY: the caller's promise, and the checks here.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len >= long::LEAST_BYTES && is_x86_feature_detected!("avx") {
            return long::with_vectors(to, from, len);
        }
        copy_volatile::<u64>(to, from, in_words);
        copy_volatile::<u8>(to.add(in_words), from.add(in_words), len - in_words);
    }
}

/// # Safety
/// As for [`copy_changing`], of whole `Word`s.
#[inline(always)]
unsafe fn copy_volatile<Word: Copy>(to: *mut u8, from: *const u8, len: usize) {
    #[repr(C, packed)]
    struct Unaligned<Word: Copy>(std::mem::MaybeUninit<Word>);

    let (to, from) = (to.cast::<Unaligned<Word>>(), from.cast::<Unaligned<Word>>());
    for word in 0..len / size_of::<Word>() {
        // SAFETY: the caller's promise.
        unsafe { to.add(word).write(from.add(word).read_volatile()) };
    }
}

/// glibc may copy long stretches with `rep movsb`. On AMD's cores before Zen 5, that runs at down to half
/// the speed of vectors when the bytes come from another core or from memory.
#[cfg(target_arch = "x86_64")]
mod long {
    use std::arch::x86_64::{__m512i as Line, _MM_HINT_T1, _mm_prefetch};

    use super::{Relaxed, SHARES_CORES, copy_volatile};

    pub const LEAST_BYTES: usize = 2048;

    /// From here on it pays to copy four parts side by side, which keeps more lines on their way.
    const LEAST_PARTED_BYTES: usize = 16 << 10;

    const LINE_BYTES: usize = size_of::<Line>();
    const FETCH_AHEAD_BYTES: usize = 2048;

    /// Only AMD has SSE4a.
    fn is_amd() -> bool {
        is_x86_feature_detected!("sse4a")
    }

    /// From Zen 5 on, which is AMD's first core with AVX-VNNI, a plain pass is the fastest. Parts and
    /// prefetches get in the way of the core's own fetching.
    fn fetches_ahead_by_itself() -> bool {
        is_amd() && is_x86_feature_detected!("avxvnni")
    }

    /// # Safety
    /// As for [`std::ptr::copy`], of at least [`LEAST_BYTES`].
    #[inline(never)]
    pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
        let is_faster = !SHARES_CORES.load(Relaxed)
            && is_amd()
            && !fetches_ahead_by_itself()
            && is_x86_feature_detected!("avx");
        // SAFETY: the caller's promise, and the checks here.
        unsafe {
            if !is_faster || to.addr().abs_diff(from.addr()) < len {
                to.copy_from(from, len);
            } else {
                with_vectors(to, from, len);
            }
        }
    }

    /// # Safety
    /// As for [`copy_changing`](super::copy_changing), of at least [`LEAST_BYTES`], with AVX.
    #[inline]
    pub unsafe fn with_vectors(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if fetches_ahead_by_itself() {
                in_parts::<1, false>(to, from, len);
            } else if len < LEAST_PARTED_BYTES {
                in_parts::<1, true>(to, from, len);
            } else {
                in_parts::<4, true>(to, from, len);
            }
        }
    }

    /// Volatile loads also stop LLVM from making a `memcpy` of the loop.
    ///
    /// # Safety
    /// As for [`with_vectors`].
    #[target_feature(enable = "avx")]
    pub unsafe fn in_parts<const PARTS: usize, const FETCHES: bool>(
        to: *mut u8,
        from: *const u8,
        len: usize,
    ) {
        let head = to.addr().wrapping_neg() % LINE_BYTES;
        let part_bytes = (len - head) / (PARTS * LINE_BYTES) * LINE_BYTES;
        // SAFETY: the parts lie within `len`, as do the stretches that cover what is before and
        // after them. A prefetch may have any address.
        unsafe {
            copy_volatile::<Line>(to, from, LINE_BYTES);
            for done in (0..part_bytes).step_by(LINE_BYTES) {
                // What lies further may be a line that another core is about to write.
                let ahead = (done + FETCH_AHEAD_BYTES).min(part_bytes - LINE_BYTES);
                for part in 0..PARTS {
                    let start = head + part * part_bytes;
                    if FETCHES {
                        _mm_prefetch(from.add(start + ahead).cast(), _MM_HINT_T1);
                    }
                    let at = start + done;
                    copy_volatile::<Line>(to.add(at), from.add(at), LINE_BYTES);
                }
            }
            let tail = len - PARTS * LINE_BYTES;
            copy_volatile::<Line>(to.add(tail), from.add(tail), PARTS * LINE_BYTES);
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod streaming {
    use std::arch::asm;

    #[inline]
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx")
    }

    /// In assembly, because a payload may have padding, which Rust must not load into a vector.
    ///
    /// # Safety
    /// As for a copy of at least 64 bytes to the start of a cache line, and AVX is available.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize, to_fetch: *const u8) {
        let whole = len & !63;
        // SAFETY: the caller's promise. The fence orders the stores before the frame's turn.
        unsafe {
            asm!(
                "2:",
                "prefetcht0 [{to_fetch} + {at}]",
                "vmovdqu ymm0, [{from} + {at}]",
                "vmovdqu ymm1, [{from} + {at} + 32]",
                "vmovntdq [{to} + {at}], ymm0",
                "vmovntdq [{to} + {at} + 32], ymm1",
                "add {at}, 64",
                "cmp {at}, {whole}",
                "jb 2b",
                "sfence",
                "vzeroupper",
                from = in(reg) from,
                to = in(reg) to,
                to_fetch = in(reg) to_fetch,
                whole = in(reg) whole,
                at = inout(reg) 0usize => _,
                out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _,
                out("ymm4") _, out("ymm5") _, out("ymm6") _, out("ymm7") _,
                out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _,
                out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
                options(nostack),
            );
            crate::copy(to.add(whole), from.add(whole), len - whole);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) mod streaming {
    /// # Safety
    /// As for a copy.
    pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize, _to_fetch: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { crate::copy(to, from, len) }
    }

    pub fn is_available() -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    type Way = unsafe fn(*mut u8, *const u8, usize);

    /// These include the ways that only other processors choose.
    fn ways_between_buffers(len: usize) -> Vec<(&'static str, Way)> {
        let ways = [
            (0, "that change", super::copy_changing as Way),
            (0, "past the cache", super::copy_past_cache),
            #[cfg(target_arch = "x86_64")]
            (super::long::LEAST_BYTES, "in a plain pass", super::long::in_parts::<1, false>),
            #[cfg(target_arch = "x86_64")]
            (super::long::LEAST_BYTES, "in one part", super::long::in_parts::<1, true>),
            #[cfg(target_arch = "x86_64")]
            (super::long::LEAST_BYTES, "in four parts", super::long::in_parts::<4, true>),
        ];
        let fits = |least| least == 0 || (len >= least && super::streaming::is_available());
        ways.into_iter().filter(|it| fits(it.0)).map(|it| (it.1, it.2)).collect()
    }

    #[test]
    fn any_stretch_is_copied_whole_and_alone_also_onto_itself() {
        const ROOM: usize = 1 << 16;
        let mut random = fastrand::Rng::with_seed(1);
        let before: Vec<u8> = (0..ROOM).map(|_| random.u8(..)).collect();
        for len in (0..40).chain(2000..2200).chain(16_350..16_700) {
            for _ in 0..8 {
                let [to, from] = [(); 2].map(|()| random.usize(..=ROOM - len));
                let (mut expected, mut copied) = (before.clone(), before.clone());
                expected.copy_within(from..from + len, to);
                let start = copied.as_mut_ptr();
                // SAFETY: both stretches lie within the vector.
                unsafe { super::copy(start.add(to), start.add(from), len) };
                assert!(copied == expected, "{len} bytes from {from} to {to}");

                for (name, way) in ways_between_buffers(len) {
                    copied.clone_from(&before);
                    // SAFETY: each stretch lies within a vector of its own, and the way takes that length.
                    unsafe { way(copied.as_mut_ptr().add(to), before.as_ptr().add(from), len) };
                    assert!(copied == expected, "{len} bytes {name} from {from} to {to}");
                }
            }
        }
    }
}
