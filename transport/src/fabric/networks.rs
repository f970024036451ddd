//! Which of a rank's NICs are on a network that all ranks share, for hardware that goes by IP addresses.
//!
//! Two subnets may or may not reach each other, and only the user knows.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Offer;
use crate::filter::Filter;
use crate::network::Directory;
use crate::tcp::interfaces::Interface;

/// Keeps an entry short.
const MOST_SUBNETS: usize = 64;

/// The subnets that a rank's RDMA NICs are on.
#[derive(Debug)]
pub struct Networks {
    /// With the NICs' own addresses. The subnets with the most bandwidth come first.
    own: Vec<IpNet>,
    /// Whether `RONDEL_IFACE` names them, and so vouches for them all.
    are_named: bool,
    /// Whether it has left any out.
    is_narrowed: bool,
}

impl Networks {
    /// Those of the `offers` that `filter` admits. A list that names none of them is meant for TCP.
    pub fn of(offers: &[Offer], interfaces: &[Interface], filter: &Filter) -> Self {
        let speed_of = |it: &Interface| {
            let is_its = |offer: &&Offer| offer.rdma_address() == Some(it.address.addr());
            offers.iter().filter(is_its).find(|offer| !offer.is_down).map(|offer| offer.speed)
        };
        let mut nics: Vec<_> =
            interfaces.iter().filter_map(|it| Some((it, speed_of(it)?))).collect();
        let (count, is_admitted) =
            (nics.len(), |it: &(&Interface, usize)| it.0.place_in(filter).is_some());
        let are_named = filter.includes() && nics.iter().any(is_admitted);
        nics.retain(|it| is_admitted(it) || (filter.includes() && !are_named));
        let bandwidth = |subnet: IpNet| -> usize {
            nics.iter().filter(|it| it.0.address.trunc() == subnet).map(|it| it.1).sum()
        };
        let mut own: Vec<_> = nics.iter().map(|it| it.0.address).collect();
        own.sort_by_key(|it| (it.addr().is_ipv6(), Reverse(bandwidth(it.trunc())), it.trunc()));
        Self { is_narrowed: own.len() < count, own, are_named }
    }

    /// What this rank publishes.
    pub fn entry(&self) -> Vec<u8> {
        let subnets = self.own.iter().take(MOST_SUBNETS).map(|it| (it.network(), it.prefix_len()));
        postcard::to_stdvec(&Vec::from_iter(subnets)).expect("addresses can be encoded")
    }

    /// The addresses to use, unless any will do: those on rank 0's first subnet that all ranks have. Where
    /// they have none in common, their network is routed.
    pub fn settle(&self, directory: &Directory) -> Option<Vec<IpAddr>> {
        let read = |entry| postcard::from_bytes::<Vec<(IpAddr, u8)>>(entry).unwrap_or_default();
        let mut common =
            directory.entries().next().map(read).filter(|_| !self.are_named).unwrap_or_default();
        for theirs in directory.entries().map(read) {
            common.retain(|it| theirs.contains(it));
        }
        let is_used = |it: &&IpNet| {
            common.first().is_none_or(|&first| first == (it.network(), it.prefix_len()))
        };
        (self.is_narrowed || !common.is_empty())
            .then(|| self.own.iter().filter(is_used).map(IpNet::addr).collect())
    }
}
