//! Choosing a provider and a NIC among those that libfabric offers.

use std::fmt;
use std::net::IpAddr;

use super::topology::{Nearness, Topology};
use super::wire::{MOST_MESSAGE_BYTES, SMALL_MESSAGE_BYTES};
use crate::ConnectError;
use crate::filter::Filter;

/// Providers that listen on the kernel's sockets.
const ON_SOCKETS: [&str; 4] = ["tcp", "net", "sockets", "udp"];
/// Providers and layers that are taken only for want of another.
const LAST_RESORTS: [&str; 4] = ["sockets", "udp", "ofi_rxd", "ofi_mrail"];

/// Those that a job takes unasked. PSM is not among them, since it aborts if it cannot connect.
const RDMA: [&str; 4] = ["verbs;ofi_rxm", "efa", "cxi", "opx"];

/// A kind of endpoint that libfabric can open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// With its layers, as in `verbs;ofi_rxm`.
    pub provider: String,
    /// The network that it is on.
    pub fabric: String,
    /// The NIC's name.
    pub domain: String,
    /// Its IP address, if it goes by one.
    pub address: Option<IpAddr>,
    /// The NIC's place on the bus, as sysfs names it.
    pub pci: Option<String>,
    /// Whether the link is known to be down.
    pub is_down: bool,
    /// In bits a second, or 0 if that is not known.
    pub speed: usize,
    /// Whether it was offered when asked for the local and remote communication that is needed.
    pub has_reach: bool,
    /// Whether it advertises either of the two.
    pub states_reach: bool,
    /// The size of its largest message.
    pub message_bytes: usize,
}

impl Offer {
    /// The IP address of its NIC, if that is hardware which goes by one.
    pub(super) fn rdma_address(&self) -> Option<IpAddr> {
        self.address.filter(|_| !self.is_one_of(&ON_SOCKETS))
    }

    pub(super) fn is_on_the_nic_of(&self, other: &Self) -> bool {
        (&self.provider, &self.fabric, &self.domain, self.address)
            == (&other.provider, &other.fabric, &other.domain, other.address)
    }

    fn is_named(&self, name: &str) -> bool {
        let mut names = self.provider.split(';').chain([self.provider.as_str()]);
        names.any(|own| {
            own.eq_ignore_ascii_case(name)
                || own.strip_prefix("ofi_").is_some_and(|own| own.eq_ignore_ascii_case(name))
        })
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is_named(name))
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.provider, self.domain)?;
        self.address.map_or(Ok(()), |address| write!(f, " ({address})"))
    }
}

/// What a rank asks of a provider.
#[derive(Clone, Copy, Debug)]
pub struct Needs<'a> {
    /// Whether it must reach ranks of this host.
    pub local: bool,
    /// Whether it must reach other hosts.
    pub remote: bool,
    /// The rank's number on its host.
    pub local_rank: usize,
    /// The number of ranks in the job.
    pub ranks: usize,
    /// Whether only RDMA will do.
    pub only_rdma: bool,
    /// `RONDEL_FABRIC_PROVIDERS`.
    pub providers: &'a Filter,
    /// Where the rank may listen on sockets, best first.
    pub addresses: &'a [IpAddr],
    /// The [networks](super::Networks) that hardware which goes by IP addresses may use, unless any will do.
    pub rdma_addresses: Option<&'a [IpAddr]>,
}

/// What was chosen, and why.
#[derive(Clone, Debug)]
pub struct Choice {
    /// Its place among the offers.
    pub index: usize,
    /// The offer itself.
    pub offer: Offer,
    /// Why this provider.
    pub why_provider: &'static str,
    /// Why this NIC.
    pub why_nic: String,
    /// Each other provider, with what spoke against it.
    pub passed_over: Vec<(String, &'static str)>,
}

/// The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    place_in_list: usize,
    is_last_resort: bool,
    leaves_host_needlessly: bool,
    first_of_provider: usize,
    has_short_messages: bool,
    place_of_address: usize,
}

impl Needs<'_> {
    fn judge(&self, offer: &Offer, offers: &[Offer]) -> Result<Preference, &'static str> {
        let place_in_list = (self.providers.place(|name| offer.is_named(name)))
            .ok_or("left out by RONDEL_FABRIC_PROVIDERS")?;
        if self.only_rdma && !RDMA.contains(&offer.provider.as_str()) {
            return Err("is not an RDMA provider that is taken unasked");
        }
        // Some versions of these two do not advertise their reach.
        let has_reach = match offer.is_named("shm") {
            true => !self.remote,
            false => offer.has_reach || offer.is_named("efa") && !offer.states_reach,
        };
        if !has_reach {
            return Err(match (self.local, self.remote) {
                (true, true) => "does not reach both this host and others",
                (false, true) => "does not reach other hosts",
                _ => "does not reach ranks of its own host",
            });
        }
        if offer.is_down {
            return Err("its link is down");
        }
        if offer.message_bytes < SMALL_MESSAGE_BYTES {
            return Err("its messages are too short");
        }
        // `verbs` offers each NIC again by its InfiniBand address.
        let has_network = offer.rdma_address().is_some() || offer.provider == "verbs;ofi_rxm";
        let is_on = |all: &[IpAddr]| offer.address.is_some_and(|own| all.contains(&own));
        if has_network && self.rdma_addresses.is_some_and(|all| !is_on(all)) {
            return Err("has no NIC on a network that this job may use; see RONDEL_IFACE");
        }
        let is_on_sockets = offer.is_one_of(&ON_SOCKETS);
        let place_of_address = match is_on_sockets {
            true => (self.addresses.iter().position(|&usable| Some(usable) == offer.address))
                .ok_or("has no address that this job may use; see RONDEL_IFACE")?,
            false => 0,
        };
        Ok(Preference {
            place_in_list,
            is_last_resort: offer.is_one_of(&LAST_RESORTS),
            leaves_host_needlessly: !(self.remote || is_on_sockets || offer.is_named("shm")),
            first_of_provider: offers.iter().take_while(|o| o.provider != offer.provider).count(),
            has_short_messages: offer.message_bytes < MOST_MESSAGE_BYTES,
            place_of_address,
        })
    }
}

