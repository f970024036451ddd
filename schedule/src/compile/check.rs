//! Refuses malformed schedules, so that the passes can index and count without fear.
//!
//! It looks at one rank and at no data flow. It also gives each region its normal spelling.

use super::block_map::{Runs, overlap_askew};
use super::budget::Budget;
use super::draft::{Draft, Entry, regions_mut};
use super::spelling::Spellings;
use super::{CompileError, Flaw, Location};
use crate::{
    Blocks, Buffer, Buffers, Collective, Notation, Placement, Region, Schedule, Shape, Stage, Step,
};

const MAX_COUNT: usize = i32::MAX as usize;

pub(super) fn check(schedule: &Schedule, placement: Placement) -> Result<Draft, CompileError> {
    let Schedule { shape, buffers, rounds, fences } = schedule;
    let error = |at, flaw| CompileError { rank: shape.rank, at, flaw };
    let steps = schedule.step_count();
    let (budget, notation) =
        (Budget::for_steps(steps), Notation::of(shape, buffers).spelling_lists());
    let mut checker = Checker { shape, buffers, budget, notation, spellings: Spellings::default() };
    checker.call(placement).map_err(|flaw| error(None, flaw))?;

    let mut scratch = Vec::with_capacity(buffers.scratch.len());
    for (index, &model) in buffers.scratch.iter().enumerate() {
        let blame = |flaw| error(None, Flaw::Model { scratch: index, flaw: Box::new(flaw) });
        scratch.push(checker.model(model).map_err(blame)?);
    }
    let mut entries = Vec::with_capacity(steps);
    for (round, steps) in rounds.iter().enumerate() {
        for (index, &step) in steps.iter().enumerate() {
            let at = || Box::new(Location { round, index, step: notation.step(&step) });
            let blame = |flaw| error(Some(at()), flaw);
            entries.push(Entry { round: round as u32, step: checker.step(step).map_err(blame)? });
        }
    }
    let buffers = Buffers { cut: buffers.cut, scratch, lists: buffers.lists.clone() };
    let (shape, fences, spellings) = (shape.clone(), fences.clone(), checker.spellings);
    Ok(Draft { shape, placement, buffers, entries, fences, spellings })
}

struct Checker<'a> {
    shape: &'a Shape,
    buffers: &'a Buffers,
    budget: Budget,
    notation: Notation<'a>,
    spellings: Spellings,
}

fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

