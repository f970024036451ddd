//! The library as a program sees it, with ranks as threads.

mod algorithms;
mod bad_input;
mod bools;
mod buffers;
#[path = "../common/mod.rs"]
mod common;
mod communicators;
mod compose;
mod devices;
#[path = "../common/double.rs"]
mod double;
mod elements;
mod error_ranks;
mod exact_sums;
mod finalizing;
mod float_modes;
mod forms;
mod halves;
mod harness;
mod hosts;
mod inter;
mod joining;
mod known_faults;
mod leaving;
mod load;
mod means;
mod memory;
mod mismatches;
mod networks;
mod operators;
mod own_errors;
mod panics;
mod per_element;
mod point_to_point;
mod progress;
mod recording;
mod recovery;
mod requests;
mod scalars;
mod several;
mod shared_buffers;
mod sizing;
mod soundness;
mod stalls;
mod threads;
mod topologies;
mod traces;
#[path = "../common/trial.rs"]
mod trial;
mod tuner;
mod tuning;
mod values;
