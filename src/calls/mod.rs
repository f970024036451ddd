//! Making calls: checking their arguments, and handing them to the core.

mod arguments;
mod collectives;
mod describe;
mod forms;
mod launch;
pub(crate) mod payload;
pub(crate) mod persistent;
pub(crate) mod request;
pub(crate) mod scope;
pub(crate) mod value;
