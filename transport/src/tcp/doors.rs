//! Opening connections: dialling a peer's addresses, and vetting whoever calls.
//!
//! The dialler asks, the listener offers, and the dialler takes the connection and sends at once. An
//! ask may be a recording, so nothing rests on it: the listener only waits to see.
//!
//! Two ranks end up with one connection. The lower rank takes the first that it can. The higher one
//! does so only if it has promised none, and otherwise defers to the lower.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use mio::{Interest, Registry, Token};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use slab::Slab;

use super::fate::Fate;
use super::greeting::{Nonce, Word};
use super::handshake::{Handshake, Link};
use super::{Listener, Stream, health};
use crate::network::Site;
use crate::process::{is_out_of_descriptors, naming_descriptor_limit};

/// Tokens from this one on are the doors'. Those below are peers.
pub const LISTENERS: Token = Token(1 << 30);
const FIRST_HANDSHAKE: usize = LISTENERS.0 + 1;

/// Past this many callers that have not asked, the oldest is dropped. A rank would dial again.
const MOST_VISITORS: usize = 64;

/// How often an address may hang up on a greeting, as a rank does when this one was slow to give it.
const MOST_HANG_UPS: u8 = 3;

/// A connection to a peer, or why there will be none.
pub type Outcome = Result<Link, Fate>;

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
    /// The asks that have had an offer, until their peers are settled. A recording gets at most one.
    asks: FxHashMap<usize, Vec<Nonce>>,
    pub outcomes: VecDeque<(usize, Outcome)>,
    /// Connections that this end has promised and no longer wants. The peer may have taken them.
    pub unwanted: Vec<Link>,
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
            asks: FxHashMap::default(),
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

    /// Stops listening, and gives up all handshakes.
    pub fn close(mut self) -> Vec<Link> {
        // A peer that was asked may dial back, and must not take the refusal for a firewall's.
        let begun = self.handshakes.drain().filter(|it| it.said().is_some());
        self.unwanted.extend(begun.map(Handshake::into_link));
        self.unwanted
    }

    fn try_routes(&mut self, peer: usize, addresses: Vec<SocketAddr>) {
        let route = |address| Route { address, hang_ups: 0, state: Try::Due };
        self.dials.insert(peer, addresses.into_iter().map(route).collect());
        self.try_next_route(peer);
    }

    fn keys_of(&self, is_meant: impl Fn(&Handshake) -> bool) -> Vec<usize> {
        self.handshakes.iter().filter(|it| is_meant(it.1)).map(|it| it.0).collect()
    }

    fn give_up(&mut self, key: usize) {
        let handshake = self.handshakes.remove(key);
        self.unwanted.extend(handshake.is_promised().then(|| handshake.into_link()));
    }

    fn promises_to(&self, peer: usize) -> impl Iterator<Item = &Handshake> {
        let all = self.handshakes.iter().map(|it| it.1);
        all.filter(move |it| it.peer() == Some(peer) && it.is_promised())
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
            // It may have taken a connection, sent, and gone. The next patrol looks again.
            if self.promises_to(peer).any(|it| it.age() < self.site.link_timeout || it.has_input())
            {
                return;
            }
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
        for key in self.keys_of(|it| it.peer() == Some(peer)) {
            // Where one connection is taken, the peer takes no other.
            if outcome.is_ok() { drop(self.handshakes.remove(key)) } else { self.give_up(key) }
        }
        self.asks.remove(&peer);
        self.dials.remove(&peer);
        self.settled.insert(peer);
        self.outcomes.push_back((peer, outcome));
    }

    fn begin(&mut self, mut stream: Stream, dialled: Option<(usize, usize)>) -> io::Result<usize> {
        let token = Token(FIRST_HANDSHAKE + self.handshakes.vacant_key());
        self.registry.register(&mut *stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(self.handshakes.insert(Handshake::new(stream, dialled)))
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
                let visitors = self.handshakes.iter().filter(|(_, it)| it.peer().is_none());
                if visitors.clone().count() > MOST_VISITORS {
                    let oldest = visitors.max_by_key(|(_, it)| it.age()).map(|(key, _)| key);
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
                self.settle(peer, Err(Fate::Unreachable(cause.clone())));
            }
        }
    }

    /// Takes a handshake as far as it can go.
    fn step(&mut self, key: usize) {
        let error = loop {
            let Some(handshake) = self.handshakes.get_mut(key) else { return };
            let heard = match handshake.hear(&self.site) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                heard => heard,
            };
            if let Err(error) = heard.and_then(|(peer, word)| self.respond(key, peer, word)) {
                break error;
            }
        };
        let handshake = self.handshakes.remove(key);
        // A stranger. If it is a rank of another job, its own error says where it dialled.
        let Some((peer, route)) = handshake.dialled() else { return };
        // This rank was away for so long that the peer took it for a silent stranger.
        if handshake.age() >= self.site.link_timeout
            && handshake.said().is_some()
            && health::is_hang_up(&error)
        {
            self.route(peer, route).state = Try::Due;
            self.try_next_route(peer);
        } else {
            self.fail_route(peer, route, error);
        }
    }

    /// Acts on a word that was due. After an error, the handshake is still there to be dropped.
    fn respond(&mut self, key: usize, peer: usize, word: Word) -> io::Result<()> {
        // Frames may have been lost with the first connection, so there is no second.
        if self.settled.contains(&peer) {
            return Err(io::Error::other("it still runs"));
        }
        let may_choose = self.site.rank < peer || self.promises_to(peer).next().is_none();
        let handshake = &mut self.handshakes[key];
        match word {
            Word::Ask => {
                let asks = self.asks.entry(peer).or_default();
                if asks.contains(&handshake.nonce()) {
                    return Err(io::Error::other("it has been heard before"));
                }
                asks.push(handshake.nonce());
                return handshake.say(&self.site, Word::Offer);
            }
            Word::Take => {}
            _ if may_choose => handshake.say(&self.site, Word::Take)?,
            _ => return handshake.say(&self.site, Word::Defer),
        }
        let link = self.handshakes.remove(key).into_link();
        self.settle(peer, Ok(link));
        Ok(())
    }

    /// Ends what has taken too long, and tries one more address of each peer that has not answered.
    pub fn patrol(&mut self) {
        if self.turned_away.is_some() {
            self.accept();
            self.give_up_if_no_caller_gets_in();
        }
        let limit = self.site.link_timeout;
        for key in self.keys_of(|it| it.is_overdue(limit)) {
            // It may be this rank that was away.
            self.step(key);
            if let Some(handshake) = self.handshakes.get(key).filter(|it| it.is_overdue(limit)) {
                let dialled = handshake.dialled();
                self.give_up(key);
                if let Some((peer, route)) = dialled {
                    let error = io::Error::other(format!("no answer in {limit:?}"));
                    self.fail_route(peer, route, error);
                }
            }
        }
        for peer in self.dials.keys().copied().collect::<Vec<_>>() {
            self.try_next_route(peer);
        }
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
