//! An open connection to one peer, and what its socket's events have said of it.

use std::io;
use std::net::SocketAddr;

use mio::event::Event;

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{Stream, health};
use crate::Arrival;

pub struct Connection {
    pub stream: Stream,
    /// Where the peer listens, at that end of this link.
    pub address: SocketAddr,
    /// The most that the kernel passes on in one go.
    pub segment_bytes: usize,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Whether it is in [`Tcp::ready`](super::Tcp::ready).
    pub is_ready: bool,
    pub may_have_more: bool,
    /// Whether to read on until the end, for which no further event will come.
    is_closing: bool,
    /// What a write has found, which a read then does not.
    pub write_error: Option<io::Error>,
}

impl Connection {
    pub fn new(stream: Stream, address: SocketAddr) -> Self {
        Self {
            segment_bytes: health::segment_bytes(&stream),
            stream,
            address,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            is_ready: false,
            may_have_more: false,
            is_closing: false,
            write_error: None,
        }
    }

    /// Takes in an event, and says whether it has unblocked the outbox.
    pub fn note(&mut self, event: &Event) -> bool {
        self.is_closing |= event.is_read_closed() || event.is_error();
        self.may_have_more |= event.is_readable() || self.is_closing;
        let has_room = event.is_writable() && self.write_error.is_none();
        has_room && std::mem::take(&mut self.outbox.is_blocked)
    }

    /// Reads at most once. Gives nothing once all is taken.
    pub fn take(&mut self, peer: usize, reads: &mut u32) -> io::Result<Option<Arrival>> {
        if let arrival @ Some(_) = self.inbox.next(peer)? {
            return Ok(arrival);
        }
        if !self.may_have_more {
            return Ok(None);
        }
        *reads += 1;
        self.may_have_more = false;
        match self.inbox.read_from(&*self.stream) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            read => {
                self.may_have_more = read? || self.is_closing;
                Ok(self.inbox.next(peer)?.or(Some(Arrival::Movement)))
            }
        }
    }
}
