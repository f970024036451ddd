//! Moves the steps off buffers that the host cannot touch, and onto a mirror of each in scratch.
//!
//! A block is copied down just before it is first read, unless it has been written by then, and up just
//! after it is last written. Each copy has the region of the step beside it where it can, so that the
//! two stream. A copy down waits for no message, and no message waits for a copy up.

use std::ops::Range;

use super::Flaw;
use super::draft::{Draft, Entry, regions, regions_mut};
use crate::{Buffer, Buffers, Region, Step};

/// This pass keeps a flag for each block.
const MOST_BLOCKS: usize = 1 << 26;

pub(super) fn through_mirror(draft: &mut Draft, buffer: Buffer) -> Result<(), Flaw> {
    let is_staged = move |region: &Region| region.buffer == buffer && !region.is_empty();
    if !draft.entries.iter().flat_map(|entry| regions(&entry.step)).any(|it| is_staged(&it)) {
        return Ok(());
    }
    let whole = draft.whole(buffer);
    let blocks = whole.len();
    if blocks > MOST_BLOCKS {
        return Err(Flaw::TooIntricate);
    }
    let mirror = draft.buffers.add_scratch(whole).buffer;
    let mirrored = |region: Region| Region { buffer: mirror, ..region };

    // Before the same step, the copy up of the one before comes first.
    let (mut copies, mut is_final) = (Vec::new(), vec![false; blocks]);
    // The round and the place of its last reduce. A copy among its reduces would keep them from folding.
    let mut last_reduce = None;
    for (index, entry) in draft.entries.iter().enumerate().rev() {
        let mut after = index;
        if matches!(entry.step, Step::Reduce { .. }) {
            last_reduce = last_reduce.filter(|it: &(u32, usize)| it.0 == entry.round);
            after = last_reduce.get_or_insert((entry.round, index)).1;
        }
        for written in entry.step.writes().into_iter().filter(is_staged) {
            for to in claim(&mut is_final, written, &draft.buffers) {
                let step = Step::Copy { to, from: mirrored(to) };
                copies.push((after + 1, Entry { step, ..*entry }));
            }
        }
    }
    let mut is_mirrored = vec![false; blocks];
    for (index, entry) in draft.entries.iter().enumerate() {
        for read in entry.step.reads().filter(is_staged) {
            for from in claim(&mut is_mirrored, read, &draft.buffers) {
                let step = Step::Copy { to: mirrored(from), from };
                copies.push((index, Entry { step, ..*entry }));
            }
        }
        for written in entry.step.writes().into_iter().filter(is_staged) {
            claim(&mut is_mirrored, written, &draft.buffers);
        }
    }
    let operands = draft.entries.iter_mut().flat_map(|entry| regions_mut(&mut entry.step));
    operands.filter(|it| is_staged(it)).for_each(|it| *it = mirrored(*it));
    draft.insert(copies);
    Ok(())
}

/// Marks the blocks of `region`, and gives the longest parts of it that were not marked before.
fn claim(is_marked: &mut [bool], region: Region, buffers: &Buffers) -> Vec<Region> {
    let mut parts: Vec<Range<usize>> = Vec::new();
    for (position, block) in buffers.runs(&region).flatten().enumerate() {
        if !std::mem::replace(&mut is_marked[block], true) {
            match parts.last_mut().filter(|last| last.end == position) {
                Some(last) => last.end += 1,
                None => parts.push(position..position + 1),
            }
        }
    }
    parts.into_iter().map(|positions| region.range(positions)).collect()
}
