//! Opening connections: dialling a peer's addresses, and vetting whoever calls.
//!
//! Two ranks end up with one connection. If both have asked, the lower rank declines, and the higher
//! one accepts. A peer whose kernel has answered may take as long as it likes to greet.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use bytemuck::Zeroable;
use mio::{Interest, Registry, Token};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use slab::Slab;

use super::fate::Fate;
use super::greeting::{Greeting, Word};
use super::{Listener, Stream, health};
use crate::network::Site;
use crate::process::{is_out_of_descriptors, naming_descriptor_limit};

/// Tokens from this one on are the doors'. Those below are peers.
pub const LISTENERS: Token = Token(1 << 30);
const FIRST_HANDSHAKE: usize = LISTENERS.0 + 1;

/// Past this many callers that have not greeted, the oldest is dropped. A rank would dial again.
const MOST_VISITORS: usize = 64;

/// How often an address may hang up on a greeting, as a rank does when this one was slow to give it.
const MOST_HANG_UPS: u8 = 3;

/// A connection to a peer, or why there will be none.
pub type Outcome = Result<Stream, Fate>;

/// A connection that this end has asked for and no longer wants, with its peer and where that
/// listens. The peer may have accepted it.
pub type Unwanted = (usize, SocketAddr, Stream);

enum Try {
    Due,
    Running,
    Failed(io::Error),
}

struct Route {
    address: SocketAddr,
    hang_ups: u8,
    state: Try,
}

struct Handshake {
    stream: Stream,
    /// The peer and the route, unless the other end dialled.
    dialled: Option<(usize, usize)>,
    since: Instant,
    has_asked: bool,
    heard: Greeting,
    heard_bytes: usize,
}

pub struct Doors {
    site: Site,
    registry: Registry,
    listeners: Vec<Listener>,
    /// Since when a caller could not be accepted, and why: for want of descriptors, say.
    turned_away: Option<(Instant, io::Error)>,
    handshakes: Slab<Handshake>,
    dials: FxHashMap<usize, Vec<Route>>,
    /// The peers that have had an outcome. A dial to one of them is an [inquiry](Self::inquire).
    settled: FxHashSet<usize>,
    pub outcomes: VecDeque<(usize, Outcome)>,
    pub unwanted: Vec<Unwanted>,
}

impl Doors {
    pub fn new(site: Site, registry: Registry, mut listeners: Vec<Listener>) -> io::Result<Self> {
        for listener in &mut listeners {
            registry.register(&mut **listener, LISTENERS, Interest::READABLE)?;
        }
        Ok(Self {
            site,
            registry,
            listeners,
            turned_away: None,
            handshakes: Slab::new(),
            dials: FxHashMap::default(),
            settled: FxHashSet::default(),
            outcomes: VecDeque::new(),
            unwanted: Vec::new(),
        })
    }

    /// Begins to dial `peer`, unless that has been done.
    pub fn dial(&mut self, peer: usize, addresses: impl FnOnce() -> Vec<SocketAddr>) {
        if !self.settled.contains(&peer) && !self.dials.contains_key(&peer) {
            self.try_routes(peer, addresses());
        }
    }

    /// Finds out whether `peer`, whose connection has been reset, has died. It has if nothing
    /// listens at `address` any more. One that lives hangs up on a second connection.
    pub fn inquire(&mut self, peer: usize, address: SocketAddr) {
        self.try_routes(peer, vec![address]);
    }

    pub fn has_news(&self) -> bool {
        !self.outcomes.is_empty() || !self.unwanted.is_empty()
    }

    /// Stops listening, and gives up all dials.
    pub fn close(mut self) -> Vec<Unwanted> {
        Vec::from_iter(self.dials.keys().copied()).into_iter().for_each(|it| self.withdraw(it));
        self.unwanted
    }

    fn try_routes(&mut self, peer: usize, addresses: Vec<SocketAddr>) {
        let route = |address| Route { address, hang_ups: 0, state: Try::Due };
        self.dials.insert(peer, addresses.into_iter().map(route).collect());
        self.try_next_route(peer);
    }

    /// Ends the handshakes of the dial to `peer`.
    fn withdraw(&mut self, peer: usize) {
        let own = self.handshakes.iter().filter(|it| it.1.dialled.is_some_and(|it| it.0 == peer));
        Vec::from_iter(own.map(|it| it.0)).into_iter().for_each(|key| _ = self.give_up(key));
    }

    /// Ends a handshake. Gives its peer and its route, if this end dialled.
    fn give_up(&mut self, key: usize) -> Option<(usize, usize)> {
        let Handshake { stream, dialled, has_asked, .. } = self.handshakes.remove(key);
        if let Some((peer, route)) = dialled.filter(|_| has_asked) {
            let address = self.route(peer, route).address;
            self.unwanted.push((peer, address, stream));
        }
        dialled
    }

