//! Launchers such as torchrun, which name rank 0's host in `MASTER_ADDR`. The ranks meet over TCP.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::process::{Deadline, Uninherited, is_out_of_descriptors, sockets};
use socket2::{SockAddr, Socket};

use super::Launcher;
use super::hub::{Meeting, Secret, Token, Venue};
use super::line::resolve;
use super::variables::Variables;

pub(super) const VARIABLES: [&str; 4] = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];
/// Only torchrun sets it.
pub(super) const RUN_ID: &str = "TORCHELASTIC_RUN_ID";

/// The launcher's own store may hold `MASTER_PORT`, so the hub takes the first free of this many.
const PORTS: u16 = 8;
/// A name may resolve late, or at first to the address that it had before.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(500);
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const EVERYWHERE: [IpAddr; 2] =
    [IpAddr::V6(Ipv6Addr::UNSPECIFIED), IpAddr::V4(Ipv4Addr::UNSPECIFIED)];

struct Master {
    rank: usize,
    /// `MASTER_ADDR`.
    name: String,
    ports: RangeInclusive<u16>,
    /// Whether all ranks share a host, if the variables tell.
    is_one_host: Option<bool>,
    /// What the name last resolved to, and when to ask again.
    resolved: Vec<SocketAddr>,
    next_lookup: Deadline,
    listens_on: Option<SocketAddr>,
}

pub(super) fn connect(
    variables: Variables<'_>,
    patience: Duration,
) -> Result<Launcher<'static>, ConnectError> {
    let place = variables.place("RANK", "WORLD_SIZE")?;
    if place.ranks == 1 {
        return Ok(crate::alone());
    }
    let port = variables.number("MASTER_PORT")?;
    let port = u16::try_from(port).ok().filter(|&port| port > 0).ok_or_else(|| {
        ConnectError::Launcher(format!("MASTER_PORT is {port}, not a port from 1 to 65535"))
    })?;
    let name = variables.text("MASTER_ADDR")?.trim().trim_matches(['[', ']']).to_owned();
    let is_loopback = name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_all_local = variables.number("LOCAL_WORLD_SIZE").map(|n| n as usize == place.ranks);
    let mut master = Master {
        rank: place.rank,
        name,
        ports: port..=port.saturating_add(PORTS - 1),
        is_one_host: if is_loopback { Some(true) } else { is_all_local.ok() },
        resolved: Vec::new(),
        next_lookup: Deadline::after(Duration::ZERO),
        listens_on: None,
    };
    let (token, secret) = (token(variables, port, place.ranks), Secret::of(variables)?);
    Meeting { place, token, secret, patience }.join(&mut master)
}

/// Sums up what all ranks of a job share. Hosts may know rank 0 by different names.
fn token(variables: Variables<'_>, port: u16, ranks: usize) -> Token {
    let run = variables.get(RUN_ID).unwrap_or_default();
    let restarts = variables.number("TORCHELASTIC_RESTART_COUNT").unwrap_or(0);
    Token::new(&format!("{port} {ranks} {run}"), restarts)
}

impl Master {
    /// The addresses at which rank 0 is reached, with no port.
    fn hosts(&mut self, deadline: Deadline) -> io::Result<Vec<SocketAddr>> {
        if self.is_one_host == Some(true) {
            let given = self.name.parse().ok().filter(IpAddr::is_loopback);
            let hosts = given.map_or(LOOPBACK.to_vec(), |given| vec![given]);
            return Ok(hosts.into_iter().map(|host| SocketAddr::new(host, 0)).collect());
        }
        if self.next_lookup.has_passed() {
            let resolved = resolve(&self.name, 0, deadline);
            self.next_lookup = Deadline::after(LOOKUP_INTERVAL);
            self.resolved = resolved?;
        }
        Ok(self.resolved.clone())
    }

    /// Where the hub may listen, the best first.
    fn own_hosts(&mut self, deadline: Deadline) -> Vec<SocketAddr> {
        // A host's own name often resolves to loopback there, though others reach it by that name.
        if self.is_one_host != Some(false)
            && let Ok(hosts) = self.hosts(Deadline::after(deadline.left() / 2))
            && hosts.iter().all(|host| host.ip().is_loopback())
        {
            return hosts;
        }
        // The name may stand for an address that is forwarded to this host.
        EVERYWHERE.map(|host| SocketAddr::new(host, 0)).to_vec()
    }
}

impl Venue for Master {
    fn name(&self) -> &str {
        &self.name
    }

    fn listen(&mut self, deadline: Deadline) -> io::Result<Uninherited<Socket>> {
        let mut refusal = io::Error::from(ErrorKind::AddrNotAvailable);
        for mut address in self.own_hosts(deadline) {
            for port in self.ports.clone() {
                address.set_port(port);
                match sockets::listen_at(&address.into()) {
                    Ok(socket) => {
                        self.listens_on = Some(address);
                        return Ok(socket);
                    }
                    Err(cause) if is_out_of_descriptors(&cause) => return Err(cause),
                    Err(cause) => refusal = cause,
                }
            }
            // Otherwise this host may just lack one family of addresses.
            if refusal.kind() == ErrorKind::AddrInUse {
                break;
            }
        }
        Err(io::Error::other(format!("cannot listen, so choose another MASTER_PORT: {refusal}")))
    }

    fn addresses(&mut self, deadline: Deadline) -> io::Result<Vec<SockAddr>> {
        let mut addresses = Vec::new();
        let hosts = self.hosts(deadline)?;
        for port in self.ports.clone() {
            for mut address in hosts.iter().copied() {
                address.set_port(port);
                addresses.push(address.into());
            }
        }
        Ok(addresses)
    }

    fn advice(&self) -> String {
        let (name, first, last) = (&self.name, self.ports.start(), self.ports.end());
        let listening = self.listens_on.map(|address| format!(", listening on {address}"));
        format!(
            "meeting as RANK={} at MASTER_ADDR={name}, ports {first} to {last}{}; each process needs \
             its own RANK and the same MASTER_PORT and WORLD_SIZE, so unset them if they are only \
             inherited; RONDEL_JOIN_TIMEOUT sets the wait",
            self.rank,
            listening.unwrap_or_default()
        )
    }
}
