//! Shared memory between the processes, or the threads, of one node.
//!
//! Each rank writes its frames to its own outbox, where its peers read them. A peer may not be polling
//! that outbox, or may be asleep. To be sure of seeing either takes a fence, which stalls. So a writer
//! looks once without it, which nearly always suffices, and again at the next flush.

mod cells;
mod copier;
#[cfg(not(loom))]
mod doorbell;
#[cfg_attr(loom, expect(unused, reason = "the models have a geometry of their own"))]
mod geometry;
mod heap;
mod inbox;
#[cfg(not(loom))]
mod join;
pub mod ledger;
#[cfg(not(loom))]
mod lives;
mod loans;
#[cfg_attr(loom, path = "../../tests/doubles/node.rs")]
mod node;
mod outbox;
mod prefetch;
mod presence;
mod private;
#[cfg(not(loom))]
mod sleeper;
mod timings;
mod units;

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::frames::send_in_steps;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::atomic::fence;
use crate::{
    Arrival, ConnectError, Frames, Header, Hold, INLINE_PAYLOAD, Liveness, Name, Reference,
    RemoteMemory, Room, Sleep,
};
use copier::Copier;
pub use heap::{Allocation, Heap};
use inbox::Inbox;
#[cfg(not(loom))]
pub(crate) use join::{Door, Party};
use node::Node;
#[cfg(loom)]
pub use node::NodeSleeper;
use outbox::{Outbox, PIECE_BYTES};
use presence::Presence;
#[cfg(not(loom))]
pub use sleeper::NodeSleeper;

/// The most ranks on one node.
pub const MOST_RANKS: usize = 1024;

/// A shorter message goes through the outbox, wherever it lies, since that needs no answer.
pub const LEAST_SHARED_BYTES: usize = 2 * PIECE_BYTES;

impl Node {
    /// Rings the doorbell of `rank` if it has announced sleep. That is sure only after a fence.
    #[inline(never)]
    fn wake(&self, rank: usize) {
        if self.presence(rank).take_sleep() {
            self.ring_doorbell(rank);
        }
    }

    /// Tells every rank that `rank` is gone.
    fn announce_departure(&self, rank: usize) {
        self.gone().insert(rank);
        for peer in (0..self.geometry().ranks).filter(|&it| it != rank && !self.gone().has(it)) {
            self.presence(peer).bring_news();
            self.wake(peer);
        }
    }
}

/// What a rank owes a peer at its next flush.
#[repr(align(64))]
struct Link {
    /// The peer's, which lies in the node.
    presence: NonNull<Presence>,
    /// If the peer is among those to be seen to, the next of them.
    next_owed: Option<u32>,
    /// Whether it has been sent frames, and not only been given room.
    has_frames: bool,
    /// Whether it is known to poll this rank for good, as on a node of few ranks.
    is_watching: bool,
    copier: Copier,
}

// SAFETY: any thread may use a presence.
unsafe impl Send for Link {}

/// Ends the list of peers to be seen to.
const NOBODY: u32 = u32::MAX;

impl Link {
    #[inline(always)]
    fn presence(&self) -> &Presence {
        // SAFETY: the node outlives its links.
        unsafe { self.presence.as_ref() }
    }

    /// Whether the peer is seen to sleep, or not to poll the frames that it has from `rank`.
    #[inline(always)]
    fn is_unaware(&self, rank: usize) -> bool {
        self.presence().may_be_asleep() || self.may_miss_frames(rank)
    }

    #[inline(always)]
    fn may_miss_frames(&self, rank: usize) -> bool {
        !self.is_watching && self.has_frames && !self.presence().watched().has(rank)
    }

    #[inline(never)]
    fn alert(&mut self, node: &Node, rank: usize, peer: usize) {
        if self.may_miss_frames(rank) {
            self.presence().watched().insert(rank);
            self.presence().bring_news();
            self.is_watching = node.geometry().ranks <= node.geometry().watched_peers;
        }
        node.wake(peer);
    }
}

/// One rank's end of a node's shared memory.
pub struct SharedMemory {
    rank: usize,
    outbox: Outbox,
    inbox: Inbox,
    links: Box<[Link]>,
    /// The first of the peers that have been given frames or room since the last flush.
    first_owed: u32,
    ranks_per_core: u32,
    has_sent: bool,
    has_left: bool,
    loans: loans::Loans,
    node: Arc<Node>,
}

/// The ends of a job whose `ranks` ranks are threads of this process.
pub fn threads(ranks: usize) -> Result<Vec<(SharedMemory, NodeSleeper)>, ConnectError> {
    check_size(ranks)?;
    let node = Arc::new(Node::for_threads(ranks)?);
    // SAFETY: the node is new, and each rank is made once.
    (0..ranks).map(|rank| unsafe { SharedMemory::new(node.clone(), rank) }).collect()
}

