//! Schedules as [`text()`] to read, as [`ron()`] to edit and [read back](read_ron), and their plans
//! as a [`dot()`] graph. [`svg()`] draws either, and [`passes()`] tells how one became the other.
//!
//! # Schedule files
//!
//! ```
//! let file = rondel_schedule::dump::read_ron(r#"(
//!     version: 1,
//!     collective: "allreduce",
//!     algorithm: "exchange",
//!     ranks: 2,
//!     schedules: [
//!         (rank: 0, scratch: ["in"], rounds: [[
//!             Send(peer: 1, from: "in"),
//!             Recv(peer: 1, to: "tmp0"),
//!             Reduce(to: "out", left: "in", right: "tmp0"),
//!         ]]),
//!         (rank: 1, scratch: ["in"], rounds: [[
//!             Send(peer: 0, from: "in"),
//!             Recv(peer: 0, to: "tmp0"),
//!             Reduce(to: "out", left: "tmp0", right: "in"),
//!         ]]),
//!     ],
//! )"#)?;
//! assert_eq!(file.schedules.len(), 2);
//! # Ok::<(), rondel_schedule::dump::ReadError>(())
//! ```
//!
//! The fourth step is `Copy(to: …, from: …)`. These fields are optional:
//!
//! | Field | Of | Default | Holds |
//! | --- | --- | --- | --- |
//! | `root` | the file | `0` | the root of the call |
//! | `nodes` | the file | one node | the node of each rank, such as `[0, 0, 1]` |
//! | `stage` | the file | `Only` | `Sizes` or `Data`, for a [chain](crate::Stage) |
//! | `needs_commutative` | the file | `false` | whether operands may combine out of rank order |
//! | `cut` | the file | `1` | the number of blocks in a vector |
//! | `scratch` | a rank | `[]` | for `tmp0`, `tmp1`, …, the blocks of `in` or `out` of their sizes |
//! | `lists` | a rank | `[]` | `list0`, `list1`, …, such as `[[5, 0, 3]]` |
//! | `neighbors` | a rank | none | `(sources: [1, None], destinations: [1, None], cartesian: true)` |
//!
//! | Region | Blocks |
//! | --- | --- |
//! | `in`, `out`, `tmp0` | all of a buffer |
//! | `out[3]`, `out[2..5]` | 3; 2, 3, 4 |
//! | `out[6..8, 0..2]` | 6, 7, 0, 1, going round the end of 8 blocks |
//! | `out[4 from 1, 2 of every 4]` | 1, 2, 5, 6 |
//! | `out[3 from 1, 2 of every 4, skipping 1]` | 2, 5, 6 |
//! | `out[list0]`, `out[list0[1..3]]` | those of a list, or of part of it |
//! | `nothing` | none: the message only signals |
//!
//! Files are limited by [`MAX_FILE_BYTES`], [`MAX_NESTING`] and [`MAX_RUNS`].

mod dot;
mod format;
mod notation;
mod passes;
mod read;
mod svg;
mod text;
mod write;

use std::fmt;

pub use crate::file::{MAX_FILE_BYTES, MAX_NESTING};
pub use dot::dot;
pub use passes::{passes, plans};
pub use read::{MAX_RUNS, ReadError, ScheduleFile, read_ron};
pub use svg::{View, escape, svg};
pub use text::text;
pub use write::{NotOneCall, ron};

use crate::words::counted;
use crate::{Buffers, Shape, Stage};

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
