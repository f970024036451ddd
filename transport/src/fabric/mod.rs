//! Frames over libfabric's reliable datagram endpoints. See `docs/libfabric.md`.
//!
//! A frame is one untagged message, copied through buffers that all peers share. Messages may
//! complete in any order, and their sequence numbers put them right. Such an endpoint reports no
//! deaths, so each two ranks that talk also keep a TCP connection, their lifeline. A large message is
//! lent instead, and read in place.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => { $(pub const $name: $type = $value;)* };
}

macro_rules! structs {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),* })*
    };
}

mod abi;
mod choice;
mod endpoint;
mod library;
mod lifeline;
mod manners;
mod networks;
mod peer;
mod receiving;
mod remote;
mod sending;
mod siblings;
mod start;
mod topology;
mod wire;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use choice::{Choice, Needs, Offer, choose};
use endpoint::{BufferId, Completion};
pub use library::Library;
pub use networks::Networks;
use peer::Peer;
use receiving::Ready;
use remote::Remote;
use siblings::Held;
pub use start::{Allowed, Listening, Survey};
pub use topology::Topology;
use wire::{Entry, Note, PREFIX_BYTES};

use crate::network::{Directory, Network, Site, TICK};
use crate::tcp::Tcp;
use crate::{Arrival, Frames, Header, Liveness, Reference, RemoteMemory};

/// The longest sleep when no descriptor is sure to end it. It grows while nothing happens.
const NAPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(10)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    /// Waits for peers to confirm its frames.
    Leaving,
    Gone,
}

/// One rank's endpoint, and what it knows of the peers that it has talked to.
pub struct Fabric {
    site: Site,
    token: u64,
    stage: Stage,
    /// Whether it leaves at once, with no goodbye.
    is_dying: bool,
    endpoint: Held,
    /// Unless the provider cannot lend.
    remote: Option<Remote>,
    lifeline: Tcp,
    directory: Directory,
    peers: FxHashMap<usize, Peer>,

    /// Short and long send buffers that are free.
    spare: [Vec<BufferId>; 2],
    reserved: Option<BufferId>,
    /// Peers with queued messages.
    stalled: Vec<usize>,
    /// Peers that hold send buffers.
    loaded: Vec<usize>,

    completions: Vec<Completion>,
    ready: VecDeque<Ready>,
    delivered: Option<Ready>,
    has_moved: bool,

    /// Whether notes wait for room on an open lifeline.
    has_notes: bool,
    next_tending: Instant,
    /// When a peer was last coming or going, which descriptors do not reliably show.
    last_meeting: Instant,
    last_completion: Instant,
}

impl Fabric {
    fn new(
        site: Site,
        endpoint: Held,
        remote: Option<Remote>,
        lifeline: Tcp,
        directory: Directory,
    ) -> Self {
        let now = Instant::now();
        Self {
            site,
            token: wire::token(&site.secret),
            stage: Stage::Running,
            is_dying: false,
            endpoint,
            remote,
            lifeline,
            directory,
            peers: FxHashMap::default(),
            spare: Default::default(),
            reserved: None,
            stalled: Vec::new(),
            loaded: Vec::new(),
            completions: Vec::new(),
            ready: VecDeque::new(),
            delivered: None,
            has_moved: false,
            has_notes: false,
            next_tending: now,
            last_meeting: now,
            last_completion: now,
        }
    }

