//! Postcards: datagrams that say why a connection is about to end, where the stream cannot.
//!
//! A stream may be full, or wait for acknowledgements that a half-cut link never brings. A postcard
//! needs no answer, so it gets through if the reset behind it does, and it waits for a stopped peer.
//!
//! One that was recorded can say nothing false: a rank leaves only once, and giving up counts only for
//! the connection that the postcard names.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::{TcpStream, UdpSocket};
use rustc_hash::{FxHashMap, FxHashSet};
use socket2::SockRef;

use super::fate::Fate;
use super::greeting::{Greeting, Nonces, Word};
use super::handshake::Link;
use crate::network::Site;
use crate::process::Uninherited;

/// More than a socket holds, so that only a flood is cut short.
const MOST_READS: usize = 4096;

pub struct Mailbox {
    site: Site,
    /// One beside each listener, at the same address and port.
    sockets: Vec<Uninherited<UdpSocket>>,
    /// The connection that each peer has or had.
    connections: FxHashMap<usize, Nonces>,
    left: FxHashSet<usize>,
    given_up: FxHashSet<Nonces>,
}

impl Mailbox {
    pub fn new(site: Site) -> Self {
        let (sockets, connections, left, given_up) = Default::default();
        Self { site, sockets, connections, left, given_up }
    }

    /// Learns which connection the postcards to and from a peer are about.
    pub fn note(&mut self, link: &Link) {
        self.connections.insert(link.peer, link.nonces);
    }

    pub fn open_at(&mut self, address: SocketAddr) -> io::Result<()> {
        self.sockets.push(Uninherited::open(|| UdpSocket::bind(address))?);
        Ok(())
    }

    /// Whether this process is a forked child, whose parent the sockets belong to.
    pub fn is_inherited(&self) -> bool {
        self.sockets.iter().any(Uninherited::is_inherited)
    }

    /// Tells `peer`, which listens at `address`, why its connection `stream` is about to be closed.
    pub fn send(&self, word: Word, peer: usize, address: SocketAddr, stream: &TcpStream) {
        self.post(Greeting::new(&self.site, peer, word, self.connections[&peer]), address, stream);
    }

    fn post(&self, postcard: Greeting, address: SocketAddr, stream: &TcpStream) {
        let own = stream.local_addr().ok().map(|it| it.ip());
        let fitness = |socket: &&Uninherited<UdpSocket>| {
            let from = socket.local_addr().ok()?;
            Some((Some(from.ip()) == own, from.is_ipv4() == address.is_ipv4()))
        };
        if let Some(socket) = self.sockets.iter().max_by_key(fitness) {
            // It fails where the link is down, which the peer sees for itself.
            let _ = socket.send_to(bytemuck::bytes_of(&postcard), address);
        }
    }

    /// Like [`send`](Self::send), and has closing reset the stream.
    pub fn dismiss(&self, word: Word, peer: usize, address: SocketAddr, stream: &TcpStream) {
        self.send(word, peer, address, stream);
        reset_on_close(stream);
    }

    /// The same for a connection that only the peer may have taken.
    pub fn retract(&self, word: Word, link: Link, address: SocketAddr) {
        self.post(Greeting::new(&self.site, link.peer, word, link.nonces), address, &link.stream);
        reset_on_close(&link.stream);
    }

    /// Reads what has come, so that strangers' datagrams do not fill the sockets.
    pub fn empty(&mut self) {
        let mut bytes = [0; size_of::<Greeting>()];
        for socket in &self.sockets {
            for _ in 0..MOST_READS {
                let Ok(len) = socket.recv(&mut bytes) else { break };
                let postcard = bytemuck::try_pod_read_unaligned::<Greeting>(&bytes[..len]).ok();
                match postcard.and_then(|it| it.check(&self.site).ok()) {
                    Some((peer, Word::Leave, _)) => _ = self.left.insert(peer),
                    Some((_, Word::GiveUp, nonces)) => _ = self.given_up.insert(nonces),
                    _ => {}
                }
            }
        }
    }

    pub fn has_left_during_handshake(&mut self, peer: usize) -> bool {
        !self.connections.contains_key(&peer) && self.fate_of(peer).is_some()
    }

    /// What a postcard from `peer` has said.
    pub fn fate_of(&mut self, peer: usize) -> Option<Fate> {
        self.empty();
        if self.connections.get(&peer).is_some_and(|it| self.given_up.contains(it)) {
            return Some(Fate::Unreachable("it has given up on this rank".into()));
        }
        self.left.contains(&peer).then_some(Fate::Ended)
    }
}

/// A stream's plain end would be taken for a death.
fn reset_on_close(stream: &TcpStream) {
    // This fails only for what is no socket.
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}
