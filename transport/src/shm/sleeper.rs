//! Where a rank sleeps, and where it learns that a peer's process has ended.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::MOST_RANKS;
use super::doorbell::Doorbell;
use super::node::Node;
use crate::{ConnectError, Sleeper, failed_to};

/// The tokens below these are peers.
const DOORBELL: Token = Token(MOST_RANKS);
const NETWORK: Token = Token(MOST_RANKS + 1);

/// Sleeps until the rank's doorbell rings or a peer's process ends.
pub struct NodeSleeper {
    poll: Poll,
    events: Events,
    doorbell: Doorbell,
    node: Arc<Node>,
}

impl NodeSleeper {
    pub(super) fn new(node: Arc<Node>, rank: usize) -> Result<Self, ConnectError> {
        node.claim_outbox(rank)?;
        node.take_life_lock(rank)?;
        let poll = Poll::new().map_err(failed_to("create a poll"))?;
        let doorbell = Doorbell::new(node.doorbell(rank))?;
        let sleeper = Self { poll, events: Events::with_capacity(16), doorbell, node };
        let signs = sleeper.node.signs_of_life().iter().map(|it| (it.1.as_raw_fd(), Token(it.0)));
        for (descriptor, token) in signs.chain([(sleeper.doorbell.descriptor(), DOORBELL)]) {
            sleeper.register(descriptor, token).map_err(failed_to("watch a peer"))?;
        }
        Ok(sleeper)
    }

    fn register(&self, descriptor: RawFd, token: Token) -> std::io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)
    }

    /// Also wakes when `descriptor` becomes readable.
    pub(crate) fn watch(&self, descriptor: RawFd) -> Result<(), ConnectError> {
        self.register(descriptor, NETWORK).map_err(failed_to("watch the network"))
    }

    fn mourn(&self, peer: usize) {
        self.node.vigil().mourn(peer, || {
            if !self.node.gone().has(peer) {
                self.node.presence(peer).announce_death();
            }
            self.node.announce_departure(peer);
        });
    }
}

impl Sleeper for NodeSleeper {
    fn sleep(&mut self, timeout: Option<Duration>) {
        // The only failure is a signal, which counts as waking for no reason.
        let _ = self.poll.poll(&mut self.events, timeout);
        for token in self.events.iter().map(|event| event.token()) {
            match token {
                DOORBELL => self.doorbell.answer(),
                NETWORK => {}
                Token(peer) => self.mourn(peer),
            }
        }
        self.node.unwatched_deaths().into_iter().for_each(|peer| self.mourn(peer));
    }
}
