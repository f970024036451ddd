//! What `librondel_mpi.so` and the `rondel` command need of this crate's insides. None of it is
//! stable, or for users.

use std::sync::Arc;

use rondel_algorithms::Selector;
use rondel_progress::{CallError, Group, Linger, Summary};
use rondel_schedule::Neighbors;
use rondel_transport::launch::Launcher;

pub use rondel_progress::derived_id;

pub use crate::buffers::device::{DeviceMemory, DeviceMemoryMut, OnDevice, on_device};
pub use crate::tune::TuningFiles;
use crate::{Comm, Progress, Result, Settings, Tuner};

/// The engine of a rank.
pub type Engine = crate::Engine;

/// A stream of calls on it.
pub type Channel = crate::Channel;

/// The world of the ranks of `launcher`.
pub fn join(settings: &Settings, launcher: &mut Launcher) -> Result<Comm> {
    settings.join(launcher, false)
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

/// Finishes the pending calls and leaves the job, without waiting for the other ranks.
pub fn leave(comm: &Comm) {
    comm.job.leave_alone();
}

/// Leaves a job that has served no call, at once even if its network leads nowhere.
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

/// The node of each rank of the job, numbered from 0, unless all are on one.
pub fn nodes(comm: &Comm) -> Option<&[u32]> {
    comm.job.seating.nodes()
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
