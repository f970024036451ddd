//! Telling a peer's death from its leaving, and both from a cut link.
//!
//! A rank that leaves says goodbye last on each connection, and one that gives up on a connection
//! resets it. So a stream that just ends is a death. A reset is one too, since the kernel resets
//! for a process that dies with input unread, unless
//!
//! 1. the peer has sent a [postcard](super::mailbox), as it does before each reset of its own;
//! 2. the link was silent before the reset. If a cut swallowed the postcard, it had
//!    [lasted long enough](health::is_cut) for this end's kernel to notice;
//! 3. the peer still listens, so that something between the two has reset the connection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;

use super::health;

/// What has become of a peer that has departed.
#[derive(Clone, Debug)]
pub enum Fate {
    /// It has left, or had ended before it was dialled.
    Ended,
    Died,
    Unreachable(String),
}

impl Fate {
    pub fn of_failed_link(address: SocketAddr, cause: impl std::fmt::Display) -> Self {
        Self::Unreachable(format!("the link to {address} has failed: {cause}"))
    }

    /// What `error` on a connection with no goodbye shows. Nothing, if that depends on whether the
    /// peer still listens at `address`.
    pub fn shown_by(
        error: &io::Error,
        stream: &TcpStream,
        address: SocketAddr,
        link_timeout: Duration,
    ) -> Option<Self> {
        match error.kind() {
            // A write gets the second where the stream had ended before the reset.
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe => Some(Self::Died),
            ErrorKind::ConnectionReset if health::was_silent(stream, link_timeout) => {
                Some(Self::of_failed_link(address, "it was silent, and then reset"))
            }
            // Nothing stands between the ends of loopback.
            ErrorKind::ConnectionReset => address.ip().is_loopback().then_some(Self::Died),
            _ => Some(Self::of_failed_link(address, error)),
        }
    }
}
