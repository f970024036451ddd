//! Errors. Each names the rank, the call and the cause.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rondel_progress::{Blame, Failure, Fault};

/// A result whose error is an [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// An operator or a [`Value::unpack`](crate::Value::unpack) panicked, or a rank of
    /// [`spawn`](crate::spawn) did, or rondel itself.
    Panicked,
    /// [`Value::unpack`](crate::Value::unpack) refused the bytes that had come.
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
}

/// Why a call, or joining a job, failed.
#[derive(Clone)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub(crate) fn of_algorithm(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Algorithm, cause)
    }

    #[cold]
    pub(crate) fn of_call(failure: impl AsRef<Failure>) -> Self {
        Self::of_fault(&failure.as_ref().fault, failure.as_ref())
    }

    pub(crate) fn of_fault(fault: &Fault, message: impl fmt::Display) -> Self {
        let kind = match (fault.blame(), fault) {
            (Blame::Disagreement, _) => ErrorKind::Disagreement,
            (Blame::PeerLeft, _) => ErrorKind::PeerLeft,
            (Blame::Unreachable, _) => ErrorKind::Unreachable,
            (Blame::TimedOut, _) => ErrorKind::TimedOut,
            (_, Fault::Invalid(_)) => ErrorKind::Argument,
            (_, Fault::Unplanned(_)) => ErrorKind::Algorithm,
            (_, Fault::OperatorPanicked(_) | Fault::EnginePanicked) => ErrorKind::Panicked,
            (_, Fault::Unpack(_)) => ErrorKind::Unpack,
            (_, Fault::OutOfMemory(_)) => ErrorKind::OutOfMemory,
            (_, Fault::Device(_)) => ErrorKind::Device,
            (_, Fault::ShutDown) => ErrorKind::ShutDown,
            (_, Fault::Forked) => ErrorKind::Forked,
            _ => ErrorKind::PeerFailed,
        };
        Self::new(kind, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Runs a destructor's call into the engine, which panics inside an operator.
/// A second panic would abort the process, so while unwinding the clean-up is skipped instead.
pub(crate) fn clean_up(work: impl FnOnce()) {
    if std::thread::panicking() {
        drop(catch_unwind(AssertUnwindSafe(work)));
    } else {
        work();
    }
}

/// The error of a call that owned its buffers, and those buffers. `?` turns it into an [`Error`].
///
/// An input is as it was, and so is an output if the call was refused at its start. Otherwise the
/// output's elements are unspecified.
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// What the call was given.
    pub buffers: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
