//! What the passes work on: a well-formed schedule as one list of steps.

use super::Flaw;
use super::budget::Budget;
use super::spelling::Spellings;
use crate::{Aliasing, Blocks, Buffer, Buffers, Fences, Placement, Region, Shape, Step};

#[derive(Clone)]
pub(super) struct Draft {
    pub shape: Shape,
    pub placement: Placement,
    pub buffers: Buffers,
    pub entries: Vec<Entry>,
    pub fences: Fences,
    pub spellings: Spellings,
}

/// A step and its round.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub round: u32,
    pub step: Step,
}

impl Draft {
    /// The budget for one pass.
    pub fn budget(&self) -> Budget {
        Budget::for_steps(self.entries.len())
    }

    /// All of the input, or of the output.
    pub fn whole(&self, buffer: Buffer) -> Region {
        let blocks = match buffer {
            Buffer::Input => self.shape.input_blocks(self.buffers.cut),
            _ => self.shape.output_blocks(self.buffers.cut),
        };
        Region::new(buffer, Blocks::all(blocks))
    }

    /// Whether a write to the output may hit any block of the input.
    pub fn output_covers_input(&self) -> bool {
        self.placement == Placement::InPlace
            && self.shape.aliasing() == Some(Aliasing::OutputOverInput)
    }

    pub fn scratch_like(&mut self, mut model: Region, budget: &mut Budget) -> Result<Region, Flaw> {
        if let Buffer::Scratch(index) = model.buffer {
            let sizes = self.buffers.scratch[index as usize];
            match within(sizes, model) {
                Some(sizes) => model = sizes,
                // The sizes will be listed one by one.
                None => budget.keep(sizes.len())?,
            }
        }
        Ok(self.buffers.add_scratch(model))
    }

    /// Inserts each entry before the one that now has its index. Equal indices keep their order.
    pub fn insert(&mut self, mut additions: Vec<(usize, Entry)>) {
        if additions.is_empty() {
            return;
        }
        additions.sort_by_key(|&(before, _)| before);
        let mut merged = Vec::with_capacity(self.entries.len() + additions.len());
        let mut taken = 0;
        for (before, entry) in additions {
            merged.extend_from_slice(&self.entries[taken..before]);
            merged.push(entry);
            taken = before;
        }
        merged.extend_from_slice(&self.entries[taken..]);
        self.entries = merged;
    }
}

/// Every region of a step: those that it reads, then the one that it writes.
pub(super) fn regions(step: &Step) -> impl Iterator<Item = Region> + use<> {
    step.reads().chain(step.writes())
}

/// [`regions`], to be changed.
pub(super) fn regions_mut(step: &mut Step) -> impl Iterator<Item = &mut Region> {
    let regions = match step {
        Step::Send { from: only, .. } | Step::Recv { to: only, .. } => [Some(only), None, None],
        Step::Copy { to, from } => [Some(from), Some(to), None],
        Step::Reduce { to, left, right } => [Some(left), Some(right), Some(to)],
    };
    regions.into_iter().flatten()
}

/// Where `part` of a buffer lies if the whole buffer is laid over `host`. `None` where that would
/// take a new list.
pub(super) fn within(host: Region, part: Region) -> Option<Region> {
    let Blocks { first, len, wrap, list, .. } = part.blocks;
    if list.is_none() && part.blocks.is_consecutive() && first + len <= wrap {
        Some(host.range(first as usize..(first + len) as usize))
    } else if host.is_whole() && (list.is_none() || host.blocks.list.is_none()) {
        Some(Region { blocks: Blocks { list: list.or(host.blocks.list), ..part.blocks }, ..host })
    } else {
        None
    }
}
