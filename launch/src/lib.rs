//! How the ranks of a job first hear of each other: through whatever launched them. Internal to
//! `rondel`: no item here is stable.

mod crew;
mod detect;
mod hub;
mod line;
mod lineage;
mod master;
mod message;
pub mod pmi;
mod pmix;
mod run;
mod seal;
mod variables;

use std::io;
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::launch::among_threads;
pub use rondel_transport::launch::{Launcher, MOST_ENTRY_BYTES};
use rondel_transport::process::{make_room_for_descriptors, naming_descriptor_limit};

use detect::{Claim, Way, detect};
pub use hub::SECRET_VARIABLE;
use lineage::Lineage;
use variables::Variables;

/// More than it takes to reach any launcher.
const LAUNCHER_DESCRIPTORS: usize = 32;

fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Whether [`from_env`] gives a launcher or an error, rather than `None`.
pub fn is_launched() -> bool {
    !Claim::all(Variables(&environment)).is_empty()
}

/// Connects to the launcher of this process, if it has one. Each wait ends after `patience`.
pub fn from_env(patience: Duration) -> Result<Option<Launcher<'static>>, ConnectError> {
    connect(Variables(&environment), &Lineage::of_this_process(), patience)
}

/// Like [`from_env`], with variables that `look_up` gives, and no knowledge of who set them.
pub fn from_variables(
    look_up: &dyn Fn(&str) -> Option<String>,
    patience: Duration,
) -> Result<Option<Launcher<'static>>, ConnectError> {
    connect(Variables(look_up), &Lineage::unknown(), patience)
}

fn connect(
    variables: Variables<'_>,
    lineage: &Lineage,
    patience: Duration,
) -> Result<Option<Launcher<'static>>, ConnectError> {
    make_room_for_descriptors(LAUNCHER_DESCRIPTORS);
    let connect = |way| match way {
        Way::Run => run::connect(variables, patience),
        Way::Master => master::connect(variables, patience),
        Way::Pmi(access) => pmi::connect(variables, access, patience),
        Way::Pmix => pmix::connect(variables, patience),
        Way::Alone => Ok(alone()),
        Way::None(advice) => Err(ConnectError::Launcher(advice)),
    };
    detect(variables, lineage).map(connect).transpose()
}

/// A launcher's own `server` does not say who is missing when a wait ends.
fn server_failure(server: &str, cause: io::Error) -> ConnectError {
    let advice = match cause.kind() {
        io::ErrorKind::TimedOut => "; every rank must join, and RONDEL_JOIN_TIMEOUT sets the wait",
        _ => "",
    };
    ConnectError::Launcher(format!("{server}: {}{advice}", naming_descriptor_limit(&cause)))
}

fn random<const BYTES: usize>() -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

/// The launcher of a job of one, which needs no socket.
fn alone() -> Launcher<'static> {
    among_threads(1).remove(0)
}
