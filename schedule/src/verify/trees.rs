//! Expression trees over the ranks' inputs.
//!
//! Trees are shared, so two are the same exactly if their numbers are. A reduce that can never be
//! part of a right result does not fail, since its result may go unused: its tree remembers it.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::limits::Budget;
use super::sizes::Inputs;
use super::{Operands, StepId, VerifyError};

/// A node takes about as much memory as this many blocks.
const NODE_COST: usize = 2;

/// How many runs of ranks a description shows.
const RUNS_SHOWN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tree(u32);

/// Why two operands must not be combined.
#[derive(Clone, Copy)]
pub(super) enum Misfit {
    DifferentBlocks,
    Overlap,
    Swapped,
    Gap,
}

/// The step that first made a tree, and its operands.
#[derive(Clone, Copy)]
pub(super) struct Making {
    pub(super) step: StepId,
    pub(super) left: Tree,
    pub(super) right: Tree,
}

#[derive(Clone, Copy)]
struct Node {
    /// `None` for an input.
    making: Option<Making>,
    /// The first subtree whose operands do not fit. The fields below mean nothing if there is one.
    spoilt: Option<(Tree, Misfit)>,
    block: u32,
    lowest_rank: u32,
    highest_rank: u32,
    inputs: u32,
}

pub(super) struct Forest {
    nodes: Vec<Node>,
    known: FxHashMap<(Tree, Tree), Tree>,
    /// How many chunks each block has, for descriptions.
    chunks: usize,
    /// The words in a set of ranks. It is 0 in rank order, where a sound tree's ranks are a range.
    width: usize,
    /// The set of ranks of each tree.
    sets: Vec<u64>,
}

impl Forest {
    pub(super) fn new(ranks: usize, chunks: usize, operands: Operands) -> Self {
        let width = match operands {
            Operands::InRankOrder => 0,
            Operands::AnyOrder | Operands::Exact => ranks.div_ceil(64),
        };
        Self { nodes: Vec::new(), known: FxHashMap::default(), chunks, width, sets: Vec::new() }
    }

    /// The tree of one input block, which is to be asked for only once.
    pub(super) fn input(
        &mut self,
        rank: usize,
        block: usize,
        budget: &mut Budget,
    ) -> Result<Tree, VerifyError> {
        budget.spend(NODE_COST + self.width)?;
        for word in 0..self.width {
            self.sets.push(u64::from(word == rank / 64) << (rank % 64));
        }
        self.nodes.push(Node {
            making: None,
            spoilt: None,
            block: block as u32,
            lowest_rank: rank as u32,
            highest_rank: rank as u32,
            inputs: 1,
        });
        Ok(Tree(self.nodes.len() as u32 - 1))
    }

    pub(super) fn combine(
        &mut self,
        making: Making,
        budget: &mut Budget,
    ) -> Result<Tree, VerifyError> {
        let tree = match self.known.entry((making.left, making.right)) {
            Entry::Occupied(known) => return Ok(*known.get()),
            Entry::Vacant(unknown) => *unknown.insert(Tree(self.nodes.len() as u32)),
        };
        budget.spend(NODE_COST + self.width)?;
        let mut shared = 0;
        for word in 0..self.width {
            let left = self.sets[making.left.0 as usize * self.width + word];
            let right = self.sets[making.right.0 as usize * self.width + word];
            shared |= left & right;
            self.sets.push(left | right);
        }
        let (left, right) = (self.node(making.left), self.node(making.right));
        let misfit = if left.block != right.block {
            Some(Misfit::DifferentBlocks)
        } else if self.width > 0 {
            (shared != 0).then_some(Misfit::Overlap)
        } else if right.highest_rank < left.lowest_rank {
            Some(Misfit::Swapped)
        } else if right.lowest_rank <= left.highest_rank {
            Some(Misfit::Overlap)
        } else {
            (right.lowest_rank > left.highest_rank + 1).then_some(Misfit::Gap)
        };
        self.nodes.push(Node {
            making: Some(making),
            spoilt: left.spoilt.or(right.spoilt).or(misfit.map(|misfit| (tree, misfit))),
            block: left.block,
            lowest_rank: left.lowest_rank.min(right.lowest_rank),
            highest_rank: left.highest_rank.max(right.highest_rank),
            inputs: left.inputs.saturating_add(right.inputs),
        });
        Ok(tree)
    }

    /// Block `block` of another cut of a vector, all of whose blocks combine the ranks that `tree` does.
    pub(super) fn recut(
        &mut self,
        tree: Tree,
        block: usize,
        budget: &mut Budget,
    ) -> Result<Tree, VerifyError> {
        budget.spend(NODE_COST + self.width)?;
        let set = tree.0 as usize * self.width;
        self.sets.extend_from_within(set..set + self.width);
        self.nodes.push(Node { block: block as u32, ..*self.node(tree) });
        Ok(Tree(self.nodes.len() as u32 - 1))
    }

