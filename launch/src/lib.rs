//! How the ranks of a job first hear of each other: through whatever launched them. Internal to
//! `rondel`: no item here is stable.

mod claim;
mod detect;
mod hub;
mod line;
mod lineage;
mod master;
pub mod pmi;
mod pmix;
mod run;
mod variables;

use std::{fmt, io};

use rondel_transport::ConnectError;
use rondel_transport::process::naming_descriptor_limit;

pub use detect::{from_env, from_variables, is_launched};
pub use rondel_transport::launch::{Launcher, MOST_ENTRY_BYTES, among_threads};

/// A launcher's own `server` does not say who is missing when a wait ends.
fn server_failure(server: impl fmt::Display, cause: io::Error) -> ConnectError {
    let advice = match cause.kind() {
        io::ErrorKind::TimedOut => "; every rank must join, and RONDEL_JOIN_TIMEOUT sets the wait",
        _ => "",
    };
    ConnectError::Launcher(format!("{server}: {}{advice}", naming_descriptor_limit(&cause)))
}

/// The launcher of a job of one, which needs no socket.
fn alone() -> Box<dyn Launcher> {
    Box::new(among_threads(1).remove(0))
}
