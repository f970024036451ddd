//! `rondel run`, whose ranks meet on an abstract Unix socket that serves only the same user.

use std::io;
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Launcher;
use super::deadline::Deadline;
use super::hub::{Meeting, Token, Venue};
use super::variables::Variables;
use crate::ConnectError;

struct AbstractSocket {
    job: String,
    address: SockAddr,
}

pub(super) fn connect(
    variables: Variables<'_>,
    patience: Duration,
) -> Result<Box<dyn Launcher>, ConnectError> {
    let job = variables.text("RONDEL_JOB")?;
    let place = variables.place("RONDEL_RANK", "RONDEL_RANKS")?;
    let address = SockAddr::unix(format!("\0rondel/{job}/hub"))
        .map_err(|_| ConnectError::Launcher(format!("RONDEL_JOB is too long: {job:?}")))?;
    // The address already names the job.
    Meeting { place, token: Token::default(), patience }.join(&mut AbstractSocket { job, address })
}

impl Venue for AbstractSocket {
    fn listen(&mut self, _: Deadline) -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&self.address).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => io::Error::other("two processes claim to be rank 0"),
            _ => cause,
        })?;
        socket.listen(i32::MAX)?;
        Ok(socket)
    }

    fn addresses(&mut self, _: Deadline) -> io::Result<Vec<SockAddr>> {
        Ok(vec![self.address.clone()])
    }

    fn trusts(&self, connection: &Socket) -> bool {
        socket_peercred(connection).is_ok_and(|peer| peer.uid == geteuid())
    }

    fn advice(&self) -> String {
        format!(
            "under `rondel run`, with RONDEL_JOB={}; each rank must join once, and RONDEL_JOIN_TIMEOUT \
             sets the wait",
            self.job
        )
    }
}
