//! `rondel run`, whose ranks meet on an abstract Unix socket that serves only the same user.

use std::io;
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::process::{Deadline, Uninherited, is_same_user, sockets};
use socket2::{SockAddr, Socket};

use super::Launcher;
use super::hub::{Meeting, Token, Venue};
use super::variables::Variables;

struct AbstractSocket {
    job: String,
    address: SockAddr,
}

pub(super) fn connect(
    variables: Variables<'_>,
    patience: Duration,
) -> Result<Launcher<'static>, ConnectError> {
    let job = variables.text("RONDEL_JOB")?;
    let place = variables.place("RONDEL_RANK", "RONDEL_RANKS")?;
    let address = SockAddr::unix(format!("\0rondel/{job}/hub"))
        .map_err(|_| ConnectError::Launcher(format!("RONDEL_JOB is too long: {job:?}")))?;
    Meeting { place, token: Token::new(&job, 0), secret: None, patience }
        .join(&mut AbstractSocket { job, address })
}

impl Venue for AbstractSocket {
    fn name(&self) -> &str {
        &self.job
    }

    fn listen(&mut self, _: Deadline) -> io::Result<Uninherited<Socket>> {
        sockets::listen_at(&self.address)
    }

    fn addresses(&mut self, _: Deadline) -> io::Result<Vec<SockAddr>> {
        Ok(vec![self.address.clone()])
    }

    fn trusts(&self, connection: &Socket) -> bool {
        is_same_user(connection)
    }

    fn advice(&self) -> String {
        format!(
            "under `rondel run`, with RONDEL_JOB={}; each rank must join once, and RONDEL_JOIN_TIMEOUT \
             sets the wait",
            self.job
        )
    }
}
