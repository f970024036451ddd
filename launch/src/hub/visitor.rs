//! The side of a meeting that every rank but 0 takes.

use std::io;

use rondel_transport::ConnectError;
use rondel_transport::network::Directory;
use rondel_transport::process::Deadline;

use super::search::Search;
use super::wire::{GO_ON, Hello, LOST};
use super::{Meeting, Seat, Venue};
use crate::line::Line;
use crate::{MOST_ENTRY_BYTES, message};

pub struct Visitor {
    meeting: Meeting,
    hub: Line,
}

impl Visitor {
    /// Returns once all ranks have come.
    pub fn visit(meeting: Meeting, seat: Seat, venue: &mut dyn Venue) -> io::Result<Self> {
        let (mut search, deadline) =
            (Search::new(meeting, seat), Deadline::after(meeting.patience));
        loop {
            let mut visitor = Self { meeting, hub: search.find(venue, deadline)? };
            let hello = visitor.hub.send(bytemuck::bytes_of(&Hello::new(meeting)), deadline);
            // A crowded hub drops connections that it has not yet heard from.
            if hello.and_then(|()| visitor.hub.await_bytes(1, deadline)).is_ok() {
                let _admitted = visitor.listen()?;
                let _all_have_come = visitor.listen()?;
                return Ok(visitor);
            }
        }
    }

    /// The body of the hub's next message.
    fn listen(&mut self) -> io::Result<Vec<u8>> {
        let deadline = Deadline::after_host(self.meeting.patience);
        // An entry comes with its length.
        let most = self.meeting.place.ranks.saturating_mul(MOST_ENTRY_BYTES + 8);
        Err(io::Error::other(match message::receive(&mut self.hub, most, deadline) {
            Ok((GO_ON, body)) => return Ok(body),
            Ok((LOST, cause)) => String::from_utf8_lossy(&cause).into_owned(),
            Ok((_, cause)) => format!("rank 0 gave up: {}", String::from_utf8_lossy(&cause)),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                return Err(self.meeting.missing([0].into_iter()));
            }
            Err(cause) => format!("{}: {cause}", ConnectError::Lost(0)),
        }))
    }

    pub fn exchange(&mut self, own: &[u8]) -> io::Result<Directory> {
        // If the hub has gone, its last message says why.
        _ = self.hub.send(&message::new(GO_ON, own), Deadline::after(self.meeting.patience));
        let (body, ranks) = (self.listen()?, self.meeting.place.ranks);
        match postcard::from_bytes::<Vec<&[u8]>>(&body) {
            Ok(entries) if entries.len() == ranks => Ok(entries.into_iter().collect()),
            _ => Err(io::Error::other("rank 0 did not send an entry for each rank")),
        }
    }
}
