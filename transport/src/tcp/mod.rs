//! TCP, with one connection to each peer that a rank talks to.
//!
//! There is no room until the connection is open, and none while the kernel has refused bytes. So
//! a frame that has been posted and flushed is in the kernel, but for the rest of the last one.
//! Sockets report edges: a connection stays in `ready` until a read has come up short.

mod connection;
mod doors;
mod fate;
mod favorite;
mod greeting;
mod handshake;
mod health;
mod inbox;
pub mod interfaces;
mod listening;
mod mailbox;
mod outbox;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use rustc_hash::FxHashMap;

use crate::network::{Directory, Network, Site, TICK};
use crate::process::Uninherited;
use crate::{Arrival, Frames, Header, Liveness, RemoteMemory};
use connection::Connection;
use doors::Doors;
use fate::Fate;
use favorite::{Change, Favorite};
use greeting::Word;
use handshake::Link;
use inbox::HEAD_BYTES;
pub use inbox::Inbox;
use interfaces::Interface;
pub use listening::Listening;
use listening::addresses_in;
use mailbox::Mailbox;

/// A forked child that kept these open would hide its parent's death.
type Stream = Uninherited<mio::net::TcpStream>;
type Listener = Uninherited<mio::net::TcpListener>;

/// Four of the kernel's largest segments, with which a piece still fits the second-level cache. The rest lets
/// the end of a message go with its last full piece.
const PIECE_BYTES: usize = 264 << 10;

/// A rank with one connection asks for events no more often than this, unless it must.
const QUIET_PERIOD: Duration = Duration::from_micros(20);

/// Busy connections keep the others waiting for at most this long, and this many reads.
const BUSY_PERIOD: Duration = Duration::from_millis(1);
const READS_PER_LOOK: u32 = 32;

/// No event tells a rank that is leaving when its last bytes have been delivered.
const LEAVING_NAP: Duration = Duration::from_millis(2);

const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// Further lines are dropped until the log is taken.
const MOST_LOG_LINES: usize = 256;

/// One rank's end of a job's TCP connections.
pub struct Tcp {
    site: Site,
    directory: Directory,
    interfaces: Vec<Interface>,
    poll: Poll,
    events: Events,
    /// Gone once this rank is leaving.
    doors: Option<Doors>,
    mailbox: Mailbox,
    /// Whether it leaves with no goodbye.
    is_dying: bool,
    open: FxHashMap<usize, Box<Connection>>,
    /// The peers that may have something to read, in turn.
    ready: VecDeque<usize>,
    /// The peers whose outbox is not empty, or that have had a frame since the last flush.
    unwritten: Vec<usize>,
    favorite: Favorite,
    /// Until when no event can be urgent, but for those of the favorite.
    quiet_until: Instant,
    fates: FxHashMap<usize, Fate>,
    departures: VecDeque<usize>,
    reads: u32,
    last_look: Instant,
    last_patrol: Instant,
    last_checkup: Instant,
    log: Vec<String>,
}

impl Tcp {
    fn new(listening: Listening, directory: Directory) -> io::Result<Self> {
        let (Listening { site, interfaces, listeners, mailbox }, poll) = (listening, Poll::new()?);
        Ok(Self {
            doors: Some(Doors::new(site, poll.registry().try_clone()?, listeners)?),
            mailbox,
            is_dying: false,
            site,
            directory,
            interfaces,
            poll,
            events: Events::with_capacity(64),
            open: FxHashMap::default(),
            ready: VecDeque::new(),
            unwritten: Vec::new(),
            favorite: Favorite::default(),
            quiet_until: Instant::now(),
            fates: FxHashMap::default(),
            departures: VecDeque::new(),
            reads: 0,
            last_look: Instant::now(),
            last_patrol: Instant::now(),
            last_checkup: Instant::now(),
            log: Vec::new(),
        })
    }

