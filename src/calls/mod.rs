//! Making calls: checking their arguments, and handing them to the core.

pub(crate) mod arguments;
mod collectives;
pub(crate) mod describe;
mod forms;
pub(crate) mod launch;
pub(crate) mod payload;
pub(crate) mod persistent;
pub(crate) mod request;
pub(crate) mod scope;
pub(crate) mod value;
