//! Which schedules exist, and which to choose. Internal to `rondel`: no item here is stable.
//!
//! Each collective has a folder, with a file per algorithm and a table that registers them. The
//! tests, `rondel list` and `RONDEL_ALGORITHM` pick a new algorithm up from that table. A
//! [`Selector`] turns the [`Facts`] of a call into a [`Choice`], which writes a rank's schedule.
//!
//! Costs are for p ranks on m nodes and n bytes, with q = ⌈log₂ p⌉. In the traces, `0-3` stands
//! for the inputs of ranks 0 to 3, reduced in that order. Where there is a block per rank, n is all
//! p blocks together, and the traces call them a, b, c, …

#![forbid(unsafe_code)]

mod algorithm;
mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod bcast;
mod choice;
mod custom;
mod explain;
mod exscan;
mod facts;
mod gather;
mod inter;
mod inter_rules;
mod neighbor;
mod patterns;
mod proof;
mod reduce;
mod reduce_scatter;
mod register;
mod registry;
mod reproducible;
mod rules;
mod sample;
mod scan;
mod scatter;
mod selector;

pub use algorithm::{Algorithm, Interleaving, Parameter, Requirements};
pub use choice::{Choice, ParseError};
pub use custom::{HOST, RegisterError, Written, contain};
pub use explain::{Explanation, Loss};
pub use facts::{Cores, Facts};
pub use proof::{ProofError, prove};
pub use register::{register_files, register_opaque};
pub use rules::{Rule, Rules, Source};
pub use selector::{Obstacle, Reason, SelectError, Selector};
