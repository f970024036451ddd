//! Which of a rank's loans stand.
//!
//! A lender whose call fails cannot wait for a reader, which may be stopped. It counts a withdrawal
//! and goes on to reuse the memory; the reader looks at the count after reading, as with a seqlock.
//! A loan that ends in good order writes nothing that readers look at.

use crate::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use crate::sync::atomic::{AtomicU32, fence};

/// The most loans of one rank at a time. Further messages are copied. loom has few, since each
/// of its fences visits every atomic.
const PLACES: usize = if cfg!(loom) { 2 } else { u128::BITS as usize };

/// For each place, how many loans were withdrawn from it. It lies in shared memory.
#[repr(C, align(128))]
pub struct Withdrawals([AtomicU32; PLACES]);

impl Default for Withdrawals {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU32::default()))
    }
}

/// Names a loan among those of its lender.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Entry {
    place: u32,
    withdrawals: u32,
}

impl Withdrawals {
    /// Whether the loan has stood throughout this thread's reads so far.
    pub fn spare(&self, entry: Entry) -> bool {
        fence(Acquire);
        self.0[entry.place as usize % PLACES].load(Relaxed) == entry.withdrawals
    }
}

/// The lender's side.
#[derive(Default)]
pub struct Ledger {
    places_in_use: u128,
}

impl Ledger {
    /// Enters a loan, unless there are too many.
    pub fn open(&mut self, shown: &Withdrawals) -> Option<Entry> {
        let place = self.places_in_use.trailing_ones();
        let withdrawals = shown.0.get(place as usize)?.load(Relaxed);
        self.places_in_use |= 1 << place;
        Some(Entry { place, withdrawals })
    }

    /// Ends a loan that is read no more.
    pub fn close(&mut self, entry: Entry) {
        self.places_in_use &= !(1 << entry.place);
    }

    /// Ends a loan so that a reader which sees any later write to its memory knows.
    pub fn withdraw(&mut self, shown: &Withdrawals, entry: Entry) {
        shown.0[entry.place as usize].store(entry.withdrawals.wrapping_add(1), Relaxed);
        // The strongest, since the memory's owner may go on with stores that pass the cache.
        fence(SeqCst);
        self.close(entry);
    }
}
