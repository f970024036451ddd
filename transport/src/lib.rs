//! Moving bytes between ranks, and connecting them. Internal to `rondel`: no item here is stable.
//!
//! A transport is [`Frames`], [`RemoteMemory`] and [`Liveness`], and knows nothing of collectives.
//! `tests/conformance.rs` holds what every transport must do.

#[cfg(not(loom))]
pub mod connect;
mod copying;
pub mod fabric;
pub mod filter;
mod frames;
pub mod launch;
mod liveness;
pub mod network;
pub mod process;
mod remote_memory;
mod router;
mod seating;
pub mod shm;
pub mod sync;
pub mod tcp;
pub mod topology;

use std::io;
use std::time::Duration;

pub use copying::{copy, copy_changing, copy_past_cache};
pub use frames::{Arrival, Frame, Frames, Header, Hold, INLINE_PAYLOAD, Name, Room, SMALL_PAYLOAD};
pub use liveness::Liveness;
pub use remote_memory::{Reference, RemoteMemory};
pub use router::Router;
pub use seating::{Seating, UnusedRdma};

/// Changes with the layout of shared memory or the meaning of a frame.
pub const WIRE_VERSION: u32 = 7;

/// One rank's connection to every rank of its job.
pub trait Transport: Frames + RemoteMemory + Liveness + Send + 'static {}

impl<T: Frames + RemoteMemory + Liveness + Send + 'static> Transport for T {}

/// A transport on which a rank can sleep until there is something to do.
///
/// To sleep: announce it, look for work once more, and only if there is none call
/// [`Sleeper::sleep`]. Any arrival or room made after the announcement ends that sleep.
pub trait Sleep: Transport {
    /// The part that blocks, kept apart so that other threads can use the transport meanwhile.
    type Sleeper: Sleeper;

    /// Asks peers to wake this rank. Gives the longest that it may sleep, if there is a limit.
    fn announce_sleep(&mut self) -> Option<Duration>;

    /// Takes the announcement back.
    fn announce_awake(&mut self);

    /// Ends an announced sleep from another thread of this rank.
    fn interrupt_sleep(&mut self);

    /// Whether it has flushed any frame since it was last asked.
    fn take_has_sent(&mut self) -> bool;
}

/// Where a rank sleeps.
pub trait Sleeper: Send + 'static {
    /// Blocks until woken or `timeout` has passed. It may also return for no reason.
    fn sleep(&mut self, timeout: Option<Duration>);
}

/// Why a rank could not connect to its job.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The system refused something.
    #[error("cannot {action}: {}", process::naming_descriptor_limit(source))]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        source: io::Error,
    },
    /// The job is too large or too small for one node.
    #[error("a node holds 1 to {most} ranks, not {0}", most = shm::MOST_RANKS)]
    Size(usize),
    /// Some ranks never came.
    #[error("ranks {missing:?} did not join the job within {waited:?}")]
    Missing {
        /// Who was awaited.
        missing: Vec<usize>,
        /// For how long.
        waited: Duration,
    },
    /// This rank was there, and has gone.
    #[error("rank {0} gave up or died during start-up")]
    Lost(usize),
    /// The ranks do not describe the same job.
    #[error("{0}")]
    Disagreement(String),
    /// The launcher, or the variables that it set, failed this rank.
    #[error("{0}")]
    Launcher(String),
    /// A transport cannot be used. The text says what to set.
    #[error("{0}")]
    Unavailable(String),
}

/// Names the action that a system call failed in.
pub fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> ConnectError {
    move |error| ConnectError::System { action, source: error.into() }
}
