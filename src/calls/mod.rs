//! Making calls: checking their arguments, and handing them to the core.

pub(crate) mod arguments;
pub(crate) mod collectives;
pub(crate) mod describe;
pub(crate) mod forms;
pub(crate) mod launch;
pub(crate) mod payload;
pub(crate) mod persistent;
pub(crate) mod request;
pub(crate) mod scope;
pub(crate) mod value;
