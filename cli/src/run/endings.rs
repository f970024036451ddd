//! How ranks end, and what exit status that makes for a job that outlives them.

use rustix::process::{Signal, WaitStatus};

use super::signals;

/// A rank's end, or a stop that nothing would ever continue.
#[derive(Clone, Copy)]
pub enum Ending {
    Exited(u8),
    Killed(i32),
    StoppedForTerminal(i32),
}

impl Ending {
    /// Nothing for a rank that a person has stopped.
    pub fn of(status: WaitStatus) -> Option<Self> {
        let is_for_terminal =
            |it: &i32| [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(it);
        (status.exit_status().map(|code| Self::Exited(code as u8)))
            .or(status.terminating_signal().map(Self::Killed))
            .or(status.stopping_signal().filter(is_for_terminal).map(Self::StoppedForTerminal))
    }

    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) | Self::StoppedForTerminal(signal) => signals::exit_status(signal),
        }
    }

    /// What happened to the rank, unless it succeeded.
    pub fn failure(self) -> Option<String> {
        Some(match self {
            Self::Exited(0) => return None,
            Self::Exited(code) => format!("exited with status {code}"),
            Self::Killed(signal) => format!("was killed by {}", signals::describe(signal)),
            Self::StoppedForTerminal(_) => {
                "tried to use the terminal, which ranks reach only through their standard streams"
                    .into()
            }
        })
    }
}

/// The status of a job whose ranks have ended in this order: that of the first survivor to fail, or
/// else 0. With no survivor, it is that of the first rank.
pub fn status_of_survivors(endings: &[Ending]) -> u8 {
    let survivors = endings.iter().filter(|it| matches!(it, Ending::Exited(_)));
    let telling = survivors.min_by_key(|it| it.status() == 0).or(endings.first());
    telling.map_or(0, |it| it.status())
}
