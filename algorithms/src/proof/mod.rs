//! Proving schedules right in every form in which a call can run them.
//!
//! The verifier proves one set of plans. Each rank may be in place or not, which gives it a
//! different plan, so a proof here compiles both and verifies three combinations of them. It also
//! verifies the schedules as they were written.

mod call;
mod cases;

use std::{fmt, mem};

use rondel_schedule::words::counted;
use rondel_schedule::{
    CompileError, Defect, Flaw, Nodes, Operands, Placement, Plan, Schedule, VerifyError, compile,
    verify, verify_as_written,
};

use self::cases::Case;
use crate::{Algorithm, Choice, Requirements};

/// What is verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    /// The schedules, before any pass of the compiler.
    Written,
    /// The plans, with no rank in place.
    Apart,
    /// With all ranks in place that can be.
    InPlace,
    /// With only the odd ones of those.
    OddInPlace,
}

/// Why a proof failed, and for which form of the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProofError {
    form: Form,
    case: Box<Case>,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Verify(#[from] VerifyError),
}

impl ProofError {
    fn new(form: Form, cause: impl Into<Cause>) -> Self {
        Self { form, case: Box::new(Case::Only), cause: cause.into() }
    }

    /// The end of a sentence about the algorithm.
    pub(crate) fn verdict(&self, ranks: usize) -> String {
        let verdict = if self.is_too_large() { "cannot be proved" } else { "is wrong" };
        format!("{verdict} on {}: {self}", counted(ranks, "rank"))
    }

    /// Whether the proof was given up for its size, so that the schedules may yet be right.
    pub fn is_too_large(&self) -> bool {
        match &self.cause {
            Cause::Compile(error) => error.flaw == Flaw::TooIntricate,
            Cause::Verify(error) => error.defect() == Defect::TooLarge,
        }
    }
}

impl fmt::Display for ProofError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = match self.form {
            Form::Written => "as written: ",
            Form::Apart => "",
            Form::InPlace => "in place: ",
            Form::OddInPlace => "with the odd ranks in place: ",
        };
        write!(f, "{}{form}{}", self.case, self.cause)
    }
}

impl std::error::Error for ProofError {}

impl Requirements {
    /// The order of operands that the verifier holds an algorithm to, on `nodes`.
    pub fn operands(self, nodes: Option<&Nodes>) -> Operands {
        if self.reorders(nodes.is_some_and(Nodes::is_interleaved)) {
            Operands::AnyOrder
        } else {
            Operands::InRankOrder
        }
    }
}

impl Choice {
    /// Builds every rank's part for `ranks` ranks and [proves](prove) them, once for each root, or
    /// on each of a sample of grids and graphs, or of layouts of nodes. There is nothing to prove
    /// for a number of ranks that the algorithm does not [serve](Self::serves).
    pub fn prove(&self, ranks: usize) -> Result<(), ProofError> {
        if !self.serves(ranks) {
            return Ok(());
        }
        let Algorithm { collective, requirements, .. } = *self.algorithm();
        for case in Case::all(*self, ranks) {
            let shapes = case.shapes(collective, ranks);
            let schedules: Vec<_> = shapes.into_iter().map(|shape| self.schedule(shape)).collect();
            prove(&schedules, requirements.operands(schedules[0].shape.nodes.as_deref()))
                .map_err(|error| ProofError { case: Box::new(case), ..error })?;
        }
        Ok(())
    }
}

/// Verifies `schedules`, one per rank in order: as they were written, and compiled with no rank in
/// place, with all that can be, and with only the odd ones.
pub fn prove(schedules: &[Schedule], operands: Operands) -> Result<(), ProofError> {
    let check =
        |form, plans: &[Plan]| verify(plans, operands).map_err(|it| ProofError::new(form, it));
    let apart = schedules.iter().map(|schedule| compile(schedule, Placement::Apart));
    let apart: Result<Vec<_>, _> = apart.collect();
    let mut plans = apart.map_err(|error| ProofError::new(Form::Apart, error))?;
    check(Form::Apart, &plans)?;
    verify_as_written(schedules, operands).map_err(|it| ProofError::new(Form::Written, it))?;

    // The plans that those in place replace, with their ranks.
    let mut replaced = Vec::new();
    for (rank, schedule) in schedules.iter().enumerate() {
        if schedule.shape.aliasing().is_some() {
            let plan = compile(schedule, Placement::InPlace);
            let plan = plan.map_err(|error| ProofError::new(Form::InPlace, error))?;
            replaced.push((rank, mem::replace(&mut plans[rank], plan)));
        }
    }
    if !replaced.is_empty() {
        check(Form::InPlace, &plans)?;
    }
    // Where only the root can be in place, the third form is one of the first two.
    if replaced.len() > 1 {
        for (rank, apart) in replaced.into_iter().filter(|(rank, _)| rank % 2 == 0) {
            plans[rank] = apart;
        }
        check(Form::OddInPlace, &plans)?;
    }
    Ok(())
}