impl Checker<'_> {
    fn call(&self, placement: Placement) -> Result<(), Flaw> {
        let Shape { collective, ranks, rank, root, ref neighbors, .. } = *self.shape;
        let cut = self.buffers.cut;
        for (what, count) in [("ranks", ranks), ("blocks", cut)] {
            require((1..=MAX_COUNT).contains(&count), Flaw::Count { what, count })?;
        }
        self.shape.misfit().map_or(Ok(()), |cause| Err(Flaw::Shape(cause)))?;
        self.rank("rank", rank)?;
        self.rank("root", root)?;
        require(root == 0 || collective.has_root(), Flaw::NoRoot(collective))?;
        require(cut == 1 || self.shape.stage == Stage::Only, Flaw::CutInStages)?;
        let count = self.shape.input_blocks(cut).max(self.shape.output_blocks(cut));
        require(count <= MAX_COUNT, Flaw::Count { what: "chunks", count })?;
        require(neighbors.is_some() == collective.has_neighbors(), Flaw::Neighbors(collective))?;
        if let Some(edges) = neighbors {
            for &neighbor in edges.sources.iter().chain(&edges.destinations).flatten() {
                self.rank("neighbor", neighbor)?;
            }
        }
        let possible = placement == Placement::Apart || self.shape.aliasing().is_some();
        require(possible, Flaw::NotInPlace(collective))
    }

    fn rank(&self, role: &'static str, rank: usize) -> Result<(), Flaw> {
        let ranks = self.shape.ranks;
        require(rank < ranks, Flaw::NoSuchRank { role, rank, ranks })
    }

    /// A model only lends sizes, so it may repeat blocks and name a buffer that the rank lacks.
    fn model(&mut self, model: Region) -> Result<Region, Flaw> {
        require(!matches!(model.buffer, Buffer::Scratch(_)), Flaw::ModelIsScratch(model.buffer))?;
        Ok(self.in_bounds(model)?.0)
    }

    fn step(&mut self, mut step: Step) -> Result<Step, Flaw> {
        if let Some(peer) = step.peer() {
            self.rank("peer", peer)?;
        }
        let collective = self.shape.collective;
        let reduces = matches!(step, Step::Reduce { .. });
        require(!reduces || collective.reduces(), Flaw::NoOperator(collective))?;
        let as_written = step;
        for region in regions_mut(&mut step) {
            *region = self.operand(*region)?;
        }
        let Some(to) = step.writes() else { return Ok(step) };
        let writable = match to.buffer {
            Buffer::Input => false,
            Buffer::Output => to.is_empty() || self.shape.writes_output(),
            Buffer::Scratch(_) => true,
        };
        require(writable, Flaw::ReadOnly(to.buffer))?;
        for (from, spelled) in step.reads().zip(as_written.reads()) {
            let (written, read, unit) = (to.len(), from.len(), self.notation.unit());
            require(written == read, Flaw::Lengths { written, read, unit })?;
            if overlap_askew(to, from, self.buffers, &mut self.budget)? {
                return Err(Flaw::Overlap(self.notation.region(spelled)));
            }
        }
        Ok(step)
    }

    fn operand(&mut self, region: Region) -> Result<Region, Flaw> {
        let (region, blocks) = self.in_bounds(region)?;
        let present = match region.buffer {
            Buffer::Input => self.shape.has_input(),
            Buffer::Output => {
                self.shape.writes_output() || self.shape.collective == Collective::Bcast
            }
            Buffer::Scratch(_) => true,
        };
        require(present || region.is_empty(), Flaw::NoSuchBuffer(region.buffer))?;
        match Runs::of(region, self.buffers, &mut self.budget)?.repeated_block() {
            Some(block) => {
                let (region, unit) = (self.notation.region(region), self.notation.unit());
                Err(Flaw::RepeatedBlock { region, unit, block })
            }
            None => Ok(self.spellings.normal(region, blocks, self.buffers)),
        }
    }

    /// `region` in its simplest numbers and the length of its buffer, if all of its blocks exist.
    fn in_bounds(&mut self, region: Region) -> Result<(Region, usize), Flaw> {
        let Region { buffer, blocks: Blocks { run, stride, skip, wrap, list, .. }, .. } = region;
        let Buffers { cut, scratch, lists } = self.buffers;
        let blocks = match buffer {
            Buffer::Input => self.shape.input_blocks(*cut),
            Buffer::Output => self.shape.output_blocks(*cut),
            Buffer::Scratch(index) => {
                scratch.get(index as usize).ok_or(Flaw::NoSuchBuffer(buffer))?.len()
            }
        };
        let indices = match list {
            Some(list) => lists.get(list as usize).ok_or(Flaw::NoSuchList(list))?.len(),
            None => blocks,
        };
        let wraps_at_end = wrap as usize == indices && indices <= MAX_COUNT;
        require(wraps_at_end, Flaw::Wrap { buffer, wrap, blocks: indices })?;
        let ordered = skip < run && run <= stride && stride as usize <= MAX_COUNT;
        require(ordered, Flaw::Runs { skip, run, stride })?;
        require(region.blocks.is_sound(), Flaw::OutOfBounds { region, blocks: indices })?;
        if list.is_some() {
            self.budget.visit(region.len())?;
            let exist = self.buffers.runs(&region).all(|run| run.end <= blocks);
            require(exist, Flaw::OutOfBounds { region, blocks })?;
        }
        Ok((Region::new(buffer, region.blocks).range(0..region.len()), blocks))
    }
}
