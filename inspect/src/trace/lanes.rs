//! Slices on one track of a viewer must not overlap, so those that do get tracks of their own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Default)]
pub struct Lanes {
    /// With the end of the last slice of each.
    taken: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    /// The first lane that is free for a slice. Slices come in the order of their starts.
    pub fn place(&mut self, start: u64, end: u64) -> usize {
        while let Some(&Reverse((_, lane))) = self.taken.peek().filter(|it| it.0.0 <= start) {
            self.taken.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.count(), |it| it.0);
        self.taken.push(Reverse((end, lane)));
        lane
    }

    pub fn count(&self) -> usize {
        self.taken.len() + self.free.len()
    }
}
