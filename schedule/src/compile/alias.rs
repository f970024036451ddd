//! Rewrites a schedule for two buffers into one for a single buffer.
//!
//! A read of the input must still see what the caller passed, so a region of it is saved to scratch
//! before it is first overwritten, if and only if it is read afterwards.

use rustc_hash::FxHashMap;

use super::block_map::{BlockMap, Runs, overlap_askew};
use super::draft::{Draft, Entry, regions, regions_mut};
use super::{Flaw, copies, dependencies, divert, fuse};
use crate::{Aliasing, Blocks, Buffer, Region, Step};

pub(super) fn share_one_buffer(draft: &mut Draft) -> Result<(), Flaw> {
    let whole = |buffer, blocks| Region { buffer, blocks: Blocks::all(blocks) };
    let input = whole(Buffer::Input, draft.shape.input_blocks(draft.buffers.cut));
    let output = whole(Buffer::Output, draft.shape.output_blocks(draft.buffers.cut));
    let nesting = match draft.shape.aliasing().expect("the check refuses other in-place calls") {
        Aliasing::InputInOutput { first } => Nesting { inner: input, outer: output, first },
        Aliasing::OutputInInput { first } => Nesting { inner: output, outer: input, first },
        Aliasing::OutputOverInput => {
            write_output_last(draft, output);
            return Ok(());
        }
    };

    let mut stale = stale_reads(draft, &nesting)?;
    if divert_early_overwriters(draft, &stale)? {
        stale = stale_reads(draft, &nesting)?;
    }
    save(draft, &stale);
    let operands = draft.entries.iter_mut().flat_map(|entry| regions_mut(&mut entry.step));
    for region in operands.chain(&mut draft.buffers.scratch) {
        *region = nesting.locate(*region);
    }
    copies::drop_idle_steps(draft);
    Ok(())
}

/// One buffer inside the other. It has the same blocks, or else a single one.
struct Nesting {
    inner: Region,
    outer: Region,
    first: usize,
}

impl Nesting {
    fn locate(&self, region: Region) -> Region {
        if region.buffer != self.inner.buffer {
            region
        } else if self.inner.len() == self.outer.len() {
            Region { buffer: self.outer.buffer, ..region }
        } else {
            self.outer.range(self.first..self.first + region.len())
        }
    }
}

/// A read of input blocks that are gone by then, or that the reader itself overwrites out of step.
struct StaleRead {
    reader: usize,
    region: Region,
    /// The first step to overwrite any of the region.
    overwriter: usize,
}

fn stale_reads(draft: &Draft, nesting: &Nesting) -> Result<Vec<StaleRead>, Flaw> {
    let (buffers, budget) = (&draft.buffers, &mut draft.budget());
    let mut first_writers = BlockMap::<Option<usize>>::default();
    let mut stale = Vec::new();
    for (reader, Entry { step, .. }) in draft.entries.iter().enumerate() {
        let to = step.writes().filter(|to| to.buffer == Buffer::Output);
        let mut to = to.map(|to| nesting.locate(to));
        for region in step.reads().filter(|region| region.buffer == Buffer::Input) {
            let from = nesting.locate(region);
            let mut overwriter = None;
            first_writers.update(&Runs::of(from, buffers, budget)?, budget, |&mut writer| {
                overwriter = overwriter.into_iter().chain(writer).min();
            })?;
            if let (None, Some(written)) = (overwriter, to) {
                if overlap_askew(written, from, buffers, budget)? {
                    overwriter = Some(reader);
                } else if written == from && matches!(step, Step::Copy { .. }) {
                    // A copy onto itself leaves the input as it is.
                    to = None;
                }
            }
            stale.extend(overwriter.map(|overwriter| StaleRead { reader, region, overwriter }));
        }
        if let Some(to) = to {
            first_writers.update(&Runs::of(to, buffers, budget)?, budget, |writer| {
                writer.get_or_insert(reader);
            })?;
        }
    }
    Ok(stale)
}

