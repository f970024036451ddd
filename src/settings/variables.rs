//! Settings as text: the variable of each, how it is read, and how it is shown.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rondel_launch::SECRET_VARIABLE;
use rondel_transport::connect;

use super::schedule_folder::ScheduleFolder;
use super::{STALL_WARNING, Settings, bad_value, read_rules};
use crate::job::LAUNCHER_VARIABLES;
use crate::{Error, ErrorKind, Progress, Result};

pub(super) const TUNING: &str = "RONDEL_TUNING";
const TRACE: &str = "RONDEL_TRACE";
pub(super) const SCHEDULES: &str = "RONDEL_SCHEDULES";

/// The settings that must be equal on all ranks, as must the content of rules and schedules.
const COMMON: [&str; 3] = ["RONDEL_TRANSPORT", "RONDEL_ALGORITHM", "RONDEL_REPRODUCIBLE"];

/// Nothing for an empty text.
fn duration(text: &str) -> Result<Option<Duration>, String> {
    match humantime::parse_duration(text) {
        Ok(time) if !time.is_zero() => Ok(Some(time)),
        _ if text.is_empty() => Ok(None),
        _ => Err("expected a duration above zero, such as 30s".to_owned()),
    }
}

fn shown_duration(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}

/// Nothing for an empty text.
fn path(text: &str) -> Option<PathBuf> {
    (!text.is_empty()).then(|| text.into())
}