    /// Whether there is a connection to `peer`.
    pub fn is_open(&self, peer: usize) -> bool {
        self.open.contains_key(&peer)
    }

    /// This rank's addresses, those first on whose subnets the most ranks have another.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        let mut own = self.interfaces.clone();
        own.sort_by_cached_key(|Interface { address: own, .. }| {
            let is_neighbor = |ip: IpAddr| own.contains(&ip) && ip != own.addr();
            let has_one = |entry: &&[u8]| addresses_in(entry).iter().any(|it| is_neighbor(it.ip()));
            std::cmp::Reverse(self.directory.entries().filter(has_one).count())
        });
        own.iter().map(|it| it.address.addr()).collect()
    }

    /// Keeps a line for [`Frames::take_log`].
    pub(crate) fn log(&mut self, line: String) {
        if self.log.len() < MOST_LOG_LINES {
            self.log.push(line);
        }
    }

    fn connection(&mut self, peer: usize) -> &mut Connection {
        self.open.get_mut(&peer).expect("a connection closes only in `receive`")
    }

    fn adopt(&mut self, link: Link) {
        self.mailbox.note(&link);
        let Link { peer, mut stream, .. } = link;
        let address = self.listener_of(peer, &stream);
        // This also reports what has come since the greeting.
        let prepared = (stream.set_nodelay(true))
            .and_then(|()| health::watch(&stream, self.site.link_timeout))
            .and_then(|()| self.poll.registry().reregister(&mut *stream, Token(peer), INTEREST));
        if let Ok(address) = stream.peer_addr() {
            self.log(format!("connected to rank {peer} at {address}"));
        }
        self.open.insert(peer, Box::new(Connection::new(stream, address)));
        prepared.unwrap_or_else(|error| self.close_for(peer, error));
    }

    /// Where `peer` listens: at the far end of `stream`, if it does there.
    fn listener_of(&self, peer: usize, stream: &Stream) -> SocketAddr {
        let theirs = addresses_in(self.directory.entry(peer));
        let far_end = stream.peer_addr().ok().map(|it| it.ip());
        let there = theirs.iter().copied().find(|it| Some(it.ip()) == far_end);
        let likeliest =
            || interfaces::worth_trying(theirs.clone(), &self.interfaces).first().copied();
        there.or_else(likeliest).unwrap_or(theirs[0])
    }

    fn retract(&self, word: Word, link: Link) {
        let address = self.listener_of(link.peer, &link.stream);
        self.mailbox.retract(word, link, address);
    }

    fn detach(&mut self, peer: usize) -> Box<Connection> {
        self.ready.retain(|&it| it != peer);
        self.unwritten.retain(|&it| it != peer);
        self.favorite.forget(peer);
        self.open.remove(&peer).expect("a connection closes once")
    }

    /// Has the departure of `peer` reported.
    fn depart(&mut self, peer: usize, fate: Fate) {
        let excuse = matches!(fate, Fate::Died).then(|| self.mailbox.fate_of(peer)).flatten();
        self.fates.insert(peer, excuse.unwrap_or(fate));
        self.departures.push_back(peer);
    }

    /// Drops a connection that has had no goodbye, and finds out what has become of its peer.
    fn close_for(&mut self, peer: usize, error: io::Error) {
        let Connection { stream, address, write_error, .. } = *self.detach(peer);
        let error = write_error.unwrap_or(error);
        let shown = Fate::shown_by(&error, &stream, address, self.site.link_timeout);
        match (shown.or_else(|| self.mailbox.fate_of(peer)), &mut self.doors) {
            (Some(fate @ Fate::Unreachable(_)), _) => {
                self.mailbox.dismiss(Word::GiveUp, peer, address, &stream);
                self.depart(peer, fate);
            }
            // A peer that has heard this rank's goodbye says none of its own.
            (_, None) => self.depart(peer, Fate::Ended),
            (Some(fate), _) => self.depart(peer, fate),
            (None, Some(doors)) => {
                drop(stream);
                doors.inquire(peer, address);
                self.take_outcomes();
            }
        }
    }

    /// The next arrival among what has been read, or can be without asking for events.
    fn take_ready(&mut self) -> Option<Arrival> {
        while let Some(&peer) = self.ready.front() {
            let connection = self.open.get_mut(&peer).expect("a closed connection is not ready");
            match connection.take(peer, &mut self.reads) {
                Ok(Some(Arrival::Movement)) => {
                    self.ready.rotate_left(1);
                    return Some(Arrival::Movement);
                }
                Ok(Some(Arrival::Departure(_))) => {
                    self.detach(peer);
                    self.depart(peer, Fate::Ended);
                }
                Ok(Some(arrival)) => return Some(arrival),
                Ok(None) => {
                    connection.is_ready = false;
                    self.ready.pop_front();
                }
                Err(error) => self.close_for(peer, error),
            }
        }
        self.departures.pop_front().map(Arrival::Departure)
    }

    /// Reads from the favorite, whether or not it has sent anything.
    fn guess(&mut self) -> Option<Arrival> {
        let peer = self.favorite.peer()?;
        let connection = self.open.get_mut(&peer)?;
        (connection.is_ready, connection.may_have_more) = (true, true);
        self.ready.push_back(peer);
        self.take_ready()
    }

    fn change_watch(&mut self, change: Option<Change>) {
        let Some(change @ (Change::Watch(peer) | Change::Unwatch(peer))) = change else { return };
        let (Some(connection), registry) = (self.open.get_mut(&peer), self.poll.registry()) else {
            return;
        };
        let changed = match change {
            Change::Watch(_) => registry.register(&mut *connection.stream, Token(peer), INTEREST),
            Change::Unwatch(_) => registry.deregister(&mut *connection.stream),
        };
        if let Err(error) = changed {
            // Its next read then finds the stream ended, and gives this as the cause.
            connection.write_error.get_or_insert(error);
            _ = connection.stream.shutdown(Shutdown::Read);
            if !std::mem::replace(&mut connection.is_ready, true) {
                self.ready.push_back(peer);
            }
            connection.may_have_more = true;
        }
    }

    /// Acts on the sockets' events and on the time, and says whether that may have made room.
    fn look(&mut self, now: Instant) -> bool {
        (self.reads, self.last_look) = (0, now);
        let is_quiet = self.open.len() == 1 && self.doors.is_some();
        self.quiet_until = if is_quiet { now + QUIET_PERIOD } else { now };
        // The only failure is a signal, after which there are no events.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        let mut has_moved = false;
        for event in &self.events {
            let Token(peer) = event.token();
            let Some(connection) = self.open.get_mut(&peer) else {
                if let Some(doors) = self.doors.as_mut().filter(|_| peer >= doors::LISTENERS.0) {
                    doors.answer(event.token());
                    has_moved = true;
                }
                continue;
            };
            has_moved |= connection.note(event);
            if connection.may_have_more && !std::mem::replace(&mut connection.is_ready, true) {
                self.ready.push_back(peer);
            }
        }
        if self.ready.is_empty() || has_moved {
            self.flush();
        }
        if now - self.last_patrol >= TICK || self.doors.is_none() {
            self.patrol();
        }
        self.take_outcomes() || has_moved
    }

    /// Takes over what has come of the doors' handshakes, and says whether anything had.
    fn take_outcomes(&mut self) -> bool {
        let Some(doors) = self.doors.as_mut().filter(|it| it.has_news()) else { return false };
        let outcomes = std::mem::take(&mut doors.outcomes);
        std::mem::take(&mut doors.unwanted)
            .into_iter()
            .for_each(|it| self.retract(Word::GiveUp, it));
        for (peer, outcome) in outcomes {
            match outcome {
                Ok(link) => self.adopt(link),
                Err(_) if self.mailbox.has_left_during_handshake(peer) => {
                    self.depart(peer, Fate::Ended)
                }
                Err(fate) => self.depart(peer, fate),
            }
        }
        true
    }

    #[cold]
    fn patrol(&mut self) {
        let (now, timeout) = (Instant::now(), self.site.link_timeout);
        self.last_patrol = now;
        match &mut self.doors {
            Some(doors) => doors.patrol(),
            None => self.hang_up(),
        }
        if now - self.last_checkup >= timeout / 10 {
            self.last_checkup = now;
            self.mailbox.empty();
            let cut = self
                .open
                .iter()
                .filter(|it| !it.1.is_ready && health::is_cut(&it.1.stream, timeout));
            for peer in cut.map(|it| *it.0).collect::<Vec<_>>() {
                let cause = format!("no answer in {timeout:?}, which RONDEL_LINK_TIMEOUT sets");
                self.close_for(peer, io::Error::other(cause));
            }
        }
    }

    /// Closes the connections of a rank that is leaving, as far as that loses nothing. Closing with
    /// unread input resets a connection, which drops what the kernel has yet to deliver.
    fn hang_up(&mut self) {
        self.open.retain(|_, it| {
            !it.outbox.is_empty()
                || !health::is_delivered(&it.stream) && it.stream.shutdown(Shutdown::Write).is_ok()
        });
        self.ready.retain(|peer| self.open.contains_key(peer));
    }
}

