//! Settings, and the methods that set them from code.

mod schedule_folder;
mod variables;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rondel_algorithms::{Rules, Selector};
use rondel_progress::StallLimits;
use rondel_schedule::file;
use rondel_transport::connect;

use crate::{Error, ErrorKind, Progress, Result};
use schedule_folder::ScheduleFolder;
use variables::{SCHEDULES, TUNING};

/// How a rank runs. Each setting has a variable, and `Display` lists those in force.
///
/// ```
/// use rondel::{Progress, Settings};
///
/// let settings = Settings::from_env()?.progress(Progress::Poll).algorithms("allreduce=ring")?;
/// settings.spawn(2, |comm| comm.barrier())?;
/// # Ok::<_, rondel::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "settings hold only for the job that is started from them"]
pub struct Settings {
    pub(crate) progress: Progress,
    progress_cores: Vec<usize>,
    pub(crate) dump_folder: Option<PathBuf>,
    pub(crate) trace_file: Option<PathBuf>,
    trace_events: Option<u32>,
    pub(crate) selector: Arc<Selector>,
    schedules: ScheduleFolder,
    pub(crate) timeout: Option<Duration>,
    join_timeout: Option<Duration>,
    stall_warning: Option<Duration>,
    /// Whether the job carries only the library's own messages, which may wait for any time.
    pub(crate) is_side_job: bool,
    pub(crate) network: connect::Options,
}

const STALL_WARNING: Duration = Duration::from_secs(60);

/// No rules for an empty path.
fn read_rules(path: &Path) -> Result<Arc<Rules>, String> {
    if path.as_os_str().is_empty() {
        return Ok(Arc::default());
    }
    let text = File::open(path).and_then(file::read_text);
    let text = text.map_err(|cause| format!("cannot read the file: {cause}"))?;
    let rules = Rules::parse(&path.to_string_lossy(), &text);
    rules.map(Arc::new).map_err(|cause| cause.to_string())
}

fn bad_value(name: &str, value: impl fmt::Display, cause: String) -> Error {
    Error::new(ErrorKind::Setting, format_args!("{name}={value}: {cause}"))
}

impl Settings {
    /// Who advances calls while their caller is away (`RONDEL_PROGRESS`).
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Pins the progress threads: the ranks of a host take these cores in turn
    /// (`RONDEL_PROGRESS_CORES`). With none, a thread may run wherever its rank may.
    pub fn progress_cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { progress_cores: cores.into_iter().collect(), ..self }
    }

    /// Names this rank's node, where its host would mislead (`RONDEL_NODE`). Ranks on different
    /// nodes talk through the network, and [`Comm::split_by_node`](crate::Comm::split_by_node) parts
    /// them.
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.network.node = name.into();
        self
    }

    /// Writes each schedule that this rank builds to a file in `folder` (`RONDEL_DUMP`).
    pub fn dump_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { dump_folder: Some(folder.into()), ..self }
    }

    /// Has rank 0 write a timeline of the whole job to `file`, for Perfetto (`RONDEL_TRACE`). All
    /// ranks or none must have this set.
    pub fn trace_to(self, file: impl Into<PathBuf>) -> Self {
        Self { trace_file: Some(file.into()), ..self }
    }

    /// The transports to use, in order of preference, as in `shm,libfabric` (`RONDEL_TRANSPORT`).
    pub fn transports(self, names: &str) -> Result<Self> {
        self.set("RONDEL_TRANSPORT", names)
    }

    /// The network interfaces or subnets to use, or after `^` to leave (`RONDEL_IFACE`).
    pub fn interfaces(self, names: &str) -> Result<Self> {
        self.set("RONDEL_IFACE", names)
    }

    /// libfabric's providers to use, or after `^` to leave (`RONDEL_FABRIC_PROVIDERS`).
    pub fn fabric_providers(self, names: &str) -> Result<Self> {
        self.set("RONDEL_FABRIC_PROVIDERS", names)
    }

    /// Forces algorithms, as in `allreduce=ring,scan=doubling` (`RONDEL_ALGORITHM`).
    pub fn algorithms(self, forced: &str) -> Result<Self> {
        self.set("RONDEL_ALGORITHM", forced)
    }

    /// Reads a file of rules that choose algorithms, which are tried before the default ones
    /// (`RONDEL_TUNING`). All ranks must have the same rules.
    pub fn tuning(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let rules = read_rules(path).map_err(|cause| bad_value(TUNING, path.display(), cause))?;
        Arc::make_mut(&mut self.selector).tuning = rules;
        Ok(self)
    }

    /// Proves and registers the algorithms in the `.ron` schedule files of `folder`
    /// (`RONDEL_SCHEDULES`). Call it before anything names them. All ranks must have the same ones.
    pub fn schedules(self, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let schedules = ScheduleFolder::load(folder);
        let schedules = schedules.map_err(|it| bad_value(SCHEDULES, folder.display(), it))?;
        Ok(Self { schedules, ..self })
    }

    /// Makes each reduction group its operands in a way that depends only on the number of ranks,
    /// so that floating-point results keep their bits (`RONDEL_REPRODUCIBLE`).
    pub fn reproducible(mut self, is_reproducible: bool) -> Self {
        Arc::make_mut(&mut self.selector).is_reproducible = is_reproducible;
        self
    }

    /// Fails any call that is pending for this long (`RONDEL_TIMEOUT`). It also limits the wait for the
    /// other ranks to leave, and to join unless that has [its own](Self::join_timeout). The shortest
    /// is 1 ms.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout.max(Duration::from_millis(1))), ..self }
    }

    /// How long a rank waits at start-up for the others to join (`RONDEL_JOIN_TIMEOUT`). The default
    /// is the [limit for calls](Self::timeout), or with none, 60 s.
    pub fn join_timeout(self, timeout: Duration) -> Self {
        Self { join_timeout: Some(timeout.max(Duration::from_millis(1))), ..self }
    }

    /// Logs a warning, once, about a call that is pending for this long (`RONDEL_STALL_WARNING`). The
    /// default is 60 s.
    pub fn stall_warning(self, after: Duration) -> Self {
        Self { stall_warning: Some(after), ..self }
    }

    pub(crate) fn stall_limits(&self) -> StallLimits {
        let warning = Some(self.stall_warning.unwrap_or(STALL_WARNING));
        let limits = StallLimits { warning, timeout: self.timeout };
        if self.is_side_job { StallLimits::default() } else { limits }
    }

    pub(crate) fn patience(&self) -> Duration {
        self.timeout.unwrap_or(self.network.patience)
    }

    pub(crate) fn join_patience(&self) -> Duration {
        self.join_timeout.unwrap_or(self.patience())
    }

    pub(crate) fn trace_events(&self) -> u32 {
        self.trace_events.unwrap_or(crate::trace::DEFAULT_EVENTS)
    }

    /// Those of a second job of the same ranks, for the library's own messages.
    pub(crate) fn for_side_job(&self) -> Self {
        let (timeout, network) = (self.timeout, self.network.clone());
        Self { timeout, network, is_side_job: true, ..Self::default() }
    }

    pub(crate) fn progress_core(&self, rank: usize) -> Option<usize> {
        self.progress_cores.iter().copied().cycle().nth(rank)
    }
}