/// In `recv out; reduce out = out ∘ in`, moving the recv to scratch saves the input for free.
/// Returns whether it moved any.
fn divert_early_overwriters(draft: &mut Draft, stale: &[StaleRead]) -> Result<bool, Flaw> {
    let mut recvs: Vec<usize> = stale.iter().map(|read| read.overwriter).collect();
    recvs.retain(|&index| matches!(draft.entries[index].step, Step::Recv { .. }));
    if recvs.is_empty() {
        return Ok(false);
    }
    recvs.sort_unstable();
    recvs.dedup();
    let graph = dependencies::derive(draft)?;
    recvs.retain(|&recv| fuse::sole_consumer(draft, &graph, recv).is_some());
    divert::to_scratch(draft, &graph, &recvs)?;
    Ok(!recvs.is_empty())
}

/// A region of the input that must be saved, and the steps that read the saved copy.
struct Save {
    region: Region,
    overwriter: usize,
    readers: Vec<usize>,
}

fn plan_saves(entries: &[Entry], stale: &[StaleRead]) -> Vec<Save> {
    let (mut saves, mut by_region) = (Vec::new(), FxHashMap::default());
    for &StaleRead { reader, region, overwriter } in stale {
        let at = *by_region.entry(region).or_insert_with(|| {
            saves.push(Save { region, overwriter, readers: Vec::new() });
            saves.len() - 1
        });
        saves[at].readers.push(reader);
    }
    // A recv that waited for a send of its round would be diverted, to a second scratch buffer.
    for (index, Entry { round, step }) in entries.iter().enumerate() {
        let Step::Send { from, .. } = step else { continue };
        let Some(save) = by_region.get(from).map(|&at| &mut saves[at]) else { continue };
        let overwriter = &entries[save.overwriter];
        if index < save.overwriter && *round == overwriter.round && overwriter.step.peer().is_some()
        {
            save.readers.push(index);
        }
    }
    saves.iter_mut().for_each(|save| save.readers.sort_unstable());
    saves
}

/// If the last reader is a reduce that fills new scratch, the region is saved there and takes no
/// memory of its own.
fn save(draft: &mut Draft, stale: &[StaleRead]) {
    let before_message = copies::precedes_a_message(&draft.entries);
    let mut users = copies::users_of_scratch(draft);
    let mut additions = Vec::new();
    for Save { region, overwriter, readers } in plan_saves(&draft.entries, stale) {
        let (&last, others) = readers.split_last().expect("a saved region has a reader");
        let Entry { round, step } = draft.entries[last];
        // The reduce will wait for the other readers, which must hold up no message of their round.
        let may_wait =
            !before_message[last] || others.iter().all(|&at| draft.entries[at].round < round);
        let scratch = match step {
            Step::Reduce { to: to @ Region { buffer: Buffer::Scratch(index), .. }, .. }
                if may_wait
                    && copies::is_entire(to)
                    && users[index as usize].iter().filter(|&&at| at <= last).count() == 1 =>
            {
                // The other operand cannot be saved there too.
                users[index as usize].clear();
                to
            }
            _ => draft.buffers.add_scratch(region),
        };
        let first = overwriter.min(readers[0]);
        let step = Step::Copy { to: scratch, from: region };
        additions.push((first, Entry { step, ..draft.entries[first] }));
        for reader in readers {
            let operands = regions_mut(&mut draft.entries[reader].step);
            operands.filter(|operand| **operand == region).for_each(|operand| *operand = scratch);
        }
    }
    draft.insert(additions);
}

/// Builds the output in scratch. The dependency pass holds the final copy back until the input has
/// been read.
fn write_output_last(draft: &mut Draft, output: Region) {
    let is_output = |region: &Region| region.buffer == Buffer::Output && !region.is_empty();
    if !draft.entries.iter().flat_map(|entry| regions(&entry.step)).any(|r| is_output(&r)) {
        return;
    }
    let scratch = draft.buffers.add_scratch(output);
    let mut round = 0;
    for entry in &mut draft.entries {
        round = entry.round;
        for region in regions_mut(&mut entry.step).filter(|region| is_output(region)) {
            region.buffer = scratch.buffer;
        }
    }
    draft.entries.push(Entry { round, step: Step::Copy { to: output, from: scratch } });
}
