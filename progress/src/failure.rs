//! Why a call failed.

use std::fmt;

use rondel_schedule::Collective;

use crate::device::DeviceError;
use crate::{Group, Pair};

/// A cause of failure. Ranks are numbered as in the call's communicator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The call's arguments are wrong; it sent no data.
    #[error("{0}")]
    Invalid(String),
    /// No algorithm could be chosen, or its plan does not fit; it sent no data.
    #[error("{0}")]
    Unplanned(String),
    /// Two ranks made different calls.
    #[error("{0}")]
    Disagreement(String),
    /// A user's operator panicked.
    #[error("the operator panicked: {0}")]
    OperatorPanicked(String),
    /// A user's value refused the bytes that came for it.
    #[error("cannot unpack the value: {0}")]
    Unpack(String),
    /// The call failed on another rank first.
    #[error("it failed on rank {peer}: {cause}")]
    PeerFailed {
        /// Where it failed.
        peer: usize,
        /// That rank's fault.
        cause: String,
        /// What kind of fault that is.
        blame: Blame,
    },
    /// The call was pending for too long. The text says who held it up.
    #[error("{0}")]
    TimedOut(String),
    /// A rank that the call needs is gone.
    #[error("rank {0} has left the job")]
    PeerLeft(usize),
    /// The network does not lead to a rank that the call needs.
    #[error("rank {peer} cannot be reached: {cause}")]
    Unreachable {
        /// That rank.
        peer: usize,
        /// What was tried, and what to set.
        cause: String,
    },
    /// Scratch of this size could not be had.
    #[error("out of memory for {0} bytes of scratch")]
    OutOfMemory(usize),
    /// A device refused something.
    #[error("the device failed: {0}")]
    Device(#[from] DeviceError),
    /// This rank shut down with the call unfinished, or before it.
    #[error("this rank has shut down")]
    ShutDown,
    /// A panic under the engine's lock has stopped this rank.
    #[error("rondel's engine has panicked")]
    EnginePanicked,
    /// The call was made in a child of the rank's process.
    #[error("this process is a forked child, and cannot use the communicators of its parent")]
    Forked,
}

/// The kinds of fault that are the whole call's, whichever rank finds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The fault is one rank's own.
    Other,
    /// See [`Fault::Disagreement`].
    Disagreement,
    /// See [`Fault::PeerLeft`].
    PeerLeft,
    /// See [`Fault::Unreachable`].
    Unreachable,
    /// See [`Fault::TimedOut`].
    TimedOut,
}

impl Blame {
    pub(crate) const ALL: [Self; 5] =
        [Self::Other, Self::Disagreement, Self::PeerLeft, Self::Unreachable, Self::TimedOut];
}

impl Fault {
    /// Two ranks, each with its own value, differ in `what`.
    pub fn disagreement(what: &str, [ours, theirs]: [(usize, String); 2]) -> Self {
        let ((rank, ours), (peer, theirs)) = (ours, theirs);
        Self::Disagreement(format!(
            "ranks disagree on the {what}: rank {rank} has {ours}, but rank {peer} has {theirs}"
        ))
    }

    /// Whether it is, or reports a peer's, [`disagreement`](Self::disagreement) on a size.
    pub fn is_about_size(&self) -> bool {
        self.blame() == Blame::Disagreement && self.to_string().contains("disagree on the size:")
    }

    /// Its kind, or for a peer's failure, that of the peer's fault.
    pub fn blame(&self) -> Blame {
        match self {
            Self::Disagreement(_) => Blame::Disagreement,
            Self::PeerLeft(_) => Blame::PeerLeft,
            Self::Unreachable { .. } => Blame::Unreachable,
            Self::TimedOut(_) => Blame::TimedOut,
            Self::PeerFailed { blame, .. } => *blame,
            _ => Blame::Other,
        }
    }
}

/// A fault, and the call that it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// This rank, in the call's communicator.
    pub rank: usize,
    /// The other end, if the call was point to point.
    pub pair: Option<Pair>,
    /// What was called, if it was not.
    pub collective: Collective,
    /// How many calls came before it on its stream.
    pub number: u64,
    /// What went wrong.
    pub fault: Fault,
    /// Whether the call had been reported as a success, so that this comes from a later one.
    pub had_finished: bool,
}

impl Failure {
    pub(crate) fn new(group: &Group, collective: Collective, number: u64, fault: Fault) -> Self {
        let (rank, pair) = (group.rank(), group.pair());
        Self { rank, pair, collective, number, fault, had_finished: false }
    }

    /// That of any call in a child of the job rank `rank`, which can look nothing up.
    #[cold]
    pub(crate) fn forked(rank: usize) -> Box<Self> {
        let (collective, fault) = (Collective::Barrier, Fault::Forked);
        Box::new(Self { rank, pair: None, collective, number: 0, fault, had_finished: false })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, pair, collective, number, fault, had_finished } = self;
        if *fault == Fault::Forked {
            return write!(f, "rank {rank}: {fault}");
        }
        write!(f, "rank {rank}, {}", if *had_finished { "an earlier " } else { "" })?;
        match pair {
            None => write!(f, "{collective}")?,
            Some(pair) => write!(f, "{pair}")?,
        }
        write!(f, " (call {number}): {fault}")
    }
}

/// How a call ended.
pub type Outcome = Result<(), Box<Failure>>;
