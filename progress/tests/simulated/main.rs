//! The endpoints of all ranks, driven from one thread over a seeded network.
//!
//! A failure prints its seed. Seeds are fixed, so running the test again repeats it; `SOAK=100`
//! tries a hundred times as many.

#![cfg(not(loom))]

mod buffers;
mod call;
mod chains;
mod elements;
mod failures;
mod flow;
mod leniency;
mod mayhem;
mod pairs;
mod parting;
mod plans;
mod recovery;
mod results;
#[path = "../../../transport/tests/doubles/simulated.rs"]
mod simulated;
mod transfer;
mod watchdog;
mod world;
