//! Opening the first network of `RONDEL_TRANSPORT` that all ranks can.

use super::agreeing::agree;
use super::card::{self, Card};
use super::{Kind, Options, trial};
use crate::fabric::{self, Allowed, Fabric, Library, Survey};
use crate::launch::Launcher;
use crate::network::{Network, Site};
use crate::{ConnectError, UnusedRdma, tcp};

/// A network, and the RDMA that it stands in for.
type Opened = (Option<Box<dyn Network>>, Option<UnusedRdma>);

/// Gives no network if shared memory comes first and will do.
pub fn open_first(
    launcher: &mut Launcher,
    options: &Options,
    site: Site,
    cards: &[Card],
) -> Result<Opened, ConnectError> {
    let (stranger, spans_nodes) =
        (card::stranger(cards), cards.iter().any(|it| it.node != cards[0].node));
    let unequipped = cards.iter().position(|it| it.rdma.is_none());
    let (mut failures, mut unused) = (Vec::new(), None);
    for &kind in &options.transports {
        let opened = match (kind, unequipped) {
            (Kind::Shm, _) if stranger.is_none() => return Ok((None, None)),
            (Kind::Shm, _) => continue,
            // Within a node, loopback will do for the ranks that share no memory.
            (Kind::Rdma, _) if !spans_nodes && options.transports.contains(&Kind::Tcp) => continue,
            (Kind::Rdma, Some(rank)) => {
                Err(ConnectError::Unavailable(format!("rank {rank} has no RDMA device")))
            }
            (Kind::Tcp, _) => open_tcp(launcher, options, site).map(|it| (None, Box::new(it) as _)),
            (Kind::Libfabric | Kind::Rdma, _) => open_fabric(launcher, options, site, kind, cards)
                .map(|(provider, it)| (Some(provider), Box::new(it) as _)),
        };
        match opened {
            Ok((provider, network)) => {
                let rank = site.rank;
                tracing::debug!(rank, %kind, provider, passed_over = ?failures, "chose a network");
                return Ok((Some(network), unused.filter(|_| kind == Kind::Tcp)));
            }
            Err(ConnectError::Unavailable(cause)) => {
                failures.push(format!("{kind}: {cause}"));
                unused =
                    unused.or_else(|| unused_rdma(cards, cause).filter(|_| kind == Kind::Rdma));
            }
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

fn unused_rdma(cards: &[Card], cause: String) -> Option<UnusedRdma> {
    let (rank, device) =
        cards.iter().enumerate().find_map(|(rank, it)| Some((rank, it.rdma.clone()?)))?;
    let joins_nodes = cards.iter().any(|it| it.rdma.is_some() && it.node != cards[rank].node);
    Some(UnusedRdma { rank, device, cause, joins_nodes })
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

/// Also names the provider.
fn open_fabric(
    launcher: &mut Launcher,
    options: &Options,
    site: Site,
    kind: Kind,
    cards: &[Card],
) -> Result<(String, Fabric), ConnectError> {
    let lifeline = open_tcp(launcher, options, site)?;
    let (providers, interfaces) = (options.providers.clone(), options.interfaces.clone());
    let allowed = Allowed { providers, interfaces, only_rdma: kind == Kind::Rdma };
    let survey =
        Library::system().and_then(|it| Survey::take(it, site, allowed, lifeline.own_addresses()));
    let (survey, networks) = agree(launcher, survey, Survey::entry)?;
    let listening = survey.open(&networks, lifeline);
    let (listening, directory) = agree(launcher, listening, fabric::Listening::entry)?;
    let provider = listening.provider().to_owned();
    let partners = match (listening.must_meet_all(), kind) {
        (true, _) => {
            let is_near = |peer: usize| {
                options.prefers_shared_memory() && cards[peer].memory == cards[site.rank].memory
            };
            Some((0..site.ranks).filter(|&peer| peer != site.rank && !is_near(peer)).collect())
        }
        (false, Kind::Rdma) => {
            Some(trial::partners(&Vec::from_iter(card::number_nodes(cards)), site.rank))
        }
        (false, _) => None,
    };
    let (mut network, _) = agree(launcher, listening.into_network(directory), |_| Vec::new())?;
    if let Some(partners) = partners {
        let outcome = trial::exchange(&mut network, partners, site.link_timeout);
        trial::conclude(launcher, &mut network, outcome)?;
    }
    Ok((provider, network))
}
