//! Windows: how an op of a composition follows another through the bytes of a buffer that both use.
//!
//! Within one call, ops that stream use the very same region. Those of two calls may share only some
//! bytes, at any place in each, and a step may turn elements into others of another size.

use std::ops::Range;

/// Stands for "none" among the numbers of windows.
pub const NO_WINDOW: u32 = u32::MAX;

/// How an op passes through consecutive bytes of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Track {
    /// The op's cursor when it comes to them, and the offset of the first in the buffer.
    pub position: usize,
    pub offset: usize,
    /// The cursor moves by `stride` for each `unit` bytes of the buffer. Neither is 0.
    pub stride: usize,
    pub unit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub earlier: Track,
    pub later: Track,
    /// The bytes of the buffer that lie on both tracks.
    pub shared: Range<usize>,
    /// Where the later op's last element begins. It stops there until the earlier has finished.
    pub last_element: usize,
}

impl Window {
    /// How far the later op may go when the cursor of the earlier is at `done`.
    pub fn reach(&self, done: usize) -> usize {
        let Self { earlier, later, shared, last_element } = self;
        let passed = done.saturating_sub(earlier.position) / earlier.stride * earlier.unit;
        let front = (earlier.offset + passed).max(shared.start);
        if front >= shared.end {
            return *last_element;
        }
        (later.position + (front - later.offset) / later.unit * later.stride).min(*last_element)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_follows_a_recv_by_whole_elements_and_only_where_they_meet() {
        // The recv brings bytes 10..50, after 100 others. The step turns 2 bytes at a time into 8.
        let earlier = Track { position: 100, offset: 10, stride: 1, unit: 1 };
        let later = Track { position: 0, offset: 0, stride: 8, unit: 2 };
        let window = Window { earlier, later, shared: 10..50, last_element: 792 };
        let reaches = [0, 100, 101, 102, 139, 140, 500].map(|done| window.reach(done));
        assert_eq!(reaches, [40, 40, 40, 48, 192, 792, 792]);
    }
}
