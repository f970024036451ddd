//! Postcards: datagrams that say why a connection is about to end, where the stream cannot.
//!
//! A stream may be full, or wait for acknowledgements that a half-cut link never brings. A postcard
//! needs no answer, so it gets through if the reset behind it does, and it waits for a stopped peer.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::{TcpStream, UdpSocket};
use rustc_hash::FxHashMap;
use socket2::SockRef;

use super::fate::Fate;
use super::greeting::{Greeting, Word};
use crate::network::Site;
use crate::process::Uninherited;

/// More than a socket holds, so that only a flood is cut short.
const MOST_READS: usize = 4096;

pub struct Mailbox {
    site: Site,
    /// One beside each listener, at the same address and port.
    sockets: Vec<Uninherited<UdpSocket>>,
    heard: FxHashMap<usize, Word>,
}

impl Mailbox {
    pub fn new(site: Site) -> Self {
        Self { site, sockets: Vec::new(), heard: FxHashMap::default() }
    }

    pub fn open_at(&mut self, address: SocketAddr) -> io::Result<()> {
        self.sockets.push(Uninherited::open(|| UdpSocket::bind(address))?);
        Ok(())
    }

    /// Whether this process is a forked child, whose parent the sockets belong to.
    pub fn is_inherited(&self) -> bool {
        self.sockets.iter().any(Uninherited::is_inherited)
    }

    /// Tells `peer`, which listens at `address`, why `stream` is about to be closed.
    pub fn send(&self, word: Word, peer: usize, address: SocketAddr, stream: &TcpStream) {
        let own = stream.local_addr().ok().map(|it| it.ip());
        let fitness = |socket: &&Uninherited<UdpSocket>| {
            let from = socket.local_addr().ok()?;
            Some((Some(from.ip()) == own, from.is_ipv4() == address.is_ipv4()))
        };
        if let Some(socket) = self.sockets.iter().max_by_key(fitness) {
            let postcard = Greeting::new(&self.site, peer, word);
            // It fails where the link is down, which the peer sees for itself.
            let _ = socket.send_to(bytemuck::bytes_of(&postcard), address);
        }
    }

    /// The same, and has closing reset the stream, whose plain end would be taken for a death.
    pub fn dismiss(&self, word: Word, peer: usize, address: SocketAddr, stream: &TcpStream) {
        self.send(word, peer, address, stream);
        // This fails only for what is no socket.
        let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
    }

    /// Reads what has come, so that strangers' datagrams do not fill the sockets.
    pub fn empty(&mut self) {
        let mut bytes = [0; size_of::<Greeting>()];
        for socket in &self.sockets {
            for _ in 0..MOST_READS {
                let Ok(len) = socket.recv(&mut bytes) else { break };
                let postcard = bytemuck::try_pod_read_unaligned::<Greeting>(&bytes[..len]).ok();
                self.heard.extend(postcard.and_then(|it| it.check(&self.site).ok()));
            }
        }
    }

    /// What a postcard from `peer` has said.
    pub fn fate_of(&mut self, peer: usize) -> Option<Fate> {
        self.empty();
        match self.heard.get(&peer)? {
            Word::Leave => Some(Fate::Ended),
            Word::GiveUp => Some(Fate::Unreachable("it has given up on this rank".into())),
            Word::Ask | Word::Accept | Word::Decline => None,
        }
    }
}
