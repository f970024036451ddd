//! One transport out of two: shared memory to the ranks that have it, and a network to the rest.
//!
//! A rank always has shared memory, if only with itself, since its doorbell is there.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use crate::network::Network;
use crate::shm::{Heap, NodeSleeper, SharedMemory};
use crate::{
    Arrival, ConnectError, Frames, Header, Hold, Liveness, Name, Reference, RemoteMemory, Room,
    Sleep, Transport,
};

/// A rank's way to every rank of its job.
pub struct Router {
    near: SharedMemory,
    /// Without it, the ranks of `near` are those of the job.
    far: Option<Box<Far>>,
}

struct Far {
    network: Box<dyn Network>,
    /// The job ranks in shared memory, ascending.
    near_ranks: Box<[u32]>,
    network_goes_first: bool,
}

impl Far {
    /// The transport that leads to `peer`, and what that calls it.
    #[inline(never)]
    fn way<'a>(
        &'a mut self,
        near: &'a mut SharedMemory,
        peer: usize,
    ) -> (&'a mut dyn Transport, usize) {
        match self.near_ranks.binary_search(&(peer as u32)) {
            Ok(local) => (near, local),
            Err(_) => (&mut *self.network, peer),
        }
    }

    fn receive_near(&self, near: &mut SharedMemory) -> Option<Arrival> {
        let mut arrival = near.receive()?;
        if let Arrival::Departure(peer) | Arrival::Frame(crate::Frame { peer, .. }) = &mut arrival {
            *peer = self.near_ranks[*peer] as usize;
        }
        Some(arrival)
    }

    #[inline(never)]
    fn receive(&mut self, near: &mut SharedMemory) -> Option<Arrival> {
        let was_its_turn = std::mem::take(&mut self.network_goes_first);
        if !was_its_turn && let arrival @ Some(_) = self.receive_near(near) {
            self.network_goes_first = true;
            return arrival;
        }
        let Some(arrival) = self.network.receive() else { return self.receive_near(near) };
        // If another thread sleeps, this one may have taken the event that would have woken it.
        near.interrupt_sleep();
        Some(arrival)
    }
}

impl Router {
    /// For a job that is all in one shared memory.
    pub fn within((near, sleeper): (SharedMemory, NodeSleeper)) -> (Self, NodeSleeper) {
        (Self { near, far: None }, sleeper)
    }

    /// For a job whose ranks other than `near_ranks`, which ascend, are reached through `network`.
    pub fn across(
        (near, sleeper): (SharedMemory, NodeSleeper),
        near_ranks: Box<[u32]>,
        network: Box<dyn Network>,
    ) -> Result<(Self, NodeSleeper), ConnectError> {
        network.descriptors().into_iter().try_for_each(|it| sleeper.watch(it))?;
        let far = Some(Box::new(Far { network, near_ranks, network_goes_first: false }));
        Ok((Self { near, far }, sleeper))
    }

    /// Where this rank allocates memory that its node's other ranks can map.
    pub fn heap(&self) -> Heap {
        self.near.heap()
    }

    /// Overrules shared memory, which knows only of its own ranks.
    pub fn set_ranks_per_core(&mut self, ranks: u32) {
        self.near.set_ranks_per_core(ranks);
    }
}

/// Calls a method on the transport that leads to a peer. With no network, it is inlined.
macro_rules! toward {
    ($router:ident.$method:ident($peer:ident $(, $argument:expr)*)) => {
        match &mut $router.far {
            None => $router.near.$method($peer $(, $argument)*),
            Some(far) => {
                let (transport, peer) = far.way(&mut $router.near, $peer);
                transport.$method(peer $(, $argument)*)
            }
        }
    };
}

// SAFETY: a peer always leads to the same transport, whose pointers are passed on.
unsafe impl Frames for Router {
    fn rank(&self) -> usize {
        self.far.as_ref().map_or(self.near.rank(), |far| far.network.rank())
    }

    fn ranks(&self) -> usize {
        self.far.as_ref().map_or(self.near.ranks(), |far| far.network.ranks())
    }

    #[inline(always)]
    fn piece_bytes(&mut self, peer: usize) -> usize {
        toward!(self.piece_bytes(peer))
    }

    #[inline(always)]
    fn long_piece_bytes(&mut self, peer: usize, affordable: usize) -> usize {
        toward!(self.long_piece_bytes(peer, affordable))
    }

    #[inline(always)]
    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8> {
        toward!(self.reserve(peer, len))
    }

    fn reserve_named(&mut self, peer: usize, name: Name) -> Option<Room> {
        toward!(self.reserve_named(peer, name))
    }

