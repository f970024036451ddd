//! Rewrites a schedule for two buffers into one for a single buffer.
//!
//! A read of the input must still see what the caller passed, so a region of it is saved to scratch
//! before it is first overwritten, if and only if it is read afterwards.

use std::collections::hash_map;

use rustc_hash::FxHashMap;

use super::block_map::{BlockMap, Runs, overlap_askew};
use super::draft::{Draft, Entry, regions, regions_mut, within};
use super::{Flaw, copies, dependencies, divert, fuse};
use crate::{Aliasing, Buffer, Region, Step};

pub(super) fn share_one_buffer(draft: &mut Draft) -> Result<(), Flaw> {
    let (input, output) = (draft.whole(Buffer::Input), draft.whole(Buffer::Output));
    let nesting = match draft.shape.aliasing().expect("the check refuses other in-place calls") {
        Aliasing::InputInOutput { first } => Nesting::new(draft, input, output, first)?,
        Aliasing::OutputInInput { first } => Nesting::new(draft, output, input, first)?,
        Aliasing::OutputOverInput => return write_output_last(draft, output),
    };

    if nesting.inner == Buffer::Output && !draft.shape.collective.reduces() {
        leave_input_alone(draft, &nesting, output);
    }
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

/// One buffer inside the other. It has the same blocks, or else the chunks of a single one.
struct Nesting {
    inner: Buffer,
    /// Where all of it lies.
    host: Region,
    /// Where those of its regions lie that take a list there.
    listed: FxHashMap<Region, Region>,
}

impl Nesting {
    fn new(draft: &mut Draft, inner: Region, outer: Region, block: usize) -> Result<Self, Flaw> {
        let (first, budget) = (block * draft.buffers.cut, &mut draft.budget());
        let (host, mut listed) = (outer.range(first..first + inner.len()), FxHashMap::default());
        let operands = draft.entries.iter().flat_map(|entry| regions(&entry.step));
        let all = operands.chain(draft.buffers.scratch.iter().copied());
        let is_apart = |it: &Region| it.buffer == inner.buffer && within(host, *it).is_none();
        for region in Vec::from_iter(all.filter(is_apart)) {
            if let hash_map::Entry::Vacant(unknown) = listed.entry(region) {
                budget.keep(region.len())?;
                let positions = Vec::from_iter(draft.buffers.runs(&region).flatten());
                let picked = draft.buffers.pick(host, positions);
                unknown.insert(draft.spellings.normal(picked, outer.len(), &draft.buffers));
            }
        }
        Ok(Self { inner: inner.buffer, host, listed })
    }

    fn locate(&self, region: Region) -> Region {
        if region.buffer != self.inner {
            return region;
        }
        within(self.host, region).unwrap_or_else(|| self.listed[&region])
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

/// The root of a scatter has its result where it lies, in a buffer that it may only read. So unless it
/// just copies that onto itself, its output becomes scratch.
fn leave_input_alone(draft: &mut Draft, nesting: &Nesting, output: Region) {
    let changes_output = |entry: &Entry| match entry.step {
        Step::Copy { to, from } if nesting.locate(to) == from => false,
        step => step.writes().is_some_and(|to| is_output(&to)),
    };
    if draft.entries.iter().any(changes_output) {
        move_output_to_scratch(draft, output);
    }
}

fn is_output(region: &Region) -> bool {
    region.buffer == Buffer::Output && !region.is_empty()
}

fn move_output_to_scratch(draft: &mut Draft, output: Region) -> Region {
    let scratch = draft.buffers.add_scratch(output);
    let operands = draft.entries.iter_mut().flat_map(|entry| regions_mut(&mut entry.step));
    operands.filter(|region| is_output(region)).for_each(|region| region.buffer = scratch.buffer);
    scratch
}

/// Builds the output in scratch. The dependency pass holds the final copy back until the input has
/// been read.
fn write_output_last(draft: &mut Draft, output: Region) -> Result<(), Flaw> {
    if !draft.entries.iter().flat_map(|entry| regions(&entry.step)).any(|r| is_output(&r)) {
        return Ok(());
    }
    let (budget, mut written) = (&mut draft.budget(), Vec::new());
    for to in draft.entries.iter().filter_map(|entry| entry.step.writes()).filter(is_output) {
        for run in draft.buffers.runs(&to) {
            budget.keep(1)?;
            written.push(run);
        }
    }
    written.sort_unstable_by_key(|run| run.start);
    written.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        run.end = if touches { run.end.max(next.end) } else { run.end };
        touches
    });
    let scratch = move_output_to_scratch(draft, output);
    let round = draft.entries.last().map_or(0, |entry| entry.round);
    // That is all of it, unless the schedule is wrong. Scratch that nothing wrote must not get out.
    for run in written {
        let step = Step::Copy { to: output.range(run.clone()), from: scratch.range(run) };
        draft.entries.push(Entry { round, step });
    }
    Ok(())
}
