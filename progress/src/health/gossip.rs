//! Spreading deaths through the job, and revocations through their communicators.
//!
//! A rank passes news on to the ranks 1, 2, 4, … places after it, or to the next that is not gone. When
//! one of those goes, it tells the one in its place. So if any survivor has heard, all do.

use rondel_transport::Transport;
use rustc_hash::FxHashMap;

use super::roster::Roster;
use crate::group::Group;
use crate::run::{CallKey, Header, Kind, Links};

/// What a frame of the kind `News` says. It is its ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::TryFrom)]
#[try_from(repr)]
#[repr(u32)]
pub enum News {
    /// The communicator that is the frame's stream has been revoked.
    Revoked,
    /// The job ranks in the payload have died.
    Deaths,
    /// The sender has gone on without the receiver, and hears nothing more from it.
    Exclusion,
    /// The sender is leaving, and takes part in no more agreements.
    Retirement,
    /// The sender takes the receiver, which is leaving, for retired.
    Dismissal,
}

impl News {
    pub fn header(self, communicator: u64) -> Header {
        Header::control(Kind::News, CallKey::collective(communicator, 0), self as u32)
    }
}

/// Who is to hear some news, and the job ranks that this one has told.
struct Audience {
    group: Group,
    told: Vec<usize>,
}

impl Audience {
    fn of(group: Group) -> Self {
        Self { group, told: Vec::new() }
    }

    fn everyone(transport: &impl Transport) -> Self {
        Self::of(Group::new(transport.rank(), 0..transport.ranks()))
    }

    /// The job ranks to tell now.
    fn untold(&mut self, roster: &Roster) -> &[usize] {
        let Self { group, told } = self;
        let (rank, ranks, known) = (group.rank(), group.ranks(), told.len());
        for distance in rondel_schedule::doublings(ranks) {
            let mut onward = (distance..ranks).filter_map(|it| group.member((rank + it) % ranks));
            let next = onward.find(|&it| roster.fate_of(it).is_none());
            told.extend(next.filter(|it| !told.contains(it)));
        }
        &told[known..]
    }
}

#[derive(Default)]
pub struct Gossip {
    /// That of the deaths in the roster.
    deaths: Option<Audience>,
    /// By communicator.
    revocations: FxHashMap<u64, Audience>,
}

impl Gossip {
    /// Has the deaths spread anew. Without a network, each rank sees them for itself.
    pub fn note_death(&mut self, transport: &impl Transport) {
        self.deaths = transport.has_network().then(|| Audience::everyone(transport));
    }

    /// Spreads a revocation through `group`. A rank that has not made the communicator knows no group, and
    /// tells its neighbours in the job, once.
    pub fn revoke<T: Transport>(
        &mut self,
        (communicator, group): (u64, Option<Group>),
        roster: &Roster,
        links: &mut Links<T>,
    ) {
        let is_known = group.is_some();
        let audience = group.map_or_else(|| Audience::everyone(links.transport()), Audience::of);
        self.revocations.insert(communicator, audience);
        self.spread(roster, links);
        if !is_known {
            self.forget(communicator);
        }
    }

    pub fn forget(&mut self, communicator: u64) {
        self.revocations.remove(&communicator);
    }

    /// Tells those that it has yet to.
    pub fn spread<T: Transport>(&mut self, roster: &Roster, links: &mut Links<T>) {
        for &peer in self.deaths.iter_mut().flat_map(|it| it.untold(roster)) {
            let dead = Vec::from_iter(roster.dead().map(|it| it.0 as u64));
            links.tell_words(peer, News::Deaths.header(0), &dead);
            links.transport_mut().expect(peer);
        }
        for (&communicator, audience) in &mut self.revocations {
            for &peer in audience.untold(roster) {
                links.tell(peer, News::Revoked.header(communicator), &[]);
                links.transport_mut().expect(peer);
            }
        }
    }
}