    #[inline(always)]
    unsafe fn fill(&mut self, peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.fill(peer, room, from, len)) }
    }

    #[inline(always)]
    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.post(peer, header, len)) }
    }

    #[inline(always)]
    unsafe fn send(&mut self, peer: usize, header: Header, from: *const u8, len: usize) -> bool {
        // Word by word, so that only the way through a network needs it in memory.
        let [a, b, c, d, e] = header;
        // SAFETY: the caller's promise.
        unsafe { toward!(self.send(peer, [a, b, c, d, e], from, len)) }
    }

    fn gathers_frames(&mut self, peer: usize) -> bool {
        toward!(self.gathers_frames(peer))
    }

    fn ranks_per_core(&self) -> u32 {
        self.near.ranks_per_core()
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.near.flush();
        if let Some(far) = &mut self.far {
            far.network.flush();
        }
    }

    #[inline(always)]
    fn send_off(&mut self) {
        self.near.send_off();
        if let Some(far) = &mut self.far {
            far.network.send_off();
        }
    }

    #[inline(always)]
    fn has_backlog(&self) -> bool {
        self.far.as_ref().is_some_and(|far| far.network.has_backlog())
    }

    fn has_backlog_toward(&self, peer: usize) -> bool {
        let is_far = |far: &&Far| far.near_ranks.binary_search(&(peer as u32)).is_err();
        self.far.as_deref().filter(is_far).is_some_and(|far| far.network.has_backlog_toward(peer))
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<Arrival> {
        match &mut self.far {
            None => self.near.receive(),
            // Taken apart, so that a frame from shared memory can stay in registers.
            Some(far) => Some(match far.receive(&mut self.near)? {
                Arrival::Frame(it) => Arrival::Frame(it.by_words()),
                Arrival::Heading(it) => Arrival::Heading(it.by_words()),
                Arrival::Departure(peer) => Arrival::Departure(peer),
                Arrival::Movement => Arrival::Movement,
            }),
        }
    }

    #[inline(always)]
    unsafe fn release(&mut self, peer: usize) {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.release(peer)) }
    }

    fn hold(&mut self, peer: usize) -> Option<Hold> {
        toward!(self.hold(peer))
    }

    fn unhold(&mut self, peer: usize, hold: Hold) {
        toward!(self.unhold(peer, hold))
    }

    unsafe fn land(&mut self, peer: usize, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.land(peer, to)) }
    }

    fn recall(&mut self, peer: usize) {
        toward!(self.recall(peer))
    }

    fn take_log(&mut self) -> Vec<String> {
        self.far.as_mut().map_or_else(Vec::new, |far| far.network.take_log())
    }
}

// SAFETY: as for its frames.
unsafe impl RemoteMemory for Router {
    #[inline(always)]
    fn refer(&mut self, peer: usize, bytes: *const [u8], saved_copies: u32) -> Option<Reference> {
        toward!(self.refer(peer, bytes, saved_copies))
    }

    fn take_back(&mut self, peer: usize, reference: Reference) {
        toward!(self.take_back(peer, reference))
    }

    fn withdraw(&mut self, peer: usize, reference: Reference) {
        toward!(self.withdraw(peer, reference))
    }

    fn view(&mut self, peer: usize, reference: Reference, len: usize) -> Option<*const u8> {
        toward!(self.view(peer, reference, len))
    }

    unsafe fn fetch(
        &mut self,
        peer: usize,
        reference: Reference,
        at: usize,
        to: *mut [u8],
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.fetch(peer, reference, at, to)) }
    }

    fn read_bytes(&mut self, peer: usize) -> Option<usize> {
        toward!(self.read_bytes(peer))
    }

    unsafe fn read(
        &mut self,
        peer: usize,
        reference: Reference,
        bytes: Range<usize>,
        place: Option<NonNull<u8>>,
        header: Header,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { toward!(self.read(peer, reference, bytes, place, header)) }
    }

    fn times_copy(&mut self, peer: usize) -> bool {
        toward!(self.times_copy(peer))
    }

    fn note_copy(&mut self, peer: usize, time: Duration, bytes: usize) {
        toward!(self.note_copy(peer, time, bytes));
    }

    fn is_lent(&mut self, peer: usize, reference: Reference) -> bool {
        toward!(self.is_lent(peer, reference))
    }
}

impl Liveness for Router {
    #[inline(always)]
    fn has_network(&self) -> bool {
        self.far.is_some()
    }

    fn expect(&mut self, peer: usize) {
        toward!(self.expect(peer))
    }

    fn why_unreachable(&self, peer: usize) -> Option<String> {
        self.far.as_ref()?.network.why_unreachable(peer)
    }

    fn has_died(&self, peer: usize) -> bool {
        let Some(far) = &self.far else { return self.near.has_died(peer) };
        match far.near_ranks.binary_search(&(peer as u32)) {
            Ok(local) => self.near.has_died(local),
            Err(_) => far.network.has_died(peer),
        }
    }

    fn announce_death(&mut self) {
        self.near.announce_death();
        if let Some(far) = &mut self.far {
            far.network.announce_death();
        }
    }

    fn leave(&mut self) {
        self.near.leave();
        if let Some(far) = &mut self.far {
            far.network.leave();
        }
    }

    fn abandon(&mut self) {
        if let Some(far) = &mut self.far {
            far.network.abandon();
        }
    }
}

impl Sleep for Router {
    type Sleeper = NodeSleeper;

    fn announce_sleep(&mut self) -> Option<Duration> {
        self.near.announce_sleep();
        self.far.as_mut().map(|far| far.network.prepare_to_sleep())
    }

    fn announce_awake(&mut self) {
        self.near.announce_awake();
        self.far.iter_mut().for_each(|far| far.network.wake());
    }

    fn interrupt_sleep(&mut self) {
        self.near.interrupt_sleep();
    }

    fn take_has_sent(&mut self) -> bool {
        self.near.take_has_sent() || self.far.is_some()
    }
}
