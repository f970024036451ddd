//! Shared memory between the processes, or the threads, of one node.
//!
//! Every ordered pair of ranks has a ring. A rank rings a peer's doorbell only when the peer has
//! announced sleep: each side stores, fences and then loads what the other stores, so at least one
//! of them sees the other. The fence stalls, so a sender looks once without it, which nearly always
//! suffices, and again at the next flush.

mod copier;
mod heap;
#[cfg(not(loom))]
mod join;
pub mod ledger;
mod loans;
#[cfg_attr(loom, path = "../../tests/doubles/node.rs")]
mod node;
mod prefetch;
mod ring;

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::frames::send_in_steps;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU32, fence};
use crate::{
    Arrival, ConnectError, Frame, Frames, Header, Liveness, Reference, RemoteMemory, Sleep,
};
use copier::Copier;
pub use heap::{Allocation, Heap};
#[cfg(not(loom))]
pub(crate) use join::{Door, Party};
use node::Node;
pub use node::NodeSleeper;
use ring::{Reader, Writer};

/// The most ranks on one node. Each holds two descriptors per peer.
pub const MOST_RANKS: usize = 256;

/// Short enough for a message to pipeline through many ranks.
const PIECE_BYTES: usize = 16 << 10;

/// A shorter message is sent through the ring, wherever it lies, since that needs no answer.
pub const LEAST_SHARED_BYTES: usize = 2 * PIECE_BYTES;

/// What a rank shows its peers. All zeros is a rank that is there and awake.
#[derive(Default)]
#[repr(C, align(128))]
struct Presence {
    asleep: AtomicBool,
    left: AtomicBool,
    /// Set before `left`, if it did not leave in good order.
    died: AtomicBool,
    /// Changes whenever a peer leaves, so that polling watches one word.
    departures: AtomicU32,
    withdrawals: ledger::Withdrawals,
}

impl Node {
    /// Rings the doorbell of `rank` if it has announced sleep. That is sure only after a fence.
    #[inline(never)]
    fn wake(&self, rank: usize) {
        let asleep = &self.presence(rank).asleep;
        if asleep.load(Relaxed) && asleep.swap(false, Relaxed) {
            self.ring_doorbell(rank);
        }
    }

    /// Tells `peer` that `rank` has left.
    fn report_departure(&self, rank: usize, peer: usize) {
        self.presence(rank).left.store(true, Release);
        self.presence(peer).departures.fetch_add(1, Release);
        fence(SeqCst);
        self.wake(peer);
    }
}

/// Aligned, so that finding one is a shift.
#[repr(align(256))]
struct Link {
    writer: Writer,
    reader: Reader,
    /// The peer whose ring is polled after this one.
    next: usize,
    copier: Copier,
    /// The peer's, which lies in the node.
    presence: NonNull<Presence>,
    /// If the peer is among those to be woken at the next flush, the next of them.
    to_wake: Option<u32>,
    departure_reported: bool,
}

// SAFETY: any thread may use a presence.
unsafe impl Send for Link {}

/// Ends the list of peers to be woken.
const NOBODY: u32 = u32::MAX;

impl Link {
    #[inline(always)]
    fn may_be_asleep(&self) -> bool {
        // SAFETY: the node outlives its links.
        unsafe { self.presence.as_ref() }.asleep.load(Relaxed)
    }

    /// Wakes its `peer` if that is seen to sleep, and puts it on the list that `first` begins.
    #[inline(always)]
    fn wake_now_or_at_flush(&mut self, peer: usize, node: &Node, first: &mut u32) {
        if self.to_wake.is_none() {
            self.to_wake = Some(std::mem::replace(first, peer as u32));
        }
        // loom takes the worst case, in which this look sees nothing.
        if !cfg!(loom) && self.may_be_asleep() {
            node.wake(peer);
        }
    }
}

/// One rank's end of a node's shared memory.
pub struct SharedMemory {
    rank: usize,
    links: Box<[Link]>,
    piece_bytes: usize,
    most_piece_bytes: usize,
    /// The first of the peers that have been given frames or room since the last flush.
    to_wake: u32,
    last_heard: usize,
    departures_seen: u32,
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
        // SAFETY: these ends are this rank's alone, and `node` is dropped after them.
        let link = |peer| unsafe {
            let writer = Writer::new(node.ring(rank, peer));
            let reader = Reader::new(node.ring(peer, rank));
            Link {
                writer,
                reader,
                next: (1..=node.ranks())
                    .map(|it| (peer + it) % node.ranks())
                    .find(|&it| it != rank)
                    .unwrap_or(rank),
                copier: Copier::default(),
                presence: node.presence(peer).into(),
                to_wake: None,
                departure_reported: false,
            }
        };
        let most_piece_bytes = node.ring(rank, rank).geometry.most_payload();
        let transport = Self {
            rank,
            links: (0..node.ranks()).map(link).collect(),
            piece_bytes: most_piece_bytes.min(PIECE_BYTES),
            most_piece_bytes,
            to_wake: NOBODY,
            last_heard: (rank + node.ranks() - 1) % node.ranks(),
            departures_seen: 0,
            has_left: false,
            loans: loans::Loans::new(node.clone(), rank),
            node: node.clone(),
        };
        Ok((transport, NodeSleeper::new(node, rank)?))
    }

    /// Where this rank allocates memory that the others can map.
    pub fn heap(&self) -> Heap {
        self.loans.heap.clone()
    }

    #[inline(always)]
    fn peek(&mut self, peer: usize) -> Option<Arrival> {
        let (header, payload, len) = self.links[peer].reader.peek()?;
        Some(Arrival::Frame(Frame { peer, header, payload, len }))
    }

    /// A peer that has left since this was last asked, and whether all its frames have been taken. The
    /// last may have come since the rings were polled.
    #[cold]
    fn next_departure(&mut self, departures: u32) -> Option<(usize, bool)> {
        for peer in (0..self.links.len()).filter(|&peer| peer != self.rank) {
            let link = &mut self.links[peer];
            if !link.departure_reported && self.node.presence(peer).left.load(Acquire) {
                link.departure_reported = link.reader.peek().is_none();
                return Some((peer, link.departure_reported));
            }
        }
        self.departures_seen = departures;
        None
    }
}

