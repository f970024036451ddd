//! The kinds of error that users tell apart.

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown or has a bad value.
    Setting,
    /// The job could not be started or joined.
    Startup,
    /// The arguments of a call are wrong, or another thread is inside a blocking collective on its
    /// communicator. It sent no data.
    Argument,
    /// The algorithm that was asked for does not exist or cannot apply. No data was sent.
    Algorithm,
    /// Two ranks made different calls: this one, or an earlier one that had already finished here.
    Disagreement,
    /// A user's code panicked: an operator, a step, or what unpacks, decodes or combines a value. Or a rank
    /// of `spawn` did, or rondel itself.
    Panicked,
    /// `Value::unpack` or a serde type refused the bytes that had come.
    Unpack,
    /// The call failed on another rank first, for a reason of that rank's own.
    PeerFailed,
    /// The call was pending for longer than its limit.
    TimedOut,
    /// A rank that the call needs has ended.
    PeerLeft,
    /// The network does not lead to a rank that the call needs, which may also have ended.
    Unreachable,
    /// Memory ran out.
    OutOfMemory,
    /// There is no such GPU, or its driver refused something.
    Device,
    /// This rank shut down before the call finished.
    ShutDown,
    /// The call was made in a forked child, on a communicator of its parent.
    Forked,
    /// A rank has revoked the call's communicator.
    Revoked,
}

impl ErrorKind {
    /// The kinds that are the whole call's, whichever rank finds them, after the one that stands for
    /// any other on a peer.
    pub(crate) const OF_PEERS: [Self; 6] = [
        Self::PeerFailed,
        Self::Disagreement,
        Self::PeerLeft,
        Self::Unreachable,
        Self::TimedOut,
        Self::Revoked,
    ];

    /// Whether it says that a rank is gone.
    pub(crate) fn is_loss(self) -> bool {
        matches!(self, Self::PeerLeft | Self::Unreachable)
    }

    /// Whether a call may fail so because some rank has not made it.
    pub(crate) fn suggests_absence(self) -> bool {
        Self::OF_PEERS[1..].contains(&self) || self == Self::ShutDown
    }
}