fn shown_path(path: Option<&Path>) -> String {
    path.map(|it| it.display().to_string()).unwrap_or_default()
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

const MODES: [(&str, Progress); 3] =
    [("auto", Progress::Auto), ("poll", Progress::Poll), ("thread", Progress::Thread)];

/// Read by the `rondel` command or by `librondel_mpi.so`.
const OTHERS_VARIABLES: [&str; 7] = [
    "RONDEL_LOG",
    "RONDEL_MPI_REPORT",
    "RONDEL_MPI_DEVICES",
    "RONDEL_MPI_CUDA_STREAM",
    "RONDEL_MPI_ALLOC_MEM",
    "RONDEL_MPI_TUNE",
    "RONDEL_MPI_TUNE_BUDGET",
];

impl Settings {
    /// The defaults, changed by the `RONDEL_` variables of the environment.
    ///
    /// An empty variable counts as unset. One that is unknown is an error, so that a misspelt
    /// setting is never silently without effect.
    pub fn from_env() -> Result<Self> {
        let mut variables: Vec<_> = std::env::vars_os().collect();
        // Others may name its algorithms.
        variables.sort_by_key(|(name, _)| name != SCHEDULES);
        variables.into_iter().try_fold(Self::default(), |settings, (name, value)| {
            let name = name.to_string_lossy();
            let is_for_others = LAUNCHER_VARIABLES.contains(&&*name)
                || OTHERS_VARIABLES.contains(&&*name)
                || name == SECRET_VARIABLE;
            if !name.starts_with("RONDEL_") || is_for_others || value.is_empty() {
                return Ok(settings);
            }
            settings.set(&name, &value.to_string_lossy())
        })
    }

    /// Sets what the variable `name` sets, from the same text.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let names = self.variables().map(|(name, _)| name);
        if !names.contains(&name) {
            let names = [&names[..], &OTHERS_VARIABLES, &[SECRET_VARIABLE]].concat().join(", ");
            let message = match OTHERS_VARIABLES.contains(&name) {
                _ if name == SECRET_VARIABLE => format!("{name} is read only from the environment"),
                true => format!("only the command or the preloaded library reads {name}"),
                false => format!("no setting is called {name}; there are {names}"),
            };
            return Err(Error::new(ErrorKind::Setting, message));
        }
        self.read(name, value.trim()).map_err(|cause| bad_value(name, value, cause))?;
        Ok(self)
    }

    /// Each variable, with the text that gives its setting.
    fn variables(&self) -> [(&'static str, String); 17] {
        let Self { network, selector, .. } = self;
        let modes = MODES.iter().filter(|mode| mode.1 == self.progress);
        [
            ("RONDEL_PROGRESS", modes.map(|mode| mode.0).collect()),
            ("RONDEL_PROGRESS_CORES", listed(&self.progress_cores)),
            ("RONDEL_TRANSPORT", listed(&network.transports)),
            ("RONDEL_IFACE", network.interfaces.to_string()),
            ("RONDEL_FABRIC_PROVIDERS", network.providers.to_string()),
            ("RONDEL_LINK_TIMEOUT", shown_duration(network.link_timeout)),
            ("RONDEL_DUMP", shown_path(self.dump_folder.as_deref())),
            (TRACE, shown_path(self.trace_file.as_deref())),
            ("RONDEL_TRACE_EVENTS", self.trace_events().to_string()),
            ("RONDEL_NODE", network.node.clone()),
            ("RONDEL_ALGORITHM", selector.to_string()),
            (TUNING, selector.tuning.file().to_owned()),
            (SCHEDULES, self.schedules.path.display().to_string()),
            ("RONDEL_REPRODUCIBLE", u8::from(selector.is_reproducible).to_string()),
            ("RONDEL_STALL_WARNING", shown_duration(self.stall_warning.unwrap_or(STALL_WARNING))),
            ("RONDEL_TIMEOUT", self.timeout.map(shown_duration).unwrap_or_default()),
            ("RONDEL_JOIN_TIMEOUT", shown_duration(self.join_patience())),
        ]
    }

    /// Sets one of the [variables](Self::variables).
    fn read(&mut self, name: &str, text: &str) -> Result<(), String> {
        let (network, defaults) = (&mut self.network, connect::Options::default);
        match name {
            "RONDEL_PROGRESS" => {
                let mode = MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
                self.progress = mode.ok_or("the modes are auto, poll and thread")?.1;
            }
            "RONDEL_PROGRESS_CORES" => {
                let cores: Result<_, _> =
                    text.split_terminator(',').map(|core| core.trim().parse()).collect();
                self.progress_cores = cores.map_err(|_| "expected core numbers, such as 2,3")?;
            }
            "RONDEL_TRANSPORT" if text.is_empty() => network.transports = defaults().transports,
            "RONDEL_TRANSPORT" => {
                network.transports =
                    text.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?
            }
            "RONDEL_IFACE" => network.interfaces = text.parse()?,
            "RONDEL_FABRIC_PROVIDERS" => network.providers = text.parse()?,
            "RONDEL_LINK_TIMEOUT" => {
                network.link_timeout = duration(text)?.unwrap_or(defaults().link_timeout)
            }
            "RONDEL_DUMP" => self.dump_folder = path(text),
            TRACE => self.trace_file = path(text),
            "RONDEL_TRACE_EVENTS" => {
                let events = (!text.is_empty()).then(|| text.parse()).transpose();
                self.trace_events =
                    events.map_err(|_| format!("expected a number up to {}", u32::MAX))?;
            }
            "RONDEL_NODE" => network.node = text.to_owned(),
            "RONDEL_ALGORITHM" => {
                let selector = self.selector.unforced().forcing(text);
                self.selector = Arc::new(selector.map_err(|cause| cause.to_string())?);
            }
            TUNING => Arc::make_mut(&mut self.selector).tuning = read_rules(Path::new(text))?,
            SCHEDULES => self.schedules = ScheduleFolder::load(Path::new(text))?,
            "RONDEL_REPRODUCIBLE" => {
                Arc::make_mut(&mut self.selector).is_reproducible = match text {
                    "1" => true,
                    "0" | "" => false,
                    _ => return Err("expected 0 or 1".to_owned()),
                }
            }
            "RONDEL_STALL_WARNING" => self.stall_warning = duration(text)?,
            "RONDEL_TIMEOUT" => self.timeout = duration(text)?,
            "RONDEL_JOIN_TIMEOUT" => self.join_timeout = duration(text)?,
            _ => unreachable!("{name} is shown, but not read"),
        }
        Ok(())
    }

    /// The names and values of what must be equal on all ranks.
    pub(crate) fn common(&self) -> Vec<(&'static str, String)> {
        let common = self.variables().into_iter().filter(|(name, _)| COMMON.contains(name));
        let schedules = (SCHEDULES, self.schedules.content.clone());
        let rules = (TUNING, self.selector.tuning.content());
        let trace = (TRACE, if self.trace_file.is_some() { "a file" } else { "none" }.to_owned());
        common.chain([rules, schedules, trace]).collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.variables().iter().try_for_each(|(name, text)| writeln!(f, "{name}={text}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variable_reads_back_what_it_shows() {
        let shown = Settings::default().variables();
        for (name, text) in &shown {
            assert_eq!(Settings::default().set(name, text).unwrap().variables(), shown, "{name}");
        }
    }
}
