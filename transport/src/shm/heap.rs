//! Memory that a rank allocates in its node's segment, where the other ranks can map it.
//!
//! Each rank has a vast, sparse range of the segment, and never uses a position of it twice. So a
//! mapping that a peer has kept can never show another allocation, and nobody is told of a free.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// The logarithm of a rank's range.
const RANGE_BITS: u32 = 54;

/// Allocations start at multiples of this, which every page size divides.
const GRAIN: u64 = 2 << 20;

/// The most allocations of its peers that a rank keeps mapped, and the most bytes of them.
const MOST_VIEWS: usize = 1024;
const MOST_VIEWED_BYTES: usize = 1 << 40;

struct Mapping(NonNull<[u8]>);

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: it hands out only its address.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    /// `start` is a new mapping of `len` bytes, which nothing else unmaps.
    unsafe fn own(start: *mut c_void, len: usize) -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).expect("it is mapped"), len))
    }

    fn private(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
        unsafe {
            Ok(Self::own(
                mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE)?,
                len,
            ))
        }
    }

    fn shared(segment: &OwnedFd, extent: Extent, access: ProtFlags) -> io::Result<Self> {
        let (len, anywhere) = (extent.len as usize, std::ptr::null_mut());
        // SAFETY: as in `private`.
        unsafe {
            Ok(Self::own(
                mmap(anywhere, len, access, MapFlags::SHARED, segment, extent.start)?,
                len,
            ))
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the promise made to `own`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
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
pub struct Heap(Arc<(Arc<OwnedFd>, Mutex<Books>)>);

/// Zeroed memory that starts on a page.
pub struct Allocation {
    mapping: Mapping,
    /// Unless the memory is private.
    home: Option<(Heap, Extent)>,
}

impl Heap {
    pub(super) fn new(segment: Arc<OwnedFd>, rank: usize) -> Self {
        let start = (rank as u64 + 1) << RANGE_BITS;
        let books = Books { unused: start..start + (1 << RANGE_BITS), by_address: BTreeMap::new() };
        Self(Arc::new((segment, Mutex::new(books))))
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Allocates `len` bytes, which are not 0. They are private if the segment cannot take them.
    pub fn allocate(&self, len: usize) -> io::Result<Allocation> {
        // The kernel refuses this if it is beyond all reason, but would fill a segment until it dies.
        let private = Mapping::private(len)?;
        Ok(self.share(len).unwrap_or(Allocation { mapping: private, home: None }))
    }

    fn share(&self, len: usize) -> Option<Allocation> {
        let (segment, mut books) = (&self.0.0, self.books());
        let extent = Extent { start: books.unused.start, len: len as u64 };
        let end = extent.start + extent.len.next_multiple_of(GRAIN);
        // Past `ulimit -f` the kernel would refuse with a signal.
        if end > books.unused.end.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)) {
            return None;
        }
        books.unused.start = end;
        drop(books);
        let mapping = Mapping::shared(segment, extent, ProtFlags::READ | ProtFlags::WRITE).ok()?;
        self.books().by_address.insert(mapping.0.addr().get(), extent);
        let allocation = Allocation { mapping, home: Some((self.clone(), extent)) };
        // Claimed now, so that a shortage is not a signal later. In parts, since a signal undoes one.
        for start in (extent.start..extent.start + extent.len).step_by(GRAIN as usize) {
            let len = GRAIN.min(extent.start + extent.len - start);
            let claim = || fallocate(segment, FallocateFlags::empty(), start, len);
            rustix::io::retry_on_intr(claim).ok()?;
        }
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
        self.mapping.0
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((heap, extent)) = &self.home {
            heap.books().by_address.remove(&self.mapping.0.addr().get());
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Failing that, the pages stay until the job ends.
            let _ = fallocate(&heap.0.0, hole, extent.start, extent.len.next_multiple_of(GRAIN));
        }
    }
}

/// The allocations of its peers that a rank has mapped.
#[derive(Default)]
pub(super) struct Views(FxHashMap<Extent, Mapping>);

impl Views {
    /// Where `extent` can be read until the next call.
    pub fn open(&mut self, segment: &OwnedFd, extent: Extent) -> Option<*const u8> {
        if !self.0.contains_key(&extent) {
            // Those of freed allocations hold no memory, but do take up addresses.
            let mapped: usize = self.0.values().map(|it| it.0.len()).sum();
            if self.0.len() == MOST_VIEWS || mapped > MOST_VIEWED_BYTES {
                self.0.clear();
            }
            let mapping = Mapping::shared(segment, extent, ProtFlags::READ);
            let mapping = mapping.inspect_err(|_| self.0.clear()).ok()?;
            self.0.insert(extent, mapping);
        }
        Some(self.0[&extent].0.as_ptr().cast())
    }
}
