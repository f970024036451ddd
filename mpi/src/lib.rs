//! `librondel_mpi.so`: preloaded into an MPI program, it runs that program's collectives on rondel.
//!
//! It links no MPI. It exports both names of each function that it takes over, so that Fortran's bindings
//! and profiling tools call it too, and finds the host MPI's `PMPI_` functions behind it. What must stay true:
//!
//! 1. Whether a call is served or passed on depends only on what all of its ranks know.
//! 2. Below `MPI_THREAD_MULTIPLE`, only the program's own threads call the host or a user's operator.
//! 3. No lock of this crate is held while the host is called in a way that may call back.
//! 4. `calls` and `exports` use `job`, which holds the tables. No table knows of those three.
//!
//! Every exported function is unsafe as its C declaration is: the caller keeps MPI's rules, and each
//! `SAFETY` comment that cites "MPI's rules" relies on that.

#[macro_use]
mod export;

mod blocks;
mod calls;
mod communicators;
#[cfg_attr(feature = "cuda", path = "devices/cuda.rs")]
#[cfg_attr(not(feature = "cuda"), path = "devices/none.rs")]
mod devices;
mod errors;
mod exports;
mod host;
mod job;
mod launcher;
mod machine;
mod mistakes;
mod operators;
mod raising;
mod report;
mod requests;
mod settings;
mod snapshot;
mod threads;
mod tune;
mod types;
mod warning;
