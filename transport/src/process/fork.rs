//! Keeping a forked child out of its parent's job.
//!
//! A child has a copy of every value, but none of the threads. It must not use what belongs to the
//! job, or even keep it open: peers learn of a rank's death when its sockets close.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use derive_more::{Deref, DerefMut};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// What a child gives up. A thread holds the lock while it forks.
static UNINHERITED: Mutex<BTreeSet<Resource>> = Mutex::new(BTreeSet::new());

type Resources = MutexGuard<'static, BTreeSet<Resource>>;

thread_local! {
    /// It has no destructor, so that a thread may fork even as it ends.
    static WHILE_FORKING: Cell<Option<ManuallyDrop<Resources>>> = const { Cell::new(None) };
}

fn resources() -> Resources {
    UNINHERITED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    WHILE_FORKING.set(Some(ManuallyDrop::new(resources())));
}

extern "C" fn in_parent() {
    drop(WHILE_FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Some(mut resources) = WHILE_FORKING.take().map(ManuallyDrop::into_inner) {
        // SAFETY: each belongs to a value of the parent's, which this process never drops.
        resources.iter().for_each(|resource| unsafe { resource.give_up() });
        // Only some allocators work in a child.
        std::mem::forget(std::mem::take(&mut *resources));
    }
}

/// Runs `change` while no thread forks, so that a child never finds it half done.
pub fn between_forks<R>(change: impl FnOnce() -> R) -> R {
    let _resources = resources();
    change()
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> Self {
        static WATCH_FORKS: Once = Once::new();
        WATCH_FORKS.call_once(|| {
            // SAFETY: the handlers only take a lock and make system calls.
            let code =
                unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
            assert_eq!(code, 0, "there is no memory for a fork handler");
        });
        Self(FORKS.load(Relaxed))
    }

    /// Whether this process was forked from that one.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// Something that the kernel hands on to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// An open file or socket.
    Descriptor(RawFd),
    /// Shared memory, by its address and length.
    Mapping(usize, usize),
}

impl Resource {
    /// # Safety
    /// Nothing in this process uses the descriptor again, or relies on the memory.
    unsafe fn give_up(self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Descriptor(descriptor) => rustix::io::close(descriptor),
                // The addresses stay taken, so that a stray access faults and hits nothing else.
                Self::Mapping(start, len) => {
                    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
                    let start = std::ptr::without_provenance_mut(start);
                    _ = mmap_anonymous(start, len, ProtFlags::empty(), flags);
                }
            }
        }
    }
}

/// The owner of a [`Resource`].
///
/// # Safety
/// It always gives the same one, and owns it until it is dropped.
pub unsafe trait Inheritable {
    /// What it owns.
    fn resource(&self) -> Resource;
}

macro_rules! descriptors {
    ($($owner:ty),*) => {$(
        // SAFETY: it closes its descriptor only when it is dropped.
        unsafe impl Inheritable for $owner {
            fn resource(&self) -> Resource {
                Resource::Descriptor(self.as_raw_fd())
            }
        }
    )*};
}

descriptors!(std::os::fd::OwnedFd, socket2::Socket);
descriptors!(mio::net::TcpStream, mio::net::TcpListener, mio::net::UdpSocket);

/// A descriptor or a mapping that a forked child loses at once. The child must not use its copy of
/// this value, but may drop it.
#[derive(Debug, Deref, DerefMut)]
pub struct Uninherited<T: Inheritable> {
    #[deref(forward)]
    #[deref_mut(forward)]
    owner: ManuallyDrop<T>,
    origin: Origin,
}

impl<T: Inheritable> Uninherited<T> {
    /// Makes one while no thread forks. `open` must not block, or make or drop another.
    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        let (origin, mut resources) = (Origin::here(), resources());
        let owner = open()?;
        resources.insert(owner.resource());
        Ok(Self { owner: ManuallyDrop::new(owner), origin })
    }

    /// Like [`open`](Self::open), where it does no harm if an earlier fork has handed it on.
    pub fn new(owner: T) -> Self {
        let Ok(uninherited) = Self::open(|| Ok::<_, std::convert::Infallible>(owner));
        uninherited
    }

    /// Whether this process is a child that has lost it.
    pub fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }
}

impl<T: Inheritable> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            let mut resources = resources();
            resources.remove(&self.owner.resource());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}
