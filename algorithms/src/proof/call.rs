//! Proving a user's algorithm for a call that its registration did not cover.
//!
//! Every rank of the call makes the same proof by itself, so all get the same answer with no message.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use rondel_schedule::{Schedule, Shape};

use super::cases::Case;
use super::prove;
use crate::{Choice, RegisterError};

/// The call waits for its proof, so one of more [`weight`] is given up. A ring allreduce reaches this
/// at about 140 ranks.
const MOST_WEIGHT: usize = 1 << 20;

/// A step takes about as long to prove as this many blocks.
const STEP_WEIGHT: usize = 8;

/// The hashes of the calls that need no second look, since new communicators plan them again.
static SETTLED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
const MOST_SETTLED: usize = 1 << 16;

impl Choice {
    /// Proves a user's algorithm for the ranks, the root and the nodes of `shape`, unless
    /// registering it did so, or the proof would take long. A neighbor collective is left unproved,
    /// since a rank knows only its own edges.
    ///
    /// # Panics
    /// As [`schedule`](Self::schedule) does, on any rank's part.
    pub fn prove_call(&self, shape: &Shape) -> Result<(), RegisterError> {
        let Shape { collective, ranks, root, ref nodes, .. } = *shape;
        let Some(proved_up_to) = self.proved_up_to() else { return Ok(()) };
        // Registering tries only a sample of layouts, and a file does not look at them.
        let nodes = nodes.clone().filter(|_| self.is_written_by_user());
        if (ranks <= proved_up_to && nodes.is_none()) || collective.has_neighbors() {
            return Ok(());
        }
        let mut hasher = DefaultHasher::new();
        (self, ranks, root, &nodes).hash(&mut hasher);
        let settled = || SETTLED.lock().unwrap_or_else(PoisonError::into_inner);
        if settled().contains(&hasher.finish()) {
            return Ok(());
        }

        let operands = self.algorithm().requirements.operands(None);
        let proof = self.all_parts(shape).map_or(Ok(()), |parts| prove(&parts, operands));
        if let Some(error) = proof.err().filter(|error| !error.is_too_large) {
            let case = Case::of(Shape { nodes, ..shape.clone() });
            let verdict = error.under(&case.name).verdict(ranks);
            return Err(RegisterError::new(collective, &self.to_string(), verdict));
        }
        let mut settled = settled();
        if settled.len() == MOST_SETTLED {
            settled.clear();
        }
        settled.insert(hasher.finish());
        Ok(())
    }

    /// Every rank's schedule, unless they weigh too much.
    fn all_parts(&self, shape: &Shape) -> Option<Vec<Schedule>> {
        let mut left = MOST_WEIGHT;
        let part = |rank| {
            let schedule = self.schedule(Shape { rank, ..shape.clone() });
            left = left.checked_sub(weight(&schedule))?;
            Some(schedule)
        };
        (0..shape.ranks).map(part).collect()
    }
}

/// Its steps, the blocks that they name, and those of its buffers.
fn weight(Schedule { shape, buffers, rounds, .. }: &Schedule) -> usize {
    let steps = rounds.iter().flatten();
    let named = steps.clone().flat_map(|step| step.reads().chain(step.writes()));
    let blocks = named.chain(buffers.scratch.iter().copied()).map(|region| region.len());
    let own = [shape.input_blocks(buffers.cut), shape.output_blocks(buffers.cut)];
    blocks.chain(own).fold(STEP_WEIGHT * (1 + steps.count()), usize::saturating_add)
}
