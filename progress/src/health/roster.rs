//! The roster: the one place that knows which ranks of the job are gone, and how.
//!
//! It hears from the transport and from other ranks. A rank that is gone never comes back.

use std::collections::BTreeMap;
use std::time::Instant;

use derive_more::TryFrom;

use crate::group::Group;

/// How a rank has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFrom)]
#[try_from(repr)]
#[repr(u8)]
pub enum Fate {
    /// It makes no more calls, and is not known to have died.
    Left,
    /// It may be alive, and be going on without this rank.
    Unreachable,
    /// It has ended without leaving.
    Died,
}

impl Fate {
    /// What is believed once `news` has come. Only a death overrules what was known, since a rank that
    /// could not be reached may have gone on with others before it left.
    pub fn updated_by(self, news: Self) -> Self {
        if news == Self::Died { news } else { self }
    }
}

struct Entry {
    fate: Fate,
    /// Whether a call has needed it.
    is_missed: bool,
    /// When a tick first knew that it had died.
    dead_since: Option<Instant>,
}

/// By job rank.
#[derive(Default)]
pub struct Roster(BTreeMap<usize, Entry>);

impl Roster {
    /// Says whether that is news.
    pub fn note(&mut self, peer: usize, fate: Fate) -> bool {
        let known = self.fate_of(peer);
        let entry =
            self.0.entry(peer).or_insert(Entry { fate, is_missed: false, dead_since: None });
        entry.fate = entry.fate.updated_by(fate);
        known != Some(entry.fate)
    }

    /// Notes that a call has needed `peer`, if that is gone.
    pub fn miss(&mut self, peer: usize) {
        self.0.entry(peer).and_modify(|it| it.is_missed = true);
    }

    pub fn fate_of(&self, peer: usize) -> Option<Fate> {
        self.0.get(&peer).map(|it| it.fate)
    }

    /// The ranks of `group` that are gone, by their numbers there.
    pub fn gone_from(&self, group: &Group) -> Vec<(usize, Fate)> {
        self.entries_in(group).map(|(rank, it)| (rank, it.fate)).collect()
    }

    /// Those of them that have died, or that a call has needed.
    pub fn failed_in(&self, group: &Group) -> impl Iterator<Item = usize> {
        self.entries_in(group).filter(|it| it.1.is_missed || it.1.fate == Fate::Died).map(|it| it.0)
    }

    fn entries_in(&self, group: &Group) -> impl Iterator<Item = (usize, &Entry)> {
        let ranks = 0..if self.0.is_empty() { 0 } else { group.ranks() };
        ranks.filter_map(|rank| Some((rank, self.0.get(&group.member(rank)?)?)))
    }

    /// The job ranks that have died, each with the time of the first tick that knew.
    pub fn dead(&self) -> impl Iterator<Item = (usize, Option<Instant>)> {
        self.0.iter().filter(|it| it.1.fate == Fate::Died).map(|(&peer, it)| (peer, it.dead_since))
    }

    pub fn tick(&mut self, now: Instant) {
        let dead = self.0.values_mut().filter(|it| it.fate == Fate::Died);
        dead.for_each(|it| _ = it.dead_since.get_or_insert(now));
    }
}