/// Refuses a number of ranks that one node cannot hold.
pub fn check_size(ranks: usize) -> Result<(), ConnectError> {
    if (1..=MOST_RANKS).contains(&ranks) { Ok(()) } else { Err(ConnectError::Size(ranks)) }
}

impl SharedMemory {
    /// # Safety
    /// Nobody else, in any process, takes or has taken `rank` of this node.
    unsafe fn new(node: Arc<Node>, rank: usize) -> Result<(Self, NodeSleeper), ConnectError> {
        let (sleeper, ranks) = (NodeSleeper::new(node.clone(), rank)?, node.geometry().ranks);
        let link = |peer| Link {
            presence: node.presence(peer).into(),
            next_owed: None,
            has_frames: false,
            is_watching: false,
            copier: Copier::default(),
        };
        // SAFETY: the caller's promise, and `node` is dropped after them.
        let (outbox, inbox) = unsafe { (Outbox::new(&node, rank), Inbox::new(&node, rank)) };
        let mut transport = Self {
            rank,
            outbox,
            inbox,
            links: (0..ranks).map(link).collect(),
            first_owed: NOBODY,
            ranks_per_core: 1,
            has_sent: false,
            has_left: false,
            loans: loans::Loans::new(node.clone(), rank),
            node,
        };
        transport.set_ranks_per_core(transport.node.ranks_per_core());
        Ok((transport, sleeper))
    }

    /// Where this rank allocates memory that the others can map.
    pub fn heap(&self) -> Heap {
        self.loans.heap.clone()
    }

    /// Overrules what it makes of its own ranks and cores.
    pub fn set_ranks_per_core(&mut self, ranks: u32) {
        self.ranks_per_core = ranks;
        self.outbox.set_crowded(ranks > 1);
        crate::copying::set_shares_cores(ranks > 1);
    }

    /// Ranks that share cores have no fixed places, so one copier learns for all.
    #[inline(always)]
    fn copier(&mut self, peer: usize) -> &mut Copier {
        &mut self.links[if self.ranks_per_core > 1 { 0 } else { peer }].copier
    }

    /// Makes sure, now or at the next flush, that `peer` learns of new frames or room.
    #[inline(always)]
    fn owe(&mut self, peer: usize, has_frames: bool) {
        let link = &mut self.links[peer];
        link.has_frames |= has_frames;
        if link.next_owed.is_none() {
            link.next_owed = Some(std::mem::replace(&mut self.first_owed, peer as u32));
        }
        // loom takes the worst case, in which this look sees nothing.
        if !cfg!(loom) && link.is_unaware(self.rank) {
            link.alert(&self.node, self.rank, peer);
        }
    }

    #[inline(always)]
    fn owe_frame(&mut self, peer: usize) {
        self.owe(peer, true);
        // SAFETY: it has a link.
        unsafe { self.inbox.reader(peer) }.expect_no_backlog();
    }

    #[inline(never)]
    fn reserve_units(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        let room = self.outbox.reserve_units(&self.node, peer, len);
        room.or_else(|| self.note_refusal())
    }

    /// If a shorter frame would fit, has the next `receive` say so.
    #[cold]
    fn note_refusal<R>(&mut self) -> Option<R> {
        if self.outbox.take_shortened() {
            self.node.presence(self.rank).bring_news();
            self.node.wake(self.rank);
        }
        None
    }

    #[cold]
    fn depart(&mut self) -> Option<usize> {
        let peer = self.inbox.take_departure()?;
        self.outbox.forget(peer);
        Some(peer)
    }
}

