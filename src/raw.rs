//! What `librondel_mpi.so`, the Python package and the `rondel` command need of this crate's insides.
//! None of it is stable, or for users.

use std::sync::Arc;

use rondel_algorithms::Selector;
use rondel_progress::{Ballot, CallError, Context, Group, Linger, Summary};
use rondel_schedule::Neighbors;
use rondel_transport::Seating;
use rondel_transport::launch::Launcher;

pub use rondel_progress::derived_id;

pub use crate::buffers::device::{DeviceMemory, DeviceMemoryMut, OnDevice, on_device};
pub use crate::tune::TuningFiles;
use crate::{Collective, Comm, Dump, Progress, Result, Settings, Tuner};

/// The engine of a rank.
pub type Engine = crate::Engine;

/// A stream of calls on it.
pub type Channel = crate::Channel;

/// The world of the ranks of `launcher`.
pub fn join(settings: &Settings, launcher: &mut Launcher) -> Result<Comm> {
    settings.join_quietly(launcher, false)
}

/// Like [`spawn`](crate::spawn), with settings for each rank, which may put them on different nodes.
pub fn spawn_each<R: Send>(
    ranks: usize,
    settings: impl Fn(usize) -> Settings,
    rank: impl Fn(Comm) -> R + Sync,
) -> Result<Vec<R>> {
    crate::job::run_threads(crate::job::join_threads(ranks, &settings)?, rank)
}

/// [`Comm::finalize`], for a communicator that stays. An error comes with that of the call which it is
/// about, if this rank had taken that call for a success.
pub fn finalize(comm: &Comm) -> Result<(), (Summary, Option<&CallError>)> {
    comm.job.finalize().map_err(|error| (error.into_summary(), comm.job.unheard()))
}

/// Finishes the pending calls and leaves the job. An error is only logged.
pub fn leave(comm: &Comm, linger: Linger) {
    comm.job.leave(linger);
}

/// Leaves at once, as a rank that is killed does, even if the network leads nowhere.
pub fn abandon(comm: &Comm) {
    comm.job.engine.close(std::time::Duration::ZERO, Linger::Never);
}

/// A communicator of the same job, whose ranks have agreed on the rest by themselves.
///
/// # Safety
/// The members of `group` are ranks of the job, and `neighbors` are ranks of `group`.
pub unsafe fn child(comm: &Comm, id: u64, group: Group, neighbors: Option<Arc<Neighbors>>) -> Comm {
    comm.child(id, group, neighbors, None)
}

/// The same for an inter-communicator, whose second group starts at the rank `boundary` of `group`.
///
/// # Safety
/// As for [`child`]. Collectives on it and its copies are described with [`Context::full_shape`], as
/// those of `Comm` are not.
pub unsafe fn inter_child(comm: &Comm, id: u64, group: Group, boundary: usize) -> Comm {
    comm.divided_child(id, group, boundary)
}

/// What a shrink of `comm` gives, once it has succeeded with this ballot.
pub fn shrunk(comm: &Comm, ballot: &Ballot) -> Comm {
    comm.of_survivors(ballot)
}

/// Like [`Comm::dump`] with no job, for `ranks` ranks on one node with a core each.
pub fn dump(
    settings: &Settings,
    collective: Collective,
    ranks: usize,
    bytes: usize,
) -> Result<Dump> {
    let (everyone, selector) = (Group::new(0, 0..ranks), settings.selector.clone());
    Dump::new(&Context::new(everyone, selector, None, &Seating::default()), collective, bytes)
}

/// Shows the library's warnings on standard error, or what `RONDEL_LOG` asks for.
#[cfg(feature = "stderr-log")]
pub fn log_to_stderr() -> Result<(), String> {
    use tracing_subscriber::{filter::Targets, prelude::*};

    let filter = std::env::var("RONDEL_LOG").ok().filter(|filter| !filter.is_empty());
    let text = filter.as_deref().unwrap_or("warn");
    let filter: Targets = text.parse().map_err(|cause| format!("RONDEL_LOG={text}: {cause}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(filter).try_init().map_err(|it| it.to_string())
}

/// The node of each rank of the job, numbered from 0, unless all are on one.
pub fn nodes(comm: &Comm) -> Option<&[u32]> {
    comm.job.seating.nodes()
}

/// The RDMA hardware that the job has passed over for TCP. [`join`] leaves the warning to its caller.
pub fn unused_rdma(comm: &Comm) -> Option<&rondel_transport::UnusedRdma> {
    comm.job.seating.unused_rdma()
}

/// The stream of its ordinary calls, with their context and engine.
///
/// # Safety
/// The caller closes no stream but those that it opens, and collects or detaches no call but those
/// that it starts. No code that it hands to the engine unwinds.
#[inline]
pub unsafe fn channel(comm: &Comm) -> &Channel {
    &comm.channel
}

/// How many programs have been bound for `comm` and its copies.
pub fn binds(comm: &Comm) -> usize {
    comm.context().binds()
}

/// What chooses the algorithms.
pub fn selector(settings: &Settings) -> &Selector {
    &settings.selector
}

/// `RONDEL_PROGRESS`
pub fn progress_mode(settings: &Settings) -> Progress {
    settings.progress
}

/// `RONDEL_LINK_TIMEOUT`
pub fn link_timeout(settings: &Settings) -> std::time::Duration {
    settings.network.link_timeout
}

/// What [`Tuner::run`] checks first, for a command that has yet to start its ranks.
pub fn validate(tuner: &Tuner) -> Result<()> {
    tuner.validate()
}
