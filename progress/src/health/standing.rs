//! How a call stands with a peer, and the frames that ask and tell.

use derive_more::TryFrom;
use rondel_transport::Transport;

use crate::run::{CallKey, Frame, Header, Kind, Links, Run};

/// In an answer it is the ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFrom)]
#[try_from(repr)]
#[repr(u32)]
pub enum Standing {
    /// It has been asked, and has not answered.
    Silent,
    /// It has not made the call.
    Absent,
    Running,
    Finished,
    /// It is leaving the job, and makes neither the call nor a later one. This may come unasked.
    Never,
    /// It is leaving the job, and has never opened the call's stream or has forgotten it.
    Unknown,
}

impl Standing {
    pub fn of(answer: &Frame<'_>) -> Self {
        Self::try_from(answer.header.ordinal()).unwrap_or(Self::Silent)
    }

    /// Tells `peer` that the call with this rank's `key` stands so.
    pub fn tell(
        self,
        links: &mut Links<impl Transport>,
        peer: usize,
        key: CallKey,
        last_calls: &str,
    ) {
        links.tell(peer, Header::control(Kind::Answer, key, self as u32), last_calls.as_bytes());
    }
}

/// It carries the asker's fingerprint, so ranks that differ find out even if none of the messages that
/// they expect would ever cross.
pub fn question_about(run: &Run) -> Header {
    Header::new(Kind::Question, run.key(), run.fingerprint(), run.rank() as u32, 0)
}
