//! Reads schedule files, which people write by hand.
//!
//! Every mistake has a line and a cause, and what is returned is well-formed. Time and memory are
//! bounded by the limits here, whatever the text.

use std::num::NonZeroUsize;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::ScheduleFile;
use super::format::{self, File, Rank};
use super::parse::{MAX_RUNS, parse_region, too_many_runs};
use crate::compile::well_formed;
use crate::file::{FileError, Located, Source, parse};
use crate::{
    Blocks, Buffers, Collective, Fences, Flaw, Neighbors, Nodes, Region, Schedule, Shape, Stage,
    Step,
};

/// Reads what [`ron`](super::ron) writes, with the latitude of [every file](crate::file).
/// An error has no file name, so the caller adds it.
pub fn read_ron(text: &str) -> Result<ScheduleFile, FileError> {
    let (file, source) = parse::<File>("", text)?;
    let mut reader = Reader { source: &source, runs: 0 };
    let (call, cut) = reader.call(&file)?;
    if file.algorithm.value.is_empty() || file.algorithm.value.contains(char::is_control) {
        return Err(source.error(&file.algorithm, "the algorithm needs a name, on one line"));
    }
    if file.schedules.is_empty() {
        return Err(source.error(&file.ranks, "`schedules` holds no rank's schedule"));
    }
    let mut seen = FxHashSet::default();
    let mut schedules = Vec::new();
    for written in &file.schedules {
        let rank = &written.rank;
        if !seen.insert(rank.value) {
            return Err(source.error(rank, format!("rank {} has a schedule already", rank.value)));
        }
        let schedule = reader.schedule(written, &call, cut)?;
        reader.check(&schedule, written, &file)?;
        schedules.push(schedule);
    }
    schedules.sort_unstable_by_key(|schedule| schedule.shape.rank);
    let File { algorithm, needs_commutative, exact_only, .. } = file;
    Ok(ScheduleFile { algorithm: algorithm.value, needs_commutative, exact_only, schedules })
}

struct Reader<'a> {
    source: &'a Source,
    /// The runs of the strided and listed regions so far.
    runs: usize,
}