    /// Whether `tree` holds each of `inputs` once, in an allowed order, and nothing else.
    pub(super) fn holds(&self, tree: Tree, inputs: &Inputs) -> bool {
        let node = self.node(tree);
        node.spoilt.is_none()
            && node.block as usize == inputs.block
            && (node.lowest_rank as usize..node.highest_rank as usize + 1) == inputs.ranks
            && node.inputs as usize == inputs.ranks.len()
    }

    /// Whether `tree` is of the block of `inputs`, but has too few of them.
    pub(super) fn falls_short(&self, tree: Tree, inputs: &Inputs) -> bool {
        let node = self.node(tree);
        node.block as usize == inputs.block && (node.inputs as usize) < inputs.ranks.len()
    }

    /// The first reduce within `tree` whose operands do not fit.
    pub(super) fn first_misfit(&self, tree: Tree) -> Option<(Making, Misfit)> {
        let (culprit, misfit) = self.node(tree).spoilt?;
        Some((self.node(culprit).making?, misfit))
    }

    /// The reduces at which two different trees of the same inputs part ways.
    pub(super) fn fork(&self, ours: Tree, theirs: Tree) -> Option<(Making, Making)> {
        let mut fork = (self.node(ours).making?, self.node(theirs).making?);
        loop {
            let (ours, theirs) = match fork {
                (ours, theirs) if ours.left == theirs.left => (ours.right, theirs.right),
                (ours, theirs) if ours.right == theirs.right => (ours.left, theirs.left),
                _ => return Some(fork),
            };
            fork = (self.node(ours).making?, self.node(theirs).making?);
        }
    }

    /// The inputs of `tree` from left to right, such as "block 2 of ranks 3..=5, 0".
    pub(super) fn describe(&self, tree: Tree) -> String {
        let mut runs: Vec<Inputs> = Vec::new();
        let mut pending = vec![tree];
        // The leaves of one that has been recut are blocks of the other cut.
        let whole = Some(self.node(tree)).filter(|it| it.spoilt.is_none());
        while runs.len() <= RUNS_SHOWN
            && let Some(tree) = pending.pop()
        {
            let node = self.node(tree);
            let (block, rank) = (whole.unwrap_or(node).block as usize, node.lowest_rank as usize);
            match (node.making, runs.last_mut()) {
                (Some(making), _) => pending.extend([making.right, making.left]),
                (None, Some(run)) if run.block == block && run.ranks.end == rank => {
                    run.ranks.end += 1;
                }
                (None, _) => runs.push(Inputs { block, ranks: rank..rank + 1 }),
            }
        }
        let more = if runs.len() > RUNS_SHOWN { ", …" } else { "" };
        runs.truncate(RUNS_SHOWN);
        describe_runs(&runs, self.chunks) + more
    }

    /// The grouping of the ranks in `tree`, such as "((0 1) 2)".
    pub(super) fn expression(&self, tree: Tree) -> String {
        let mut text = String::new();
        // Each with the number of brackets that close after it.
        let mut pending = vec![(tree, 0)];
        while let Some((tree, closing)) = pending.pop() {
            let node = self.node(tree);
            if let Some(making) = node.making {
                text.push('(');
                pending.extend([(making.right, closing + 1), (making.left, 0)]);
            } else {
                text += &format!("{}{} ", node.lowest_rank, ")".repeat(closing));
            }
        }
        text.trim_end().to_owned()
    }

    #[inline]
    fn node(&self, tree: Tree) -> &Node {
        &self.nodes[tree.0 as usize]
    }
}

pub(super) fn describe_runs(runs: &[Inputs], chunks: usize) -> String {
    let describe_block = |runs: &[Inputs]| {
        let ranks = runs.iter().map(|Inputs { ranks, .. }| match ranks.len() {
            1 => ranks.start.to_string(),
            _ => format!("{}..={}", ranks.start, ranks.end - 1),
        });
        let ranks = ranks.collect::<Vec<_>>().join(", ");
        let noun = if runs.len() == 1 && runs[0].ranks.len() == 1 { "rank" } else { "ranks" };
        let (block, chunk) = (runs[0].block / chunks, runs[0].block % chunks);
        let chunk = if chunks > 1 { format!("chunk {chunk} of ") } else { String::new() };
        format!("{chunk}block {block} of {noun} {ranks}")
    };
    let blocks = runs.chunk_by(|a, b| a.block == b.block).map(describe_block);
    blocks.collect::<Vec<_>>().join(", then ")
}