// SAFETY: payloads lie in the rings, which follow the rules in `ring.rs`.
unsafe impl Frames for SharedMemory {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.links.len()
    }

    #[inline(always)]
    fn piece_bytes(&mut self, _peer: usize) -> usize {
        self.piece_bytes
    }

    #[inline(always)]
    fn long_piece_bytes(&mut self, _peer: usize, affordable: usize) -> usize {
        affordable.clamp(self.piece_bytes, self.most_piece_bytes)
    }

    #[inline(always)]
    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        self.links[peer].writer.reserve(len)
    }

    #[inline(always)]
    unsafe fn fill(&mut self, peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise; the ring gives large payloads whole cache lines.
        unsafe {
            if len < copier::LEAST_BYTES {
                return crate::copy(room, from, len);
            }
            let awaiting = self.links[self.last_heard].reader.waiting_payload(len);
            self.links[peer].copier.copy(room, from, len, awaiting);
        }
    }

    #[inline(always)]
    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        let link = &mut self.links[peer];
        // SAFETY: the caller's promise is the writer's.
        unsafe { link.writer.post(header, len) };
        link.reader.expect_no_backlog();
        link.wake_now_or_at_flush(peer, &self.node, &mut self.to_wake);
        if peer == self.rank {
            // Most ranks never send to themselves, so only now is that ring polled.
            self.links[peer.checked_sub(1).unwrap_or(self.links.len() - 1)].next = peer;
        }
    }

    #[inline(always)]
    unsafe fn send(&mut self, peer: usize, header: Header, from: *const u8, len: usize) -> bool {
        let ([a, b, c, d, e], link) = (header, &mut self.links[peer]);
        // SAFETY: the caller's promise, and the room was just reserved.
        unsafe {
            if len > ring::INLINE_BYTES || peer == self.rank {
                return send_in_steps(self, peer, [a, b, c, d, e], from, len);
            }
            let Some(room) = link.writer.reserve(len) else { return false };
            crate::copy(room, from, len);
            link.writer.post(&[a, b, c, d, e], len);
        }
        link.reader.expect_no_backlog();
        link.wake_now_or_at_flush(peer, &self.node, &mut self.to_wake);
        true
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.to_wake == NOBODY {
            return;
        }
        fence(SeqCst);
        let mut peer = std::mem::replace(&mut self.to_wake, NOBODY) as usize;
        while let Some(link) = self.links.get_mut(peer) {
            if link.may_be_asleep() {
                self.node.wake(peer);
            }
            peer = link.to_wake.take().unwrap_or(NOBODY) as usize;
        }
    }

    #[inline(always)]
    fn send_off(&mut self) {}

    #[inline(always)]
    fn receive(&mut self) -> Option<Arrival> {
        // Peers take turns, so that a busy one starves no other.
        let mut peer = self.last_heard;
        loop {
            peer = self.links[peer].next;
            if let Some(arrival) = self.peek(peer) {
                self.last_heard = peer;
                return Some(arrival);
            }
            if peer == self.last_heard {
                break;
            }
        }
        let departures = self.node.presence(self.rank).departures.load(Acquire);
        if departures == self.departures_seen {
            return None;
        }
        let (peer, is_drained) = self.next_departure(departures)?;
        Some(if is_drained { Arrival::Departure(peer) } else { Arrival::Movement })
    }

    #[inline(always)]
    unsafe fn release(&mut self, peer: usize) {
        // SAFETY: the caller's promise is the reader's.
        if unsafe { self.links[peer].reader.release() } {
            self.links[peer].wake_now_or_at_flush(peer, &self.node, &mut self.to_wake);
        }
    }
}

// SAFETY: views lie in mappings that only a later view removes.
unsafe impl RemoteMemory for SharedMemory {
    #[inline(always)]
    fn refer(&mut self, _peer: usize, bytes: *const [u8]) -> Option<Reference> {
        (bytes.len() >= LEAST_SHARED_BYTES).then(|| self.loans.lend(bytes))?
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

    fn is_lent(&mut self, peer: usize, reference: Reference) -> bool {
        self.loans.stands(peer, reference)
    }
}

impl Liveness for SharedMemory {
    fn has_died(&self, peer: usize) -> bool {
        self.node.presence(peer).died.load(Relaxed)
    }

    fn announce_death(&mut self) {
        if !self.has_left {
            self.node.presence(self.rank).died.store(true, Relaxed);
            // It voids the loans too, before their memory is used again.
            fence(SeqCst);
        }
    }

    fn leave(&mut self) {
        if !std::mem::replace(&mut self.has_left, true) {
            for peer in (0..self.links.len()).filter(|&peer| peer != self.rank) {
                self.node.report_departure(self.rank, peer);
            }
        }
    }
}

impl Sleep for SharedMemory {
    type Sleeper = NodeSleeper;

    fn announce_sleep(&mut self) -> Option<Duration> {
        self.node.presence(self.rank).asleep.store(true, Relaxed);
        fence(SeqCst);
        None
    }

    fn announce_awake(&mut self) {
        self.node.presence(self.rank).asleep.store(false, Relaxed);
    }

    fn interrupt_sleep(&mut self) {
        self.node.wake(self.rank);
    }

    fn is_crowded(&self) -> bool {
        self.node.is_crowded()
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.leave();
    }
}
