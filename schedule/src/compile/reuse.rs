//! Lets scratch buffers share memory, and drops those that no step uses.
//!
//! The edges that sharing adds run from an earlier round to a later one, so they cannot deadlock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::draft::{Draft, regions, regions_mut};
use crate::{Blocks, Buffer, Region, SharedSize};

/// A buffer rests for a round between uses, so that the next round's recv can be open early.
const ROUNDS_APART: u32 = 2;

pub(super) fn reuse_scratch(draft: &mut Draft) {
    let models = std::mem::take(&mut draft.buffers.scratch);
    let mut last_round = vec![0; models.len()];
    for entry in &draft.entries {
        for region in regions(&entry.step) {
            if let Buffer::Scratch(index) = region.buffer {
                last_round[index as usize] = entry.round;
            }
        }
    }

    let (shared_size, cut) = (draft.shape.collective.shared_size(), draft.buffers.cut as u32);
    let kept = &mut draft.buffers.scratch;
    let mut renamed = vec![None; models.len()];
    // For each set of sizes, its kept buffers by the round of their last use.
    let mut pools = FxHashMap::<Region, BinaryHeap<Reverse<(u32, u32)>>>::default();
    for entry in &mut draft.entries {
        for region in regions_mut(&mut entry.step) {
            let Buffer::Scratch(old) = region.buffer else { continue };
            let new = renamed[old as usize].get_or_insert_with(|| {
                let model = models[old as usize];
                let pool = pools.entry(sizes_of(model, shared_size, cut)).or_default();
                let new = match pool.peek() {
                    Some(&Reverse((last, rested))) if last + ROUNDS_APART <= entry.round => {
                        pool.pop();
                        rested
                    }
                    _ => {
                        kept.push(model);
                        kept.len() as u32 - 1
                    }
                };
                pool.push(Reverse((last_round[old as usize], new)));
                new
            });
            region.buffer = Buffer::Scratch(*new);
        }
    }
}

/// A key that two models share only if their blocks have the same sizes, for every count.
fn sizes_of(model: Region, shared_size: SharedSize, cut: u32) -> Region {
    match shared_size {
        // A vector's input and output are cut alike.
        SharedSize::Vector => Region { buffer: Buffer::Output, ..model },
        SharedSize::Block if cut == 1 => Region { blocks: Blocks::all(model.len()), ..model },
        // A chunk's size depends on its place in its block.
        SharedSize::Block if model.blocks.list.is_none() => {
            Region { blocks: Blocks { first: model.blocks.first % cut, ..model.blocks }, ..model }
        }
        SharedSize::Block | SharedSize::Counts | SharedSize::Nothing => model,
    }
}