    /// Starts on one more address of `peer`, or gives up on it if all have failed.
    fn try_next_route(&mut self, peer: usize) {
        let Some(routes) = self.dials.get(&peer) else { return };
        if let Some(route) = routes.iter().position(|it| matches!(it.state, Try::Due)) {
            let started = Stream::open(|| mio::net::TcpStream::connect(routes[route].address))
                .and_then(|stream| self.begin(stream, Some((peer, route))));
            match started {
                Ok(_) => self.route(peer, route).state = Try::Running,
                Err(error) => self.fail_route(peer, route, error),
            }
        } else if routes.iter().all(|it| matches!(it.state, Try::Failed(_))) {
            let fate = if self.settled.contains(&peer) { judge(routes) } else { explain(routes) };
            self.settle(peer, Err(fate));
        }
    }

    fn route(&mut self, peer: usize, route: usize) -> &mut Route {
        &mut self.dials.get_mut(&peer).expect("a dial outlives its handshakes")[route]
    }

    fn fail_route(&mut self, peer: usize, route: usize, error: io::Error) {
        let route = self.route(peer, route);
        let has_hung_up = health::is_hang_up(&error);
        route.hang_ups += u8::from(has_hung_up);
        let is_worth_a_retry = has_hung_up && route.hang_ups < MOST_HANG_UPS;
        route.state = if is_worth_a_retry { Try::Due } else { Try::Failed(error) };
        self.try_next_route(peer);
    }

    fn settle(&mut self, peer: usize, outcome: Outcome) {
        self.handshakes.retain(|_, it| it.dialled.is_none_or(|(dialled, _)| dialled != peer));
        self.dials.remove(&peer);
        self.settled.insert(peer);
        self.outcomes.push_back((peer, outcome));
    }

    fn begin(&mut self, mut stream: Stream, dialled: Option<(usize, usize)>) -> io::Result<usize> {
        let token = Token(FIRST_HANDSHAKE + self.handshakes.vacant_key());
        self.registry.register(&mut *stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let (since, heard) = (Instant::now(), Greeting::zeroed());
        let handshake =
            Handshake { stream, dialled, since, has_asked: false, heard, heard_bytes: 0 };
        Ok(self.handshakes.insert(handshake))
    }

    /// Acts on an event with one of the doors' tokens.
    pub fn answer(&mut self, token: Token) {
        match token.0.checked_sub(FIRST_HANDSHAKE) {
            Some(key) => self.step(key),
            None => self.accept(),
        }
    }

    fn accept(&mut self) {
        let since = self.turned_away.take().map_or_else(Instant::now, |it| it.0);
        for index in 0..self.listeners.len() {
            loop {
                let accepted = Stream::open(|| self.listeners[index].accept().map(|it| it.0));
                match accepted.and_then(|stream| self.begin(stream, None)) {
                    Ok(key) => self.step(key),
                    Err(error) => {
                        // With no descriptor to spare, accepting fails even if nobody has called.
                        if error.kind() != io::ErrorKind::WouldBlock && self.has_caller(index) {
                            self.turned_away = Some((since, error));
                        }
                        break;
                    }
                }
                let visitors = self.handshakes.iter().filter(|(_, it)| it.dialled.is_none());
                if visitors.clone().count() > MOST_VISITORS {
                    let oldest = visitors.min_by_key(|(_, it)| it.since).map(|(key, _)| key);
                    oldest.map(|key| self.handshakes.remove(key));
                }
            }
        }
    }

    fn has_caller(&self, listener: usize) -> bool {
        let listener = PollFd::new(&*self.listeners[listener], PollFlags::IN);
        poll(&mut [listener], Some(&Timespec::default())) != Ok(0)
    }

    /// Ranks that have spent their last descriptors on dialling each other would wait for ever.
    fn give_up_if_no_caller_gets_in(&mut self) {
        if let Some((since, error)) = &self.turned_away
            && since.elapsed() >= self.site.link_timeout
            && is_out_of_descriptors(error)
        {
            let cause = format!("cannot accept a connection: {}", naming_descriptor_limit(error));
            for peer in Vec::from_iter(self.dials.keys().copied()) {
                self.withdraw(peer);
                self.settle(peer, Err(Fate::Unreachable(cause.clone())));
            }
        }
    }

    /// Takes a handshake as far as it can go.
    fn step(&mut self, key: usize) {
        let Some(handshake) = self.handshakes.get_mut(key) else { return };
        let heard = match handshake.talk(&self.site) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            heard => heard,
        };
        let Handshake { stream, dialled, since, has_asked, .. } = self.handshakes.remove(key);
        match (dialled, heard) {
            (None, Ok((peer, Word::Ask))) => self.admit(peer, stream),
            // A stranger. If it is a rank of another job, its own error says where it dialled.
            (None, _) => {}
            (Some((peer, route)), Ok((from, Word::Accept))) if from == peer => {
                self.take_up(peer, route, stream)
            }
            // Its own connection is on the way. If that fails, the next patrol dials again.
            (Some((peer, route)), Ok((from, Word::Decline))) if from == peer => {
                self.route(peer, route).state = Try::Due
            }
            // This rank was away for so long that the peer took it for a silent stranger.
            (Some((peer, route)), Err(_))
                if since.elapsed() >= self.site.link_timeout && has_asked =>
            {
                self.route(peer, route).state = Try::Due;
                self.try_next_route(peer);
            }
            (Some((peer, route)), heard) => {
                let error = heard.err().unwrap_or_else(|| io::Error::other("it is another rank"));
                self.fail_route(peer, route, error);
            }
        }
    }

