//! The matcher: the run that each key names, and the frames of calls that this rank has yet to make.

use rustc_hash::FxHashMap;

use super::pairs::Pairs;
use super::pool::is_oversized;
use super::state::Run;
use super::streams::Streams;
use super::table::NO_SLOT;
use super::unexpected::Queue;
use crate::error::Cause;
use crate::header::{CallKey, Role};

struct Newest {
    key: CallKey,
    slot: u32,
}

impl Default for Newest {
    fn default() -> Self {
        Self { key: CallKey::default(), slot: NO_SLOT }
    }
}

#[derive(Default)]
pub struct Matcher {
    streams: Streams,
    pairs: Pairs,
    /// The last call to start, kept apart since it is often the only one.
    newest: Newest,
    older: FxHashMap<CallKey, u32>,
    early: FxHashMap<CallKey, Queue>,
}

impl Matcher {
    pub fn streams(&self) -> &Streams {
        &self.streams
    }

    pub(super) fn streams_mut(&mut self) -> &mut Streams {
        &mut self.streams
    }

    pub(super) fn pairs(&mut self) -> &mut Pairs {
        &mut self.pairs
    }

    /// Whether this rank has already made the call that a frame with this key is for.
    pub fn has_made(&self, key: CallKey) -> bool {
        match key.role() {
            Role::Collective => self.streams.has_made(key),
            Role::Send => true,
            Role::Recv => !self.early.contains_key(&key),
            Role::Posted => false,
        }
    }

    /// Notes that a call has failed. Gives the key under which its peers are told, if they are, and for
    /// a recv that has met no send, how many recvs come before it.
    pub(super) fn note_failure(
        &mut self,
        key: CallKey,
        serial: u64,
        cause: &Cause,
    ) -> Option<(CallKey, usize)> {
        match key.role() {
            Role::Posted => return self.pairs.fail(key, serial, cause),
            Role::Collective => self.streams.note_failure(key, cause, true),
            Role::Send | Role::Recv => {}
        }
        Some((key, 0))
    }

    /// Makes `run` findable.
    #[inline(always)]
    pub fn insert(&mut self, run: &Run) {
        if self.newest.slot != NO_SLOT {
            self.age_newest();
        }
        self.newest = Newest { key: run.key(), slot: run.ticket().slot() };
    }

    #[inline(never)]
    fn age_newest(&mut self) {
        self.older.insert(self.newest.key, self.newest.slot);
    }

    #[inline(always)]
    pub fn remove(&mut self, run: &Run) {
        if self.newest.slot == run.ticket().slot() {
            self.newest.slot = NO_SLOT;
        } else {
            self.remove_older(run);
        }
    }

    #[inline(never)]
    fn remove_older(&mut self, run: &Run) {
        self.older.remove(&run.key());
    }

    /// The slot of the last call to start, if that is pending, or else one that has no run.
    #[inline(always)]
    pub fn newest(&self) -> u32 {
        self.newest.slot
    }

    #[inline]
    pub fn find(&self, key: CallKey) -> Option<u32> {
        match self.newest {
            Newest { key: newest, slot } if newest == key && slot != NO_SLOT => Some(slot),
            _ => self.find_older(key),
        }
    }

    #[inline(never)]
    fn find_older(&self, key: CallKey) -> Option<u32> {
        self.older.get(&key).copied()
    }

    /// Whether any call has started and not ended.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.newest.slot != NO_SLOT || !self.older.is_empty()
    }

    /// The slots of those calls.
    pub fn pending(&self) -> impl Iterator<Item = u32> {
        self.older.values().copied().chain(Some(self.newest.slot).filter(|&it| it != NO_SLOT))
    }

    pub fn forget_pending(&mut self) {
        (self.newest, self.older) = Default::default();
    }

    #[inline]
    pub fn has_any_early(&self) -> bool {
        !self.early.is_empty()
    }

    /// The queue for frames that come before their call.
    pub fn early(&mut self, key: CallKey) -> &mut Queue {
        self.early.entry(key).or_default()
    }

    pub fn take_early(&mut self, key: CallKey) -> Queue {
        self.early.remove(&key).unwrap_or_default()
    }

    /// The same for a call that this rank will never make.
    pub fn forget_early(&mut self, key: CallKey) -> Queue {
        if key.role() == Role::Recv {
            self.pairs.forget_arrivals(key);
        }
        self.take_early(key)
    }

    /// The keys of all such queues, those of each stream in order.
    pub fn early_keys(&self) -> Vec<CallKey> {
        let mut keys: Vec<_> = self.early.keys().copied().collect();
        keys.sort_by_key(|it| (it.number, *it));
        keys
    }

    /// Gives back the room that a burst has left.
    pub fn trim(&mut self) {
        self.streams.trim();
        if is_oversized(self.older.capacity(), self.older.len()) {
            self.older.shrink_to_fit();
        }
        if is_oversized(self.early.capacity(), self.early.len()) {
            self.early.shrink_to_fit();
        }
    }
}
