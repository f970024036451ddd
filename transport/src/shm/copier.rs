//! Copies payloads into an outbox, through the cache or past it, whichever is faster right now.
//!
//! Between cores that share a cache, ordinary stores win. Between cores that do not, each store must
//! first take its line from the reader, and stores that go straight to memory can be several times
//! faster. Nothing reliable says which case holds: a hypervisor hides it, and moves cores about. So
//! the copier times a few of its copies, and now and then tries the way that it is not using.

use std::time::{Duration, Instant};

use super::timings::Timings;
use crate::copying::streaming;

/// Below this, a copy is too short to time, and the fence after streaming costs more than it saves.
pub const LEAST_BYTES: usize = 1024;

/// Of this many copies, one is timed in the way that is in use and one in the other.
const PERIOD: u8 = 128;

const CACHED: u8 = 0;
const STREAMED: u8 = 1;

/// Chooses how to copy for one reader.
#[derive(Default)]
pub struct Copier {
    /// For short and for long copies, since streaming has a fixed cost.
    trials: [Trials; 2],
}

#[derive(Default)]
struct Trials {
    copies: u8,
    way: u8,
    ways: [Timings; 2],
}

impl Trials {
    fn record(&mut self, way: u8, time: Duration, bytes: usize) {
        self.ways[usize::from(way)].record(time, bytes);
        let [cached, streamed] = self.ways.map(Timings::cost);
        // Streaming also makes the reader go to memory, so it must win clearly.
        self.way = if streamed > 0 && 2 * cached > 3 * streamed { STREAMED } else { CACHED };
    }
}

impl Copier {
    /// That of a long copy in the way that is in use, or 0 if it is not yet known.
    pub fn cost(&self) -> u32 {
        let Trials { ways, way, .. } = &self.trials[1];
        ways[usize::from(*way)].cost()
    }

    /// Copies at least [`LEAST_BYTES`]. As many at `awaiting`, which are to be read next, may be fetched
    /// meanwhile: the way out of a core and the way in are separate. Unless it `may_stream`, it goes through
    /// the cache.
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
        may_stream: bool,
    ) {
        let trials = &mut self.trials[usize::from(len >= 4 * LEAST_BYTES)];
        trials.copies = (trials.copies + 1) % PERIOD;
        let way = if trials.copies == PERIOD / 2 { 1 - trials.way } else { trials.way };
        let way = if may_stream { way } else { CACHED };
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
            trials.record(way, settled_now() - began, len);
        }
    }
}

/// The time at which all stores so far have left the core.
fn settled_now() -> Instant {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    Instant::now()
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
                copier.copy(
                    room.0.as_mut_ptr(),
                    from[3..].as_ptr(),
                    len,
                    Some(std::ptr::null()),
                    true,
                )
            };
            assert_eq!(room.0[..len], from[3..][..len]);
            assert!(room.0[len..].iter().all(|&byte| byte == 255));
        }
    }

    #[test]
    fn a_copier_that_may_not_stream_knows_its_cost() {
        #[repr(align(64))]
        struct Room([u8; 8192]);
        let (mut copier, mut room, from) = (Copier::default(), Room([0; 8192]), [1; 8192]);
        for _ in 0..PERIOD {
            // SAFETY: both have that many bytes.
            unsafe { copier.copy(room.0.as_mut_ptr(), from.as_ptr(), from.len(), None, false) };
        }
        assert_ne!(copier.cost(), 0);
    }

    #[test]
    fn one_slow_copy_does_not_change_the_way_but_two_do() {
        let mut trials = Trials::default();
        let mut way_after = |way, cost| {
            trials.record(way, Duration::from_nanos(cost), 1000);
            trials.way
        };
        for (way, cost) in [(CACHED, 30), (STREAMED, 70)].repeat(2) {
            way_after(way, cost);
        }
        assert_eq!([600, 600, 30].map(|cost| way_after(CACHED, cost)), [CACHED, STREAMED, CACHED]);
    }
}
