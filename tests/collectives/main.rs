//! All 22 collectives over datatypes and communicators, as a program sees them.

#[cfg(feature = "ndarray")]
mod arrays;
mod bad_input;
mod calling;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod devices;
mod disagreements;
#[path = "../common/double.rs"]
#[allow(dead_code, reason = "only the tests of the API hold it up or make it fail")]
mod double;
mod known_faults;
mod layouts;
mod properties;
mod reference;
mod structs;
mod two_level;
