//! Opening an endpoint, and joining it to those of the other ranks.

use std::net::IpAddr;

use super::choice::{Choice, Needs, Offer, choose};
use super::endpoint::{Endpoint, Recipe, Use};
use super::library::Info;
use super::remote::Remote;
use super::siblings::Held;
use super::wire::{Entry, SMALL_MESSAGE_BYTES};
use super::{Fabric, Library, Networks, Topology};
use crate::filter::Filter;
use crate::network::{Directory, Site};
use crate::tcp::{Tcp, interfaces};
use crate::{ConnectError, failed_to};

/// What the user's settings allow.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    /// `RONDEL_FABRIC_PROVIDERS`
    pub providers: Filter,
    /// `RONDEL_IFACE`
    pub interfaces: Filter,
    /// Whether only RDMA will do.
    pub only_rdma: bool,
}

/// What libfabric offers a rank that has yet to hear which networks its peers are on.
pub struct Survey {
    library: Library,
    site: Site,
    allowed: Allowed,
    addresses: Vec<IpAddr>,
    offers: Vec<Offer>,
    infos: Vec<Info>,
    networks: Networks,
}

fn needs<'a>(site: &Site, allowed: &'a Allowed, addresses: &'a [IpAddr]) -> Needs<'a> {
    Needs {
        local: site.has_local_peers || !site.spans_hosts,
        remote: site.spans_hosts,
        local_rank: site.local_rank,
        ranks: site.ranks,
        only_rdma: allowed.only_rdma,
        providers: &allowed.providers,
        addresses,
        rdma_addresses: None,
    }
}

impl Survey {
    /// That of a rank which may listen on sockets at these `addresses`, the best first.
    pub fn take(
        library: Library,
        site: Site,
        allowed: Allowed,
        addresses: Vec<IpAddr>,
    ) -> Result<Self, ConnectError> {
        let (offers, infos) = library.offers(&needs(&site, &allowed, &addresses))?;
        let networks = Networks::of(&offers, &interfaces::all()?, &allowed.interfaces);
        Ok(Self { library, site, allowed, addresses, offers, infos, networks })
    }

    /// What this rank publishes.
    pub fn entry(&self) -> Vec<u8> {
        self.networks.entry()
    }

    /// What a rank on this thread's CPUs takes, given what all have published.
    pub fn choose(&self, directory: &Directory) -> Result<Choice, ConnectError> {
        let rdma_addresses = self.networks.settle(directory);
        let needs = needs(&self.site, &self.allowed, &self.addresses);
        let needs = Needs { rdma_addresses: rdma_addresses.as_deref(), ..needs };
        choose(&self.offers, &needs, &Topology::here())
    }

    /// Opens that.
    pub fn open(mut self, directory: &Directory, lifeline: Tcp) -> Result<Listening, ConnectError> {
        let (Choice { index, offer, why_provider, why_nic, .. }, site) =
            (self.choose(directory)?, self.site);
        tracing::info!(rank = site.rank, why_provider, why_nic, "libfabric uses {offer}");
        let failed = |cause| {
            ConnectError::Unavailable(format!(
                "rank {} cannot open libfabric's {offer}: {cause}. Leave it out with \
                 RONDEL_FABRIC_PROVIDERS, or set RONDEL_TRANSPORT=shm,tcp",
                site.rank
            ))
        };
        let recipe_of = |info| Recipe { info, provider: offer.provider.clone() };
        let recipe = recipe_of(self.infos.swap_remove(index));
        let endpoint = Endpoint::open(&recipe, &site, Use::Messages).map_err(failed)?;
        let endpoint = Held::new(endpoint, &offer.provider);
        let address = endpoint.address().map_err(failed)?;
        let for_reads =
            || self.library.for_reads(&offer, &needs(&site, &self.allowed, &self.addresses));
        let for_reads = recipe.quirks().can_lend().then(for_reads).flatten();
        let remote = for_reads.map(|info| Remote::new(site, recipe_of(info))).transpose();
        let remote = remote.map_err(failed_to("create a poll"))?;
        Ok(Listening { site, recipe, endpoint, address, remote, lifeline })
    }
}

/// An endpoint that does not know its peers yet.
pub struct Listening {
    site: Site,
    recipe: Recipe,
    endpoint: Held,
    address: Vec<u8>,
    remote: Option<Remote>,
    lifeline: Tcp,
}

impl Listening {
    /// With its layers, as in `verbs;ofi_rxm`.
    pub fn provider(&self) -> &str {
        &self.recipe.provider
    }

    /// Whether every two ranks must exchange a frame at the start, while all are sure to answer.
    pub fn must_meet_all(&self) -> bool {
        self.recipe.quirks().connects_by_blocking()
    }

    /// What this rank publishes.
    pub fn entry(&self) -> Vec<u8> {
        let entry = Entry {
            provider: self.provider(),
            dialect: self.endpoint.dialect(),
            address: &self.address,
            pid_namespace: self.endpoint.pid_namespace,
            message_bytes: self.endpoint.message_bytes,
            has_loans: self.remote.is_some(),
        };
        postcard::to_stdvec(&entry).expect("an entry is plain data")
    }

    /// Takes in what all ranks have published, if their endpoints understand each other.
    pub fn into_network(self, directory: Directory) -> Result<Fabric, ConnectError> {
        let (own, dialect) = (self.provider(), self.endpoint.dialect());
        let check = |(rank, bytes)| {
            let unlike = |what: String| {
                ConnectError::Disagreement(format!(
                    "rank {} uses libfabric's {own}, but rank {rank} {what}. Give all ranks one \
                     version of libfabric, and the same RONDEL_FABRIC_PROVIDERS and RONDEL_IFACE",
                    self.site.rank
                ))
            };
            match postcard::from_bytes::<Entry>(bytes) {
                Ok(entry) if entry.provider != own => {
                    Err(unlike(format!("uses {}", entry.provider)))
                }
                Ok(entry) if entry.dialect != dialect => {
                    Err(unlike("has another protocol or address family".into()))
                }
                // The provider would take another process for that rank, and write to its memory.
                Ok(entry) if entry.pid_namespace != self.endpoint.pid_namespace => {
                    Err(ConnectError::Unavailable(format!(
                        "libfabric's {own} cannot reach rank {rank}, which is in another pid \
                         namespace. Leave it out with RONDEL_FABRIC_PROVIDERS, or set \
                         RONDEL_TRANSPORT=shm,tcp"
                    )))
                }
                Ok(entry) if entry.message_bytes >= SMALL_MESSAGE_BYTES => Ok(()),
                _ => Err(unlike("has published no endpoint".into())),
            }
        };
        directory.entries().enumerate().try_for_each(check)?;
        Ok(Fabric::new(self.site, self.endpoint, self.remote, self.lifeline, directory))
    }
}