// SAFETY: room lies in an outbox, which grows only in `reserve`. A payload lies where it has landed or
// in an inbox, which changes only in `receive`, and in `recall` if the payload has landed.
unsafe impl Frames for Tcp {
    fn rank(&self) -> usize {
        self.site.rank
    }

    fn ranks(&self) -> usize {
        self.site.ranks
    }

    fn piece_bytes(&mut self, _peer: usize) -> usize {
        PIECE_BYTES
    }

    fn long_piece_bytes(&mut self, peer: usize, affordable: usize) -> usize {
        // A frame ends where a segment does, since a short segment costs nearly as much as a full one.
        self.open.get(&peer).map_or(PIECE_BYTES, |it| {
            let segments = affordable.div_ceil(it.segment_bytes).clamp(2, 4);
            (segments * it.segment_bytes - HEAD_BYTES) / 64 * 64
        })
    }

    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        match self.open.get_mut(&peer) {
            Some(connection) => self.doors.as_ref().and_then(|_| connection.outbox.reserve(len)),
            None => {
                self.expect(peer);
                None
            }
        }
    }

    unsafe fn fill(&mut self, peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.connection(peer).outbox.fill(room, from, len) }
    }

    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        let Connection { stream, outbox, write_error, .. } = self.connection(peer);
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { outbox.post(stream.as_raw_fd(), header, len) } {
            *write_error = Some(error);
        }
        if !self.unwritten.contains(&peer) {
            self.unwritten.push(peer);
        }
        let change = self.favorite.note_use(peer);
        self.change_watch(change);
    }

    fn gathers_frames(&mut self, _peer: usize) -> bool {
        true
    }

    fn flush(&mut self) {
        self.unwritten.retain(|peer| {
            let Some(connection) = self.open.get_mut(peer) else { return false };
            if let Err(error) = connection.outbox.flush(connection.stream.as_raw_fd()) {
                connection.write_error = Some(error);
            }
            !connection.outbox.is_empty()
        });
        if self.favorite.peer().is_some_and(|it| self.unwritten.contains(&it)) {
            let change = self.favorite.need_events();
            self.change_watch(change);
        }
    }

    fn send_off(&mut self) {
        // The answers to frames that came together leave together.
        if self.unwritten.is_empty()
            || !self.ready.iter().any(|peer| self.open[peer].inbox.has_frame())
        {
            self.flush();
        }
    }

    fn has_backlog(&self) -> bool {
        !self.unwritten.is_empty() || self.doors.is_none() && !self.open.is_empty()
    }

    fn has_backlog_toward(&self, peer: usize) -> bool {
        self.unwritten.contains(&peer)
    }

    fn receive(&mut self) -> Option<Arrival> {
        // Read first, so that the clock is not between an arrival and its delivery.
        let now = Instant::now();
        let may_guess_first = self.reads < READS_PER_LOOK && now - self.last_look < BUSY_PERIOD;
        if may_guess_first {
            if let arrival @ Some(_) = self.take_ready().or_else(|| self.guess()) {
                return arrival;
            }
            if self.favorite.peer().is_some() && self.unwritten.is_empty() && now < self.quiet_until
            {
                self.reads = 0;
                return None;
            }
        }
        let has_moved = self.look(now);
        // No event may tell of the favorite.
        let arrival = self.take_ready().or_else(|| (!may_guess_first).then(|| self.guess())?);
        arrival.or(has_moved.then_some(Arrival::Movement))
    }

    unsafe fn release(&mut self, peer: usize) {
        self.connection(peer).inbox.release();
        self.ready.rotate_left(1);
        let change = self.favorite.note_use(peer);
        self.change_watch(change);
    }

    unsafe fn land(&mut self, peer: usize, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.connection(peer).inbox.land(to) }
    }

    fn recall(&mut self, peer: usize) {
        if let Some(connection) = self.open.get_mut(&peer) {
            connection.inbox.recall();
        }
    }

    fn take_log(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }
}

