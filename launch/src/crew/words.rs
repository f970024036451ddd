//! What a leader and a follower say to each other.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::process::{Deadline, naming_descriptor_limit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::packing;
use crate::line::Line;
use crate::message;

/// From a follower: its entry. From the leader: those of all ranks, which ends the exchange.
pub const ENTRIES: u8 = 0;
/// From the leader: values to put before the barrier.
pub const PUBLISH: u8 = 1;
/// From the leader: keys to get. From a follower: their values.
pub const FETCH: u8 = 2;
/// Why the sender has given up, as text.
const FAILED: u8 = 3;
const TIMED_OUT: u8 = 4;

/// The line to another rank of the crew.
pub struct Mate {
    rank: usize,
    line: Line,
    most_bytes: usize,
}

pub fn encode(body: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(body).expect("keys and values can be encoded")
}

impl Mate {
    pub fn new(rank: usize, ranks: usize, line: Line) -> Self {
        Self { rank, line, most_bytes: packing::most_bytes(ranks) }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn tell(&mut self, kind: u8, body: &[u8], deadline: Deadline) -> io::Result<()> {
        match self.line.send(&message::new(kind, body), deadline) {
            // It has gone, and its last words say why.
            Err(cause) if cause.kind() != ErrorKind::TimedOut => {
                Err(self.hear(deadline).err().unwrap_or(cause))
            }
            sent => sent,
        }
    }

    /// The kind and the body of its next message.
    pub fn hear(&mut self, deadline: Deadline) -> io::Result<(u8, Vec<u8>)> {
        match message::receive(&mut self.line, self.most_bytes, deadline) {
            Ok((FAILED, cause)) => Err(io::Error::other(String::from_utf8_lossy(&cause))),
            Ok((TIMED_OUT, cause)) => {
                Err(io::Error::new(ErrorKind::TimedOut, String::from_utf8_lossy(&cause)))
            }
            Err(cause) if cause.kind() != ErrorKind::TimedOut => {
                Err(io::Error::other(format!("{}: {cause}", ConnectError::Lost(self.rank))))
            }
            heard => heard,
        }
    }

    /// The body of its next message, which must be of this kind.
    pub fn expect(&mut self, kind: u8, deadline: Deadline) -> io::Result<Vec<u8>> {
        let (heard, body) = self.hear(deadline)?;
        if heard == kind { Ok(body) } else { Err(self.garbled()) }
    }

    pub fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> io::Result<T> {
        postcard::from_bytes(body).map_err(|_| self.garbled())
    }

    pub fn garbled(&self) -> io::Error {
        io::Error::other(format!("what rank {} has sent is garbled", self.rank))
    }

    /// Says why this rank gives up, if that can be done without waiting.
    pub fn dismiss(&self, cause: &io::Error) {
        let kind = if cause.kind() == ErrorKind::TimedOut { TIMED_OUT } else { FAILED };
        let last_words = message::new(kind, naming_descriptor_limit(cause).as_bytes());
        _ = self.line.send(&last_words, Deadline::after(Duration::ZERO));
    }
}