impl Reader<'_> {
    /// Rank 0's shape without neighbors, and the cut.
    fn call(&self, file: &File) -> Result<(Shape, usize), FileError> {
        let count = |what, at: &Located<usize>| match at.value {
            count if count > 0 && i32::try_from(count).is_ok() => Ok(count),
            count => Err(self.source.error(at, Flaw::Count { what, count })),
        };
        let collective = file.collective.value.parse::<Collective>();
        let collective =
            collective.map_err(|unknown| self.source.error(&file.collective, unknown))?;
        let ranks = count("ranks", &file.ranks)?;
        let root = file.root.as_ref().map_or(0, |root| root.value);
        let cut = file.cut.as_ref().map_or(Ok(1), |cut| count("blocks", cut))?;
        let stage = file.stage.as_ref().map_or(Stage::Only, |stage| stage.value);
        let mut shape = Shape { root, stage, ..Shape::new(collective, ranks, 0) };
        if let (Some(cause), Some(stage)) = (shape.misfit(), &file.stage) {
            return Err(self.source.error(stage, cause));
        }
        if let Some(boundary) = &file.boundary {
            shape.boundary = boundary.value;
            shape.misfit().map_or(Ok(()), |cause| Err(self.source.error(boundary, cause)))?;
        }
        if let Some(nodes @ Located { value: labels, .. }) = &file.nodes {
            if labels.len() != ranks {
                let cause =
                    format!("there are {ranks} ranks, but nodes are given for {}", labels.len());
                return Err(self.source.error(nodes, cause));
            }
            shape.nodes = Nodes::of(labels);
        }
        Ok((shape, cut))
    }

    fn schedule(&mut self, rank: &Rank, call: &Shape, cut: usize) -> Result<Schedule, FileError> {
        let neighbors = rank.neighbors.as_ref().map(|Located { value: edges, .. }| {
            let (sources, destinations) = (edges.sources.clone(), edges.destinations.clone());
            Arc::new(Neighbors { sources, destinations, cartesian: edges.cartesian })
        });
        let shape = Shape { rank: rank.rank.value, neighbors, ..call.clone() };
        if shape.neighbors.is_some() != shape.collective.has_neighbors() {
            return Err(self.source.error(&rank.rank, Flaw::Neighbors(shape.collective)));
        }
        let lists = rank.lists.iter().map(|list| list.value.clone()).collect();
        let mut buffers = Buffers { cut, scratch: Vec::new(), lists };
        for model in &rank.scratch {
            let model = self.region(model, &shape, &mut buffers)?;
            buffers.scratch.push(model);
        }

        let fences = self.fences(rank)?;
        let mut region = |written| self.region(written, &shape, &mut buffers);
        let mut rounds = Vec::with_capacity(rank.rounds.len());
        for steps in &rank.rounds {
            let steps = steps.iter().map(|step| {
                Ok(Some(match step {
                    format::Step::Fence | format::Step::SlidingFence { .. } => return Ok(None),
                    format::Step::Send { peer, from } => {
                        Step::Send { peer: *peer, from: region(from)? }
                    }
                    format::Step::Recv { peer, to } => Step::Recv { peer: *peer, to: region(to)? },
                    format::Step::Reduce { to, left, right } => {
                        Step::Reduce { to: region(to)?, left: region(left)?, right: region(right)? }
                    }
                    format::Step::Copy { to, from } => {
                        Step::Copy { to: region(to)?, from: region(from)? }
                    }
                }))
            });
            rounds.push(steps.filter_map(Result::transpose).collect::<Result<_, FileError>>()?);
        }
        Ok(Schedule { shape, buffers, rounds, fences })
    }

    fn fences(&self, rank: &Rank) -> Result<Fences, FileError> {
        let mut fences = Fences::new();
        for (round, steps) in rank.rounds.iter().enumerate() {
            let mut earlier = None;
            for step in steps {
                let window = match step {
                    format::Step::Fence => NonZeroUsize::MIN,
                    format::Step::SlidingFence { window } => NonZeroUsize::new(window.value)
                        .ok_or_else(|| {
                            self.source.error(window, "a window holds at least one round")
                        })?,
                    _ => {
                        earlier = step.region();
                        continue;
                    }
                };
                if let Some(earlier) = earlier {
                    let cause = "a fence follows this step, but must be the first of its round";
                    return Err(self.source.error(earlier, cause));
                }
                fences.entry(round).and_modify(|it| *it = window.min(*it)).or_insert(window);
            }
        }
        Ok(fences)
    }

    fn region(
        &mut self,
        written: &format::Region,
        shape: &Shape,
        buffers: &mut Buffers,
    ) -> Result<Region, FileError> {
        let region = parse_region(&written.value, shape, buffers);
        let region = region.map_err(|cause| self.source.error(written, cause))?;
        let Blocks { len, run, wrap, list, .. } = region.blocks;
        if len > wrap {
            return Err(self
                .source
                .error(written, Flaw::OutOfBounds { region, blocks: wrap as usize }));
        }
        self.runs += match list {
            Some(_) => len,
            None if region.blocks.is_consecutive() => 0,
            None => len / run.max(1),
        } as usize;
        if self.runs > MAX_RUNS {
            return Err(self.source.error(written, too_many_runs()));
        }
        Ok(region)
    }

    /// Runs the compiler's check, and finds the line of what it objects to.
    fn check(&self, schedule: &Schedule, rank: &Rank, file: &File) -> Result<(), FileError> {
        let Err(error) = well_formed(schedule) else { return Ok(()) };
        if let Some(at) = &error.at {
            let mut steps = rank.rounds[at.round].iter().filter_map(format::Step::region);
            return Err(self.source.error(steps.nth(at.index).expect("it was read there"), &error));
        }
        let field = match error.flaw {
            Flaw::Model { scratch, .. } => {
                return Err(self.source.error(&rank.scratch[scratch], &error));
            }
            Flaw::NoRoot(_) | Flaw::NoSuchRank { role: "root", .. } => file.root.as_ref(),
            Flaw::CutInStages | Flaw::Count { what: "chunks", .. } => file.cut.as_ref(),
            _ => None,
        };
        Err(self.source.error(field.unwrap_or(&rank.rank), error.flaw))
    }
}
