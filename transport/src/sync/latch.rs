//! The word at the heart of a [`Mutex`](super::Mutex), kept apart so that loom can check it.

use super::atomic::AtomicU32;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

pub(super) const HELD: u32 = 1;

/// Held by one thread at a time, which sees all that earlier holders did.
#[derive(Default)]
pub struct Latch(pub(super) AtomicU32);

impl Latch {
    /// Takes it if it is free, and says whether it was.
    #[inline(always)]
    pub fn try_take(&self) -> bool {
        self.0.swap(HELD, Acquire) != HELD
    }

    /// Frees it. Only its holder may.
    #[inline(always)]
    pub fn free(&self) {
        if cfg!(loom) {
            // loom would let a store split another thread's swap, which Rust does not.
            self.0.swap(0, Release);
        } else {
            self.0.store(0, Release);
        }
    }

    /// Whether it was held a moment ago.
    pub fn seems_held(&self) -> bool {
        self.0.load(Relaxed) == HELD
    }
}
