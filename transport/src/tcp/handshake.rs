//! One connection, until it is taken or dropped. It lets through only the words that are due, and
//! after the first only those that have the nonce which this end drew.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;

use super::greeting::{Greeting, Nonce, Nonces, Word, draw_nonce};
use super::{Stream, health};
use crate::network::Site;

/// A connection on which both ends have spoken.
pub struct Link {
    pub peer: usize,
    pub nonces: Nonces,
    pub stream: Stream,
}

pub struct Handshake {
    stream: Stream,
    /// Unknown until a caller has asked.
    peer: Option<usize>,
    /// Which of the peer's addresses this end has dialled, if it has.
    route: Option<usize>,
    since: Instant,
    nonces: Nonces,
    said: Option<Word>,
    heard: Greeting,
    heard_bytes: usize,
}

impl Handshake {
    /// `dialled` is the peer and the route, unless the other end dialled.
    pub fn new(stream: Stream, dialled: Option<(usize, usize)>) -> Self {
        let ((peer, route), since) = (dialled.unzip(), Instant::now());
        let (nonces, heard) = (Nonces::default(), Greeting::zeroed());
        Self { stream, peer, route, since, nonces, said: None, heard, heard_bytes: 0 }
    }

    pub fn peer(&self) -> Option<usize> {
        self.peer
    }

    pub fn dialled(&self) -> Option<(usize, usize)> {
        self.peer.zip(self.route)
    }

    pub fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// What the dialler has drawn.
    pub fn nonce(&self) -> Nonce {
        self.nonces.dialler
    }

    /// The last word of this end.
    pub fn said(&self) -> Option<Word> {
        self.said
    }

    /// Whether the peer may have taken this connection, which then must not end unexplained.
    pub fn is_promised(&self) -> bool {
        matches!(self.said, Some(Word::Offer | Word::Defer))
    }

    pub fn has_input(&self) -> bool {
        self.stream.peek(&mut [0]).is_ok()
    }

    /// Once this end has spoken, the peer may take any time for as long as its kernel answers.
    pub fn is_overdue(&self, limit: Duration) -> bool {
        self.age() >= limit && (self.said.is_none() || health::is_cut(&self.stream, limit))
    }

    pub fn into_link(self) -> Link {
        let peer = self.peer.expect("both ends have spoken");
        Link { peer, nonces: self.nonces, stream: self.stream }
    }

    pub fn say(&mut self, site: &Site, word: Word) -> io::Result<()> {
        match word {
            Word::Ask => self.nonces.dialler = draw_nonce()?,
            Word::Offer => self.nonces.listener = draw_nonce()?,
            _ => {}
        }
        let peer = self.peer.expect("a caller speaks first");
        // A write reports how connecting went, and a new socket has room for all that is said.
        self.stream.write_all(bytemuck::bytes_of(&Greeting::new(site, peer, word, self.nonces)))?;
        match self.said.replace(word) {
            None => health::watch(&self.stream, site.link_timeout),
            Some(_) => Ok(()),
        }
    }

    /// Asks if this end has dialled and not yet asked. Gives who says what next.
    pub fn hear(&mut self, site: &Site) -> io::Result<(usize, Word)> {
        if self.route.is_some() && self.said.is_none() {
            self.say(site, Word::Ask)?;
        }
        while self.heard_bytes < size_of::<Greeting>() {
            let rest = &mut bytemuck::bytes_of_mut(&mut self.heard)[self.heard_bytes..];
            match self.stream.read(rest)? {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")),
                bytes => self.heard_bytes += bytes,
            }
        }
        self.heard_bytes = 0;
        let (from, word, nonces) = self.heard.check(site).map_err(io::Error::other)?;
        if *self.peer.get_or_insert(from) != from {
            return Err(io::Error::other("it is another rank"));
        }
        let is_due = match (self.said, word) {
            (None, Word::Ask) => true,
            (Some(Word::Ask), Word::Offer) => nonces.dialler == self.nonces.dialler,
            (Some(Word::Offer), Word::Defer | Word::Take) | (Some(Word::Defer), Word::Take) => {
                nonces == self.nonces
            }
            _ => false,
        };
        if !is_due {
            return Err(io::Error::other("it repeats what was said on another connection"));
        }
        self.nonces = nonces;
        Ok((from, word))
    }
}
