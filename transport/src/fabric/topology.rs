//! Which NICs are near a rank's CPUs, as sysfs tells it.

use std::fs;
use std::path::PathBuf;

use crate::topology::parse_list;

/// A machine, and where on it a rank may run.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Where sysfs is mounted.
    pub sysfs: PathBuf,
    /// The rank's CPUs.
    pub cpus: Vec<usize>,
}

/// Among NICs of one kind, the greatest is the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nearness {
    Unknown,
    /// On another NUMA node, which is this much nearer than the farthest can be.
    Elsewhere(u8),
    /// Attached to some of the rank's CPUs.
    Local,
}

impl Topology {
    /// This machine, and the calling thread's CPUs.
    pub fn here() -> Self {
        use rustix::thread::{CpuSet, sched_getaffinity};
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        Self { sysfs: "/sys".into(), cpus }
    }

    pub(super) fn nearness(&self, nic: &str, pci: Option<&str>) -> Nearness {
        let device = match pci {
            Some(address) => format!("bus/pci/devices/{address}"),
            None => format!("class/net/{nic}/device"),
        };
        if self.runs_on(&format!("{device}/local_cpulist")) {
            return Nearness::Local;
        }
        let distance = self.distance(&device);
        distance.map_or(Nearness::Unknown, |distance| Nearness::Elsewhere(u8::MAX - distance))
    }

    /// From the NUMA node of `device` to the nearest on which the rank runs.
    fn distance(&self, device: &str) -> Option<u8> {
        let home: usize = self.read(&format!("{device}/numa_node"))?.parse().ok()?;
        let nodes = parse_list(&self.read("devices/system/node/online")?)?;
        let distances = self.read(&format!("devices/system/node/node{home}/distance"))?;
        (nodes.into_iter().zip(distances.split_whitespace()))
            .filter(|(node, _)| self.runs_on(&format!("devices/system/node/node{node}/cpulist")))
            .filter_map(|(_, distance)| distance.parse().ok())
            .min()
    }

    fn runs_on(&self, list: &str) -> bool {
        let listed = self.read(list).and_then(|list| parse_list(&list));
        listed.is_some_and(|listed| self.cpus.iter().any(|cpu| listed.contains(cpu)))
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.sysfs.join(file)).ok()?.trim().to_owned())
    }
}
