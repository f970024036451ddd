//! Noticing that two processes of one host have the same rank, as when both inherit it.
//!
//! A hub would notice, but with two ranks 0 there are two hubs, and with two ranks 1 there may be none.

use std::io;

use rondel_transport::process::{Uninherited, is_same_user, sockets};
use socket2::{SockAddr, Socket};

use super::Meeting;
use super::token::digest;

/// An abstract socket that is named after a rank. Whoever finds it taken tells its holder.
pub struct Seat {
    socket: Option<Uninherited<Socket>>,
    is_contested: bool,
}

pub fn two_claims(rank: usize) -> io::Error {
    io::Error::other(format!("two processes claim to be rank {rank}"))
}

impl Seat {
    /// A job can do without seats, so this does not fail.
    pub fn take(meeting: Meeting, venue: &str) -> Self {
        // A process that lacks the secret could contest it, and the hub notices two visitors anyway.
        if meeting.secret.is_some() {
            return Self { socket: None, is_contested: false };
        }
        let name = digest(&format!("{venue} {:?} {}", meeting.token, meeting.place.rank));
        let address = SockAddr::unix(format!("\0rondel/seat-{name:x}")).expect("the name is short");
        let socket = sockets::listen_at(&address).ok();
        let is_contested =
            socket.is_none() && sockets::dial(&address).is_ok_and(|holder| is_same_user(&*holder));
        Self { socket, is_contested }
    }

    pub fn is_contested(&mut self) -> bool {
        let caller = self.socket.as_ref().and_then(|socket| sockets::accept(socket).ok());
        self.is_contested |= caller.is_some_and(|caller| is_same_user(&*caller));
        self.is_contested
    }
}
