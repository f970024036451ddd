//! Compositions: the programs of several calls, and users' steps, linked into one.
//!
//! A [`Composer`] collects the parts. Each call is bound as any other is, and its ports are resolved once,
//! since the buffers of a composition never move. A [`Graph`] then has the ops of all parts, with an edge
//! wherever two use the same bytes. Once the ranks have checked their outlines, it becomes [`Linked`].

mod buffers;
mod composer;
mod graph;
mod history;
mod linked;
mod part;
mod slices;
mod temporaries;

pub use composer::Composer;
pub use graph::Graph;
pub use linked::Linked;
pub use part::{Operand, Step, Use};

pub use crate::run::{Extent, Work};
