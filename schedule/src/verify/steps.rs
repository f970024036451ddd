//! What must hold of each step by itself: whom it talks to, what it may write, and that its
//! regions fit together.

use super::part::{Cell, Footprint, Part};
use super::spec::Spec;
use super::{Defect, VerifyError};
use crate::{Aliasing, Buffer, Region, Step};

/// When a step's target counts as the very region that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sameness {
    /// If it is spelt alike, which is all that the engine looks at in a plan.
    Spelling,
    /// If it has the same blocks in the same order, however an author spells them.
    Blocks,
}

pub(super) fn check(part: &Part, spec: &Spec, sameness: Sameness) -> Result<(), VerifyError> {
    let mut checker = Checker { part, spec, sameness, marks: vec![0; part.sizes.len()], mark: 0 };
    for (index, step) in part.plan.steps.iter().enumerate() {
        let footprint = part.footprint(index);
        checker
            .check(&step.step, footprint)
            .map_err(|reason| part.blame(Defect::Malformed, index, reason))?;
        let difference = match step.step {
            Step::Send { .. } | Step::Recv { .. } => None,
            Step::Copy { .. } => part.size_difference(footprint.to, part, footprint.from),
            Step::Reduce { .. } => part
                .size_difference(footprint.from, part, footprint.right)
                .or_else(|| part.size_difference(footprint.to, part, footprint.from)),
        };
        if let Some(difference) = difference {
            let reason = format!("its regions differ in size: {difference}");
            return Err(part.blame(Defect::SizeMismatch, index, reason).advising(
                "parts may differ in size, so name the same one in each region, and take scratch like that very part"));
        }
    }
    Ok(())
}

struct Checker<'a> {
    part: &'a Part<'a>,
    spec: &'a Spec<'a>,
    sameness: Sameness,
    /// Equal to `mark` for the cells of the region that was checked last.
    marks: Vec<u32>,
    mark: u32,
}

impl Checker<'_> {
    fn check(&mut self, step: &Step, cells: Footprint) -> Result<(), String> {
        match step {
            Step::Send { peer, .. } | Step::Recv { peer, .. } if *peer >= self.spec.ranks => {
                Err(format!("there is no rank {peer} among {}", self.spec.ranks))
            }
            Step::Reduce { .. } if !self.spec.collective.reduces() => {
                Err(format!("{} has no operator", self.spec.collective))
            }
            Step::Send { from, .. } => self.region(from, cells.from),
            Step::Recv { to, .. } => self.target(to, cells.to),
            Step::Copy { to, from } => {
                self.region(from, cells.from)?;
                self.target(to, cells.to)?;
                self.same_or_apart((to, cells.to), (from, cells.from))
            }
            Step::Reduce { to, left, right } => {
                self.region(left, cells.from)?;
                self.region(right, cells.right)?;
                self.target(to, cells.to)?;
                self.same_or_apart((to, cells.to), (left, cells.from))?;
                self.same_or_apart((to, cells.to), (right, cells.right))
            }
        }
    }

    fn region(&mut self, region: &Region, cells: &[Cell]) -> Result<(), String> {
        if let (Some(Aliasing::InputInOutput { .. }), Buffer::Input)
        | (Some(Aliasing::OutputInInput { .. }), Buffer::Output) =
            (self.part.aliasing, region.buffer)
            && !cells.is_empty()
        {
            return Err(format!("it names {region}, but in place only the other buffer exists"));
        }
        self.mark += 1;
        for &cell in cells {
            if std::mem::replace(&mut self.marks[cell], self.mark) == self.mark {
                return Err(format!("a region names {} twice", self.part.name(cell)));
            }
        }
        Ok(())
    }

    fn target(&mut self, region: &Region, cells: &[Cell]) -> Result<(), String> {
        self.region(region, cells)?;
        let start = self.part.cells(region.buffer).start;
        for &cell in cells {
            if let Some(ban) = self.spec.write_ban(self.part.rank, region.buffer, cell - start) {
                return Err(format!("it writes {}, but {ban}", self.part.name(cell)));
            }
        }
        Ok(())
    }

    /// Compares `read` with `to`, whose cells are marked.
    fn same_or_apart(
        &self,
        (to, targets): (&Region, &[Cell]),
        (read, cells): (&Region, &[Cell]),
    ) -> Result<(), String> {
        if to == read || (self.sameness == Sameness::Blocks && targets == cells) {
            return Ok(());
        }
        let written = |cell: Cell| self.marks[cell] == self.mark;
        for &cell in cells {
            if written(cell) || self.part.overlapped_by(cell).any(written) {
                let cell = self.part.name(cell);
                return Err(format!("what it writes overlaps what it reads, at {cell}"));
            }
        }
        Ok(())
    }
}
