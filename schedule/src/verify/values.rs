//! Runs the plans on symbols, and compares what each output block ends with against the
//! specification.
//!
//! All steps that conflict are ordered by now, so every order gives the same result as this one.

use std::collections::BTreeSet;
use std::slice;

use super::error::mention;
use super::limits::Budget;
use super::messages::Messages;
use super::part::{Cell, Part};
use super::sizes::Inputs;
use super::spec::Spec;
use super::trees::{Forest, Making, Misfit, Tree, describe_runs};
use super::{Defect, Operands, StepId, VerifyError};
use crate::{Buffer, Collective, Step};

pub(super) fn check(
    parts: &[Part],
    spec: &Spec,
    messages: &Messages,
    order: &[StepId],
    operands: Operands,
    budget: &mut Budget,
) -> Result<Results, VerifyError> {
    // Without an operator there is no order, and the forest need not keep sets of ranks.
    let operands = if spec.collective.reduces() { operands } else { Operands::InRankOrder };
    let forest = Forest::new(parts.len(), spec.chunks, operands);
    let mut run = Run { parts, messages, order, forest, memory: Vec::with_capacity(parts.len()) };
    for part in parts {
        run.load(part, spec, budget)?;
    }
    run.execute(spec, budget)?;
    run.check_results(spec)?;
    if spec.collective == Collective::Allreduce && operands != Operands::Exact {
        run.check_same_trees(spec)?;
    }
    let trees_of = |(part, memory): (&Part, Vec<Content>)| {
        part.results(spec).filter_map(|(cell, _)| memory[cell].tree).collect()
    };
    Ok(Results { trees: parts.iter().zip(run.memory).map(trees_of).collect(), forest: run.forest })
}

/// What each rank's output blocks end with.
pub(super) struct Results {
    forest: Forest,
    trees: Vec<Vec<Tree>>,
}

impl Results {
    pub(super) fn expressions(&self) -> Vec<BTreeSet<String>> {
        let of_rank = |trees: &Vec<_>| trees.iter().map(|&it| self.forest.expression(it)).collect();
        self.trees.iter().map(of_rank).collect()
    }
}

#[derive(Clone, Copy, Default)]
struct Content {
    tree: Option<Tree>,
    /// The last write, as an index into [`Run::order`]. Without a tree, it was to an overlapping
    /// block.
    written_at: Option<u32>,
}

struct Run<'a> {
    parts: &'a [Part<'a>],
    messages: &'a Messages,
    order: &'a [StepId],
    forest: Forest,
    /// For each rank, what each cell holds.
    memory: Vec<Vec<Content>>,
}

