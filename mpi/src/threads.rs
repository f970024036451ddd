//! A mutex and a reference count that take atomic operations only where threads may call MPI at once.
//!
//! Only a thread that is in an MPI call may use them, so otherwise threads take turns. That can change
//! at any moment, since any thread may open a session.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, Once, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

use crate::host::Host;

static ARE_CONCURRENT: AtomicBool = AtomicBool::new(false);

/// How many [`Alone`]s there are.
static ALONE: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn are_concurrent() -> bool {
    ARE_CONCURRENT.load(Relaxed)
}

/// Comes before the first use of anything here.
pub fn begin(host: &Host) {
    if host.has_threads || !membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
    {
        ARE_CONCURRENT.store(true, Relaxed);
    }
}

/// Lets threads call at once from now on. One may be in a call already.
pub fn allow_concurrency() {
    static ALLOWED: Once = Once::new();
    ALLOWED.call_once(|| {
        if !ARE_CONCURRENT.swap(true, SeqCst) {
            // It stands for a fence in every other thread, so each sees the flag or is seen. Where it
            // fails, `begin` has yet to be called.
            let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
            while ALONE.load(Acquire) != 0 {
                std::thread::yield_now();
            }
        }
    });
}

/// While it lasts, no other thread uses anything here.
struct Alone(usize);

impl Alone {
    #[inline(always)]
    fn try_new() -> Option<Self> {
        if are_concurrent() {
            return None;
        }
        let this = Self(ALONE.load(Relaxed));
        ALONE.store(this.0 + 1, Relaxed);
        compiler_fence(SeqCst);
        (!are_concurrent()).then_some(this)
    }
}

impl Drop for Alone {
    #[inline(always)]
    fn drop(&mut self) {
        ALONE.store(self.0, Release);
    }
}

#[derive(Default)]
pub struct Guarded<T> {
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

impl<T> Guarded<T> {
    /// # Safety
    /// `visit` does not come back here, as it could through a destructor or the host.
    #[inline(always)]
    pub unsafe fn with<R>(&self, visit: impl FnOnce(&mut T) -> R) -> R {
        let lock = || self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let _turn = Alone::try_new().ok_or_else(lock);
        // SAFETY: no other thread is here, and by the caller's promise this one is here once.
        visit(unsafe { &mut *self.value.get() })
    }
}

/// Like an `Arc`. Any thread may read the value.
pub struct Counted<T>(NonNull<Inner<T>>);

struct Inner<T> {
    /// Zero if the value is never dropped.
    holders: AtomicUsize,
    value: T,
}

impl<T> Counted<T> {
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(Inner { holders: AtomicUsize::new(1), value })).into())
    }

    /// One that lasts until the process ends, and so is a plain reference.
    pub fn lasting(value: T) -> Self {
        Self(Box::leak(Box::new(Inner { holders: AtomicUsize::new(0), value })).into())
    }

    fn inner(&self) -> &Inner<T> {
        // SAFETY: it lives while it has a holder.
        unsafe { self.0.as_ref() }
    }

    pub fn holders(&self) -> usize {
        self.inner().holders.load(Relaxed)
    }

    /// Changes the number of holders, and gives what it was.
    #[inline(always)]
    fn count(&self, change: isize) -> usize {
        if self.holders() == 0 {
            return 0;
        }
        let holders = &self.inner().holders;
        let Some(_alone) = Alone::try_new() else {
            return holders.fetch_add(change as usize, AcqRel);
        };
        let before = self.holders();
        holders.store(before.wrapping_add_signed(change), Relaxed);
        before
    }

    #[cold]
    #[inline(never)]
    fn release(&mut self) {
        // SAFETY: it came from a box, and this was its last holder.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T> Clone for Counted<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.count(1);
        Self(self.0)
    }
}

impl<T> Drop for Counted<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.count(-1) == 1 {
            self.release();
        }
    }
}
