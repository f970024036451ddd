//! Proving schedules right in every form in which a call can run them.
//!
//! The verifier proves one set of plans. Each rank may be in place or not, which gives it a
//! different plan, so a proof here compiles both and verifies three combinations of them. It also
//! verifies the schedules as they were written.

mod call;
mod cases;

use std::mem;

use rondel_schedule::words::counted;
use rondel_schedule::{
    CompileError, Defect, Flaw, Operands, Placement, Plan, Schedule, Shape, VerifyError, compile,
    verify_as_written, verify_compiled,
};

use crate::{Choice, Requirements};

/// Why a proof failed, and for which form of the call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProofError {
    message: String,
    /// Whether the proof was given up for its size, so that the schedules may yet be right.
    pub is_too_large: bool,
}

impl From<CompileError> for ProofError {
    fn from(error: CompileError) -> Self {
        Self { message: error.to_string(), is_too_large: error.flaw == Flaw::TooIntricate }
    }
}

impl From<VerifyError> for ProofError {
    fn from(error: VerifyError) -> Self {
        Self { message: error.to_string(), is_too_large: error.defect == Defect::TooLarge }
    }
}

impl ProofError {
    /// Puts before the message which call, or which form of it, was being proved.
    fn under(self, condition: &str) -> Self {
        Self { message: format!("{condition}{}", self.message), ..self }
    }

    /// The end of a sentence about the algorithm.
    pub fn verdict(&self, ranks: usize) -> String {
        let verdict = if self.is_too_large { "cannot be proved" } else { "is wrong" };
        format!("{verdict} on {}: {self}", counted(ranks, "rank"))
    }
}

impl Requirements {
    /// The order of operands that the verifier holds an algorithm to, in a call of this `shape`, or on one node.
    pub fn operands(self, shape: Option<&Shape>) -> Operands {
        Operands::given(self.reorders(shape.is_some_and(Shape::is_interleaved)), self.exact)
    }
}

impl Choice {
    /// Builds every rank's part for `ranks` ranks and [proves](prove) them, once for each root, or
    /// on each of a sample of grids and graphs, or of layouts of nodes. On an inter-communicator it
    /// tries every pair of groups of up to 20 ranks in all, and four pairs beyond. There is nothing to prove
    /// for a number of ranks that the algorithm does not [serve](Self::serves).
    pub fn prove(&self, ranks: usize) -> Result<(), ProofError> {
        self.prove_for_roots(ranks, 0..ranks)
    }

    /// The same for only some `roots`, and for those that come with the layouts of nodes.
    pub fn prove_for_roots(
        &self,
        ranks: usize,
        roots: impl IntoIterator<Item = usize>,
    ) -> Result<(), ProofError> {
        if !self.serves(ranks) {
            return Ok(());
        }
        for case in cases::all(*self, ranks, roots) {
            let schedules: Vec<_> = case.shapes().map(|shape| self.schedule(shape)).collect();
            let operands = self.algorithm().requirements.operands(Some(&case.call));
            prove(&schedules, operands).map_err(|error| error.under(&case.name))?;
        }
        Ok(())
    }
}

/// Verifies `schedules`, one per rank in order: as they were written, and compiled with no rank in
/// place, with all that can be, and with only the odd ones.
pub fn prove(schedules: &[Schedule], operands: Operands) -> Result<(), ProofError> {
    let apart = schedules.iter().map(|schedule| compile(schedule, Placement::Apart));
    let mut plans = apart.collect::<Result<Vec<_>, _>>()?;
    let verify = |plans: &[Plan]| verify_compiled(schedules, plans, operands);
    // What is wrong in both forms is told of the steps that the author knows.
    match (verify_as_written(schedules, operands), verify(&plans)) {
        (Err(error), Ok(())) => return Err(ProofError::from(error).under("as written: ")),
        (written, compiled) => written.and(compiled)?,
    }

    // The plans that those in place replace, with their ranks.
    let mut replaced = Vec::new();
    for (rank, schedule) in schedules.iter().enumerate() {
        if schedule.shape.aliasing().is_some() {
            let plan = compile(schedule, Placement::InPlace);
            let plan = plan.map_err(|error| ProofError::from(error).under("in place: "))?;
            replaced.push((rank, mem::replace(&mut plans[rank], plan)));
        }
    }
    if !replaced.is_empty() {
        verify(&plans).map_err(|it| ProofError::from(it).under("in place: "))?;
    }
    // Where only the root can be in place, the third form is one of the first two.
    if replaced.len() > 1 {
        for (rank, apart) in replaced.into_iter().filter(|(rank, _)| rank % 2 == 0) {
            plans[rank] = apart;
        }
        let form = "with the odd ranks in place: ";
        verify(&plans).map_err(|it| ProofError::from(it).under(form))?;
    }
    Ok(())
}
