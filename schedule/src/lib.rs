//! What a schedule is, and how it becomes a plan. Internal to `rondel`, and not stable.
//!
//! An algorithm writes one rank's [`Schedule`] through a [`Builder`]. The compiler turns it into a
//! flat [`Plan`], which the engine runs and the verifier proves. This crate has no threads, no I/O
//! and no `unsafe`.
//!
//! `rondel` re-exports a few types, such as [`Builder`] and [`Grid`]. All that is public on those
//! stays supported, so what only sibling crates need of them is `#[doc(hidden)]`.

#![forbid(unsafe_code)]

mod builder;
mod collective;
mod compile;
mod datatype;
pub mod dump;
pub mod file;
mod grid;
mod groups;
mod inter;
mod layout;
mod names;
mod neighbors;
mod nodes;
mod notation;
pub mod outline;
mod plan;
mod region;
mod schedule;
mod shape;
mod verify;
pub mod words;

pub use builder::{Builder, doublings};
pub use collective::{Collective, SharedSize, UnknownCollective};
pub use compile::{CompileError, Flaw, Location, PASSES, Pass, compile, compile_staged, snapshots};
pub use datatype::{Datatype, DatatypeError, Member, Nested, Order, Parts, Pattern};
pub use grid::{Grid, GridError};
pub use groups::Groups;
pub use inter::Inter;
pub use layout::{Layout, LayoutBlock, LayoutBuilder};
pub use names::{Basic, Builtin};
pub use neighbors::Neighbors;
pub use nodes::Nodes;
pub use notation::Notation;
pub use plan::{Edge, Folded, Placement, Plan, PlanStep, Staged, Wait};
pub use region::{Blocks, Buffer, Region};
pub use schedule::{Buffers, Fences, Schedule, Step};
pub use shape::{Aliasing, Shape, Stage};
pub use verify::{
    Defect, Operands, VerifyError, expression_trees, verify, verify_as_written, verify_compiled,
};
