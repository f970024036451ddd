//! Why a call failed, as data. Ranks are numbered as in the call's communicator.

mod disagreement;
mod kind;
mod stall;

use std::fmt;

use rondel_schedule::Collective;

use crate::description::CallKind;
use crate::device::DeviceError;
pub use disagreement::Disagreement;
pub(crate) use disagreement::What;
pub use kind::ErrorKind;
pub(crate) use stall::Awaited;
pub use stall::Stall;

/// What went wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// The call's arguments are wrong; it sent no data.
    #[error("{0}")]
    Invalid(String),
    /// No algorithm could be chosen, or its plan does not fit; it sent no data.
    #[error("{0}")]
    Unplanned(String),
    /// Two ranks made different calls.
    #[error("{0}")]
    Disagreement(Disagreement),
    /// A user's operator panicked.
    #[error("the operator panicked: {0}")]
    OperatorPanicked(String),
    /// The step of a composition with this name panicked.
    #[error("the step {0:?} panicked: {1}")]
    StepPanicked(&'static str, String),
    /// A user's value refused the bytes that came for it.
    #[error("cannot unpack the value: {0}")]
    Unpack(String),
    /// The call failed on another rank first.
    #[error("it failed on rank {peer}: {}", cause.text)]
    PeerFailed {
        /// Where it failed.
        peer: usize,
        /// What that rank has said.
        cause: Summary,
    },
    /// The call was pending for too long.
    #[error("{0}")]
    TimedOut(Box<Stall>),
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
    /// Memory of this size could not be had: for scratch, a temporary, or what a peer sends.
    #[error("out of memory for {0} bytes")]
    OutOfMemory(usize),
    /// A device refused something.
    #[error("the device failed: {0}")]
    Device(#[from] DeviceError),
    /// This rank shut down with the call unfinished, or before it.
    #[error("this rank has shut down")]
    ShutDown,
    /// The call's communicator has been revoked.
    #[error("the communicator has been revoked")]
    Revoked,
    /// A panic under the engine's lock has stopped this rank.
    #[error("rondel's engine has panicked")]
    EnginePanicked,
    /// The call was made in a child of the rank's process.
    #[error("this process is a forked child, and cannot use the communicators of its parent")]
    Forked,
}

impl Cause {
    #[cold]
    pub(crate) fn misfit(why: &str) -> Box<Self> {
        Box::new(Self::Unplanned(format!("the plan does not fit the call: {why}")))
    }

    /// What kind of error it is on this rank.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) => ErrorKind::Argument,
            Self::Unplanned(_) => ErrorKind::Algorithm,
            Self::Disagreement(_) => ErrorKind::Disagreement,
            Self::OperatorPanicked(_) | Self::StepPanicked(..) => ErrorKind::Panicked,
            Self::EnginePanicked => ErrorKind::Panicked,
            Self::Unpack(_) => ErrorKind::Unpack,
            Self::PeerFailed { cause, .. } => cause.kind,
            Self::TimedOut(_) => ErrorKind::TimedOut,
            Self::PeerLeft(_) => ErrorKind::PeerLeft,
            Self::Unreachable { .. } => ErrorKind::Unreachable,
            Self::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Self::Device(_) => ErrorKind::Device,
            Self::ShutDown => ErrorKind::ShutDown,
            Self::Forked => ErrorKind::Forked,
            Self::Revoked => ErrorKind::Revoked,
        }
    }

    /// The rank that is gone, if that is the cause.
    pub(crate) fn lost_rank(&self) -> Option<usize> {
        match self {
            Self::PeerLeft(peer) | Self::Unreachable { peer, .. } => Some(*peer),
            Self::PeerFailed { cause, .. } if cause.kind.is_loss() => cause.ranks.first().copied(),
            _ => None,
        }
    }

    /// Whether it is, or reports a peer's, disagreement on a size.
    pub fn is_about_size(&self) -> bool {
        match self {
            Self::Disagreement(it) => it.is_about_size(),
            Self::PeerFailed { cause, .. } => cause.is_about_size,
            _ => false,
        }
    }

    /// Sums it up for `rank`, which has it, under another text.
    pub(crate) fn summary(&self, rank: usize, text: impl fmt::Display) -> Summary {
        let ranks = match self {
            Self::Disagreement(it) => it.ranks().to_vec(),
            Self::PeerFailed { cause, .. } => cause.ranks.clone(),
            Self::TimedOut(stall) => stall.ranks(),
            Self::PeerLeft(peer) | Self::Unreachable { peer, .. } => vec![*peer],
            _ => vec![rank],
        };
        Summary { is_about_size: self.is_about_size(), ..Summary::new(self.kind(), ranks, text) }
    }

    /// The rank on which it arose, and what the others are told of it.
    pub(crate) fn origin(&self, rank: usize) -> (usize, Summary) {
        match self {
            Self::PeerFailed { peer, cause } => (*peer, cause.clone()),
            own => (rank, own.summary(rank, own)),
        }
    }
}

impl From<Disagreement> for Box<Cause> {
    fn from(disagreement: Disagreement) -> Self {
        Box::new(Cause::Disagreement(disagreement))
    }
}

impl From<DeviceError> for Box<Cause> {
    fn from(error: DeviceError) -> Self {
        Box::new(error.into())
    }
}

/// What crosses the wire of an error, and what users get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// What kind of thing went wrong.
    pub kind: ErrorKind,
    /// The ranks that it is about, in ascending order.
    pub ranks: Vec<usize>,
    /// Whether it is a disagreement on a size.
    pub is_about_size: bool,
    /// All of it in words.
    pub text: String,
}

impl Summary {
    /// One that is about `ranks`, in any order.
    pub fn new(kind: ErrorKind, mut ranks: Vec<usize>, text: impl fmt::Display) -> Self {
        ranks.sort_unstable();
        ranks.dedup();
        Self { kind, ranks, is_about_size: false, text: text.to_string() }
    }
}

/// A cause, and the call that it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    /// This rank.
    pub rank: usize,
    /// What was called.
    pub call: CallKind,
    /// For a collective, how many calls came before it on its stream.
    pub number: u64,
    /// What went wrong.
    pub cause: Cause,
    /// The identity of the call's stream, if the call had been reported as a success, so that this comes
    /// from a later one.
    pub finished_on: Option<u64>,
}

impl CallError {
    pub(crate) fn new(rank: usize, call: CallKind, number: u64, cause: Cause) -> Box<Self> {
        Box::new(Self { rank, call, number, cause, finished_on: None })
    }

    /// That of any call in a child of the job rank `rank`, which can look nothing up.
    #[cold]
    pub(crate) fn forked(rank: usize) -> Box<Self> {
        Self::new(rank, CallKind::Collective(Collective::Barrier), 0, Cause::Forked)
    }

    /// Its kind, ranks and text.
    pub fn summary(&self) -> Summary {
        self.cause.summary(self.rank, self)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, call, number, cause, finished_on } = self;
        let earlier = if finished_on.is_some() { "an earlier " } else { "" };
        match (call, cause) {
            (_, Cause::Forked) => write!(f, "rank {rank}: {cause}"),
            (CallKind::Pair(_), _) => write!(f, "rank {rank}, {call}: {cause}"),
            _ => write!(f, "rank {rank}, {earlier}{call} (call {number}): {cause}"),
        }
    }
}

/// How a call ended.
pub type Outcome = Result<(), Box<CallError>>;

/// Its error is boxed, so that it fits in registers.
pub(crate) type Fallible<T = ()> = Result<T, Box<Cause>>;
