//! The cost model: predicts how long compiled plans take on a described machine.
//!
//! A [`Program`] holds the plans of all ranks, stripped to sizes and edges. [`predict`] plays it
//! piece by piece under LogGP. The same program and [`Machine`] always give the same time.

mod counts;
mod machine;
mod playback;
mod program;
mod units;

pub use counts::Counts;
pub use machine::{Link, Machine, TooManyRanks};
pub use program::{MAX_STEPS, Program, ProgramError};
pub use units::{Rate, Time, UnitError};

use playback::{Outcome, play};

/// The pieces that a prediction should play beyond one for each step, which take a few seconds.
pub const PIECE_BUDGET: usize = 1 << 22;

/// What a call is expected to cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    /// From when all ranks start together until the last has finished.
    pub seconds: f64,
    /// Whether there were too many pieces to play each, so that the time comes from batches of them.
    pub is_extrapolated: bool,
}

/// Predicts a call in which each rank runs its plan of every one of `stages` in turn.
///
/// If there are more than `budget` pieces beyond one for each step, they move in batches. That
/// delays each hop of a pipeline in proportion to the batch, so two sizes of batch are played, and
/// the line through their times is followed back to a single piece.
///
/// # Errors
/// If the plans deadlock.
///
/// # Panics
/// If the stages differ in their number of ranks.
pub fn predict(
    machine: &Machine,
    stages: &[Program],
    budget: usize,
) -> Result<Prediction, ProgramError> {
    let piece = machine.piece.get() as f64;
    let fits = |batch: f64| {
        stages.iter().map(|stage| stage.further_pieces(batch * piece)).sum::<f64>() <= budget as f64
    };
    let mut batch = 1.0;
    while !fits(batch) {
        batch *= 2.0;
    }
    if batch == 1.0 {
        let Outcome { seconds, .. } = play(machine, stages, batch)?;
        return Ok(Prediction { seconds, is_extrapolated: false });
    }
    // A batch that holds every message whole would give the same time as its double.
    if stages.iter().all(|stage| stage.further_pieces(batch * piece) == 0.0) {
        batch /= 2.0;
    }
    let (fine, coarse) = (play(machine, stages, batch)?, play(machine, stages, 2.0 * batch)?);
    let delay = (coarse.seconds - fine.seconds).max(0.0) * (batch - 1.0) / batch;
    let seconds = (fine.seconds - delay).max(fine.busiest);
    Ok(Prediction { seconds, is_extrapolated: batch > 1.0 })
}
