//! Python's arrays as the buffers of a call, with no copy.

mod array;
mod buffer;
mod dlpack;
mod element;
mod exact_sum;
mod protocol;
mod snapshot;

pub use buffer::{Blocks, Buffer};
pub use element::Element;
pub use exact_sum::ExactSum;
pub use snapshot::Snapshot;
