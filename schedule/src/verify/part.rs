//! One rank's plan with every region written out.
//!
//! The blocks of all the rank's buffers are numbered in one sequence, as cells. Once a [`Part`]
//! exists, every cell that a step names is in bounds and has a size.

use std::fmt::Display;
use std::ops::Range;

use super::error::quote;
use super::limits::Budget;
use super::sizes::{Inputs, Size};
use super::spec::Spec;
use super::{Defect, VerifyError, written};
use crate::words::counted;
use crate::{Aliasing, Blocks, Buffer, Notation, Plan, Region, Schedule, Step};

/// A block of one of a rank's buffers.
pub(super) type Cell = usize;

/// The cells of a step, by position. A region that the step lacks is empty.
#[derive(Clone, Copy)]
pub(super) struct Footprint<'a> {
    /// What a send or a copy reads, or the left operand.
    pub(super) from: &'a [Cell],
    pub(super) right: &'a [Cell],
    pub(super) to: &'a [Cell],
}

impl<'a> Footprint<'a> {
    /// Cells that have the sizes of the step's blocks.
    pub(super) fn span(self) -> &'a [Cell] {
        if self.to.is_empty() { self.from } else { self.to }
    }
}

pub(super) struct Part<'a> {
    pub(super) plan: &'a Plan,
    /// The schedule that it was compiled from, if that is known.
    pub(super) source: Option<&'a Schedule>,
    pub(super) rank: usize,
    pub(super) aliasing: Option<Aliasing>,
    /// The size of each cell.
    pub(super) sizes: Vec<Size>,
    /// The first cell of the input, the output and each scratch buffer, and then the end.
    starts: Vec<Cell>,
    /// The footprints of all steps, end to end.
    named: Vec<Cell>,
    /// For each step, the bounds of its three regions in `named`.
    bounds: Vec<[usize; 4]>,
}

impl<'a> Part<'a> {
    pub(super) fn expand(
        plan: &'a Plan,
        source: Option<&'a Schedule>,
        spec: &Spec,
        budget: &mut Budget,
    ) -> Result<Self, VerifyError> {
        let (rank, steps) = (plan.shape.rank, plan.steps.len());
        budget.spend(steps)?;
        let mut part = Self {
            plan,
            source,
            rank,
            aliasing: spec.aliasing(rank),
            sizes: Vec::new(),
            starts: Vec::with_capacity(3 + plan.buffers.scratch.len()),
            named: Vec::with_capacity(2 * steps),
            bounds: Vec::with_capacity(steps),
        };
        part.lay_out_buffers(spec, budget)?;
        part.expand_steps(budget)?;
        Ok(part)
    }

    fn lay_out_buffers(&mut self, spec: &Spec, budget: &mut Budget) -> Result<(), VerifyError> {
        let (rank, Plan { shape, buffers, .. }) = (self.rank, self.plan);
        let (inputs, outputs) = (shape.input_blocks(buffers.cut), shape.output_blocks(buffers.cut));
        budget.spend(inputs.saturating_add(outputs))?;
        self.sizes.reserve(inputs + outputs + buffers.scratch.len());
        self.sizes.extend((0..inputs).map(|block| spec.input_size(rank, block)));
        self.sizes.extend((0..outputs).map(|block| spec.output_size(rank, block)));
        self.starts.extend([0, inputs, inputs + outputs]);

        let mut models = Vec::new();
        for (index, model) in buffers.scratch.iter().enumerate() {
            let malformed = |reason| {
                let reason = format!("the model of scratch buffer {index} {reason}");
                VerifyError::of_rank(Defect::Malformed, rank, reason)
            };
            if let Buffer::Scratch(_) = model.buffer {
                return Err(malformed("is neither input nor output".to_owned()));
            }
            budget.spend(model.len().max(1))?;
            self.append_cells(model, &mut models).map_err(malformed)?;
            for model in models.drain(..) {
                let size = self.sizes[model];
                if !spec.knows(rank, size) {
                    let error = malformed(format!("needs {size}, which this rank is not told"));
                    return Err(error.advising("only the root knows the other ranks' counts, so their blocks go straight to or from it"));
                }
                self.sizes.push(size);
            }
            self.starts.push(self.sizes.len());
        }
        Ok(())
    }

    fn expand_steps(&mut self, budget: &mut Budget) -> Result<(), VerifyError> {
        let mut named = std::mem::take(&mut self.named);
        for (index, step) in self.plan.steps.iter().enumerate() {
            let regions = match &step.step {
                Step::Send { from, .. } => [Some(from), None, None],
                Step::Recv { to, .. } => [None, None, Some(to)],
                Step::Copy { to, from } => [Some(from), None, Some(to)],
                Step::Reduce { to, left, right } => [Some(left), Some(right), Some(to)],
            };
            let mut bounds = [named.len(); 4];
            for place in 0..3 {
                if let Some(region) = regions[place] {
                    budget.spend(region.len())?;
                    self.append_cells(region, &mut named).map_err(|reason| {
                        self.blame(Defect::Malformed, index, format!("{region} {reason}"))
                    })?;
                }
                bounds[place + 1] = named.len();
            }
            if self.aliasing == Some(Aliasing::OutputOverInput) {
                // Later stages visit these along with the step's own cells.
                let overlapped = named[bounds[0]..].iter().map(|&cell| self.overlapped_by(cell));
                budget.spend(overlapped.fold(0, |sum, cells| cells.len().saturating_add(sum)))?;
            }
            self.bounds.push(bounds);
        }
        self.named = named;
        Ok(())
    }