/// Takes the best provider, and of its NICs that are nearest, the one whose turn it is.
pub fn choose(
    offers: &[Offer],
    needs: &Needs,
    topology: &Topology,
) -> Result<Choice, ConnectError> {
    let verdicts: Vec<_> = offers.iter().map(|offer| needs.judge(offer, offers)).collect();
    let usable = || verdicts.iter().enumerate().filter_map(|(i, verdict)| Some((verdict.ok()?, i)));
    let mut passed_over: Vec<(String, &str)> = Vec::new();
    for (offer, verdict) in offers.iter().zip(&verdicts) {
        if passed_over.iter().all(|(provider, _)| *provider != offer.provider) {
            let would_do = usable().any(|(_, index)| offers[index].provider == offer.provider);
            let objection = verdict.err().filter(|_| !would_do);
            passed_over.push((offer.provider.clone(), objection.unwrap_or("would also do")));
        }
    }
    let Some((preference, best)) = usable().min() else {
        return Err(nothing_fits(needs, &passed_over));
    };
    let best = &offers[best];
    passed_over.retain(|(provider, _)| *provider != best.provider);

    // Sockets of different subnets may not reach each other, so only one subnet is shared out.
    let mut nics: Vec<_> = usable()
        .filter(|&(other, _)| {
            Preference { place_of_address: preference.place_of_address, ..other } == preference
        })
        .filter(|&(_, index)| !best.is_one_of(&ON_SOCKETS) || offers[index].fabric == best.fabric)
        .map(|(other, index)| (other.place_of_address, index))
        .filter(|&(_, index)| {
            offers[index].address.map(|a| a.is_ipv4()) == best.address.map(|a| a.is_ipv4())
        })
        .collect();
    let nic_of = |index: usize| offers[index].pci.as_ref().unwrap_or(&offers[index].domain);
    nics.sort_by_key(|&(place, index)| (nic_of(index), place, index));
    nics.dedup_by_key(|&mut (_, index)| nic_of(index));
    let nearness = |offer: &Offer| topology.nearness(&offer.domain, offer.pci.as_deref());
    let nics = nics.into_iter().map(|(_, index)| (nearness(&offers[index]), index));
    let mut nics: Vec<_> = nics.collect();
    let (count, nearest) = (nics.len(), nics.iter().map(|&(nearness, _)| nearness).max());
    nics.retain(|&(nearness, _)| Some(nearness) == nearest);

    let (nearness, index) = nics[needs.local_rank % nics.len()];
    let turn = format!("local rank {}'s turn among", needs.local_rank);
    let why_nic = match nearness {
        _ if count == 1 && best.is_one_of(&ON_SOCKETS) => "the job's preferred address".to_owned(),
        _ if count == 1 => "the provider's only NIC".to_owned(),
        Nearness::Unknown => format!("{turn} {count} NICs, whose places are unknown"),
        _ => format!("{turn} the {} of {count} NICs nearest to its CPUs", nics.len()),
    };
    let why_provider = match (needs.providers.includes(), needs.remote) {
        (true, _) => "the first in RONDEL_FABRIC_PROVIDERS that fits",
        (false, false) if !preference.leaves_host_needlessly => {
            "the first of libfabric's that fits and stays inside the host"
        }
        (false, _) => "the first of libfabric's that fits",
    };
    Ok(Choice { index, offer: offers[index].clone(), why_provider, why_nic, passed_over })
}

fn nothing_fits(needs: &Needs, passed_over: &[(String, &str)]) -> ConnectError {
    let list = match needs.providers.admits_all() {
        true => String::new(),
        false => format!(" with RONDEL_FABRIC_PROVIDERS={}", needs.providers),
    };
    let found: Vec<_> = passed_over.iter().map(|(name, why)| format!("{name}: {why}")).collect();
    let found = if found.is_empty() { "it offers none".to_owned() } else { found.join(", ") };
    ConnectError::Unavailable(format!(
        "no libfabric provider fits{list} ({found}). Change RONDEL_FABRIC_PROVIDERS, unset \
         FI_PROVIDER if it is set, or set RONDEL_TRANSPORT=shm,tcp"
    ))
}
