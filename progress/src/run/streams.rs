//! Streams: sequences of collectives that all ranks of a group number alike.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::pool::is_oversized;
use crate::error::Cause;
use crate::group::Group;
use crate::header::CallKey;
use crate::identity::belongs_to;

/// Frames may still come for a stream that has closed, so this many of those are remembered.
const CLOSED_KEPT: usize = 256;
const STRAYS_KEPT: usize = 256;

/// What keeps a stream from starting a collective.
const OCCUPIED: u8 = 1;
const REVOKED: u8 = 2;

/// An open stream of one endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Stream(u32);

impl Stream {
    /// Stands for one that a forked child could not open. No endpoint sees it.
    pub(crate) const NONE: Self = Self(u32::MAX);
}

pub struct Record {
    id: u64,
    made: u64,
    communicator: u64,
    /// Whether a thread is inside a blocking collective, and whether the communicator is revoked.
    bars: u8,
    /// Whether it was closed after a loss, so that its ranks need not have made the same calls.
    is_abandoned: bool,
    /// The highest number of a call that has failed.
    last_failed: Option<u64>,
    group: Group,
}

impl Record {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The identity of its communicator, which is its own unless it is a persistent call's.
    pub fn communicator(&self) -> u64 {
        self.communicator
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    #[inline]
    pub fn next_call(&mut self) -> CallKey {
        self.made += 1;
        CallKey::collective(self.id, self.made - 1)
    }

    /// How many collectives it has had.
    pub fn made(&self) -> u64 {
        self.made
    }

    pub fn occupy(&mut self, is_occupied: bool) {
        self.bars = (self.bars & !OCCUPIED) | (u8::from(is_occupied) * OCCUPIED);
    }

    /// Whether it is revoked, or ranks might give a collective that starts now different numbers.
    #[inline]
    pub fn is_barred(&self) -> bool {
        self.bars != 0 && (self.is_revoked() || self.group.ranks() > 1)
    }

    pub fn is_revoked(&self) -> bool {
        self.bars & REVOKED != 0
    }

    /// Whether frames that come for it are dropped, unless their call is pending.
    pub fn discards(&self) -> bool {
        self.is_revoked() || self.is_abandoned
    }

    pub fn may_have_failed(&self, number: u64) -> bool {
        Some(number) <= self.last_failed
    }
}

#[derive(Default)]
pub struct Streams {
    records: Slab<Record>,
    by_id: FxHashMap<u64, u32>,
    closed: VecDeque<u32>,
    /// By identity, the last call that had failed on a stream that is otherwise forgotten.
    old_failures: FxHashMap<u64, u64>,
    /// By communicator, the first failure of a collective for want of a rank that is gone.
    losses: FxHashMap<u64, Cause>,
    /// The last communicators that discard their frames and have no record, since they are forgotten or
    /// have yet to be made. Each with whether it was revoked.
    strays: VecDeque<(u64, bool)>,
    has_any_discarded: bool,
}

impl Streams {
    pub fn open(&mut self, id: u64, communicator: u64, group: Group) -> Stream {
        let (bars, is_abandoned) = (u8::from(self.is_revoked(communicator)) * REVOKED, false);
        let record =
            Record { id, made: 0, communicator, bars, is_abandoned, last_failed: None, group };
        let index = self.records.insert(record) as u32;
        self.by_id.insert(id, index);
        Stream(index)
    }

    /// Gives the identity of an older one that is now forgotten.
    pub fn close(&mut self, stream: Stream) -> Option<u64> {
        self.closed.push_back(stream.0);
        let index = (self.closed.len() > CLOSED_KEPT).then(|| self.closed.pop_front())??;
        let record @ Record { id, last_failed, .. } = self.records.remove(index as usize);
        // A program can make identities collide by its choice of a split's colour.
        if self.by_id.get(&id) == Some(&index) {
            self.by_id.remove(&id);
        }
        self.losses.remove(&id);
        if record.discards() && id == record.communicator {
            self.remember(id, record.is_revoked());
        }
        self.old_failures.extend(last_failed.filter(|_| !record.discards()).map(|it| (id, it)));
        Some(id)
    }

    #[inline]
    pub fn get_mut(&mut self, stream: Stream) -> &mut Record {
        &mut self.records[stream.0 as usize]
    }

