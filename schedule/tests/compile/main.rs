//! Tests of the compiler and schedule files, through the crate's interface.

mod dumps;
mod files;
mod generate;
mod interpret;
mod malformed;
mod passes;
mod properties;
