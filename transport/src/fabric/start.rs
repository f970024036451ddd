//! Opening an endpoint, and joining it to those of the other ranks.

use super::choice::{Choice, Needs, choose};
use super::endpoint::Endpoint;
use super::library::Info;
use super::manners::leaving_no_trace;
use super::siblings::Held;
use super::wire::{Entry, SMALL_MESSAGE_BYTES};
use super::{Fabric, Library, Topology};
use crate::ConnectError;
use crate::filter::Filter;
use crate::network::{Directory, Site};
use crate::tcp::Tcp;

impl Library {
    /// What a rank on this thread's CPUs would use.
    pub fn choose(&self, needs: &Needs) -> Result<Choice, ConnectError> {
        self.select(needs).map(|(choice, _)| choice)
    }

    fn select(&self, needs: &Needs) -> Result<(Choice, Info), ConnectError> {
        let (offers, mut infos) = self.offers(needs)?;
        let choice = choose(&offers, needs, &Topology::here())?;
        let info = infos.swap_remove(choice.index);
        Ok((choice, info))
    }
}

/// An endpoint that does not know its peers yet.
pub struct Listening {
    site: Site,
    provider: String,
    endpoint: Held,
    address: Vec<u8>,
    lifeline: Tcp,
}

impl Listening {
    /// Opens the best endpoint that `providers` and the addresses of `lifeline` allow.
    pub fn open(
        library: Library,
        site: Site,
        providers: &Filter,
        lifeline: Tcp,
    ) -> Result<Self, ConnectError> {
        let needs = Needs {
            local: site.has_local_peers || !site.spans_hosts,
            remote: site.spans_hosts,
            local_rank: site.local_rank,
            providers,
            addresses: &lifeline.own_addresses(),
        };
        let (Choice { offer, why_provider, why_nic, .. }, info) = library.select(&needs)?;
        tracing::info!(rank = site.rank, why_provider, why_nic, "libfabric uses {offer}");
        let failed = |cause| {
            ConnectError::Unavailable(format!(
                "rank {} cannot open libfabric's {offer}: {cause}. Leave it out with \
                 RONDEL_FABRIC_PROVIDERS, or set RONDEL_TRANSPORT=shm,tcp",
                site.rank
            ))
        };
        let endpoint = leaving_no_trace(|| Endpoint::open(info, &offer.provider, site.ranks));
        let endpoint = Held::new(endpoint.map_err(failed)?, &offer.provider);
        let address = endpoint.address().map_err(failed)?;
        Ok(Self { site, provider: offer.provider, endpoint, address, lifeline })
    }

    /// What this rank publishes.
    pub fn entry(&self) -> Vec<u8> {
        let entry = Entry {
            provider: &self.provider,
            dialect: self.endpoint.dialect(),
            address: &self.address,
            pid_namespace: self.endpoint.pid_namespace,
            message_bytes: self.endpoint.message_bytes,
        };
        postcard::to_stdvec(&entry).expect("an entry is plain data")
    }

    /// Takes in what all ranks have published, if their endpoints understand each other.
    pub fn into_network(self, directory: Directory) -> Result<Fabric, ConnectError> {
        let (own, dialect) = (&self.provider, self.endpoint.dialect());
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
        Ok(Fabric::new(self.site, self.endpoint, self.lifeline, directory))
    }
}
