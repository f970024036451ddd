//! Copying payloads, where the C library's way is not the fastest.

/// Like [`std::ptr::copy`], but quicker for one or two words, and for long stretches on AMD's cores.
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

/// glibc may copy long stretches with `rep movsb`. On AMD's cores, that runs at down to half the speed
/// of vectors when the bytes come from another core or from memory.
#[cfg(target_arch = "x86_64")]
mod long {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    use std::sync::atomic::{Ordering, compiler_fence};

    pub const LEAST_BYTES: usize = 2048;

    /// From here on it pays to copy four parts side by side, which keeps more lines on their way.
    const LEAST_PARTED_BYTES: usize = 16 << 10;

    const LINE_BYTES: usize = 64;
    const FETCH_AHEAD_BYTES: usize = 2048;

    /// # Safety
    /// As for [`std::ptr::copy`], of at least [`LEAST_BYTES`].
    #[inline(never)]
    pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
        // Only AMD has SSE4a.
        let is_faster = is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("avx");
        // SAFETY: the caller's promise, and the checks here.
        unsafe {
            if !is_faster || to.addr().abs_diff(from.addr()) < len {
                to.copy_from(from, len);
            } else if len < LEAST_PARTED_BYTES {
                in_parts::<1>(to, from, len);
            } else {
                in_parts::<4>(to, from, len);
            }
        }
    }

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], of at least `PARTS` lines, and AVX is available.
    #[target_feature(enable = "avx")]
    unsafe fn in_parts<const PARTS: usize>(to: *mut u8, from: *const u8, len: usize) {
        let head = to.addr().wrapping_neg() % LINE_BYTES;
        let part_bytes = (len - head) / (PARTS * LINE_BYTES) * LINE_BYTES;
        // SAFETY: the parts lie within `len`, as do the stretches that cover what is before and
        // after them. A prefetch may have any address.
        unsafe {
            to.copy_from_nonoverlapping(from, LINE_BYTES);
            for done in (0..part_bytes).step_by(LINE_BYTES) {
                // What lies further may be a line that another core is about to write.
                let ahead = (done + FETCH_AHEAD_BYTES).min(part_bytes - LINE_BYTES);
                for part in 0..PARTS {
                    let start = head + part * part_bytes;
                    _mm_prefetch(from.add(start + ahead).cast(), _MM_HINT_T1);
                    to.add(start + done)
                        .copy_from_nonoverlapping(from.add(start + done), LINE_BYTES);
                }
                // Emits nothing, but stops LLVM from making a `memcpy` of the loop.
                compiler_fence(Ordering::SeqCst);
            }
            let tail = len - PARTS * LINE_BYTES;
            to.add(tail).copy_from_nonoverlapping(from.add(tail), PARTS * LINE_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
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
            }
        }
    }
}
