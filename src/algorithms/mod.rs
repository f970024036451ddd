//! Adding algorithms of one's own, and looking at those that calls would use.

pub(crate) mod dump;
pub(crate) mod own;
