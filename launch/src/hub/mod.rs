//! Start-up through rank 0, for launchers that only set variables.
//!
//! Rank 0 is the hub, and the others are its visitors. The hub speaks first, so that a visitor never
//! writes to a stranger. It heeds only those who answer with the job's token, and who [prove](proofs) that
//! they know its secret if it has one.

mod approach;
mod caller;
mod host;
mod proofs;
mod search;
mod seat;
mod secret;
mod token;
mod visitor;
mod wire;

use std::io;
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::network::Directory;
use rondel_transport::process::{Deadline, Uninherited, naming_descriptor_limit};
use socket2::{SockAddr, Socket};

use super::Launcher;
use super::variables::Place;
use host::Host;
use seat::Seat;
pub use secret::SECRET_VARIABLE;
pub(super) use secret::Secret;
pub(super) use token::Token;
use visitor::Visitor;

/// How often a rank that waits for others looks at what it cannot poll.
const TICK: Duration = Duration::from_millis(100);

/// Where the ranks of a job meet.
pub(super) trait Venue {
    /// What its variable calls it.
    fn name(&self) -> &str;

    /// Opens the hub's socket, which does not block.
    fn listen(&mut self, deadline: Deadline) -> io::Result<Uninherited<Socket>>;

    /// Where the hub may be, the likeliest first. It is asked again until the hub is found.
    fn addresses(&mut self, deadline: Deadline) -> io::Result<Vec<SockAddr>>;

    /// Whether the other end of a connection may take part.
    fn trusts(&self, _connection: &Socket) -> bool {
        true
    }

    /// Names the launcher and the address, and says what to set.
    fn advice(&self) -> String;
}

#[derive(Clone, Copy)]
pub(super) struct Meeting {
    pub place: Place,
    pub token: Token,
    pub secret: Option<Secret>,
    pub patience: Duration,
}

impl Meeting {
    /// Returns once all ranks have come.
    pub fn join(self, venue: &mut dyn Venue) -> Result<Launcher<'static>, ConnectError> {
        if self.place.ranks == 1 {
            return Ok(crate::alone());
        }
        let seat = Seat::take(self, venue.name());
        if self.place.rank == 0 {
            self.launcher(Host::open(self, seat, venue), Host::exchange, venue.advice())
        } else {
            self.launcher(Visitor::visit(self, seat, venue), Visitor::exchange, venue.advice())
        }
    }

    /// Adds `advice` to every error of this rank's `side`.
    fn launcher<Side: Send + 'static>(
        self,
        side: io::Result<Side>,
        exchange: fn(&mut Side, &[u8]) -> io::Result<Directory>,
        advice: String,
    ) -> Result<Launcher<'static>, ConnectError> {
        let failure = move |cause: io::Error| {
            ConnectError::Launcher(format!("{} ({advice})", naming_descriptor_limit(&cause)))
        };
        let (Place { rank, ranks }, mut side) = (self.place, side.map_err(&failure)?);
        Ok(Launcher::new(rank, ranks, move |own| exchange(&mut side, own).map_err(&failure)))
    }

    /// Names the first few of the ranks that did not come.
    fn missing(self, mut ranks: impl Iterator<Item = usize>) -> io::Error {
        let missing = ranks.by_ref().take(64).collect();
        let more = if ranks.next().is_some() { ", nor did some higher ranks" } else { "" };
        let cause = ConnectError::Missing { missing, waited: self.patience };
        io::Error::other(format!("{cause}{more}"))
    }
}
