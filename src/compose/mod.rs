//! Compositions: collectives, messages and steps of computation as one request.

mod agreement;
mod composed;
mod composition;
mod describe;
mod mean;
mod operands;
mod request;
mod span;

pub use composed::Composed;
pub use composition::Composition;
pub use operands::{Operands, Reads, ReadsWhole, Writes};
pub use span::{LaidSpan, Span, SpanArgument, Spans};
