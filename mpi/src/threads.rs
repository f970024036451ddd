//! A mutex and a reference count that take atomic operations only at `MPI_THREAD_MULTIPLE`.
//!
//! Only a thread that is in an MPI call may use them, so below that level threads take turns.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::host::Host;

pub struct Guarded<T> {
    lock: Option<Mutex<()>>,
    value: UnsafeCell<T>,
}

impl<T: Default> Guarded<T> {
    pub fn new(host: &Host) -> Self {
        Self { lock: host.has_threads.then(Mutex::default), value: UnsafeCell::default() }
    }

    /// # Safety
    /// `visit` does not come back here, as it could through a destructor or the host.
    #[inline(always)]
    pub unsafe fn with<R>(&self, visit: impl FnOnce(&mut T) -> R) -> R {
        let _turn = self.lock.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: no other thread is here, and by the caller's promise this one is here once.
        visit(unsafe { &mut *self.value.get() })
    }
}

/// Like an `Arc`. Any thread may read the value.
pub struct Counted<T>(NonNull<Inner<T>>);

struct Inner<T> {
    /// Zero if the value is never dropped.
    holders: AtomicUsize,
    has_threads: bool,
    value: T,
}

impl<T> Counted<T> {
    pub fn new(value: T, host: &Host) -> Self {
        let inner = Inner { holders: AtomicUsize::new(1), has_threads: host.has_threads, value };
        Self(Box::leak(Box::new(inner)).into())
    }

    /// One that lasts until the process ends, and so is a plain reference.
    pub fn lasting(value: T) -> Self {
        let inner = Inner { holders: AtomicUsize::new(0), has_threads: false, value };
        Self(Box::leak(Box::new(inner)).into())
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
        let (Inner { holders, has_threads, .. }, before) = (self.inner(), self.holders());
        if before != 0 && *has_threads {
            return holders.fetch_add(change as usize, AcqRel);
        } else if before != 0 {
            holders.store(before.wrapping_add_signed(change), Relaxed);
        }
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
