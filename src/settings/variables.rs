//! Settings as text: the variable of each, how it is read, and how it is shown.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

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

struct Variable {
    name: &'static str,
    set: fn(&mut Settings, &str) -> Result<(), String>,
    show: fn(&Settings) -> String,
}

const VARIABLES: &[Variable] = &[
    Variable {
        name: "RONDEL_PROGRESS",
        set: |settings, text| {
            let mode = MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            settings.progress = mode.ok_or("the modes are auto, poll and thread")?.1;
            Ok(())
        },
        show: |settings| {
            MODES.iter().filter(|mode| mode.1 == settings.progress).map(|mode| mode.0).collect()
        },
    },
    Variable {
        name: "RONDEL_PROGRESS_CORES",
        set: |settings, text| {
            let cores = text
                .split_terminator(',')
                .map(|core| core.trim().parse())
                .collect::<Result<_, _>>();
            settings.progress_cores = cores.map_err(|_| "expected core numbers, such as 2,3")?;
            Ok(())
        },
        show: |settings| listed(&settings.progress_cores),
    },
    Variable {
        name: "RONDEL_TRANSPORT",
        set: |settings, text| {
            let kinds =
                text.split_terminator(',').map(str::parse).collect::<Result<Vec<_>, _>>()?;
            settings.network.transports =
                if kinds.is_empty() { connect::Options::default().transports } else { kinds };
            Ok(())
        },
        show: |settings| listed(&settings.network.transports),
    },
    Variable {
        name: "RONDEL_IFACE",
        set: |settings, text| {
            settings.network.interfaces = text.parse()?;
            Ok(())
        },
        show: |settings| settings.network.interfaces.to_string(),
    },
    Variable {
        name: "RONDEL_FABRIC_PROVIDERS",
        set: |settings, text| {
            settings.network.providers = text.parse()?;
            Ok(())
        },
        show: |settings| settings.network.providers.to_string(),
    },
    Variable {
        name: "RONDEL_LINK_TIMEOUT",
        set: |settings, text| {
            let default = connect::Options::default().link_timeout;
            settings.network.link_timeout = duration(text)?.unwrap_or(default);
            Ok(())
        },
        show: |settings| shown_duration(settings.network.link_timeout),
    },
    Variable {
        name: "RONDEL_DUMP",
        set: |settings, text| {
            settings.dump_folder = path(text);
            Ok(())
        },
        show: |settings| shown_path(settings.dump_folder.as_deref()),
    },
    Variable {
        name: TRACE,
        set: |settings, text| {
            settings.trace_file = path(text);
            Ok(())
        },
        show: |settings| shown_path(settings.trace_file.as_deref()),
    },
    Variable {
        name: "RONDEL_TRACE_EVENTS",
        set: |settings, text| {
            let events = (!text.is_empty()).then(|| text.parse()).transpose();
            settings.trace_events =
                events.map_err(|_| format!("expected a number up to {}", u32::MAX))?;
            Ok(())
        },
        show: |settings| settings.trace_events().to_string(),
    },
    Variable {
        name: "RONDEL_NODE",
        set: |settings, text| {
            settings.network.node = text.to_owned();
            Ok(())
        },
        show: |settings| settings.network.node.clone(),
    },
    Variable {
        name: "RONDEL_ALGORITHM",
        set: |settings, text| {
            let selector = settings.selector.unforced().forcing(text);
            settings.selector = Arc::new(selector.map_err(|cause| cause.to_string())?);
            Ok(())
        },
        show: |settings| settings.selector.to_string(),
    },
    Variable {
        name: TUNING,
        set: |settings, text| {
            Arc::make_mut(&mut settings.selector).tuning = read_rules(Path::new(text))?;
            Ok(())
        },
        show: |settings| settings.selector.tuning.file().to_owned(),
    },
    Variable {
        name: SCHEDULES,
        set: |settings, text| {
            settings.schedules = ScheduleFolder::load(Path::new(text))?;
            Ok(())
        },
        show: |settings| settings.schedules.path.display().to_string(),
    },
    Variable {
        name: "RONDEL_REPRODUCIBLE",
        set: |settings, text| {
            Arc::make_mut(&mut settings.selector).is_reproducible = match text {
                "1" => true,
                "0" | "" => false,
                _ => return Err("expected 0 or 1".to_owned()),
            };
            Ok(())
        },
        show: |settings| u8::from(settings.selector.is_reproducible).to_string(),
    },
    Variable {
        name: "RONDEL_STALL_WARNING",
        set: |settings, text| {
            settings.stall_warning = duration(text)?;
            Ok(())
        },
        show: |settings| shown_duration(settings.stall_warning.unwrap_or(STALL_WARNING)),
    },
    Variable {
        name: "RONDEL_TIMEOUT",
        set: |settings, text| {
            settings.timeout = duration(text)?;
            Ok(())
        },
        show: |settings| settings.timeout.map(shown_duration).unwrap_or_default(),
    },
    Variable {
        name: "RONDEL_JOIN_TIMEOUT",
        set: |settings, text| {
            settings.join_timeout = duration(text)?;
            Ok(())
        },
        show: |settings| shown_duration(settings.join_patience()),
    },
];

/// Read by the `rondel` command or by `librondel_mpi.so`.
const OTHERS_VARIABLES: [&str; 6] = [
    "RONDEL_LOG",
    "RONDEL_MPI_REPORT",
    "RONDEL_MPI_DEVICES",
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
            let is_for_others =
                LAUNCHER_VARIABLES.contains(&&*name) || OTHERS_VARIABLES.contains(&&*name);
            if !name.starts_with("RONDEL_") || is_for_others || value.is_empty() {
                return Ok(settings);
            }
            settings.set(&name, &value.to_string_lossy())
        })
    }

    /// Sets what the variable `name` sets, from the same text.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let Some(variable) = VARIABLES.iter().find(|variable| variable.name == name) else {
            let names = VARIABLES
                .iter()
                .map(|variable| variable.name)
                .chain(OTHERS_VARIABLES)
                .collect::<Vec<_>>()
                .join(", ");
            let message = match OTHERS_VARIABLES.contains(&name) {
                true => format!("only the command or the preloaded library reads {name}"),
                false => format!("no setting is called {name}; there are {names}"),
            };
            return Err(Error::new(ErrorKind::Setting, message));
        };
        (variable.set)(&mut self, value.trim()).map_err(|cause| bad_value(name, value, cause))?;
        Ok(self)
    }

    /// The names and values of what must be equal on all ranks.
    pub(crate) fn common(&self) -> Vec<(&'static str, String)> {
        let common = VARIABLES.iter().filter(|it| COMMON.contains(&it.name));
        let schedules = (SCHEDULES, self.schedules.content.clone());
        let rules = (TUNING, self.selector.tuning.content());
        let trace = (TRACE, if self.trace_file.is_some() { "a file" } else { "none" }.to_owned());
        common.map(|it| (it.name, (it.show)(self))).chain([rules, schedules, trace]).collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        VARIABLES.iter().try_for_each(|it| writeln!(f, "{}={}", it.name, (it.show)(self)))
    }
}
