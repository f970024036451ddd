//! Runs MPI programs with the library preloaded. Each program checks its own results.

mod beside;
mod constants;
mod failing;
mod fortran;
mod harness;
mod machines;
mod mistaken;
mod reporting;
mod serving;
mod standing_aside;
mod tools;
mod tuning;
