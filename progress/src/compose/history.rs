//! Who last wrote each byte of a composition's buffers, and who has read it since.
//!
//! A read waits for the last write, and a write for the reads since then or else for that write. Each such
//! edge orders its two ops on every byte that they share, so chains of them order all conflicts.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::buffers::Touch;

/// An op, and the number of one of its touches.
pub type Toucher = (u32, usize);

#[derive(Clone, Default)]
struct Uses {
    writer: Option<Toucher>,
    readers: SmallVec<[Toucher; 2]>,
}

/// Each entry holds from its buffer and offset up to the next.
#[derive(Default)]
pub struct History(BTreeMap<(usize, usize), Uses>);

impl History {
    /// Notes that `who` makes `touch`, and adds those that it conflicts with to `earlier`.
    pub fn record(&mut self, who: Toucher, touch: &Touch, earlier: &mut Vec<Toucher>) {
        let [start, end] = [touch.bytes.start, touch.bytes.end].map(|at| (touch.buffer, at));
        for key in [start, end] {
            let before = self.0.range(..=key).next_back().map(|(_, uses)| uses.clone());
            self.0.insert(key, before.unwrap_or_default());
        }
        for (_, Uses { writer, readers }) in self.0.range_mut(start..end) {
            if touch.is_write && !readers.is_empty() {
                earlier.extend(readers.iter());
            } else {
                earlier.extend(*writer);
                readers.push(who);
            }
        }
        if touch.is_write {
            while let Some((&key, _)) = self.0.range(start..end).next() {
                self.0.remove(&key);
            }
            self.0.insert(start, Uses { writer: Some(who), readers: SmallVec::new() });
        }
    }

    /// The runs of `touch` that nothing has written, counted from its first byte.
    pub fn unwritten(&self, Touch { buffer, bytes, .. }: &Touch) -> Vec<Range<usize>> {
        let [start, end] = [bytes.start, bytes.end].map(|at| (*buffer, at));
        let before = self.0.range(..start).next_back().and_then(|(_, uses)| uses.writer);
        let changes = self.0.range(start..end).map(|(key, uses)| (key.1, uses.writer));
        let changes = [(bytes.start, before)].into_iter().chain(changes).chain([(bytes.end, None)]);
        let runs = Vec::from_iter(changes.map(|(at, writer)| (at - bytes.start, writer)));
        let blank = runs.windows(2).filter(|run| run[0].1.is_none() && run[0].0 < run[1].0);
        blank.map(|run| run[0].0..run[1].0).collect()
    }
}
