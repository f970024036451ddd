//! What the ranks of a node share: one memory segment, and a doorbell each.
//!
//! All of it is anonymous, so the kernel frees it with the last rank, however that ends.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::Presence;
use super::heap::Mapping;
use super::ring::{Cell, Freed, Geometry, Ring};
use crate::process::Uninherited;
use crate::{ConnectError, Sleeper, failed_to};

const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Linux 6.1 and later.
const MADV_COLLAPSE: libc::c_int = 25;

/// Where things lie in the segment: the presences, then each rank's incoming rings. The
/// [heaps](super::Heap) lie far beyond.
#[derive(Clone, Copy)]
struct Map {
    ranks: usize,
    geometry: Geometry,
}

impl Map {
    /// Rings shrink as ranks multiply, to keep each rank's share within about 5 MiB.
    fn new(ranks: usize) -> Self {
        let share = (3 << 20) / (ranks as u32 - 1).max(1);
        let data_bytes = if ranks == 1 { 256 << 10 } else { 1u32 << share.ilog2() }.max(16 << 10);
        Self { ranks, geometry: Geometry { cells: (data_bytes >> 10).clamp(16, 128), data_bytes } }
    }

    fn data_offset(self) -> usize {
        let cells = self.geometry.cells as usize * size_of::<Cell>();
        (cells + size_of::<Freed>()).next_multiple_of(PAGE_BYTES)
    }

    fn ring_offset(self, from: usize, to: usize) -> usize {
        let presences = (self.ranks * size_of::<Presence>()).next_multiple_of(PAGE_BYTES);
        presences + (to * self.ranks + from) * self.ring_bytes()
    }

    fn ring_bytes(self) -> usize {
        self.data_offset() + self.geometry.data_bytes as usize
    }

    /// Only then, since a rank would otherwise map much of other ranks' rings.
    fn has_rings_of_huge_pages(self) -> bool {
        self.geometry.data_bytes as usize >= HUGE_PAGE_BYTES
    }

    fn bytes(self) -> usize {
        self.ring_offset(0, self.ranks)
    }
}

/// The descriptors through which others reach one rank.
pub struct Contact {
    pub doorbell: OwnedFd,
    /// Becomes readable when the rank's process ends. Threads have none.
    pub process: Option<OwnedFd>,
}

pub struct Node {
    map: Map,
    base: NonNull<u8>,
    _mapping: Uninherited<Mapping>,
    pub(super) segment: Arc<Uninherited<OwnedFd>>,
    contacts: Vec<Contact>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Node {}
// SAFETY: a shared node hands out only atomics, and rings that are unsafe to use.
unsafe impl Sync for Node {}

pub fn new_doorbell() -> Result<OwnedFd, ConnectError> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(failed_to("make a doorbell"))
}

pub fn new_segment(ranks: usize) -> Result<OwnedFd, ConnectError> {
    let bytes = Map::new(ranks).bytes() as u64;
    // The kernel would refuse with a signal.
    if let Some(most) = getrlimit(Resource::Fsize).current.filter(|&most| most < bytes) {
        let cause = format!("it takes {bytes} bytes, but `ulimit -f` allows a file only {most}");
        let cause = std::io::Error::new(std::io::ErrorKind::FileTooLarge, cause);
        return Err(failed_to("size shared memory")(cause));
    }
    let segment = memfd_create("rondel", MemfdFlags::CLOEXEC);
    let segment = segment.map_err(failed_to("create shared memory"))?;
    ftruncate(&segment, bytes).map_err(failed_to("size shared memory"))?;
    Ok(segment)
}

/// Maps a segment where huge pages can stand for its small ones.
fn map_aligned(segment: &OwnedFd, bytes: usize) -> rustix::io::Result<NonNull<u8>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let (anywhere, roomy) = (std::ptr::null_mut(), bytes + HUGE_PAGE_BYTES);
    // SAFETY: a new mapping disturbs nothing. The addresses are only a hint for the second.
    unsafe {
        let room = mmap_anonymous(anywhere, roomy, ProtFlags::empty(), MapFlags::PRIVATE)?;
        munmap(room, roomy)?;
        let wanted = room.map_addr(|it| it.next_multiple_of(HUGE_PAGE_BYTES));
        let base = mmap(wanted, bytes, access, MapFlags::SHARED, segment, 0)?;
        Ok(NonNull::new(base.cast()).expect("mmap succeeded"))
    }
}

impl Node {
    pub fn for_threads(ranks: usize) -> Result<Self, ConnectError> {
        let contact = |_| Ok(Contact { doorbell: new_doorbell()?, process: None });
        let contacts = (0..ranks).map(contact).collect::<Result<_, _>>()?;
        Self::open(new_segment(ranks)?, contacts)
    }

    /// Maps a segment that [`new_segment`] made for as many ranks as there are contacts.
    pub fn open(segment: OwnedFd, contacts: Vec<Contact>) -> Result<Self, ConnectError> {
        let map = Map::new(contacts.len());
        let base = map_aligned(&segment, map.bytes()).map_err(failed_to("map shared memory"))?;
        // SAFETY: it was just mapped, and every ring end holds the node.
        let mapping =
            unsafe { Mapping::from_raw(NonNull::slice_from_raw_parts(base, map.bytes())) };
        let (_mapping, segment) = (Uninherited::new(mapping), Arc::new(Uninherited::new(segment)));
        Ok(Self { map, base, _mapping, segment, contacts })
    }

