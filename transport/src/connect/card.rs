//! What ranks tell each other first: what they are, where they run, and what they must agree on.

use std::hash::{BuildHasher, BuildHasherDefault, Hash};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::Options;
use super::quota::Quota;
use crate::network::{Directory, Secret};
use crate::process::outer_user;
use crate::topology::Locality;
use crate::{ConnectError, WIRE_VERSION, failed_to};

/// Longer settings are compared by their digest.
const MOST_SETTING_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Card {
    /// Equal for ranks under one kernel, which share its cores.
    machine: u64,
    /// Equal for ranks that share a network namespace too, and so their loopback.
    pub host: u64,
    /// The host, or what `RONDEL_NODE` says.
    pub node: u64,
    /// Equal for ranks that can share memory: on one host and node, and of one user.
    pub memory: u64,
    pub locality: Locality,
    /// One of its host's RDMA devices.
    pub rdma: Option<String>,
    cores: Vec<u64>,
    quotas: Vec<Quota>,
    settings: Vec<String>,
    /// That of rank 0 becomes the job's.
    pub secret: Secret,
    name: u64,
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<SipHasher13>::default().hash_one(value)
}

/// It comes first and as text, so that any version on any machine can read it.
fn make() -> String {
    let order = if cfg!(target_endian = "little") { "little" } else { "big" };
    let (processor, bits) = (std::env::consts::ARCH, usize::BITS);
    format!("wire version {WIRE_VERSION} on {processor} ({bits}-bit, {order}-endian)")
}

impl Card {
    pub fn new(options: &Options) -> Result<Self, ConnectError> {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        let machine = digest(boot.map_err(failed_to("read the kernel's boot id"))?);
        let namespace = std::fs::read_link("/proc/thread-self/ns/net");
        let host = digest((machine, namespace.map_err(failed_to("read the network namespace"))?));
        let node = if options.node.is_empty() { host } else { digest(&options.node) };
        let allowed = sched_getaffinity(None).map_err(failed_to("read the allowed cores"))?;
        let mut cores = Vec::new();
        for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)) {
            cores.resize(core / 64 + 1, 0);
            cores[core / 64] |= 1 << (core % 64);
        }
        let mut random = [0; 24];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(failed_to("draw a secret"))?;
        let brief = |(_, text): &(_, String)| match text.len() {
            0..=MOST_SETTING_BYTES => format!("{text:?}"),
            _ => format!("a value with digest {:x}", digest(text)),
        };
        Ok(Self {
            machine,
            host,
            node,
            memory: digest((host, node, outer_user())),
            locality: Locality::of_this_thread(),
            rdma: super::rdma::device_under("/".as_ref()),
            cores,
            quotas: Quota::of_this_process(),
            settings: options.common.iter().map(brief).collect(),
            secret: bytemuck::pod_read_unaligned(&random[..16]),
            name: bytemuck::pod_read_unaligned(&random[16..]),
        })
    }

    /// The name of the socket at which this rank gets its shared memory.
    pub fn door(&self) -> String {
        format!("{:016x}", self.name)
    }

    pub fn entry(&self) -> Vec<u8> {
        postcard::to_stdvec(&(make(), self)).expect("a card can be encoded")
    }

    /// Every rank's card, if all are alike in make and settings. All ranks come to the same verdict.
    pub fn read_all(directory: &Directory, options: &Options) -> Result<Vec<Self>, ConnectError> {
        let parts = directory.entries().map(postcard::take_from_bytes::<&str>);
        let parts: Vec<_> =
            parts.map(|it| it.unwrap_or(("an unknown wire version", &[]))).collect();
        if let Some(rank) = parts.iter().position(|it| it.0 != parts[0].0) {
            return Err(ConnectError::Disagreement(format!(
                "unlike ranks cannot be mixed: rank 0 has {}, but rank {rank} has {}",
                parts[0].0, parts[rank].0
            )));
        }
        let cards = parts.iter().map(|it| postcard::from_bytes::<Self>(it.1));
        let cards = cards.collect::<Result<Vec<_>, _>>().map_err(|cause| {
            ConnectError::Launcher(format!("the launcher garbled a rank's card: {cause}"))
        })?;
        for (rank, card) in cards.iter().enumerate() {
            let mut all = options.common.iter().zip(cards[0].settings.iter().zip(&card.settings));
            if let Some(((name, _), (first, other))) = all.find(|(_, it)| it.0 != it.1) {
                return Err(ConnectError::Disagreement(format!(
                    "{name} differs between ranks: rank 0 has {first}, but rank {rank} has {other}"
                )));
            }
        }
        Ok(cards)
    }

    /// How many ranks on this card's machine take turns on each core that they may run on or, if that is
    /// more, on each CPU of a cgroup's quota. All of them come to the same number.
    pub fn ranks_per_core(&self, all: &[Self]) -> u32 {
        let here = || all.iter().filter(|it| it.machine == self.machine);
        let word = |at: usize| here().filter_map(|it| it.cores.get(at)).fold(0, |a, b| a | b);
        let cores: usize = (0..CpuSet::MAX_CPU / 64).map(|at| word(at).count_ones() as usize).sum();
        let mut sharing = FxHashMap::<Quota, usize>::default();
        here().flat_map(|it| &it.quotas).for_each(|&quota| *sharing.entry(quota).or_default() += 1);
        let in_cgroups = sharing.into_iter().map(|(quota, ranks)| quota.ranks_per_cpu(ranks));
        in_cgroups.fold(here().count().div_ceil(cores.max(1)), usize::max) as u32
    }
}

/// A rank that cannot share memory with rank 0.
pub fn stranger(all: &[Card]) -> Option<usize> {
    all.iter().position(|it| it.memory != all[0].memory)
}

/// Whether some two ranks can share memory.
pub fn any_share_memory(all: &[Card]) -> bool {
    let mut seen = FxHashSet::default();
    all.iter().any(|card| !seen.insert(card.memory))
}

/// The node of each rank, numbered by first appearance.
pub fn number_nodes(all: &[Card]) -> impl Iterator<Item = u32> {
    let mut numbers = FxHashMap::default();
    all.iter().map(move |card| {
        let next = numbers.len() as u32;
        *numbers.entry(card.node).or_insert(next)
    })
}
