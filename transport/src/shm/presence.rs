//! What the ranks of a node show each other, and how one gets another's attention.
//!
//! A rank polls only the peers that it watches, and sleeps only after announcing it. In both cases it
//! stores, fences and looks for frames once more, while a writer posts, fences and loads what the rank
//! has stored. So at least one of the two sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::MOST_RANKS;
use super::ledger::Withdrawals;
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

/// loom has few, since each of its fences visits every atomic.
const WORDS: usize = if cfg!(loom) { 2 } else { MOST_RANKS / WORD_RANKS };
const WORD_RANKS: usize = u64::BITS as usize;

/// A set of the node's ranks, in shared memory.
#[derive(Default)]
pub struct RankSet([AtomicU64; WORDS]);

/// The members of a [`RankSet`] that one rank knows of.
#[derive(Default)]
pub struct Known([u64; WORDS]);

#[inline(always)]
fn bit_of(rank: usize) -> (usize, u64) {
    (rank / WORD_RANKS % WORDS, 1 << (rank % WORD_RANKS))
}

impl RankSet {
    #[inline(always)]
    pub fn has(&self, rank: usize) -> bool {
        let (word, bit) = bit_of(rank);
        self.0[word].load(Acquire) & bit != 0
    }

    pub fn insert(&self, rank: usize) {
        let (word, bit) = bit_of(rank);
        self.0[word].fetch_or(bit, Release);
    }

    pub fn remove(&self, rank: usize) {
        let (word, bit) = bit_of(rank);
        self.0[word].fetch_and(!bit, Relaxed);
    }

    /// Shows `visit` each member below `ranks` that is not `known`, and makes it so.
    pub fn learn(&self, ranks: usize, known: &mut Known, mut visit: impl FnMut(usize)) {
        for (word, known) in known.0.iter_mut().enumerate().take(ranks.div_ceil(WORD_RANKS)) {
            let mut new = self.0[word].load(Acquire) & !*known;
            *known |= new;
            while new != 0 {
                visit(word * WORD_RANKS + new.trailing_zeros() as usize);
                new &= new - 1;
            }
        }
    }
}

impl Known {
    /// Says whether `rank` was known.
    pub fn set(&mut self, rank: usize, is_known: bool) -> bool {
        let (word, bit) = bit_of(rank);
        let before = self.0[word];
        self.0[word] = if is_known { before | bit } else { before & !bit };
        before & bit != 0
    }
}

/// What one rank shows its peers. All zeros is a rank that is there and awake.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Presence {
    asleep: AtomicBool,
    /// Set before it is counted as gone, if it did not leave in good order.
    died: AtomicBool,
    /// Changes whenever a peer asks to be watched or is gone, so that polling looks at one word.
    news: AtomicU32,
    watched: RankSet,
    withdrawals: Withdrawals,
}

impl Presence {
    pub fn announce_sleep(&self) {
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
    }

    pub fn announce_awake(&self) {
        self.asleep.store(false, Relaxed);
    }

    /// Sure only after a fence.
    #[inline(always)]
    pub fn may_be_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// Says whether the caller is the one to ring its doorbell.
    pub fn take_sleep(&self) -> bool {
        self.may_be_asleep() && self.asleep.swap(false, Relaxed)
    }

    pub fn announce_death(&self) {
        self.died.store(true, Relaxed);
        // It voids the loans too, before their memory is used again.
        fence(SeqCst);
    }

    pub fn has_died(&self) -> bool {
        self.died.load(Relaxed)
    }

    #[inline(always)]
    pub fn news(&self) -> u32 {
        self.news.load(Acquire)
    }

    /// Has it look at the sets of ranks. The caller then wakes it.
    pub fn bring_news(&self) {
        self.news.fetch_add(1, Release);
        fence(SeqCst);
    }

    /// The peers that it polls, or is about to.
    #[inline(always)]
    pub fn watched(&self) -> &RankSet {
        &self.watched
    }

    pub fn withdrawals(&self) -> &Withdrawals {
        &self.withdrawals
    }
}
