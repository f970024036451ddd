//! What `librondel_mpi.so` and the `rondel` command need of this crate's insides. None of it is
//! stable, or for users.

use std::sync::Arc;

use rondel_algorithms::Selector;
use rondel_progress::{Chosen, Description, Fault, Group, Stream, Warn};
use rondel_schedule::{Collective, Neighbors, Shape};
use rondel_transport::launch::Launcher;

pub use crate::buffer::sealed::View;
pub use crate::calls::describe::describe_views;
pub use crate::comm::{Channel, derived_id};
pub use crate::device::{DeviceMemory, DeviceMemoryMut, OnDevice, on_device};
pub use crate::relay::Relay;
pub use crate::tune::TuningFiles;
use crate::{Comm, Progress, Result, Settings, Tuner};

/// The engine of a rank.
pub type Engine = crate::Engine;

/// The world of the ranks of `launcher`.
pub fn join(settings: &Settings, launcher: &mut dyn Launcher) -> Result<Comm> {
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

/// [`Comm::finalize`], for a communicator that stays.
pub fn finalize(comm: &Comm) -> Result<()> {
    comm.channel.job.finalize()
}

/// Finishes the pending calls and leaves the job, without waiting for the other ranks.
pub fn leave(comm: &Comm) {
    comm.channel.job.leave_alone();
}

/// Leaves a job that has served no call, at once even if its network leads nowhere.
pub fn abandon(comm: &Comm) {
    comm.channel.job.engine.close(std::time::Duration::ZERO);
}

/// A communicator of the same job, whose ranks have agreed on the rest by themselves.
///
/// # Safety
/// The members of `group` are ranks of the job, and `neighbors` are ranks of `group`.
pub unsafe fn child(comm: &Comm, id: u64, group: Group, neighbors: Option<Arc<Neighbors>>) -> Comm {
    comm.child(id, group, neighbors, None)
}

/// The engine that runs the calls of `comm`.
///
/// # Safety
/// The caller closes no stream but those that it opens, and collects or detaches no call but those
/// that it starts. No code that it hands to the engine unwinds.
pub unsafe fn engine(comm: &Comm) -> &Engine {
    &comm.channel.job.engine
}

/// The node of each rank of the job, numbered from 0, unless all are on one.
pub fn nodes(comm: &Comm) -> Option<&[u32]> {
    comm.channel.job.nodes.as_deref()
}

/// The stream of ordinary calls.
#[inline]
pub fn channel(comm: &Comm) -> &Channel {
    &comm.channel
}

/// The stream of the next persistent call.
pub fn derive_channel(comm: &Comm) -> Arc<Channel> {
    comm.derive_channel()
}

impl Channel {
    /// What the engine knows it as.
    #[inline]
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// This rank's part in a call.
    #[inline(always)]
    pub fn shape(&self, collective: Collective, root: usize) -> Shape {
        self.planner.shape(collective, root)
    }

    /// Turns `description` into that of this rank's first plan, and gives a relay if a second follows.
    /// The relay tolerates mistakes, as the engine must, and reports them to `warn`.
    #[inline(always)]
    pub fn relay(&self, description: &mut Description, warn: Warn) -> Option<Relay> {
        Relay::begin_tolerating(&self.planner, description, Some(warn))
    }

    /// The number of the opaque algorithm that the settings give the call to, if they do.
    #[inline]
    pub fn opaque_algorithm(&self, description: &Description) -> Option<u32> {
        self.planner.opaque_algorithm(description)
    }

    /// The plan for a call.
    pub fn plan(&self, description: &Description) -> Result<Chosen, Fault> {
        self.planner.plan(description)
    }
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
