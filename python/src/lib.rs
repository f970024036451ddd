//! `rondel._native`: turns Python's arguments into descriptions for rondel's untyped core.
//!
//! 1. The engine's threads never touch Python. What a call borrows is released by a thread with the GIL,
//!    and only once the call has ended.
//! 2. No mutex of this crate is held while Python code runs or the GIL is released. So a fork, which
//!    needs the GIL, never leaves one locked.
//! 3. A wait releases the GIL, and runs the signal handlers between slices of time.

mod arrays;
mod bell;
mod call;
mod comm;
mod error;
mod job;
mod operator;
mod pending;
mod recovery;
mod request;
mod schedule;
mod settled;
mod sizing;
mod waiting;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        arrays::{Blocks, ExactSum},
        bell::Bell,
        comm::{Comm, init, join},
        operator::Operator,
        request::{Persistent, Request},
        schedule::{Schedule, schedule},
    };

    /// The CPU that this thread is running on, which `os` does not tell.
    #[pyo3::pyfunction]
    fn current_cpu() -> usize {
        rustix::thread::sched_getcpu()
    }
}
