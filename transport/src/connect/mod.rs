//! From a launcher to a [`Router`]: who shares memory with whom, and which network joins the rest.
//!
//! Each step that can fail ends with an exchange, so that all ranks go on or give up together.

mod agreeing;
mod card;
mod networks;
mod quota;
mod rdma;
mod trial;

use std::str::FromStr;
use std::time::Duration;

use crate::filter::Filter;
use crate::launch::Launcher;
use crate::network::Site;
use crate::process::make_room_for_descriptors;
use crate::shm::{self, Door, NodeSleeper, Party};
use crate::{ConnectError, Frames, Router, Seating};
use agreeing::agree;
use card::Card;
pub use rdma::device_under as rdma_device_under;

/// A transport, as `RONDEL_TRANSPORT` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Kind {
    /// Shared memory.
    Shm,
    /// TCP.
    Tcp,
    /// libfabric, with any provider.
    Libfabric,
    /// libfabric, if it has an RDMA provider that works.
    Rdma,
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let mut all = [Self::Shm, Self::Tcp, Self::Libfabric, Self::Rdma].into_iter();
        all.find(|kind| kind.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            format!("no transport is called {name:?}; there are shm, rdma, tcp and libfabric")
        })
    }
}

/// How a rank connects.
#[derive(Clone, Debug)]
pub struct Options {
    /// In order of preference. All ranks have the same.
    pub transports: Vec<Kind>,
    /// What to call this rank's node, or nothing for its host.
    pub node: String,
    /// `RONDEL_IFACE`
    pub interfaces: Filter,
    /// `RONDEL_FABRIC_PROVIDERS`
    pub providers: Filter,
    /// How long a link may be silent.
    pub link_timeout: Duration,
    /// How long to wait for the other ranks.
    pub patience: Duration,
    /// The names and values of the settings that must be equal on all ranks.
    pub common: Vec<(&'static str, String)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            transports: vec![Kind::Shm, Kind::Rdma, Kind::Tcp],
            node: String::new(),
            interfaces: Filter::default(),
            providers: Filter::default(),
            link_timeout: Duration::from_secs(10),
            patience: Duration::from_secs(60),
            common: Vec::new(),
        }
    }
}

impl Options {
    /// Whether ranks that can share memory do.
    pub fn prefers_shared_memory(&self) -> bool {
        self.transports.first() == Some(&Kind::Shm)
    }
}

/// A rank that has found its peers.
pub struct Connected {
    /// What its engine runs on.
    pub end: (Router, NodeSleeper),
    /// Where the ranks lie.
    pub seating: Seating,
    /// This rank's number among those of its host.
    pub local_rank: usize,
}

/// The most descriptors that a rank holds at once. A peer takes two while a node's first rank shares out
/// its memory, or two connections that cross, or one and two of libfabric's.
fn descriptors_of_a_rank(ranks: usize) -> usize {
    3 * ranks + 40
}

/// The ranks of a job that is all threads of this process, in one shared memory.
pub fn threads(ranks: usize) -> Result<Vec<Connected>, ConnectError> {
    shm::check_size(ranks)?;
    // Each thread has a doorbell, a poll and an alarm.
    make_room_for_descriptors(descriptors_of_a_rank(ranks));
    let connected = |(local_rank, end)| {
        let end = Router::within(end);
        let seating = Seating { is_crowded: end.0.ranks_per_core() > 1, ..Seating::default() };
        Connected { end, seating, local_rank }
    };
    Ok(shm::threads(ranks)?.into_iter().enumerate().map(connected).collect())
}

/// Connects this rank to the others of `launcher`.
pub fn connect(launcher: &mut Launcher, options: &Options) -> Result<Connected, ConnectError> {
    let (rank, ranks) = (launcher.rank(), launcher.ranks());
    make_room_for_descriptors(descriptors_of_a_rank(ranks) * launcher.ranks_in_process());
    let card = Card::new(options);
    // It must be open by the time others read the card, but its failure matters only if it is used.
    let door = card.as_ref().ok().map(|card| Door::open(&card.door()));
    let (_, cards) = agree(launcher, card, Card::entry)?;
    let cards = Card::read_all(&cards, options)?;
    let own = &cards[rank];
    let on_this_host = |cards: &[Card]| cards.iter().filter(|it| it.host == own.host).count();
    let local_rank = on_this_host(&cards[..rank]);

    let mut shares_memory = options.prefers_shared_memory();
    let sharing = |shares_memory: bool| -> Box<[u32]> {
        let is_near =
            |&peer: &usize| peer == rank || shares_memory && cards[peer].memory == own.memory;
        (0..ranks).filter(is_near).map(|peer| peer as u32).collect()
    };
    let (mut network, mut unused_rdma) = (None, None);
    if ranks > 1 && (card::stranger(&cards).is_some() || !shares_memory) {
        let site = Site {
            rank,
            ranks,
            local_rank,
            spans_hosts: on_this_host(&cards) < ranks,
            has_local_peers: on_this_host(&cards) > sharing(shares_memory).len(),
            secret: cards[0].secret,
            link_timeout: options.link_timeout,
        };
        (network, unused_rdma) = networks::open_first(launcher, options, site, &cards)?;
        shares_memory |= network.is_none();
    }

    let near_ranks = sharing(shares_memory);
    let party = door.filter(|_| near_ranks.len() > 1).map(|door| {
        let place = near_ranks.partition_point(|&peer| (peer as usize) < rank);
        Party::gather(door?, &near_ranks, place, |peer| cards[peer].door())
    });
    let mut party = party.transpose();
    if shares_memory && card::any_share_memory(&cards) {
        party = Ok(agree(launcher, party, |_| Vec::new())?.0);
    }
    let near = party.and_then(|party| match party {
        Some(party) => party.share(options.patience),
        None => shm::threads(1).map(|mut ends| ends.remove(0)),
    });
    let ranks_per_core = own.ranks_per_core(&cards);
    let seating = Seating {
        nodes: cards
            .iter()
            .any(|it| it.node != own.node)
            .then(|| card::number_nodes(&cards).collect()),
        localities: (cards.iter().any(|it| it.locality != own.locality))
            .then(|| cards.iter().map(|it| it.locality).collect()),
        near_ranks: (near_ranks.len() < ranks).then(|| near_ranks.clone()),
        is_crowded: ranks_per_core > 1,
        unused_rdma,
    };
    let end = near.and_then(|near| match network {
        Some(network) => Router::across(near, near_ranks, network),
        None => Ok(Router::within(near)),
    });
    let (mut end, _) = agree(launcher, end, |_| Vec::new())?;
    end.0.set_ranks_per_core(ranks_per_core);
    Ok(Connected { end, seating, local_rank })
}
