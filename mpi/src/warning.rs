//! How the library speaks to the user.

use std::fmt::Display;
use std::io::Write;

/// Writes a line to standard error, in one piece.
pub fn warn(text: impl Display) {
    // A closed standard error is no reason to disturb the program.
    let _ = std::io::stderr().write_all(format!("rondel-mpi: {text}\n").as_bytes());
}
