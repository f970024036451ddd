//! What is particular to libfabric. The conformance suite has the rest.
#![cfg(not(loom))]

mod choice;
mod endpoints;
mod headers;
mod heap;
mod manners;