impl Run<'_> {
    fn load(&mut self, part: &Part, spec: &Spec, budget: &mut Budget) -> Result<(), VerifyError> {
        let mut memory = vec![Content::default(); part.sizes.len()];
        if let Some((buffer, first)) = spec.contribution(part.rank) {
            let start = part.cells(buffer).start + first;
            for block in 0..part.cells(Buffer::Input).len() {
                memory[start + block].tree = Some(self.forest.input(part.rank, block, budget)?);
            }
        }
        self.memory.push(memory);
        Ok(())
    }

    fn execute(&mut self, spec: &Spec, budget: &mut Budget) -> Result<(), VerifyError> {
        // The blocks of the messages that have been sent, and for each recv where its own start.
        let mut sent = Vec::new();
        let mut starts: Vec<_> = self.parts.iter().map(|it| vec![0; it.plan.steps.len()]).collect();
        let mut carried = Vec::new();
        for (time, &step) in self.order.iter().enumerate() {
            let (rank, index) = step.split();
            let part = &self.parts[rank];
            let footprint = part.footprint(index);
            // A copy onto itself does nothing, whatever its blocks hold and however they are spelled.
            if footprint.right.is_empty()
                && !footprint.to.is_empty()
                && footprint.from == footprint.to
            {
                continue;
            }
            carried.clear();
            for &cell in footprint.from {
                carried.push(self.read(step, cell)?);
            }
            if let Step::Recv { .. } = part.plan.steps[index].step {
                carried.extend(&sent[starts[rank][index] as usize..][..footprint.to.len()]);
            } else if let Some(recv) = self.messages.partner(step) {
                if spec.recuts(rank, recv.rank as usize) {
                    carried = self.recut(&carried, [step, recv], spec, budget)?;
                }
                starts[recv.rank as usize][recv.index as usize] = sent.len() as u32;
                sent.extend_from_slice(&carried);
            }
            for (position, &cell) in footprint.right.iter().enumerate() {
                let making =
                    Making { step, left: carried[position], right: self.read(step, cell)? };
                carried[position] = self.forest.combine(making, budget)?;
            }
            let (memory, written_at) = (&mut self.memory[rank], Some(time as u32));
            for (position, &cell) in footprint.to.iter().enumerate() {
                for covered in part.overlapped_by(cell) {
                    memory[covered] = Content { tree: None, written_at };
                }
                memory[cell] = Content { tree: Some(carried[position]), written_at };
            }
        }
        Ok(())
    }

    /// The blocks that `recv` gets of a whole vector, which the sender's group has cut in its own way.
    /// Any of the `sent` blocks may end in any of those, so all must be finished.
    fn recut(
        &mut self,
        sent: &[Tree],
        [send, recv]: [StepId; 2],
        spec: &Spec,
        budget: &mut Budget,
    ) -> Result<Vec<Tree>, VerifyError> {
        let (receiver, index) = recv.split();
        for (block, &tree) in sent.iter().enumerate() {
            let wanted = Inputs { block, ranks: spec.sources_of(receiver) };
            if !self.forest.holds(tree, &wanted) {
                let (held, wanted) =
                    (self.forest.describe(tree), describe_runs(&[wanted], spec.chunks));
                let reason = format!("it sends {held} to the other group, in place of {wanted}");
                return Err(self.blame(Defect::WrongResult, send, reason).advising(
                    "the groups cut the vector differently, so reduce all of it before it crosses",
                ));
            }
        }
        let blocks = 0..self.parts[receiver].footprint(index).to.len();
        blocks.map(|block| self.forest.recut(sent[0], block, budget)).collect()
    }

    #[inline]
    fn read(&self, step: StepId, cell: Cell) -> Result<Tree, VerifyError> {
        self.memory[step.rank as usize][cell].tree.ok_or_else(|| self.unwritten_read(step, cell))
    }

    fn check_results(&self, spec: &Spec) -> Result<(), VerifyError> {
        let wrong = self.parts.iter().flat_map(|part| {
            part.results(spec).filter_map(move |(cell, inputs)| {
                let Content { tree, written_at } = self.memory[part.rank][cell];
                let right = tree.is_some_and(|tree| self.forest.holds(tree, &inputs));
                (!right).then_some((written_at.unwrap_or(u32::MAX), part, cell, inputs))
            })
        });
        // Wrong blocks spread, so the one that was written first is closest to the cause.
        match wrong.min_by_key(|&(written_at, ..)| written_at) {
            Some((_, part, cell, inputs)) => Err(self.wrong_result(part, cell, &inputs, spec)),
            None => Ok(()),
        }
    }

    fn check_same_trees(&self, spec: &Spec) -> Result<(), VerifyError> {
        for part in self.parts {
            let first = spec.first_like(part.rank);
            for cell in part.cells(Buffer::Output) {
                if let (Some(ours), Some(theirs)) =
                    (self.memory[part.rank][cell].tree, self.memory[first][cell].tree)
                    && ours != theirs
                {
                    let fork = self.forest.fork(ours, theirs);
                    return Err(self.different_trees(part, first, cell, fork));
                }
            }
        }
        Ok(())
    }

    fn last_writer(&self, rank: usize, cell: Cell) -> Option<StepId> {
        self.memory[rank][cell].written_at.map(|time| self.order[time as usize])
    }

    fn locate(&self, step: StepId) -> String {
        self.parts[step.rank as usize].locate(step.index as usize)
    }

    fn blame(&self, defect: Defect, step: StepId, reason: String) -> VerifyError {
        self.parts[step.rank as usize].blame(defect, step.index as usize, reason)
    }

    fn describe_operands(&self, Making { left, right, .. }: Making) -> String {
        format!("({}) with ({})", self.forest.describe(left), self.forest.describe(right))
    }

    #[cold]
    fn unwritten_read(&self, step: StepId, cell: Cell) -> VerifyError {
        let part = &self.parts[step.rank as usize];
        let why = match self.last_writer(part.rank, cell) {
            None => "nothing has written".to_owned(),
            Some(writer) => {
                format!("{} may have overwritten", mention(part.plan, writer.index as usize))
            }
        };
        self.blame(
            Defect::UnwrittenRead,
            step,
            format!("it reads {}, which {why}", part.name(cell)),
        )
        .advising(if part.cells(Buffer::Output).contains(&cell) {
            "the output starts empty, even in place: read the input, or write this step after the recv or copy that fills it"
        } else {
            "scratch starts empty: write this step after the recv or copy that fills it"
        })
    }

    #[cold]
    fn wrong_result(&self, part: &Part, cell: Cell, inputs: &Inputs, spec: &Spec) -> VerifyError {
        let (rank, block) = (part.rank, part.name(cell));
        let wanted = describe_runs(slice::from_ref(inputs), spec.chunks);
        let tree = self.memory[rank][cell].tree;
        let held = tree.map_or("nothing".to_owned(), |tree| self.forest.describe(tree));
        let outcome = format!("ends with {held}, but should hold {wanted}");
        let Some(writer) = self.last_writer(rank, cell) else {
            let reason = format!("no step writes {block}, which {outcome}");
            return VerifyError::of_rank(Defect::WrongResult, rank, reason).advising(
                if inputs.ranks == (rank..rank + 1) {
                    "a rank's own data needs a `copy` from the input to the output, on one rank too"
                } else {
                    "receive it there, or `copy` it there from scratch"
                },
            );
        };
        let Some((making, misfit)) = tree.and_then(|tree| self.forest.first_misfit(tree)) else {
            let mut reason = format!("it is the last to write {block}, which {outcome}");
            if let Some(send) = self.messages.partner(writer) {
                reason += &format!("\n  the data came from {}", self.locate(send));
            }
            return self.blame(Defect::WrongResult, writer, reason).advising(
                if tree.is_some_and(|tree| self.forest.falls_short(tree, inputs)) {
                    "some ranks' inputs never get here: send the partial result and not the input, add a round, or keep to some numbers of ranks with `only_on`"
                } else {
                    "check which block the sender names and which the receiver does; the kth send to a peer meets its kth recv"
                });
        };
        let (misfit, remedy) = match misfit {
            Misfit::DifferentBlocks => (
                "its operands are different blocks",
                "reduce what arrives with the block that its sender named",
            ),
            Misfit::Overlap => (
                "its operands overlap",
                "an input counts twice, or the operands are out of rank order, which takes `needs_commutative`",
            ),
            Misfit::Swapped => (
                "its operands are swapped",
                "put the lower ranks on the left, or declare `needs_commutative`",
            ),
            Misfit::Gap => (
                "its operands leave out the ranks between them",
                "combine neighbouring ranks first, or declare `needs_commutative`",
            ),
        };
        let reason = format!(
            "{misfit}: it combines {}\n  so on rank {rank}, {block} {outcome}\n  \
             the last to write that block is {}",
            self.describe_operands(making),
            self.locate(writer),
        );
        self.blame(Defect::WrongResult, making.step, reason).advising(remedy)
    }

    #[cold]
    fn different_trees(
        &self,
        part: &Part,
        first: usize,
        cell: Cell,
        fork: Option<(Making, Making)>,
    ) -> VerifyError {
        let (ours, theirs) = fork.expect("different trees of the same inputs differ in a reduce");
        let reason = format!(
            "ranks {} and {first} may end with different bits in {}: it combines {}\n  \
             while {} combines {}",
            part.rank,
            part.name(cell),
            self.describe_operands(ours),
            self.locate(theirs.step),
            self.describe_operands(theirs),
        );
        self.blame(Defect::DifferentTrees, ours.step, reason).advising(
            "give every rank the same operands in the same order, or declare `exact_only`",
        )
    }
}