    /// Claims the pages of the rings to `rank`, so that a shortage is an error and not a signal.
    /// Each rank does this for itself, which also puts the pages near it.
    fn reserve(&self, rank: usize) -> Result<(), ConnectError> {
        let start = if rank == 0 { 0 } else { self.map.ring_offset(0, rank) };
        let len = self.map.ring_offset(0, rank + 1) - start;
        let claim =
            || fallocate(&**self.segment, FallocateFlags::empty(), start as u64, len as u64);
        rustix::io::retry_on_intr(claim).map_err(failed_to("reserve shared memory"))?;
        if self.map.has_rings_of_huge_pages() {
            let [first, end] = [start, start + len].map(|it| it.next_multiple_of(HUGE_PAGE_BYTES));
            let len = end.min(self.map.bytes()).saturating_sub(first);
            // SAFETY: the range is in the mapping, and this advice changes no byte. It may fail.
            unsafe {
                libc::madvise(self.base.as_ptr().wrapping_add(first).cast(), len, MADV_COLLAPSE)
            };
        }
        // Otherwise calls take page faults for a whole lap of each ring.
        for peer in (0..self.map.ranks).filter(|&peer| peer != rank) {
            for offset in [self.map.ring_offset(peer, rank), self.map.ring_offset(rank, peer)] {
                // SAFETY: the ring is in the mapping, and this advice changes no byte of it.
                let _ = unsafe {
                    let ring = self.base.add(offset).as_ptr().cast();
                    madvise(ring, self.map.ring_bytes(), Advice::LinuxPopulateWrite)
                };
            }
        }
        Ok(())
    }

    pub fn ranks(&self) -> usize {
        self.map.ranks
    }

    pub fn is_crowded(&self) -> bool {
        std::thread::available_parallelism().is_ok_and(|cores| self.ranks() > cores.get())
    }

    #[inline]
    pub(super) fn presence(&self, rank: usize) -> &Presence {
        assert!(rank < self.map.ranks);
        // SAFETY: the segment starts with a presence per rank, made of atomics that start at zero.
        unsafe { self.base.cast::<Presence>().add(rank).as_ref() }
    }

    pub fn ring(&self, from: usize, to: usize) -> Ring {
        assert!(from < self.map.ranks && to < self.map.ranks);
        let geometry = self.map.geometry;
        // SAFETY: `Map` places all three parts inside the mapping.
        unsafe {
            let start = self.base.add(self.map.ring_offset(from, to));
            let cells = start.cast::<Cell>();
            let freed = cells.add(geometry.cells as usize).cast();
            Ring { geometry, freed, cells, data: start.add(self.map.data_offset()) }
        }
    }

    #[cold]
    pub fn ring_doorbell(&self, rank: usize) {
        // Adding to an event counter fails only when it would pass 2^64.
        let _ = rustix::io::write(&self.contacts[rank].doorbell, &1u64.to_ne_bytes());
    }
}

/// Sleeps until the rank's doorbell rings or a peer's process ends.
pub struct NodeSleeper {
    poll: Poll,
    events: Events,
    node: Arc<Node>,
    rank: usize,
}

impl NodeSleeper {
    pub(super) fn new(node: Arc<Node>, rank: usize) -> Result<Self, ConnectError> {
        node.reserve(rank)?;
        let poll = Poll::new().map_err(failed_to("create a poll"))?;
        for (peer, contact) in node.contacts.iter().enumerate() {
            let watched =
                if peer == rank { Some(&contact.doorbell) } else { contact.process.as_ref() };
            let Some(watched) = watched else { continue };
            // mio reports edges, and every ring is one, so a doorbell is never read.
            poll.registry()
                .register(&mut SourceFd(&watched.as_raw_fd()), Token(peer), Interest::READABLE)
                .map_err(failed_to("watch a peer"))?;
        }
        Ok(Self { poll, events: Events::with_capacity(16), node, rank })
    }

    /// Also wakes when `descriptor` becomes readable.
    pub(crate) fn watch(&self, descriptor: RawFd) -> Result<(), ConnectError> {
        let (source, token) = (&mut SourceFd(&descriptor), Token(self.rank));
        self.poll
            .registry()
            .register(source, token, Interest::READABLE)
            .map_err(failed_to("watch the network"))
    }
}

impl Sleeper for NodeSleeper {
    fn sleep(&mut self, timeout: Option<Duration>) {
        // The only failure is a signal, which counts as waking for no reason.
        let _ = self.poll.poll(&mut self.events, timeout);
        for Token(peer) in self.events.iter().map(|event| event.token()) {
            if peer != self.rank {
                let presence = self.node.presence(peer);
                presence.died.fetch_or(!presence.left.load(Acquire), Relaxed);
                self.node.report_departure(peer, self.rank);
            }
        }
    }
}
