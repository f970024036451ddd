//! Memory that a rank allocates in its node's segment, where the other ranks can map it.
//!
//! Each rank has a vast, sparse range of the segment, and never uses a position of it twice. So a
//! mapping that a peer has kept can never show another allocation, and nobody is told of a free.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::process::{Resource, getrlimit};

use crate::process::{self, Inheritable, Uninherited};

/// The logarithm of a rank's range.
const RANGE_BITS: u32 = 52;

/// Allocations start at multiples of this, which every page size divides.
const GRAIN: u64 = 2 << 20;

/// Each shared allocation takes one of a process's 65,530 mappings. Private ones merge.
const MOST_SHARED: usize = 8192;

/// The shared allocations of all ranks in this process.
static SHARED: AtomicUsize = AtomicUsize::new(0);

/// The most allocations of its peers that a rank keeps mapped.
const MOST_VIEWS: usize = 1024;

/// The views of freed allocations are dropped whenever this much more has been mapped.
const BYTES_PER_SWEEP: u64 = 64 << 20;

pub(super) struct Mapping(NonNull<[u8]>);

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: it hands out only its address.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    /// `bytes` are a whole mapping, which nothing else unmaps.
    #[cfg(not(loom))]
    pub unsafe fn from_raw(bytes: NonNull<[u8]>) -> Self {
        Self(bytes)
    }

    /// Maps `extent` of a segment, or with none, private memory. It goes through the C library, whose
    /// calls an MPI watches to keep what it has registered with a NIC true.
    fn new(len: usize, access: c_int, place: Option<(&OwnedFd, Extent)>) -> io::Result<Self> {
        let (flags, file, offset) = match place {
            Some((segment, extent)) => (MAP_SHARED, segment.as_raw_fd(), extent.start as i64),
            None => (MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        };
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, file, offset) };
        let start = NonNull::new(start).filter(|it| it.as_ptr() != MAP_FAILED);
        let start = start.ok_or_else(io::Error::last_os_error)?;
        Ok(Self(NonNull::slice_from_raw_parts(start.cast(), len)))
    }
}

