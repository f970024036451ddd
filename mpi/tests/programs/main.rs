//! Runs MPI programs with the library preloaded. Each program checks its own results.

mod constants;
mod failing;
mod fortran;
mod harness;
mod machines;
mod mistaken;
mod serving;
mod standing_aside;
mod tuning;
