//! Proving schedules right in every form in which a call can run them.
//!
//! The verifier proves one set of plans. Each rank may be in place or not, which gives it a
//! different plan, so a proof here compiles both and verifies three combinations of them.

mod cases;

use std::fmt;

use rondel_schedule::words::counted;
use rondel_schedule::{
    CompileError, Defect, Flaw, Nodes, Operands, Placement, Plan, Schedule, VerifyError, compile,
    verify,
};

use self::cases::Case;
use crate::{Algorithm, Choice, Requirements};

/// Which ranks are in place, of those that can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InPlace {
    None,
    All,
    Odd,
}

/// Why a proof failed, and for which form of the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProofError {
    in_place: InPlace,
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
        let form = match self.in_place {
            InPlace::None => "",
            InPlace::All => "in place: ",
            InPlace::Odd => "with the odd ranks in place: ",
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

/// Compiles and verifies `schedules`, one per rank in order: with no rank in place, with all that
/// can be, and with only the odd ones.
pub fn prove(schedules: &[Schedule], operands: Operands) -> Result<(), ProofError> {
    let attempt = |in_place, plans: Result<Vec<Plan>, CompileError>| {
        let proved = || -> Result<_, Cause> {
            let plans = plans?;
            verify(&plans, operands)?;
            Ok(plans)
        };
        proved().map_err(|cause| ProofError { in_place, case: Box::new(Case::Only), cause })
    };
    let apart = schedules.iter().map(|schedule| compile(schedule, Placement::Apart));
    let apart = attempt(InPlace::None, apart.collect())?;
    if schedules.iter().all(|schedule| schedule.shape.aliasing().is_none()) {
        return Ok(());
    }
    let in_place = schedules.iter().map(|schedule| match schedule.shape.aliasing() {
        Some(_) => compile(schedule, Placement::InPlace),
        None => compile(schedule, Placement::Apart),
    });
    let in_place = attempt(InPlace::All, in_place.collect())?;
    let mixed = apart.into_iter().zip(in_place);
    let mixed = mixed.map(|(even, odd)| if even.shape.rank % 2 == 0 { even } else { odd });
    attempt(InPlace::Odd, Ok(mixed.collect())).map(drop)
}