    fn entry(&self, rank: usize) -> Entry<'_> {
        postcard::from_bytes(self.directory.entry(rank)).expect("entries were checked at the start")
    }

    fn peer(&mut self, rank: usize) -> &mut Peer {
        if !self.peers.contains_key(&rank) {
            self.meet(rank);
        }
        self.peers.get_mut(&rank).expect("it has been met")
    }

    #[cold]
    fn meet(&mut self, rank: usize) {
        let entry = self.entry(rank);
        let (address, most, has_loans) =
            (entry.address.to_vec(), entry.message_bytes, entry.has_loans);
        let notes =
            [if self.stage == Stage::Running { Note::Hello } else { Note::Goodbye(0) }].into();
        let message_bytes = most.min(self.endpoint.message_bytes);
        self.peers.insert(rank, Peer { message_bytes, has_loans, notes, ..Peer::default() });
        if self.stage == Stage::Gone {
            return;
        }
        self.lifeline.expect(rank);
        self.next_tending = Instant::now();
        match self.endpoint.insert(&address) {
            Ok(handle) => self.peer(rank).handle = handle,
            Err(cause) => self.fail(rank, &cause),
        }
    }

    fn progress(&mut self) {
        // Read first, so that the clock is not between an arrival and its delivery.
        let now = Instant::now();
        let mut completions = mem::take(&mut self.completions);
        if let Err(cause) = self.endpoint.poll(&mut completions) {
            for rank in self.peers.keys().copied().collect::<Vec<_>>() {
                self.give_up(rank, &cause);
            }
        }
        for completion in completions.drain(..) {
            self.last_completion = now;
            match completion {
                Completion::Received { buffer, len: Ok(len) } => self.accept(buffer, len),
                // A stranger's message was too long, or a sender died. A live one learns on its lifeline.
                Completion::Received { buffer, len: Err(cause) } => {
                    self.lifeline.log(format!("a libfabric receive failed: {cause}"));
                    self.endpoint.receive_into(buffer);
                }
                Completion::Finished { buffer, peer, result } => {
                    self.unload(peer, buffer);
                    if let (Err(cause), true) = (result, self.peer(peer).is_present()) {
                        self.fail(peer, &cause);
                    }
                }
            }
        }
        self.completions = completions;
        self.retry_stalled();
        if let Some(remote) = &mut self.remote {
            remote.progress(now);
            if remote.has_notices() {
                remote
                    .peers_with_notices()
                    .into_iter()
                    .for_each(|rank| _ = self.send_notices(rank));
            }
        }
        if now >= self.next_tending {
            self.tend(now);
        }
    }
}

// SAFETY: a reserved buffer is neither spare nor the provider's until it is posted, and a delivered
// message is kept until it is released. Buffers never move.
unsafe impl Frames for Fabric {
    fn rank(&self) -> usize {
        self.site.rank
    }

    fn ranks(&self) -> usize {
        self.site.ranks
    }

    fn piece_bytes(&mut self, peer: usize) -> usize {
        // Whole cache lines, so that no element of a basic type is split.
        (self.peer(peer).message_bytes - PREFIX_BYTES) / 64 * 64
    }

    fn reserve(&mut self, rank: usize, len: usize) -> Option<*mut u8> {
        self.send_notices(rank).then(|| self.reserve_buffer(rank, len))?
    }

    unsafe fn post(&mut self, rank: usize, header: &Header, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.queue_reserved(rank, header, len, 0) }
    }

    fn flush(&mut self) {}

    fn has_backlog(&self) -> bool {
        self.stage == Stage::Leaving || self.is_sending() || self.lifeline.has_backlog()
    }

    fn has_backlog_toward(&self, peer: usize) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.load > 0 && peer.is_present())
    }

    fn receive(&mut self) -> Option<Arrival> {
        if self.ready.is_empty() && self.remote.as_ref().is_none_or(|it| !it.has_arrivals()) {
            self.progress();
        }
        self.remote
            .as_mut()
            .and_then(Remote::deliver)
            .map(Arrival::Frame)
            .or_else(|| self.deliver())
    }

    unsafe fn release(&mut self, _peer: usize) {
        let delivered = self.delivered.take();
        self.recycle(delivered);
        self.remote.iter_mut().for_each(Remote::release);
    }

    fn recall(&mut self, peer: usize) {
        self.remote.iter_mut().for_each(|it| it.recall(peer));
    }

    fn take_log(&mut self) -> Vec<String> {
        let own = self.remote.iter_mut().flat_map(Remote::take_log);
        self.lifeline.take_log().into_iter().chain(own).collect()
    }
}

