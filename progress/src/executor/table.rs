//! The calls of a rank: slots that are reused, and a hash table from a call's key to its slot.

use std::ops::{Index, IndexMut};

use rondel_schedule::Collective;
use rondel_transport::process::between_forks;

use super::call::{Call, Phase};
use super::wire::CallKey;

const NONE: u32 = u32::MAX;
const KEPT: usize = 64;

#[inline(always)]
fn kept_place(stream: u64, collective: Collective) -> usize {
    (stream as usize ^ (collective as usize * 2)) % KEPT
}

pub struct Table {
    #[expect(clippy::vec_box, reason = "growing must not copy, or double, every pending call")]
    slots: Vec<Box<Call>>,
    free: Vec<u32>,
    /// By stream and collective, a free slot that served them, and may be bound as the next wants.
    kept: [u32; KEPT],
    /// Chains through `Call::next_in_bucket`. A stream's calls fill consecutive buckets, so chains
    /// stay short with no hashing.
    buckets: Vec<u32>,
    listed: usize,
}

impl Default for Table {
    fn default() -> Self {
        let kept = [NONE; KEPT];
        Self { slots: Vec::new(), free: Vec::new(), kept, buckets: vec![NONE; 64], listed: 0 }
    }
}

impl Table {
    /// A free slot.
    #[inline(always)]
    pub fn acquire(&mut self, stream: u64, collective: Collective) -> u32 {
        match std::mem::replace(&mut self.kept[kept_place(stream, collective)], NONE) {
            NONE => self.free.pop().unwrap_or_else(|| self.add_slot()),
            slot => slot,
        }
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        let mut call = Box::<Call>::default();
        call.slot = self.slots.len() as u32;
        // A forked child finds its buffers through these.
        between_forks(|| self.slots.push(call));
        self.free.reserve(self.slots.len());
        self.slots.len() as u32 - 1
    }

    /// Frees a slot that is not listed.
    #[inline(always)]
    pub fn release(&mut self, slot: u32) {
        let call = &mut self.slots[slot as usize];
        call.phase = Phase::Free;
        call.generation += 1;
        match call
            .bound
            .as_ref()
            .map(|bound| &mut self.kept[kept_place(bound.stream, bound.description.collective)])
        {
            Some(kept @ &mut NONE) => *kept = slot,
            _ => self.free.push(slot),
        }
    }

    #[inline(always)]
    fn bucket(&self, key: CallKey) -> usize {
        key.stream.wrapping_add(key.number) as usize & (self.buckets.len() - 1)
    }

    /// Makes the call in `slot` findable by its key.
    #[inline(always)]
    pub fn list(&mut self, slot: u32) {
        if self.listed == self.buckets.len() {
            self.grow();
        }
        let bucket = self.bucket(self[slot].key);
        self[slot].next_in_bucket = std::mem::replace(&mut self.buckets[bucket], slot);
        self.listed += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let slots = self.listed_slots();
        (self.buckets, self.listed) = (vec![NONE; 2 * self.buckets.len()], 0);
        slots.into_iter().for_each(|slot| self.list(slot));
    }

    #[inline(always)]
    pub fn unlist(&mut self, slot: u32) {
        let (bucket, next) = (self.bucket(self[slot].key), self[slot].next_in_bucket);
        let mut link = &mut self.buckets[bucket];
        while *link != slot {
            let before = *link as usize;
            link = &mut self.slots[before].next_in_bucket;
        }
        *link = next;
        self.listed -= 1;
    }

    /// Empties the lists, whatever state they are in, and gives the calls that have yet to end.
    pub fn unlist_all(&mut self) -> impl Iterator<Item = &mut Call> {
        self.buckets.fill(NONE);
        self.listed = 0;
        let calls = self.slots.iter_mut().map(Box::as_mut);
        calls.filter(|it| matches!(it.phase, Phase::Running | Phase::Draining))
    }

    #[inline(always)]
    pub fn find(&self, key: CallKey) -> Option<u32> {
        let mut slot = self.buckets[self.bucket(key)];
        loop {
            let call = self.slots.get(slot as usize)?;
            if call.key == key {
                return Some(slot);
            }
            slot = call.next_in_bucket;
        }
    }

    fn chain(&self, first: u32) -> impl Iterator<Item = &Call> {
        let call = |slot: u32| self.slots.get(slot as usize).map(Box::as_ref);
        std::iter::successors(call(first), move |before| call(before.next_in_bucket))
    }

    pub fn for_each_listed(&mut self, mut visit: impl FnMut(&mut Call)) {
        for &(mut slot) in &self.buckets {
            while let Some(call) = self.slots.get_mut(slot as usize) {
                visit(call);
                slot = call.next_in_bucket;
            }
        }
    }

    pub fn listed_slots(&self) -> Vec<u32> {
        self.buckets.iter().flat_map(|&first| self.chain(first)).map(|call| call.slot).collect()
    }

    /// The calls that have ended and are still to be collected.
    pub fn ended(&mut self) -> impl Iterator<Item = &mut Call> {
        self.slots.iter_mut().map(Box::as_mut).filter(|it| it.phase == Phase::Ended)
    }

    /// The call with this key, if it has ended and is still to be collected.
    pub fn uncollected(&mut self, key: CallKey) -> Option<&mut Call> {
        self.ended().find(|it| it.key == key)
    }

    /// Gives up the cargo of every call without dropping it.
    pub fn leak_cargo(&mut self) {
        self.slots.iter_mut().for_each(|call| std::mem::forget(std::mem::take(&mut call.cargo)));
    }

    /// How many calls have started and not ended.
    #[inline(always)]
    pub fn listed(&self) -> usize {
        self.listed
    }
}

impl Index<u32> for Table {
    type Output = Call;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Call {
        &self.slots[slot as usize]
    }
}

impl IndexMut<u32> for Table {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Call {
        &mut self.slots[slot as usize]
    }
}