    /// The stream with this identity, if it is open or has lately closed.
    pub fn find(&self, id: u64) -> Option<&Record> {
        self.by_id.get(&id).map(|&index| &self.records[index as usize])
    }

    /// Notes that a collective has failed, on this rank or another.
    pub fn note_failure(&mut self, key: CallKey, cause: &Cause, is_own: bool) {
        let Some(&index) = self.by_id.get(&key.stream) else { return };
        let record = &mut self.records[index as usize];
        record.last_failed = record.last_failed.max(is_own.then_some(key.number));
        if cause.kind().is_loss() {
            self.losses.entry(record.communicator).or_insert_with(|| cause.clone());
        }
    }

    /// How a collective on `communicator` has lost a rank.
    pub fn loss_of(&self, communicator: u64) -> Option<&Cause> {
        self.losses.get(&communicator)
    }

    /// Says whether that is news.
    pub fn revoke(&mut self, communicator: u64) -> bool {
        if self.is_revoked(communicator) {
            return false;
        }
        let its = self.records.iter_mut().filter(|it| it.1.communicator == communicator);
        its.for_each(|it| it.1.bars |= REVOKED);
        self.has_any_discarded = true;
        if self.find(communicator).is_none() {
            self.remember(communicator, true);
        }
        true
    }

    /// Has a stream that is about to close discard its frames.
    pub fn abandon(&mut self, stream: Stream) {
        (self.get_mut(stream).is_abandoned, self.has_any_discarded) = (true, true);
    }

    fn remember(&mut self, communicator: u64, is_revoked: bool) {
        self.strays.truncate(STRAYS_KEPT - 1);
        self.strays.push_front((communicator, is_revoked));
    }

    pub fn is_revoked(&self, communicator: u64) -> bool {
        let is_stray = || self.strays.contains(&(communicator, true));
        self.find(communicator).map_or_else(is_stray, Record::is_revoked)
    }

    /// The communicator of the stream with this identity, if that has been revoked.
    pub fn revoked(&self, id: u64) -> Option<u64> {
        match self.find(id) {
            Some(record) => record.is_revoked().then_some(record.communicator),
            None => self.owner_of(id).filter(|it| it.1).map(|it| it.0),
        }
    }

    /// See [`Record::discards`].
    #[inline]
    pub fn discards(&self, id: u64) -> bool {
        self.has_any_discarded
            && self.find(id).map_or_else(|| self.owner_of(id).is_some(), Record::discards)
    }

    /// The communicator that an identity with no record belongs to, if that discards its frames, and
    /// whether it was revoked.
    #[cold]
    fn owner_of(&self, id: u64) -> Option<(u64, bool)> {
        if !self.has_any_discarded {
            return None;
        }
        let discarding = self.records.iter().filter(|it| it.1.discards());
        let known = discarding.map(|it| (it.1.id, it.1.is_revoked()));
        known.chain(self.strays.iter().copied()).find(|it| belongs_to(id, it.0))
    }

    /// Whether any stream has ever discarded its frames.
    #[inline]
    pub fn has_any_discarded(&self) -> bool {
        self.has_any_discarded
    }

    /// Whether this rank has already made the collective with this key.
    pub fn has_made(&self, key: CallKey) -> bool {
        match self.find(key.stream) {
            Some(record) => key.number < record.made,
            None => Some(&key.number) <= self.old_failures.get(&key.stream),
        }
    }

    /// Gives back the room that a burst has left.
    pub fn trim(&mut self) {
        if is_oversized(self.by_id.capacity(), self.by_id.len()) {
            self.by_id.shrink_to_fit();
        }
        if is_oversized(self.records.capacity(), self.records.len()) {
            // The last to close would otherwise hold the end of the slab.
            let (by_id, is_closed) =
                (&mut self.by_id, |it: usize| self.closed.contains(&(it as u32)));
            let mut moved = Vec::new();
            self.records.compact(|record, from, to| {
                let may_move = is_closed(from);
                if may_move {
                    by_id.entry(record.id).and_modify(|it| *it = to as u32);
                    moved.push((from as u32, to as u32));
                }
                may_move
            });
            for index in &mut self.closed {
                *index = moved.iter().find(|it| it.0 == *index).map_or(*index, |it| it.1);
            }
        }
    }
}
