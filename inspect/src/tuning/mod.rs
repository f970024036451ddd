//! What the tuner has measured, and the [`rules()`], [`plot()`] and [`report()`] that follow from it.

mod plot;
mod report;
mod rules;
mod standings;

pub use plot::plot;
pub use report::report;
pub use rules::rules;
pub use standings::{Case, Contest, cases, coarse_to_fine, order};
