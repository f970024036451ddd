//! The last calls that a rank has made, kept so that it can answer for those that have ended.

use std::collections::VecDeque;

use crate::description::{CallKind, Pair};
use crate::error::Cause;
use crate::fingerprint::Fingerprint;
use crate::run::{CallKey, Role, Streams, Ticket};

const KEPT: usize = 256;
const CAUSES_KEPT: usize = 16;
const CALLS_SHOWN: usize = 4;

#[derive(Clone, Copy)]
pub struct Entry {
    pub key: CallKey,
    /// That of its first program.
    pub print: Fingerprint,
    pub ticket: Ticket,
    pub has_failed: bool,
}

/// What this rank calls under `key`.
pub fn kind_of(key: CallKey, print: Fingerprint, streams: &Streams) -> CallKind {
    let Some(member) = key.peer() else { return print.kind() };
    let peer = streams.find(key.stream).and_then(|it| it.group().rank_of(member));
    let (peer, is_sender) = (peer.unwrap_or(member), key.role() == Role::Send);
    CallKind::Pair(Pair { peer, tag: key.tag(), is_sender })
}

pub struct History {
    entries: [Option<Entry>; KEPT],
    next: u8,
    causes: VecDeque<(CallKey, Cause)>,
}

impl Default for History {
    fn default() -> Self {
        Self { entries: [None; KEPT], next: 0, causes: VecDeque::new() }
    }
}

impl History {
    #[inline(always)]
    pub fn note(&mut self, key: CallKey, print: Fingerprint, ticket: Ticket) {
        self.entries[usize::from(self.next)] =
            Some(Entry { key, print, ticket, has_failed: false });
        self.next = self.next.wrapping_add(1);
    }

    pub fn note_failure(&mut self, key: CallKey, serial: u64, cause: Cause) {
        self.causes.truncate(CAUSES_KEPT - 1);
        self.causes.push_front((key, cause));
        let entry = self.entries.iter_mut().flatten().find(|it| it.ticket.serial() == serial);
        entry.into_iter().for_each(|it| it.has_failed = true);
    }

    /// Why the call has failed, if it is among the last that have.
    pub fn cause_of(&self, key: CallKey) -> Option<&Cause> {
        self.causes.iter().find(|it| it.0 == key).map(|it| &it.1)
    }

    pub fn has_failures(&self) -> bool {
        !self.causes.is_empty()
    }

    pub fn find(&self, key: CallKey) -> Option<Entry> {
        self.newest_first().find(|it| it.key == key)
    }

    fn newest_first(&self) -> impl Iterator<Item = Entry> {
        let (newer, older) = self.entries.split_at(self.next.into());
        older.iter().chain(newer).rev().map_while(|it| *it)
    }

    /// A call of this rank's in words, as far as it remembers.
    pub fn name_of(&self, key: CallKey, streams: &Streams) -> String {
        match (key.role(), self.find(key)) {
            (Role::Collective, Some(entry)) => format!("{} (call {})", entry.print, key.number),
            (Role::Collective, None) => format!("a call (call {})", key.number),
            _ => kind_of(key, Fingerprint::default(), streams).to_string(),
        }
    }

    /// This rank's last calls in words, oldest first, for a reader who is concerned with `stream`.
    pub fn last_calls(&self, stream: u64, streams: &Streams) -> String {
        let describe = |Entry { key, print, has_failed, .. }| {
            let place = if key.stream == stream { "" } else { " elsewhere" };
            match (kind_of(key, print, streams), has_failed) {
                (pair @ CallKind::Pair(_), false) => pair.to_string(),
                (pair @ CallKind::Pair(_), true) => format!("{pair} (failed)"),
                (_, false) => format!("{print} (call {}{place})", key.number),
                (_, true) => format!("{print} (call {}{place}, failed)", key.number),
            }
        };
        let mut calls: Vec<_> = self.newest_first().take(CALLS_SHOWN).map(describe).collect();
        calls.reverse();
        if calls.is_empty() { "none".to_owned() } else { calls.join(", ") }
    }
}
