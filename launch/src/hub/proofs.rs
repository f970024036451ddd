//! How a hub and a visitor show each other that they know the job's secret, before anything else.
//!
//! 1. The hub adds a nonce to its greeting.
//! 2. The visitor knocks, with a nonce, the address that it dialled, and its proof.
//! 3. The hub answers with its proof, or with zeros. So a caller gets nothing to guess the secret from.
//!
//! The keys come of all that, so no recording serves twice, and they seal the rest. A squatter who
//! passes the words on from another port is found out by the address.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rondel_transport::process::Deadline;
use socket2::SockAddr;

use super::Secret;
use super::wire::GREETING_BYTES;
use crate::line::Line;
use crate::seal::{PROOF_BYTES, Seal};

type Nonce = [u8; 16];

/// A greeting with its nonce.
pub const CHALLENGE_BYTES: usize = GREETING_BYTES + size_of::<Nonce>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Knock {
    nonce: Nonce,
    host: [u8; 16],
    port: [u8; 2],
}

fn tcp_address(address: SockAddr) -> io::Result<SocketAddr> {
    address.as_socket().ok_or_else(|| io::ErrorKind::Unsupported.into())
}

fn octets(host: IpAddr) -> [u8; 16] {
    match host {
        IpAddr::V4(host) => host.to_ipv6_mapped().octets(),
        IpAddr::V6(host) => host.octets(),
    }
}

impl Knock {
    /// The address of a hub that listens everywhere may be forwarded to it.
    fn is_meant_for(&self, hub: SocketAddr) -> bool {
        self.port == hub.port().to_le_bytes()
            && (hub.ip().is_unspecified() || self.host == octets(hub.ip()))
    }

    fn seal(&self, secret: &Secret, challenge: &[u8], [own, other]: [&[u8]; 2]) -> Seal {
        let key = |sender| secret.key(&[challenge, bytemuck::bytes_of(self), sender]);
        Seal::new(key(own), key(other))
    }
}

/// A new socket has room for these few bytes.
fn send(line: &Line, bytes: &[u8]) -> io::Result<()> {
    line.send(bytes, Deadline::after(Duration::ZERO))
}

/// The hub's side, from its greeting on.
pub struct Challenge {
    secret: Secret,
    said: Vec<u8>,
    hub: SocketAddr,
}

impl Challenge {
    /// Greets a caller of the hub that listens at `hub`.
    pub fn send(line: &Line, secret: Secret, greeting: &[u8], hub: SockAddr) -> io::Result<Self> {
        let nonce: Nonce = crate::random()?;
        let said = [greeting, &nonce].concat();
        send(line, &said)?;
        Ok(Self { secret, said, hub: tcp_address(hub)? })
    }

    /// Whether the caller knows the secret, once it has knocked. If so, its line is sealed.
    pub fn judge(&self, line: &mut Line) -> io::Result<Option<bool>> {
        if !line.holds(size_of::<Knock>() + PROOF_BYTES)? {
            return Ok(None);
        }
        let (knock, proof) = line.inbox.split_at(size_of::<Knock>());
        let knock: Knock = bytemuck::pod_read_unaligned(knock);
        let mut seal = knock.seal(&self.secret, &self.said, [b"hub", b"visitor"]);
        if !(seal.is_proof(proof) && knock.is_meant_for(self.hub)) {
            return send(line, &[0; PROOF_BYTES]).map(|()| Some(false));
        }
        send(line, &seal.proof())?;
        line.seal(seal);
        Ok(Some(true))
    }
}

/// A visitor's side, from its knock on.
pub struct Knocked(Seal);

impl Knocked {
    /// Answers the challenge in the inbox of `line`, which leads to `dialled`.
    pub fn send(line: &mut Line, secret: &Secret, dialled: &SockAddr) -> io::Result<Self> {
        let dialled = tcp_address(dialled.clone())?;
        let (host, port) = (octets(dialled.ip()), dialled.port().to_le_bytes());
        let knock = Knock { nonce: crate::random()?, host, port };
        let challenge = Vec::from_iter(line.inbox.drain(..CHALLENGE_BYTES));
        let seal = knock.seal(secret, &challenge, [b"visitor", b"hub"]);
        send(line, &[bytemuck::bytes_of(&knock), &seal.proof()].concat())?;
        Ok(Self(seal))
    }

    /// Whether the answer in the inbox shows that the hub knows the secret. If so, the line is sealed.
    pub fn judge(mut self, line: &mut Line) -> bool {
        self.0.is_proof(&line.inbox).then(|| line.seal(self.0)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_that_listens_everywhere_takes_any_address_but_only_its_own_port() {
        let knock = Knock { nonce: [0; 16], host: octets([10, 0, 0, 1].into()), port: [80, 0] };
        assert!(knock.is_meant_for("[::]:80".parse().unwrap()));
        assert!(!knock.is_meant_for("[::]:81".parse().unwrap()));
    }
}
