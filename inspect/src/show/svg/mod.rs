//! Schedules and plans as pictures: a lane per rank, time from left to right, messages as arrows.
//!
//! [`diagram`] decides what is shown and in which order, [`panel`] where, and [`canvas`] writes it.

mod canvas;
mod diagram;
mod panel;

use rondel_schedule::outline::Outline;
use rondel_schedule::{CompileError, PASSES, Placement, Schedule};

pub(crate) use self::canvas::escape;
use super::heading;
use super::passes::{Change, history, plans, summary, summary_of_edges, summary_of_merges};
use canvas::Canvas;
use diagram::Diagram;

/// What a picture shows. Ranks that cannot have a placement are compiled for two buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The steps as they were written, round by round.
    Rounds,
    /// The compiled plans: each step as early as its edges and messages allow.
    Dag(Placement),
    /// The rounds, then what each pass changed, then the compiled plans.
    Passes(Placement),
}

/// Draws some ranks' schedules of one call, under the name of their `algorithm`.
///
/// Messages to and from ranks that are not among `schedules` have no arrow.
pub fn svg(algorithm: &str, schedules: &[Schedule], view: View) -> Result<String, CompileError> {
    let call = schedules.first().map(|schedule| (&schedule.shape, &schedule.buffers));
    let mut canvas = Canvas::new(heading(algorithm, call));
    match view {
        View::Rounds => {
            let written = history(schedules, Placement::Apart, 0)?;
            panel::draw(&mut canvas, &Diagram::rounds(&written[0]).with_fences(schedules));
        }
        View::Dag(placement) => {
            panel::draw(&mut canvas, &Diagram::dag(&plans(schedules, placement)?));
        }
        View::Passes(placement) => {
            let history = history(schedules, placement, PASSES.len())?;
            canvas.caption("as written");
            panel::draw(&mut canvas, &Diagram::rounds(&history[0]).with_fences(schedules));
            for (pass, pair) in PASSES.iter().zip(history.windows(2)) {
                let changes = Change::of_each_rank(&pair[0], &pair[1]);
                canvas.caption(&summary(pass, &changes));
                if !changes.iter().all(Change::is_empty) {
                    panel::draw(&mut canvas, &Diagram::changes(&pair[0], &pair[1], &changes));
                }
            }
            let compiled = &history[PASSES.len()];
            canvas.caption(&summary_of_edges(compiled));
            canvas.caption(&summary_of_merges(compiled));
            panel::draw(&mut canvas, &Diagram::dag(compiled));
        }
    }
    Ok(canvas.finish())
}

/// Draws the ops of some ranks of a composition, each as early as its edges and messages allow.
pub(super) fn composition(title: String, outlines: &[Outline]) -> String {
    let mut canvas = Canvas::new(title);
    panel::draw(&mut canvas, &Diagram::composition(outlines));
    canvas.finish()
}
