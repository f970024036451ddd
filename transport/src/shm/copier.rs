//! Copies payloads into a ring, through the cache or past it, whichever is faster right now.
//!
//! Between cores that share a cache, ordinary stores win. Between cores that do not, each store must
//! first take its line from the reader, and stores that go straight to memory can be several times
//! faster. Nothing reliable says which case holds: a hypervisor hides it, and moves cores about. So
//! the copier times a few of its copies, and now and then tries the way that it is not using.

use std::time::Instant;

/// Below this, a copy is too short to time, and the fence after streaming costs more than it saves.
pub const LEAST_BYTES: usize = 1024;

/// Of this many copies, one is timed in the way that is in use and one in the other.
const PERIOD: u32 = 128;

const CACHED: usize = 0;
const STREAMED: usize = 1;

/// Chooses how to copy for one reader.
#[derive(Default)]
pub struct Copier {
    /// For short and for long copies, since streaming has a fixed cost.
    trials: [Trials; 2],
}

#[derive(Default)]
struct Trials {
    copies: u32,
    way: usize,
    /// For each way, the last two timings in picoseconds per byte.
    costs: [[u32; 2]; 2],
}

impl Trials {
    fn record(&mut self, way: usize, cost: u32) {
        self.costs[way] = [cost, self.costs[way][0]];
        // Interruptions only ever add time, so the lesser of two timings is the truer.
        let [cached, streamed] = self.costs.map(|[last, before]| u64::from(last.min(before)));
        // Streaming also makes the reader go to memory, so it must win clearly.
        self.way = if 2 * cached > 3 * streamed { STREAMED } else { CACHED };
    }
}

impl Copier {
    /// Copies at least [`LEAST_BYTES`]. As many at `awaiting`, which are to be read next, may be fetched
    /// meanwhile: the way out of a core and the way in are separate.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], and `to` starts a cache line.
    #[inline(never)]
    pub unsafe fn copy(
        &mut self,
        to: *mut u8,
        from: *const u8,
        len: usize,
        awaiting: Option<*const u8>,
    ) {
        let trials = &mut self.trials[usize::from(len >= 4 * LEAST_BYTES)];
        trials.copies = (trials.copies + 1) % PERIOD;
        let way = if trials.copies == PERIOD / 2 { 1 - trials.way } else { trials.way };
        let began = trials.copies.is_multiple_of(PERIOD / 2).then(settled_now);
        let awaiting = awaiting.filter(|_| began.is_none()).unwrap_or(from);
        // SAFETY: the caller's promise.
        unsafe {
            match way {
                STREAMED if streaming::is_available() => streaming::copy(to, from, len, awaiting),
                _ => to.copy_from_nonoverlapping(from, len),
            }
        }
        if let Some(began) = began {
            let picoseconds = (settled_now() - began).as_nanos() as u64 * 1000;
            trials.record(way, (picoseconds / len as u64).try_into().unwrap_or(u32::MAX));
        }
    }
}

/// The time at which all stores so far have left the core.
fn settled_now() -> Instant {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    Instant::now()
}

#[cfg(target_arch = "x86_64")]
mod streaming {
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
mod streaming {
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
    use super::*;

    #[test]
    fn both_ways_copy_every_byte_and_no_more() {
        #[repr(align(64))]
        struct Room([u8; 8192]);
        let from: Vec<u8> = (0..8000).map(|i| (i % 251) as u8).collect();
        let mut copier = Copier::default();
        for len in (0..2 * PERIOD as usize).flat_map(|i| [LEAST_BYTES + i, 5000 + i]) {
            let mut room = Room([255; 8192]);
            // SAFETY: both have room for `len` bytes.
            unsafe {
                copier.copy(room.0.as_mut_ptr(), from[3..].as_ptr(), len, Some(std::ptr::null()))
            };
            assert_eq!(room.0[..len], from[3..][..len]);
            assert!(room.0[len..].iter().all(|&byte| byte == 255));
        }
    }

    #[test]
    fn one_slow_copy_does_not_change_the_way_but_two_do() {
        let mut trials = Trials { costs: [[30; 2], [70; 2]], ..Trials::default() };
        trials.record(CACHED, 600);
        assert_eq!(trials.way, CACHED);
        trials.record(CACHED, 600);
        assert_eq!(trials.way, STREAMED);
        trials.record(CACHED, 30);
        assert_eq!(trials.way, CACHED);
    }
}
