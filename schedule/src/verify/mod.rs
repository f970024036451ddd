//! The verifier: a proof, for every count, that all ranks' plans together do what MPI defines, and
//! another that their schedules do so as they were written.
//!
//! It trusts no pass and shares no analysis with the compiler, not even the expansion of regions.
//! Each stage may rely on those before it, and on nothing else about a plan: no value of
//! [`Plan`] or [`Schedule`] may cause a panic or unbounded work.

mod barrier;
mod cycle;
mod edges;
mod error;
mod fences;
mod fusion;
mod inter;
mod limits;
mod merging;
mod messages;
mod order;
mod part;
mod races;
mod rounds;
mod sizes;
mod spec;
mod steps;
mod topology;
mod transcript;
mod trees;
mod values;
mod written;

pub use error::{Defect, VerifyError};

use std::collections::BTreeSet;

use self::limits::Budget;
use self::messages::Messages;
use self::part::Part;
use self::spec::Spec;
use self::steps::Sameness;
use self::values::Results;
use crate::{Collective, Plan, Schedule};

/// The order in which a reduction must combine the ranks' inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operands {
    /// Lower ranks stand to the left of higher ones, so any associative operator will do.
    InRankOrder,
    /// Any order: the algorithm has declared that it needs a commutative operator.
    AnyOrder,
    /// Any order, which may differ from rank to rank: the algorithm has declared that it is only for
    /// operators that give the same bits however they are grouped.
    Exact,
}

impl Operands {
    /// For an algorithm that has declared this.
    pub fn given(needs_commutative: bool, exact_only: bool) -> Self {
        match (exact_only, needs_commutative) {
            (true, _) => Self::Exact,
            (false, true) => Self::AnyOrder,
            (false, false) => Self::InRankOrder,
        }
    }
}

/// Proves that `plans`, of which `plans[r]` is rank `r`'s, are right together for every count.
///
/// The ranks may differ in their placement. Each variant of [`Defect`] names one thing that is
/// ruled out.
///
/// # Errors
/// The first defect found. Plans are [too large](Defect::TooLarge) beyond 2^14 steps on one rank,
/// or 2^25 items in all, counting ranks, steps, edges, the blocks of buffers and the blocks that
/// steps name. A ring allreduce reaches that between 700 and 800 ranks.
pub fn verify(plans: &[Plan], operands: Operands) -> Result<(), VerifyError> {
    prove(plans, &[], operands).map(drop)
}

/// [Verifies](verify) `plans`, and that each keeps the [fences](crate::Fences) of the one of `schedules`
/// that it was compiled from.
///
/// # Errors
/// As there. They quote sends and recvs as they were written.
pub fn verify_compiled(
    schedules: &[Schedule],
    plans: &[Plan],
    operands: Operands,
) -> Result<(), VerifyError> {
    if schedules.len() != plans.len() {
        return Err(VerifyError::of_call(Defect::Malformed, "each schedule has one plan"));
    }
    prove(plans, schedules, operands).map(drop)
}

/// Proves that `schedules`, one for each rank in order, are right as their author wrote them: when
/// each rank finishes a round before its next, no send is buffered, and no scratch is shared.
///
/// The compiler drops rounds, copies and scratch, so a wrong schedule can have right plans. The
/// reverse holds too, as in a barrier that relies on a send not being buffered: prove both.
///
/// # Errors
/// The first defect found. The limit on items is that of [`verify`].
pub fn verify_as_written(schedules: &[Schedule], operands: Operands) -> Result<(), VerifyError> {
    let mut budget = Budget::new();
    let transcripts: Vec<_> = schedules.iter().map(transcript::of).collect();
    let spec = Spec::agreed_by(&transcripts, &mut budget)?;
    let mut parts = Vec::with_capacity(transcripts.len());
    for transcript in &transcripts {
        let part = Part::expand(transcript, None, &spec, &mut budget)?;
        steps::check(&part, &spec, Sameness::Blocks)?;
        parts.push(part);
    }
    let messages = Messages::pair(&parts, &spec)?;
    let order = rounds::in_turn(&parts, &messages)?;
    values::check(&parts, &spec, &messages, &order, operands, &mut budget).map(drop)
}

/// [Verifies](verify) `plans`, and gives for each rank the expression trees of its output blocks.
///
/// A tree is written with ranks for its leaves, as in `((0 1) 2)`. Blocks with the same tree get the
/// same bits from the same inputs, whichever plans made them.
pub fn expression_trees(
    plans: &[Plan],
    operands: Operands,
) -> Result<Vec<BTreeSet<String>>, VerifyError> {
    prove(plans, &[], operands).map(|results| results.expressions())
}

/// `sources` has the schedule of each plan, or none.
fn prove(plans: &[Plan], sources: &[Schedule], operands: Operands) -> Result<Results, VerifyError> {
    let mut budget = Budget::new();
    let spec = Spec::agreed_by(plans, &mut budget)?;
    let mut parts = Vec::with_capacity(plans.len());
    for (rank, plan) in plans.iter().enumerate() {
        limits::check_steps(plan)?;
        let part = Part::expand(plan, sources.get(rank), &spec, &mut budget)?;
        steps::check(&part, &spec, Sameness::Spelling)?;
        edges::check(&part, &mut budget)?;
        parts.push(part);
    }
    let messages = Messages::pair(&parts, &spec)?;
    let order = order::without_buffering(&parts, &messages)?;
    for part in &parts {
        races::check(part)?;
        fusion::check(part, &spec)?;
        merging::check(part, &spec)?;
        fences::check(part)?;
    }
    let results = values::check(&parts, &spec, &messages, &order, operands, &mut budget)?;
    if spec.collective == Collective::Barrier {
        barrier::check(&parts, &spec, &messages, &order, &mut budget)?;
    }
    Ok(results)
}

/// A step of some rank's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct StepId {
    rank: u32,
    index: u32,
}

impl StepId {
    fn new(rank: usize, index: usize) -> Self {
        Self { rank: rank as u32, index: index as u32 }
    }

    /// The rank and the index into its steps.
    fn split(self) -> (usize, usize) {
        (self.rank as usize, self.index as usize)
    }
}