    fn take_up(&mut self, peer: usize, route: usize, stream: Stream) {
        if !self.settled.contains(&peer) {
            return self.settle(peer, Ok(stream));
        }
        // Frames may have been lost with the first connection.
        let address = self.route(peer, route).address;
        self.unwanted.push((peer, address, stream));
        self.fail_route(peer, route, io::Error::other("it still runs"));
    }

    fn admit(&mut self, peer: usize, mut stream: Stream) {
        if self.settled.contains(&peer) {
            return;
        }
        let is_asking = |it: &Handshake| it.has_asked && it.dialled.is_some_and(|it| it.0 == peer);
        let is_wanted = peer < self.site.rank || !self.handshakes.iter().any(|it| is_asking(it.1));
        let word = if is_wanted { Word::Accept } else { Word::Decline };
        let answer = Greeting::new(&self.site, peer, word);
        if stream.write_all(bytemuck::bytes_of(&answer)).is_ok() && is_wanted {
            self.settle(peer, Ok(stream));
        }
    }

    /// Ends what has taken too long, and tries one more address of each peer that has not answered.
    pub fn patrol(&mut self) {
        if self.turned_away.is_some() {
            self.accept();
            self.give_up_if_no_caller_gets_in();
        }
        let limit = self.site.link_timeout;
        let is_overdue = |it: &Handshake| {
            it.since.elapsed() >= limit && (!it.has_asked || health::is_cut(&it.stream, limit))
        };
        let overdue = self.handshakes.iter().filter(|it| is_overdue(it.1));
        for key in overdue.map(|(key, _)| key).collect::<Vec<_>>() {
            // It may be this rank that was away.
            self.step(key);
            if self.handshakes.get(key).is_some_and(is_overdue)
                && let Some((peer, route)) = self.give_up(key)
            {
                self.fail_route(peer, route, io::Error::other(format!("no answer in {limit:?}")));
            }
        }
        for peer in self.dials.keys().copied().collect::<Vec<_>>() {
            self.try_next_route(peer);
        }
    }
}

impl Handshake {
    /// Asks if this end dialled, and hears the other's greeting.
    fn talk(&mut self, site: &Site) -> io::Result<(usize, Word)> {
        if let Some((peer, _)) = self.dialled.filter(|_| !self.has_asked) {
            // A write reports how connecting went, and a new socket has room for all of it.
            self.stream.write_all(bytemuck::bytes_of(&Greeting::new(site, peer, Word::Ask)))?;
            self.has_asked = true;
            health::watch(&self.stream, site.link_timeout)?;
        }
        while self.heard_bytes < size_of::<Greeting>() {
            let rest = &mut bytemuck::bytes_of_mut(&mut self.heard)[self.heard_bytes..];
            match self.stream.read(rest)? {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")),
                bytes => self.heard_bytes += bytes,
            }
        }
        self.heard.check(site).map_err(io::Error::other)
    }
}

fn is_refused(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

/// What the failure of an inquiry shows.
fn judge(routes: &[Route]) -> Fate {
    match &routes[0] {
        Route { state: Try::Failed(error), .. } if is_refused(error) => Fate::Died,
        route => Fate::of_failed_link(route.address, "it was reset, but the rank may still run"),
    }
}

/// What the failure of a first dial shows. Only on loopback can no firewall have refused it.
fn explain(routes: &[Route]) -> Fate {
    let failures = routes.iter().filter_map(|route| match &route.state {
        Try::Failed(error) => Some((route.address, error)),
        _ => None,
    });
    if failures.clone().any(|(address, error)| address.ip().is_loopback() && is_refused(error)) {
        return Fate::Ended;
    }
    if let Some((_, error)) = failures.clone().find(|it| is_out_of_descriptors(it.1)) {
        return Fate::Unreachable(naming_descriptor_limit(error));
    }
    let failures: Vec<_> = failures.map(|(address, error)| format!("{address}: {error}")).collect();
    Fate::Unreachable(format!(
        "{}; unless it has ended, set RONDEL_IFACE to an interface that leads there, or raise \
         RONDEL_LINK_TIMEOUT",
        failures.join(", ")
    ))
}