    /// Appends the cells of `region`, or says what is wrong with it.
    fn append_cells(&self, region: &Region, cells: &mut Vec<Cell>) -> Result<(), String> {
        let Blocks { first, len, run, stride, skip, wrap, list } = region.blocks;
        if let Buffer::Scratch(index) = region.buffer
            && index as usize >= self.plan.buffers.scratch.len()
        {
            return Err(format!("is in scratch buffer {index}, which does not exist"));
        }
        if skip >= run || run > stride {
            return Err(format!("has runs of {run} blocks every {stride}, and skips {skip}"));
        }
        let list = match list {
            Some(list) => match self.plan.buffers.lists.get(list as usize) {
                None => return Err(format!("uses list {list}, which does not exist")),
                found => found,
            },
            None => None,
        };
        let buffer = self.cells(region.buffer);
        let blocks = buffer.end - buffer.start;
        let places = list.map_or(blocks, Vec::len);
        if len > 0 && (wrap as usize != places || wrap == 0) {
            return Err(format!("takes {len} of {wrap} blocks, where there are {places}"));
        }
        let (first, run, stride) = (u64::from(first), u64::from(run), u64::from(stride));
        for position in 0..u64::from(len) {
            let j = position + u64::from(skip);
            let index = ((first + j / run * stride + j % run) % u64::from(wrap)) as usize;
            let block = list.map_or(index, |list| list[index] as usize);
            if block >= blocks {
                return Err(format!("names block {block} of a buffer that has {blocks}"));
            }
            cells.push(buffer.start + block);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn cells(&self, buffer: Buffer) -> Range<Cell> {
        let index = match buffer {
            Buffer::Input => 0,
            Buffer::Output => 1,
            Buffer::Scratch(index) => 2 + index as usize,
        };
        self.starts[index]..self.starts[index + 1]
    }

    #[inline]
    pub(super) fn footprint(&self, step: usize) -> Footprint<'_> {
        let [from, right, to, end] = self.bounds[step];
        let named = self.named.as_slice();
        Footprint { from: &named[from..right], right: &named[right..to], to: &named[to..end] }
    }

    /// The cells of the other buffer that may share memory with `cell`, at offsets that depend on
    /// the counts. There are none except under [`Aliasing::OutputOverInput`].
    #[inline]
    pub(super) fn overlapped_by(&self, cell: Cell) -> Range<Cell> {
        if !matches!(self.aliasing, Some(Aliasing::OutputOverInput)) || cell >= self.starts[2] {
            return 0..0;
        }
        self.cells(if cell < self.starts[1] { Buffer::Output } else { Buffer::Input })
    }

    /// The cells that hold a result at the end, with what belongs in each.
    pub(super) fn results(&self, spec: &Spec) -> impl Iterator<Item = (Cell, Inputs)> {
        let output = self.cells(Buffer::Output);
        let start = match self.aliasing {
            Some(Aliasing::OutputInInput { first }) => first * spec.chunks,
            _ => output.start,
        };
        (0..output.len())
            .filter_map(move |block| Some((start + block, spec.result(self.rank, block)?)))
    }

    /// How the sizes of `cells` differ from those of `theirs`, which are cells of `other`.
    #[inline]
    pub(super) fn size_difference(
        &self,
        cells: &[Cell],
        other: &Part,
        theirs: &[Cell],
    ) -> Option<String> {
        if cells.len() != theirs.len() {
            let own = counted(cells.len(), self.notation().unit());
            return Some(format!("{own} against {}", theirs.len()));
        }
        for position in 0..cells.len() {
            let (cell, their) = (cells[position], theirs[position]);
            let (size, their_size) = (self.sizes[cell], other.sizes[their]);
            if size != their_size {
                let (cell, their) = (self.name(cell), other.name(their));
                return Some(format!("{cell} has {size}, but {their} has {their_size}"));
            }
        }
        None
    }

    /// How the sizes of `cells` differ from those of the whole input.
    pub(super) fn difference_from_input(&self, cells: &[Cell]) -> Option<String> {
        self.size_difference(cells, self, &Vec::from_iter(self.cells(Buffer::Input)))
    }

    /// A cell as a dump shows it.
    #[cold]
    pub(super) fn name(&self, cell: Cell) -> String {
        let buffer = match self.starts.partition_point(|&start| start <= cell) - 1 {
            0 => Buffer::Input,
            1 => Buffer::Output,
            index => Buffer::Scratch(index as u32 - 2),
        };
        let cells = self.cells(buffer);
        let whole = Region::new(buffer, Blocks::all(cells.len()));
        self.notation().region(whole.block(cell - cells.start))
    }

    fn notation(&self) -> Notation<'_> {
        Notation::of(&self.plan.shape, &self.plan.buffers)
    }

    /// A step as its author finds it. A send or a recv is quoted as it was written. The compiler adds,
    /// drops and rewrites the others, so they have no such form.
    #[cold]
    pub(super) fn locate(&self, step: usize) -> String {
        let (Plan { shape, buffers, steps, .. }, rank) = (self.plan, self.rank);
        let as_written = self.source.and_then(|source| {
            let messages = written::messages(source);
            let message = &messages[written::places(self.plan, &messages)[step]?];
            Some((message.round, quote(&source.shape, &source.buffers, &message.step)))
        });
        let (round, text) = as_written.unwrap_or_else(|| {
            let mark = if self.source.is_some() { " (as compiled)" } else { "" };
            (steps[step].round as usize, quote(shape, buffers, &steps[step].step) + mark)
        });
        format!("rank {rank}, round {round}, {text}")
    }

    #[cold]
    pub(super) fn blame(&self, defect: Defect, step: usize, reason: impl Display) -> VerifyError {
        VerifyError::of_step(defect, self.rank, step, &self.locate(step), reason)
    }
}
