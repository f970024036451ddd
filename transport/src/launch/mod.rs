//! How the ranks of a job first hear of each other: through whatever launched them.

mod claim;
mod deadline;
mod detect;
mod hub;
mod line;
mod lineage;
mod master;
pub mod pmi;
mod pmix;
mod run;
mod threads;
mod variables;

use std::{fmt, io};

pub(crate) use deadline::Deadline;
pub use detect::{from_env, from_variables, is_launched};
pub use threads::among_threads;

use crate::ConnectError;
use crate::network::Directory;
use crate::process::naming_descriptor_limit;

/// The most that a rank gives to one exchange.
pub const MOST_ENTRY_BYTES: usize = 4096;

/// A rank's line to the others during start-up. Dropping it ends that line.
pub trait Launcher {
    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn ranks(&self) -> usize;

    /// How many of the ranks are in this process.
    fn ranks_in_process(&self) -> usize {
        1
    }

    /// Gives every rank the entries of all. Ranks call it equally often.
    fn exchange(&mut self, own: &[u8]) -> Result<Directory, ConnectError>;
}

/// A launcher's own `server` does not say who is missing when a wait ends.
fn server_failure(server: impl fmt::Display, cause: io::Error) -> ConnectError {
    let advice = match cause.kind() {
        io::ErrorKind::TimedOut => "; every rank must join, and RONDEL_JOIN_TIMEOUT sets the wait",
        _ => "",
    };
    ConnectError::Launcher(format!("{server}: {}{advice}", naming_descriptor_limit(&cause)))
}
