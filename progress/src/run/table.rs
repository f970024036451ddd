//! The runs of a rank, in slots that are used again, so that a warm start allocates nothing.
//!
//! Free runs are sorted into buckets by their programs, so that a start tends to get a run that is
//! ready for its own.

use std::iter::successors;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rondel_transport::process::between_forks;

use super::state::{Run, Ticket};
use crate::program::Program;

/// The runs in so many slots are kept however long they lie idle.
const KEPT: usize = 256;

const BUCKETS: usize = 64;

pub const NO_SLOT: u32 = u32::MAX;

struct Slot {
    run: Run,
    bucket: u8,
    /// If it is free, the next in its bucket.
    next: u32,
}

pub struct Table {
    /// Boxed, since growing must not copy, or double, every pending run.
    slots: Vec<Option<Box<Slot>>>,
    /// Those whose runs have been given up, the lowest on top.
    vacant: Vec<u32>,
    /// The last of each bucket to be freed.
    free: [u32; BUCKETS],
    /// Counts the calls of the rank, refused ones too.
    serial: u64,
    serial_at_trim: u64,
}

impl Default for Table {
    fn default() -> Self {
        let (slots, vacant, serial, serial_at_trim) = Default::default();
        Self { slots, vacant, free: [NO_SLOT; BUCKETS], serial, serial_at_trim }
    }
}

impl Table {
    #[inline]
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A run for a new call of `program`, which it may have yet to adopt.
    #[inline(always)]
    pub fn acquire(&mut self, program: &Arc<Program>) -> &mut Run {
        let (serial, bucket) = (self.next_serial(), program.number() % BUCKETS);
        if self.free[bucket] == NO_SLOT {
            self.add(program, bucket);
        }
        let slot = self.slots[self.free[bucket] as usize].as_deref_mut().expect("it is free");
        self.free[bucket] = slot.next;
        slot.run.claim(serial);
        &mut slot.run
    }

    #[cold]
    fn add(&mut self, program: &Arc<Program>, bucket: usize) {
        if self.take_over(bucket).is_some() {
            return;
        }
        let slot = self.vacant.pop().unwrap_or(self.slots.len() as u32);
        if self.slots.len() == self.slots.capacity() {
            // A forked child reads it, to give its calls' buffers back.
            between_forks(|| self.slots.reserve(1));
        }
        self.slots.resize_with(self.slots.len().max(slot as usize + 1), || None);
        let run = Run::new(slot, program.clone());
        self.slots[slot as usize] =
            Some(Box::new(Slot { run, bucket: bucket as u8, next: NO_SLOT }));
        self.free[bucket] = slot;
    }

    /// Moves a run that no program needs to the empty `bucket`: one whose program only free runs
    /// still hold, or in a full table one of several, as a burst leaves them.
    fn take_over(&mut self, bucket: usize) -> Option<()> {
        let is_full = self.slots.len() >= KEPT;
        let slot_at = |slot: u32| self.slots.get(slot as usize)?.as_deref();
        let is_spare = |top: &Slot| {
            let program = top.run.program();
            let free = successors(Some(top), |it| slot_at(it.next));
            let holders = free.filter(|it| Arc::ptr_eq(it.run.program(), program));
            (is_full && top.next != NO_SLOT) || holders.count() == Arc::strong_count(program)
        };
        let other = self.free.iter().position(|&it| slot_at(it).is_some_and(is_spare))?;
        let slot = self.slots[self.free[other] as usize].as_mut()?;
        self.free[bucket] = self.free[other];
        (self.free[other], slot.next, slot.bucket) = (slot.next, NO_SLOT, bucket as u8);
        Some(())
    }

    /// Frees the run of `ticket`, which the matcher does not have, and gives it to be emptied.
    #[inline(always)]
    pub fn release(&mut self, ticket: Ticket) -> Option<&mut Run> {
        let slot = self.slots.get_mut(ticket.slot() as usize)?.as_deref_mut()?;
        if !slot.run.is(ticket) {
            return None;
        }
        slot.run.free();
        slot.next =
            std::mem::replace(&mut self.free[usize::from(slot.bucket) % BUCKETS], ticket.slot());
        Some(&mut slot.run)
    }

    /// The run of `ticket`, unless it has been freed.
    #[inline(always)]
    pub fn get(&self, ticket: Ticket) -> Option<&Run> {
        let run = &self.slots.get(ticket.slot() as usize)?.as_deref()?.run;
        run.is(ticket).then_some(run)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Run> {
        self.at(ticket.slot()).filter(|it| it.is(ticket))
    }

    #[inline(always)]
    pub fn at(&mut self, slot: u32) -> Option<&mut Run> {
        Some(&mut self.slots.get_mut(slot as usize)?.as_deref_mut()?.run)
    }

    /// All runs, free ones too.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.slots.iter_mut().flatten().map(|it| &mut it.run)
    }

    /// Gives up the runs that have lain idle since the last trim.
    pub fn trim(&mut self) -> Vec<impl Send + use<>> {
        let since = std::mem::replace(&mut self.serial_at_trim, self.serial);
        let is_idle = |it: &mut Box<Slot>| it.run.last_serial().is_some_and(|last| last <= since);
        let spare: Vec<_> =
            self.slots.iter_mut().skip(KEPT).filter_map(|it| it.take_if(is_idle)).collect();
        if !spare.is_empty() {
            self.slots
                .truncate(self.slots.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
            between_forks(|| self.slots.shrink_to_fit());
            (self.vacant, self.free) = (Vec::new(), [NO_SLOT; BUCKETS]);
            for (index, slot) in self.slots.iter_mut().enumerate().rev() {
                match slot {
                    None => self.vacant.push(index as u32),
                    Some(it) if it.run.last_serial().is_none() => {}
                    Some(it) => {
                        it.next =
                            std::mem::replace(&mut self.free[usize::from(it.bucket)], index as u32)
                    }
                }
            }
        }
        spare
    }
}

impl Index<u32> for Table {
    type Output = Run;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Run {
        &self.slots[slot as usize].as_deref().expect("the slot has a run").run
    }
}

impl IndexMut<u32> for Table {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Run {
        self.at(slot).expect("the slot has a run")
    }
}