// SAFETY: it gives no view.
unsafe impl RemoteMemory for Tcp {}

impl Liveness for Tcp {
    fn expect(&mut self, peer: usize) {
        if let Some(doors) = &mut self.doors {
            let theirs = || addresses_in(self.directory.entry(peer));
            doors.dial(peer, || interfaces::worth_trying(theirs(), &self.interfaces));
        }
    }

    fn why_unreachable(&self, peer: usize) -> Option<String> {
        match self.fates.get(&peer)? {
            Fate::Unreachable(cause) => Some(cause.clone()),
            Fate::Ended | Fate::Died => None,
        }
    }

    fn has_died(&self, peer: usize) -> bool {
        matches!(self.fates.get(&peer), Some(Fate::Died))
    }

    fn announce_death(&mut self) {
        self.is_dying |= self.doors.is_some();
    }

    fn leave(&mut self) {
        self.take_outcomes();
        // The listeners close first, since a peer may ask them whether this rank has died.
        if let Some(unwanted) = self.doors.take().map(Doors::close).filter(|_| !self.is_dying) {
            unwanted.into_iter().for_each(|it| self.retract(Word::Leave, it));
            for (&peer, connection) in self.open.iter_mut().filter(|it| it.1.write_error.is_none())
            {
                self.unwritten.extend(connection.outbox.is_empty().then_some(peer));
                connection.outbox.add_goodbye();
            }
        }
        self.flush();
        self.hang_up();
    }

    fn abandon(&mut self) {
        for (peer, it) in self.open.drain().filter(|_| !self.is_dying) {
            // The kernel goes on with a goodbye that it has, unless the peer writes first.
            let tell = if it.outbox.is_empty() { Mailbox::send } else { Mailbox::dismiss };
            tell(&self.mailbox, Word::Leave, peer, it.address, &it.stream);
        }
        self.ready.clear();
        self.unwritten.clear();
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        if !self.mailbox.is_inherited() {
            self.leave();
            self.abandon();
        }
    }
}

impl Network for Tcp {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.poll.as_raw_fd()]
    }

    fn prepare_to_sleep(&mut self) -> Duration {
        self.quiet_until = Instant::now();
        let change = self.favorite.sleep();
        self.change_watch(change);
        if self.doors.is_none() { LEAVING_NAP } else { TICK }
    }

    fn wake(&mut self) {
        self.favorite.wake();
    }
}
