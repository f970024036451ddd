//! The primitives that threads and ranks share, swapped for loom's under `--cfg loom`.

#[cfg(loom)]
pub use loom::{
    cell::UnsafeCell,
    sync::{Condvar, Mutex, MutexGuard},
    thread,
};
#[cfg(not(loom))]
pub use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread,
};

/// loom's atomics, but for the flag that one thread stores while another swaps it.
#[cfg(loom)]
pub mod atomic {
    pub use loom::sync::atomic::*;

    /// A flag whose stores are swaps. loom lets a plain store come between the read and the write
    /// of another thread's swap, which Rust does not, and so reports wake-ups as lost that are not.
    #[derive(Debug, Default)]
    pub struct AtomicBool(loom::sync::atomic::AtomicBool);

    impl AtomicBool {
        /// Stores `value`.
        pub fn store(&self, value: bool, order: Ordering) {
            self.0.swap(value, order);
        }
    }

    impl std::ops::Deref for AtomicBool {
        type Target = loom::sync::atomic::AtomicBool;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

/// `std`'s cell with loom's interface, which lets loom see each access.
#[cfg(not(loom))]
#[derive(Debug)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    /// Reads the contents.
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    /// Writes the contents.
    #[inline]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
