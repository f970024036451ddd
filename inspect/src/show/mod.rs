//! Schedules as [`text()`] to read, and their plans as a [`dot()`] graph. [`svg()`] draws either, and
//! [`passes()`] tells how one became the other.

pub mod composition;
mod dot;
mod passes;
mod svg;
mod text;

use std::fmt;
use std::num::NonZeroUsize;

use rondel_schedule::words::counted;
use rondel_schedule::{Buffers, Notation, Plan, Shape, Stage, Step};
use rustc_hash::FxHashMap;

pub use dot::dot;
pub use passes::{passes, plans};
pub(crate) use svg::escape;
pub use svg::{View, svg};
pub use text::text;

/// `bcast binomial: 8 ranks, root 0, 4 blocks`, on one line whatever the name holds.
fn heading(algorithm: &str, call: Option<(&Shape, &Buffers)>) -> String {
    let algorithm = algorithm.replace(char::is_control, " ");
    let Some((shape, Buffers { cut, .. })) = call else { return algorithm };
    let Shape { collective, ranks, root, nodes, stage, boundary, .. } = shape;
    let ranks = match boundary {
        0 => counted(*ranks, "rank"),
        _ => format!("groups of {boundary} and {} ranks", ranks.saturating_sub(*boundary)),
    };
    let root = if collective.has_root() { format!(", root {root}") } else { String::new() };
    let parts = if shape.chunks(*cut) > 1 { "chunks to a block" } else { "blocks" };
    let cut = if *cut > 1 { format!(", {cut} {parts}") } else { String::new() };
    let nodes = nodes.as_ref().map_or(String::new(), |nodes| format!(" on nodes {nodes}"));
    let stage = match stage {
        Stage::Only => "",
        Stage::Sizes => ", the sizes",
        Stage::Data => ", the data",
    };
    format!("{collective} {algorithm}: {ranks}{nodes}{root}{cut}{stage}")
}

fn fence_name(window: NonZeroUsize) -> String {
    if window.get() == 1 { "fence".to_owned() } else { format!("sliding fence of {window}") }
}

/// A step of `plan` as its author would write it.
fn spelled(plan: &Plan, step: &Step) -> String {
    Notation::of(&plan.shape, &plan.buffers).step(step)
}

/// By the sender, the receiver and the ordinal of a message, the plan and the step that receive it.
fn recvs(plans: &[Plan]) -> FxHashMap<(usize, usize, u32), (usize, usize)> {
    let mut recvs = FxHashMap::default();
    for (at, plan) in plans.iter().enumerate() {
        for (index, planned) in plan.steps.iter().enumerate() {
            if let Step::Recv { peer, .. } = planned.step {
                recvs.insert((peer, plan.shape.rank, planned.ordinal), (at, index));
            }
        }
    }
    recvs
}

fn render(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut out = String::new();
    write(&mut out).expect("a string takes any text");
    out
}
