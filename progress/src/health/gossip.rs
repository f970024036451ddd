//! Spreading deaths through the job, and revocations through their communicators.
//!
//! A rank passes news on to the ranks 1, 2, 4, … places after it, or to the next that is not gone. When
//! one of those goes, or has not made the communicator, it tells the one in its place. So if any survivor has heard, all do.

use rondel_transport::Transport;
use rustc_hash::{FxHashMap, FxHashSet};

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
    /// Answers that: the sender has not made the communicator, and so cannot pass the news on.
    Unmade,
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
    told: FxHashSet<usize>,
    /// Those of them that cannot pass it on.
    dead_ends: FxHashSet<usize>,
}

impl Audience {
    fn of(group: Group) -> Self {
        Self { group, told: FxHashSet::default(), dead_ends: FxHashSet::default() }
    }

    /// The job ranks to tell now.
    fn untold(&mut self, roster: &Roster) -> Vec<usize> {
        let Self { group, told, dead_ends } = self;
        let (rank, ranks) = (group.rank(), group.ranks());
        let successor = |distance| {
            let mut onward = (distance..ranks).filter_map(|it| group.member((rank + it) % ranks));
            onward.find(|it| roster.fate_of(*it).is_none() && !dead_ends.contains(it))
        };
        let successors = rondel_schedule::doublings(ranks).filter_map(successor);
        successors.filter(|&it| told.insert(it)).collect()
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
        let everyone = || Audience::of(Group::new(transport.rank(), 0..transport.ranks()));
        self.deaths = transport.has_network().then(everyone);
    }

    pub fn note_revocation(&mut self, communicator: u64, group: Group) {
        self.revocations.insert(communicator, Audience::of(group));
    }

    /// Notes that the job rank `peer` cannot pass on the revocation of `communicator`.
    pub fn pass_over(&mut self, communicator: u64, peer: usize) {
        self.revocations.entry(communicator).and_modify(|it| _ = it.dead_ends.insert(peer));
    }

    pub fn forget(&mut self, communicator: u64) {
        self.revocations.remove(&communicator);
    }

    /// Tells those that it has yet to.
    pub fn spread<T: Transport>(&mut self, roster: &Roster, links: &mut Links<T>) {
        for peer in self.deaths.iter_mut().flat_map(|it| it.untold(roster)) {
            let dead = Vec::from_iter(roster.dead().map(|it| it.0 as u64));
            links.tell_words(peer, News::Deaths.header(0), &dead);
            links.transport_mut().expect(peer);
        }
        for (&communicator, audience) in &mut self.revocations {
            for peer in audience.untold(roster) {
                links.tell(peer, News::Revoked.header(communicator), &[]);
                links.transport_mut().expect(peer);
            }
        }
    }
}
