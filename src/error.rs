//! Errors. Each names the rank, the call and the cause.

use std::fmt;

pub use rondel_progress::ErrorKind;
use rondel_progress::{CallError, Summary};

/// A result whose error is an [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call, or joining a job, failed.
#[derive(Clone)]
pub struct Error(Box<Summary>);

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::of_summary(Summary::new(kind, Vec::new(), message))
    }

    pub(crate) fn about(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self::of_summary(Summary::new(self.kind(), ranks.into_iter().collect(), self))
    }

    pub(crate) fn of_summary(summary: Summary) -> Self {
        Self(Box::new(summary))
    }

    pub(crate) fn of_algorithm(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Algorithm, cause)
    }

    #[cold]
    pub(crate) fn of_call(error: impl AsRef<CallError>) -> Self {
        Self::of_summary(error.as_ref().summary())
    }

    pub(crate) fn into_summary(self) -> Summary {
        *self.0
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The ranks that it is about, in ascending order, and numbered as in the call's communicator.
    ///
    /// | The error is | Its ranks are |
    /// | --- | --- |
    /// | a disagreement | the two that were found to differ |
    /// | a rank that has left or cannot be reached | that rank |
    /// | a timeout | those that held the call up |
    /// | a wrong argument, a panic or the like, here or on a peer | the rank where it happened |
    /// | about no call, such as a bad setting | none |
    pub fn ranks(&self) -> &[usize] {
        &self.0.ranks
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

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