// SAFETY: a mapping stays as it is until it is dropped.
unsafe impl Inheritable for Mapping {
    fn resource(&self) -> process::Resource {
        process::Resource::Mapping(self.0.addr().get(), self.0.len())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's alone.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Whether the kernel refuses memory that it cannot back. It does that to a segment with a signal.
fn is_overcommit_strict() -> bool {
    std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
}

/// Where an allocation lies in the segment.
#[derive(Clone, Copy, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Extent {
    pub start: u64,
    pub len: u64,
}

struct Books {
    unused: std::ops::Range<u64>,
    by_address: BTreeMap<usize, Extent>,
}

/// One rank's allocator of memory that its node shares.
#[derive(Clone)]
pub struct Heap(Arc<(Arc<Uninherited<OwnedFd>>, Mutex<Books>)>);

/// Zeroed memory that starts on a page.
pub struct Allocation(Memory);

enum Memory {
    Private(Mapping),
    Shared(Uninherited<Mapping>, Heap, Extent),
}

impl Heap {
    pub(super) fn new(segment: Arc<Uninherited<OwnedFd>>, rank: usize) -> Self {
        let start = (rank as u64 + 1) << RANGE_BITS;
        let books = Books { unused: start..start + (1 << RANGE_BITS), by_address: BTreeMap::new() };
        Self(Arc::new((segment, Mutex::new(books))))
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Allocates `len` bytes, which are not 0. They are private if the segment cannot take them.
    pub fn allocate(&self, len: usize) -> io::Result<Allocation> {
        // The kernel refuses this if it is beyond all reason, but grants a segment any size.
        let private = Mapping::new(len, PROT_READ | PROT_WRITE, None)?;
        Ok(self.share(len).unwrap_or(Allocation(Memory::Private(private))))
    }

    fn share(&self, len: usize) -> Option<Allocation> {
        let (segment, mut books) = (&**self.0.0, self.books());
        let extent = Extent { start: books.unused.start, len: len as u64 };
        let end = extent.start + extent.len.next_multiple_of(GRAIN);
        // Past `ulimit -f` the kernel would refuse with a signal.
        let limit = books.unused.end.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
        if end > limit || SHARED.load(Relaxed) >= MOST_SHARED {
            return None;
        }
        books.unused.start = end;
        drop(books);
        let mapping = Mapping::new(len, PROT_READ | PROT_WRITE, Some((segment, extent))).ok()?;
        self.books().by_address.insert(mapping.0.addr().get(), extent);
        SHARED.fetch_add(1, Relaxed);
        let allocation =
            Allocation(Memory::Shared(Uninherited::new(mapping), self.clone(), extent));
        // Claiming the last byte makes the segment long enough. Other pages come as they are touched.
        let claimed = if is_overcommit_strict() { extent.len } else { 1 };
        let start = extent.start + extent.len - claimed;
        let claim = || fallocate(segment, FallocateFlags::empty(), start, claimed);
        rustix::io::retry_on_intr(claim).ok()?;
        Some(allocation)
    }

    /// The allocation that holds all of `bytes`, and how far into it they start.
    pub(super) fn find(&self, bytes: *const [u8]) -> Option<(Extent, usize)> {
        let (&start, &extent) = self.books().by_address.range(..=bytes.addr()).next_back()?;
        let offset = bytes.addr() - start;
        ((offset + bytes.len()) as u64 <= extent.len).then_some((extent, offset))
    }
}

impl Allocation {
    /// Its bytes, which can be read and written while it lives.
    pub fn bytes(&self) -> NonNull<[u8]> {
        match &self.0 {
            Memory::Private(mapping) => mapping.0,
            Memory::Shared(mapping, ..) => mapping.0,
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Memory::Shared(mapping, heap, extent) = &self.0
            && !mapping.is_inherited()
        {
            heap.books().by_address.remove(&mapping.0.addr().get());
            SHARED.fetch_sub(1, Relaxed);
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Failing that, the pages stay until the job ends.
            let _ = fallocate(&**heap.0.0, hole, extent.start, extent.len.next_multiple_of(GRAIN));
        }
    }
}

/// The allocations of its peers that a rank has mapped.
#[derive(Default)]
pub(super) struct Views {
    mappings: FxHashMap<Extent, Uninherited<Mapping>>,
    bytes_since_sweep: u64,
}

impl Views {
    /// Where `extent` can be read until the next call.
    pub fn open(&mut self, segment: &OwnedFd, extent: Extent) -> Option<*const u8> {
        if let Some(mapping) = self.mappings.get(&extent) {
            return Some(mapping.0.as_ptr().cast());
        }
        self.make_room(segment, extent.len);
        let mapping = Mapping::new(extent.len as usize, PROT_READ, Some((segment, extent)));
        let mapping = mapping.inspect_err(|_| self.mappings.clear()).ok()?;
        Some(self.mappings.entry(extent).or_insert(Uninherited::new(mapping)).0.as_ptr().cast())
    }

    /// The view of a freed allocation still takes up addresses and page tables.
    fn make_room(&mut self, segment: &OwnedFd, bytes: u64) {
        self.bytes_since_sweep = self.bytes_since_sweep.saturating_add(bytes);
        if self.bytes_since_sweep >= BYTES_PER_SWEEP {
            self.bytes_since_sweep = 0;
            // Freeing leaves a hole, and an allocation that has been read is none.
            self.mappings.retain(|extent, _| {
                let data = seek(segment, SeekFrom::Data(extent.start));
                data.is_ok_and(|position| position - extent.start < extent.len)
            });
        }
        if self.mappings.len() == MOST_VIEWS {
            self.mappings.clear();
        }
    }
}