// SAFETY: it gives no view. A read arrives once the provider has finished it or its endpoint has closed,
// and a recall closes that.
unsafe impl RemoteMemory for Fabric {
    fn refer(&mut self, rank: usize, bytes: *const [u8], _saved_copies: u32) -> Option<Reference> {
        let peer = self.peer(rank);
        let may_lend = peer.has_loans && peer.has_greeted && peer.is_present();
        self.remote.as_mut().filter(|_| may_lend && self.stage == Stage::Running)?.lend(rank, bytes)
    }

    fn take_back(&mut self, _peer: usize, reference: Reference) {
        self.remote.iter_mut().for_each(|it| it.take_back(reference));
    }

    fn withdraw(&mut self, _peer: usize, reference: Reference) {
        self.remote.iter_mut().for_each(|it| it.withdraw(reference));
    }

    fn read_bytes(&mut self, _peer: usize) -> Option<usize> {
        Some(remote::READ_BYTES)
    }

    unsafe fn read(
        &mut self,
        peer: usize,
        reference: Reference,
        bytes: Range<usize>,
        place: Option<NonNull<u8>>,
        header: Header,
    ) -> bool {
        let remote = self.remote.as_mut().filter(|_| self.stage == Stage::Running);
        // SAFETY: the caller's promise.
        remote.is_some_and(|it| unsafe { it.read(peer, reference, bytes, place, header) })
    }
}

impl Liveness for Fabric {
    fn expect(&mut self, peer: usize) {
        self.peer(peer);
    }

    fn why_unreachable(&self, peer: usize) -> Option<String> {
        self.peers.get(&peer)?.why_unreachable.clone()
    }

    fn has_died(&self, peer: usize) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.has_died)
    }

    fn announce_death(&mut self) {
        self.remote.iter_mut().for_each(|it| it.close("this rank is ending"));
        if self.stage == Stage::Running {
            self.is_dying = true;
            self.lifeline.announce_death();
        }
    }

    fn leave(&mut self) {
        if self.is_dying {
            self.stage = Stage::Gone;
            self.lifeline.leave();
        } else if self.stage == Stage::Running {
            self.stage = Stage::Leaving;
            for peer in self.peers.values_mut() {
                peer.notes.push_back(Note::Goodbye(peer.sent));
            }
            self.tend(Instant::now());
        }
    }

    fn abandon(&mut self) {
        self.lifeline.leave();
        self.lifeline.abandon();
    }
}

impl Network for Fabric {
    fn descriptors(&self) -> Vec<RawFd> {
        let own = self
            .endpoint
            .descriptor
            .into_iter()
            .chain(self.remote.as_ref().map(Remote::descriptor));
        self.lifeline.descriptors().into_iter().chain(own).collect()
    }

    fn prepare_to_sleep(&mut self) -> Duration {
        let now = Instant::now();
        // In this order, so that the lifeline takes all of its events.
        let lifeline = self.lifeline.prepare_to_sleep();
        self.tend(now);
        if self.has_moved
            || !self.ready.is_empty()
            || self.remote.as_mut().is_some_and(|it| !it.may_sleep())
        {
            return Duration::ZERO;
        }
        // Providers connect on timers of their own, and signal no room after `-FI_EAGAIN`.
        let may_resend = self.endpoint.resends_on_a_timer() && self.is_sending();
        let is_lending = self.remote.as_ref().is_some_and(Remote::is_busy);
        let is_quiet =
            self.stalled.is_empty() && !may_resend && !is_lending && now - self.last_meeting > TICK;
        let idle = now - self.last_completion.max(self.last_meeting);
        lifeline.min(match self.endpoint.try_wait() {
            Some(false) => Duration::ZERO,
            Some(true) if is_quiet => TICK,
            _ => (idle / 16).clamp(NAPS[0], NAPS[1]),
        })
    }
}
