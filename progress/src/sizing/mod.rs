//! Calls that find their own sizes. Each is a [`Chain`] of [`Stages`] under one number.
//!
//! | Stages | Move |
//! | --- | --- |
//! | [`Dense`] | vectors along a [`Route`] that both ends know |
//! | [`Sparse`] | vectors to ranks that do not know who sends to them |
//!
//! Memory whose size a peer has named is allocated in a way that can fail, and its call then fails.

mod chain;
mod dense;
mod element;
mod parts;
mod sparse;

pub use chain::{Chain, Stages, Step};
pub use dense::{Dense, Route};
pub use element::{Element, ElementType};
pub use parts::Span;
pub use sparse::Sparse;
