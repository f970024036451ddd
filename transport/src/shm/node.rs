//! What the ranks of a node share: one memory segment, and a way to ring each other's doorbells.
//!
//! All of it is anonymous, so the kernel frees it with the last rank, however that ends.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::cells::{Area, LINE_BYTES, Mark};
use super::doorbell::{Nameplate, Ringer};
use super::geometry::{Geometry, HUGE_PAGE_BYTES, PAGE_BYTES, UNIT_BYTES};
use super::heap::Mapping;
use super::lives::{LifeLock, Vigil};
use super::presence::{Presence, RankSet};
use super::private::Process;
use crate::process::Uninherited;
use crate::{ConnectError, failed_to};

/// Linux 6.1 and later.
const MADV_COLLAPSE: libc::c_int = 25;

/// The start of the segment.
#[repr(C, align(128))]
struct Roll {
    gone: RankSet,
    vigil: Vigil,
}

/// What follows for each rank, before its marks.
#[repr(C)]
struct Entry {
    presence: Presence,
    doorbell: Nameplate,
    process: Process,
}

/// Where things lie in the segment: the roll, each rank's entry, and then each rank's outbox. The
/// [heaps](super::Heap) lie far beyond.
#[derive(Clone, Copy)]
struct Map(Geometry);

impl Map {
    fn entry_offset(self, rank: usize) -> usize {
        let marks = (self.0.ranks * size_of::<AtomicU32>()).next_multiple_of(2 * LINE_BYTES);
        size_of::<Roll>() + rank * (size_of::<Entry>() + marks)
    }

    fn outbox_offset(self, rank: usize) -> usize {
        let page = if self.0.is_huge_page() { HUGE_PAGE_BYTES } else { PAGE_BYTES };
        let outbox = (self.0.payloads_offset() + self.0.payload_bytes()).next_multiple_of(page);
        self.entry_offset(self.0.ranks).next_multiple_of(page) + rank * outbox
    }

    fn bytes(self) -> usize {
        self.outbox_offset(self.0.ranks)
    }
}

pub struct Node {
    map: Map,
    base: NonNull<u8>,
    _mapping: Uninherited<Mapping>,
    pub(super) segment: Arc<Uninherited<OwnedFd>>,
    ringer: Ringer,
    /// Some peers, each with a descriptor that becomes readable when its process ends. Threads have none.
    signs_of_life: Vec<(usize, OwnedFd)>,
    /// It lasts as long as anything can read the node.
    life_lock: Mutex<Option<LifeLock>>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Node {}
// SAFETY: a shared node hands out only atomics, and outboxes that are unsafe to use.
unsafe impl Sync for Node {}

/// Claims pages, so that a shortage is an error and not a signal.
fn claim(segment: &OwnedFd, start: usize, len: usize) -> Result<(), ConnectError> {
    let claim = || fallocate(segment, FallocateFlags::empty(), start as u64, len as u64);
    rustix::io::retry_on_intr(claim).map_err(failed_to("reserve shared memory"))
}

pub fn new_segment(ranks: usize) -> Result<OwnedFd, ConnectError> {
    let map = Map(Geometry::new(ranks));
    let bytes = map.bytes() as u64;
    // The kernel would refuse with a signal.
    if let Some(most) = getrlimit(Resource::Fsize).current.filter(|&most| most < bytes) {
        let cause = format!("it takes {bytes} bytes, but `ulimit -f` allows a file only {most}");
        let cause = std::io::Error::new(std::io::ErrorKind::FileTooLarge, cause);
        return Err(failed_to("size shared memory")(cause));
    }
    let segment = memfd_create("rondel", MemfdFlags::CLOEXEC);
    let segment = segment.map_err(failed_to("create shared memory"))?;
    ftruncate(&segment, bytes).map_err(failed_to("size shared memory"))?;
    claim(&segment, 0, map.entry_offset(ranks))?;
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
        Self::open(new_segment(ranks)?, ranks, Vec::new())
    }

    /// Maps a segment that [`new_segment`] made for `ranks`.
    pub fn open(
        segment: OwnedFd,
        ranks: usize,
        signs_of_life: Vec<(usize, OwnedFd)>,
    ) -> Result<Self, ConnectError> {
        let (map, ringer) = (Map(Geometry::new(ranks)), Ringer::new()?);
        let base = map_aligned(&segment, map.bytes()).map_err(failed_to("map shared memory"))?;
        // SAFETY: it was just mapped, and every end holds the node.
        let mapping =
            unsafe { Mapping::from_raw(NonNull::slice_from_raw_parts(base, map.bytes())) };
        let (_mapping, segment) = (Uninherited::new(mapping), Arc::new(Uninherited::new(segment)));
        Ok(Self { map, base, _mapping, segment, ringer, signs_of_life, life_lock: None.into() })
    }

