//! From a launcher to a [`Router`]: who shares memory with whom, and which network joins the rest.
//!
//! Each step that can fail ends with an exchange, so that all ranks go on or give up together.

mod card;
mod quota;

use std::str::FromStr;
use std::time::Duration;

use crate::filter::Filter;
use crate::launch::{Launcher, MOST_ENTRY_BYTES};
use crate::network::{Directory, Network, Site};
use crate::process::make_room_for_descriptors;
use crate::shm::{self, Door, NodeSleeper, Party};
use crate::{ConnectError, Frames, Router, Seating, fabric, tcp};
use card::Card;

/// A transport, as `RONDEL_TRANSPORT` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Kind {
    /// Shared memory.
    Shm,
    /// TCP.
    Tcp,
    /// libfabric.
    Libfabric,
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let mut all = [Self::Shm, Self::Tcp, Self::Libfabric].into_iter();
        all.find(|kind| kind.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            format!("no transport is called {name:?}; there are shm, tcp and libfabric")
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
            transports: vec![Kind::Shm, Kind::Tcp],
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
/// its memory, or two connections that cross, or those and one of libfabric's.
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

    let stranger = cards.iter().position(|it| it.memory != cards[0].memory);
    let mut shares_memory = options.prefers_shared_memory();
    let sharing = |shares_memory: bool| -> Box<[u32]> {
        let is_near =
            |&peer: &usize| peer == rank || shares_memory && cards[peer].memory == own.memory;
        (0..ranks).filter(is_near).map(|peer| peer as u32).collect()
    };
    let mut network = None;
    if ranks > 1 && (stranger.is_some() || !shares_memory) {
        let site = Site {
            rank,
            ranks,
            local_rank,
            spans_hosts: on_this_host(&cards) < ranks,
            has_local_peers: on_this_host(&cards) > sharing(shares_memory).len(),
            secret: cards[0].secret,
            link_timeout: options.link_timeout,
        };
        network = first_network(launcher, options, site, stranger)?;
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
    };
    let end = near.and_then(|near| match network {
        Some(network) => Router::across(near, near_ranks, network),
        None => Ok(Router::within(near)),
    });
    let (mut end, _) = agree(launcher, end, |_| Vec::new())?;
    end.0.set_ranks_per_core(ranks_per_core);
    Ok(Connected { end, seating, local_rank })
}

/// The first network that all ranks can open, or none if shared memory comes first and will do.
/// `stranger` is a rank that cannot share memory with rank 0.
fn first_network(
    launcher: &mut Launcher,
    options: &Options,
    site: Site,
    stranger: Option<usize>,
) -> Result<Option<Box<dyn Network>>, ConnectError> {
    let mut failures = Vec::new();
    for &kind in &options.transports {
        let opened = match (kind, stranger) {
            (Kind::Shm, None) => return Ok(None),
            (Kind::Shm, Some(_)) => continue,
            (Kind::Tcp, _) => open_tcp(launcher, options, site).map(|it| Box::new(it) as _),
            (Kind::Libfabric, _) => {
                open_fabric(launcher, options, site).map(|it| Box::new(it) as _)
            }
        };
        match opened {
            Ok(network) => {
                tracing::debug!(rank = site.rank, %kind, passed_over = ?failures, "chose a network");
                return Ok(Some(network));
            }
            Err(ConnectError::Unavailable(cause)) => failures.push(format!("{kind}: {cause}")),
            Err(error) => return Err(error),
        }
    }
    Err(ConnectError::Unavailable(match stranger {
        Some(rank) if failures.is_empty() => format!(
            "ranks 0 and {rank} cannot share memory; add tcp or libfabric to RONDEL_TRANSPORT"
        ),
        _ => format!("no network of RONDEL_TRANSPORT can be used: {}", failures.join("; ")),
    }))
}

fn open_tcp(
    launcher: &mut Launcher,
    options: &Options,
    site: Site,
) -> Result<tcp::Tcp, ConnectError> {
    let listening = tcp::Listening::open(site, &options.interfaces);
    let (listening, directory) = agree(launcher, listening, tcp::Listening::entry)?;
    Ok(agree(launcher, listening.into_network(directory), |_| Vec::new())?.0)
}

fn open_fabric(
    launcher: &mut Launcher,
    options: &Options,
    site: Site,
) -> Result<fabric::Fabric, ConnectError> {
    let lifeline = open_tcp(launcher, options, site)?;
    let listening = fabric::Library::system()
        .and_then(|library| fabric::Listening::open(library, site, &options.providers, lifeline));
    let (listening, directory) = agree(launcher, listening, fabric::Listening::entry)?;
    Ok(agree(launcher, listening.into_network(directory), |_| Vec::new())?.0)
}

/// Gives what this rank has made and every rank's `entry` of theirs. If any has failed, all get the
/// first two causes that differ, as [`ConnectError::Unavailable`].
fn agree<T>(
    launcher: &mut Launcher,
    made: Result<T, ConnectError>,
    entry: impl FnOnce(&T) -> Vec<u8>,
) -> Result<(T, Directory), ConnectError> {
    const MADE: u8 = b'+';
    const FAILED: u8 = b'-';
    /// Such a rank has only seen a socket close. The other end, or the launcher, knows why.
    const LOST_PEER: u8 = b'?';
    let mut own = match &made {
        Ok(made) => [vec![MADE], entry(made)].concat(),
        Err(cause @ ConnectError::Lost(_)) => [vec![LOST_PEER], cause.to_string().into()].concat(),
        Err(cause) => [vec![FAILED], cause.to_string().into()].concat(),
    };
    own.truncate(MOST_ENTRY_BYTES);
    let all = match launcher.exchange(&own) {
        Ok(all) => all,
        Err(cause) if own[0] == LOST_PEER => return Err(cause),
        // Peers that still wait for this rank make the exchange fail, which must not hide why.
        Err(cause) => return Err(made.err().unwrap_or(cause)),
    };
    let has_failed = |entry: &[u8]| ![Some(&MADE), Some(&LOST_PEER)].contains(&entry.first());
    let is_cause_known = all.entries().any(has_failed);
    let tells_why =
        |entry: &[u8]| if is_cause_known { has_failed(entry) } else { entry[0] != MADE };
    let mut failures = all.entries().enumerate().filter(|it| tells_why(it.1));
    if let Some(first) = failures.next() {
        let describe = |(rank, entry): (usize, &[u8])| {
            format!(
                "on rank {rank}, {}",
                String::from_utf8_lossy(entry.get(1..).unwrap_or_default())
            )
        };
        let causes = [Some(first), failures.find(|it| it.1 != first.1)].into_iter().flatten();
        return Err(ConnectError::Unavailable(Vec::from_iter(causes.map(describe)).join("; ")));
    }
    Ok((made?, all.entries().map(|entry| &entry[1..]).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_exchange_does_not_hide_this_ranks_own_failure() {
        let give_up = |_: &[u8]| Err(ConnectError::Launcher("rank 1 has given up".to_owned()));
        let deserted = || Launcher::new(0, 2, give_up);
        let cause = |made| agree(&mut deserted(), made, |()| Vec::new()).err().unwrap().to_string();
        assert!(cause(Err(ConnectError::Unavailable("no room".to_owned()))).contains("no room"));
        assert!(cause(Ok(())).contains("rank 1 has given up"));
    }
}