// SAFETY: payloads lie in the outboxes, which follow the rules in `cells.rs`.
unsafe impl Frames for SharedMemory {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.links.len()
    }

    #[inline(always)]
    fn piece_bytes(&mut self, peer: usize) -> usize {
        self.outbox.most_payload(peer).min(PIECE_BYTES)
    }

    #[inline(always)]
    fn long_piece_bytes(&mut self, peer: usize, affordable: usize) -> usize {
        self.outbox.most_payload(peer).min(affordable.max(PIECE_BYTES))
    }

    #[inline(always)]
    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        let cell = self.outbox.reserve_cell(peer)?;
        if len <= INLINE_PAYLOAD { Some(cell.inline()) } else { self.reserve_units(peer, len) }
    }

    fn reserve_named(&mut self, peer: usize, name: Name) -> Option<Room> {
        let cell = self.outbox.reserve_cell(peer)?;
        if name.bytes[1] - name.bytes[0] <= INLINE_PAYLOAD {
            return Some(Room { start: cell.inline(), is_filled: false });
        }
        let room = self.outbox.reserve_named(&self.node, peer, name);
        room.or_else(|| self.note_refusal())
    }

    #[inline(always)]
    unsafe fn fill(&mut self, peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise; a unit starts a cache line.
        unsafe {
            if len < copier::LEAST_BYTES {
                return crate::copy(room, from, len);
            }
            let awaiting = self.inbox.waiting_payload(len);
            let may_stream = self.ranks_per_core == 1;
            self.copier(peer).copy(room, from, len, awaiting, may_stream);
        }
    }

    #[inline(always)]
    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        // SAFETY: the caller's promise is the outbox's.
        unsafe { self.outbox.post(peer, header, len) };
        self.owe_frame(peer);
    }

    #[inline(always)]
    unsafe fn send(&mut self, peer: usize, header: Header, from: *const u8, len: usize) -> bool {
        let [a, b, c, d, e] = header;
        let is_short = len <= INLINE_PAYLOAD && peer < self.links.len();
        // SAFETY: the caller's promise, and the checks here.
        unsafe {
            if !(is_short && self.outbox.send_plain(peer, &[a, b, c, d, e], from, len)) {
                return send_in_steps(self, peer, [a, b, c, d, e], from, len);
            }
        }
        self.owe_frame(peer);
        true
    }

    fn ranks_per_core(&self) -> u32 {
        self.ranks_per_core
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.outbox.end_turn();
        if self.first_owed == NOBODY {
            return;
        }
        fence(SeqCst);
        let mut peer = std::mem::replace(&mut self.first_owed, NOBODY) as usize;
        while let Some(link) = self.links.get_mut(peer) {
            if link.is_unaware(self.rank) {
                link.alert(&self.node, self.rank, peer);
            }
            self.has_sent |= std::mem::take(&mut link.has_frames);
            peer = link.next_owed.take().unwrap_or(NOBODY) as usize;
        }
    }

    #[inline(always)]
    fn send_off(&mut self) {
        self.outbox.end_turn();
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Arrival> {
        if self.inbox.needs_tending() && self.inbox.tend(&self.node) {
            return Some(Arrival::Movement);
        }
        match self.inbox.poll() {
            Some(frame) => Some(Arrival::Frame(frame.by_words())),
            None if self.inbox.has_departures() => self.depart().map(Arrival::Departure),
            None => None,
        }
    }

    #[inline(always)]
    unsafe fn release(&mut self, peer: usize) {
        // SAFETY: the caller's promise is the reader's.
        if unsafe { self.inbox.reader(peer).release() } {
            self.owe(peer, false);
        }
    }

    fn hold(&mut self, peer: usize) -> Option<Hold> {
        Some(self.inbox.hold(peer))
    }

    fn unhold(&mut self, peer: usize, hold: Hold) {
        self.inbox.unhold(peer, hold);
        self.owe(peer, false);
    }
}

// SAFETY: views lie in mappings that only a later view removes.
unsafe impl RemoteMemory for SharedMemory {
    #[inline(always)]
    fn refer(&mut self, peer: usize, bytes: *const [u8], saved_copies: u32) -> Option<Reference> {
        if bytes.len() < LEAST_SHARED_BYTES {
            return None;
        }
        let offer = private::Offer {
            len: bytes.len(),
            saved_copies,
            write_cost: self.copier(peer).cost(),
            crowded_window: (self.ranks_per_core > 1).then(|| self.node.geometry().window_bytes()),
        };
        self.loans.lend(peer, bytes, offer)
    }

    fn times_copy(&mut self, _peer: usize) -> bool {
        self.loans.times_copy()
    }

    fn note_copy(&mut self, _peer: usize, time: Duration, bytes: usize) {
        self.loans.note_copy(time, bytes);
    }

    fn take_back(&mut self, _peer: usize, reference: Reference) {
        self.loans.take_back(reference);
    }

    fn withdraw(&mut self, _peer: usize, reference: Reference) {
        self.loans.withdraw(reference);
    }

    fn view(&mut self, _peer: usize, reference: Reference, len: usize) -> Option<*const u8> {
        self.loans.view(reference, len)
    }

    unsafe fn fetch(
        &mut self,
        peer: usize,
        reference: Reference,
        at: usize,
        to: *mut [u8],
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.loans.fetch(peer, reference, at, to) }
    }

    fn is_lent(&mut self, peer: usize, reference: Reference) -> bool {
        self.loans.stands(peer, reference)
    }
}

impl Liveness for SharedMemory {
    fn has_died(&self, peer: usize) -> bool {
        self.node.presence(peer).has_died()
    }

    fn announce_death(&mut self) {
        if !self.has_left {
            self.node.presence(self.rank).announce_death();
        }
    }

    fn leave(&mut self) {
        if !std::mem::replace(&mut self.has_left, true) {
            self.flush();
            self.inbox.leave();
            self.node.announce_departure(self.rank);
        }
    }
}

impl Sleep for SharedMemory {
    type Sleeper = NodeSleeper;

    fn announce_sleep(&mut self) -> Option<Duration> {
        self.outbox.end_turn();
        self.node.presence(self.rank).announce_sleep();
        None
    }

    fn announce_awake(&mut self) {
        self.node.presence(self.rank).announce_awake();
    }

    fn interrupt_sleep(&mut self) {
        self.node.wake(self.rank);
    }

    fn take_has_sent(&mut self) -> bool {
        std::mem::take(&mut self.has_sent)
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.leave();
    }
}
