//! Who last wrote each byte of a composition's buffers, and who has read it since.
//!
//! A read waits for the last write, and a write for the reads since then or else for that write. Each such
//! edge orders its two ops on every byte that they share, so chains of them order all conflicts.

use std::collections::BTreeMap;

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
    /// Notes that `who` makes `touch`, and adds those that it conflicts with to `earlier`. Says whether all of
    /// its bytes had been written.
    pub fn record(&mut self, who: Toucher, touch: &Touch, earlier: &mut Vec<Toucher>) -> bool {
        let [start, end] = [touch.bytes.start, touch.bytes.end].map(|at| (touch.buffer, at));
        for key in [start, end] {
            let before = self.0.range(..=key).next_back().map(|(_, uses)| uses.clone());
            self.0.insert(key, before.unwrap_or_default());
        }
        let mut was_written = true;
        for (_, Uses { writer, readers }) in self.0.range_mut(start..end) {
            was_written &= writer.is_some();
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
        was_written
    }
}
