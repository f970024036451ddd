//! Schedules as [`text()`] to read, and their plans as a [`dot()`] graph. [`svg()`] draws either, and
//! [`passes()`] tells how one became the other.

mod dot;
mod passes;
mod svg;
mod text;

use std::fmt;

use rondel_schedule::words::counted;
use rondel_schedule::{Buffers, Shape, Stage};

pub use dot::dot;
pub use passes::{passes, plans};
pub(crate) use svg::escape;
pub use svg::{View, svg};
pub use text::text;

/// `bcast binomial: 8 ranks, root 0, 4 blocks`, on one line whatever the name holds.
fn heading(algorithm: &str, call: Option<(&Shape, &Buffers)>) -> String {
    let algorithm = algorithm.replace(char::is_control, " ");
    let Some((Shape { collective, ranks, root, nodes, stage, .. }, Buffers { cut, .. })) = call
    else {
        return algorithm;
    };
    let ranks = counted(*ranks, "rank");
    let root = if collective.has_root() { format!(", root {root}") } else { String::new() };
    let cut = if *cut > 1 { format!(", {cut} blocks") } else { String::new() };
    let nodes = nodes.as_ref().map_or(String::new(), |nodes| format!(" on nodes {nodes}"));
    let stage = match stage {
        Stage::Only => "",
        Stage::Sizes => ", the sizes",
        Stage::Data => ", the data",
    };
    format!("{collective} {algorithm}: {ranks}{nodes}{root}{cut}{stage}")
}

fn render(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut out = String::new();
    write(&mut out).expect("a string takes any text");
    out
}
