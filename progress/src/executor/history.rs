//! The last calls that a rank has made, kept so that it can answer for those that have ended.

use std::collections::VecDeque;

use super::wire::CallKey;
use crate::Fault;
use crate::fingerprint::Fingerprint;

const KEPT: usize = 256;
const FAULTS_KEPT: usize = 16;

/// Marks a call that has failed, in a number that counting never takes so far.
const FAILED: u64 = 1 << 63;

/// Stands for no call.
const UNUSED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Entry {
    key: CallKey,
    /// That of its first plan.
    pub print: Fingerprint,
}

impl Entry {
    pub fn key(&self) -> CallKey {
        CallKey { number: self.key.number & !FAILED, ..self.key }
    }

    pub fn has_failed(&self) -> bool {
        self.key.number & FAILED != 0
    }
}

pub struct History {
    entries: [Entry; KEPT],
    next: u8,
    faults: VecDeque<(CallKey, Fault)>,
}

impl Default for History {
    fn default() -> Self {
        let key = CallKey { stream: 0, number: UNUSED };
        Self {
            entries: [Entry { key, print: Fingerprint::default() }; KEPT],
            next: 0,
            faults: VecDeque::new(),
        }
    }
}

impl History {
    #[inline(always)]
    pub fn note(&mut self, key: CallKey, print: Fingerprint) {
        self.entries[usize::from(self.next)] = Entry { key, print };
        self.next = self.next.wrapping_add(1);
    }

    /// Why the call has failed, if it is among the last that have.
    pub fn fault_of(&self, key: CallKey) -> Option<&Fault> {
        self.faults.iter().find(|it| it.0 == key).map(|it| &it.1)
    }

    pub fn has_failures(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn note_failure(&mut self, key: CallKey, fault: &Fault) {
        self.faults.truncate(FAULTS_KEPT - 1);
        self.faults.push_front((key, fault.clone()));
        if let Some(entry) = self.entries.iter_mut().find(|it| it.key == key) {
            entry.key.number |= FAILED;
        }
    }

    pub fn find(&self, key: CallKey) -> Option<Entry> {
        self.newest_first().find(|it| it.key() == key)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = Entry> {
        let (newer, older) = self.entries.split_at(self.next.into());
        older.iter().chain(newer).rev().copied().take_while(|it| it.key.number != UNUSED)
    }
}
