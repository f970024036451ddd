//! What a way of copying costs, by its last timings.

use std::time::Duration;

/// The last two, in picoseconds per byte.
#[derive(Clone, Copy, Default)]
pub struct Timings([u32; 2]);

impl Timings {
    pub fn record(&mut self, time: Duration, bytes: usize) {
        let cost = time.as_nanos() as u64 * 1000 / bytes.max(1) as u64;
        self.0 = [cost.clamp(1, u64::from(u32::MAX >> 8)) as u32, self.0[0]];
    }

    /// Interruptions only ever add time, so the lesser of two timings is the truer. It is 0 before the second.
    pub fn cost(self) -> u32 {
        self.0[0].min(self.0[1])
    }
}