    /// Claims the pages of the outbox of `rank`, but for spare units that are pages of their own. Each
    /// rank does this for itself, which puts the pages on its NUMA node.
    pub fn claim_outbox(&self, rank: usize) -> Result<(), ConnectError> {
        let (geometry, start) = (self.geometry(), self.map.outbox_offset(rank));
        let len = match geometry.is_huge_page() {
            true => HUGE_PAGE_BYTES,
            false => geometry.payloads_offset() + geometry.units * UNIT_BYTES,
        };
        claim(&self.segment, start, len)?;
        // SAFETY: the range is in the mapping, and neither advice changes a byte. Both may fail.
        unsafe {
            let outbox = self.base.add(start).as_ptr().cast();
            if geometry.is_huge_page() {
                libc::madvise(outbox, len, MADV_COLLAPSE);
            }
            // Otherwise calls take page faults for a whole lap.
            let _ = madvise(outbox, len, Advice::LinuxPopulateWrite);
        }
        Ok(())
    }

    /// Claims the unit at `offset` among the payloads of `rank`, and says whether it could.
    pub fn claim_unit(&self, rank: usize, offset: usize) -> bool {
        let payloads = self.map.outbox_offset(rank) + self.geometry().payloads_offset();
        claim(&self.segment, payloads + offset, UNIT_BYTES).is_ok()
    }

    #[inline]
    pub fn geometry(&self) -> Geometry {
        self.map.0
    }

    pub fn ranks_per_core(&self) -> u32 {
        std::thread::available_parallelism()
            .map_or(1, |it| self.map.0.ranks.div_ceil(it.get()) as u32)
    }

    pub fn signs_of_life(&self) -> &[(usize, OwnedFd)] {
        &self.signs_of_life
    }

    /// Shows that the process of `rank` lives, unless the ranks are threads.
    pub fn take_life_lock(&self, rank: usize) -> Result<(), ConnectError> {
        if !self.signs_of_life.is_empty() {
            let lock = LifeLock::take(&self.segment, self.vigil(), [rank, self.map.0.ranks]);
            *self.life_lock.lock().unwrap_or_else(PoisonError::into_inner) =
                lock.map_err(failed_to("lock shared memory"))?;
        }
        Ok(())
    }

    /// See [`LifeLock::make_round`].
    pub fn unwatched_deaths(&self) -> Vec<usize> {
        let mut lock = self.life_lock.lock().unwrap_or_else(PoisonError::into_inner);
        lock.as_mut().map_or_else(Vec::new, |it| it.make_round(self.vigil()))
    }

    fn roll(&self) -> &Roll {
        // SAFETY: the segment starts with it, and it is made of atomics that start at zero.
        unsafe { self.base.cast().as_ref() }
    }

    /// The ranks that have left or died.
    pub fn gone(&self) -> &RankSet {
        &self.roll().gone
    }

    pub fn vigil(&self) -> &Vigil {
        &self.roll().vigil
    }

    #[inline]
    fn entry(&self, rank: usize) -> &Entry {
        assert!(rank < self.map.0.ranks);
        // SAFETY: `Map` places it inside the mapping, and it is made of atomics that start at zero.
        unsafe { self.base.add(self.map.entry_offset(rank)).cast().as_ref() }
    }

    #[inline]
    pub fn presence(&self, rank: usize) -> &Presence {
        &self.entry(rank).presence
    }

    pub fn doorbell(&self, rank: usize) -> &Nameplate {
        &self.entry(rank).doorbell
    }

    pub fn process(&self, rank: usize) -> &Process {
        &self.entry(rank).process
    }

    pub fn mark(&self, writer: usize, reader: usize) -> Mark {
        assert!(writer.max(reader) < self.map.0.ranks);
        let marks = self.map.entry_offset(reader) + size_of::<Entry>();
        // SAFETY: `Map` leaves room there for a word for each rank.
        Mark(unsafe { self.base.add(marks).cast().add(writer) })
    }

    pub fn outbox(&self, rank: usize) -> Area {
        let geometry = self.geometry();
        assert!(rank < geometry.ranks);
        // SAFETY: `Map` places both parts inside the mapping.
        unsafe {
            let start = self.base.add(self.map.outbox_offset(rank));
            let payloads = start.add(geometry.payloads_offset());
            Area {
                cells: NonNull::slice_from_raw_parts(start.cast(), geometry.cells()),
                payloads: NonNull::slice_from_raw_parts(payloads, geometry.payload_bytes()),
            }
        }
    }

    #[cold]
    pub fn ring_doorbell(&self, rank: usize) {
        self.ringer.ring(self.doorbell(rank));
    }
}
