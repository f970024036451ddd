//! Gives the same blocks in the same order one spelling, since the passes and the engine compare
//! regions with `==`.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{Blocks, Buffers, Region};

/// The first spelling of each sequence that is no range, by its buffer's length and its runs. An input
/// and an output that are one buffer in place thus spell their blocks alike.
#[derive(Clone, Default)]
pub(super) struct Spellings(FxHashMap<(usize, Vec<Range<usize>>), Blocks>);

impl Spellings {
    /// That of `region`, whose buffer has `blocks`, and whose runs have been paid for.
    pub fn normal(&mut self, region: Region, blocks: usize, buffers: &Buffers) -> Region {
        if region.is_empty() || (region.blocks.list.is_none() && region.blocks.is_consecutive()) {
            return region;
        }
        let mut runs: Vec<Range<usize>> = Vec::new();
        for run in buffers.runs(&region) {
            match runs.last_mut().filter(|last| last.end == run.start) {
                Some(last) => last.end = run.end,
                None => runs.push(run),
            }
        }
        let is_range = match &runs[..] {
            [head, tail] => head.end == blocks && tail.start == 0 && tail.end <= head.start,
            runs => runs.len() == 1,
        };
        if is_range {
            let whole = Region::new(region.buffer, Blocks::all(blocks));
            return whole.wrapping(runs[0].start, region.len());
        }
        Region::new(region.buffer, *self.0.entry((blocks, runs)).or_insert(region.blocks))
    }
}
