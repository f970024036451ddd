//! The CPU quotas of this process's cgroups, of version 1 or 2.
//!
//! `available_parallelism` knows them too, but not which ranks share one, and mixes them with the
//! cores that a rank is bound to.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Keeps a card short. Real hierarchies have two or three.
const MOST_QUOTAS: usize = 8;

/// The CPU time that the processes in a cgroup have between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quota {
    /// The device and inode of the cgroup, whose path differs between containers.
    cgroup: (u64, u64),
    micros: u64,
    period_micros: u64,
}

impl Quota {
    /// Those of this process's cgroup and of the cgroups around it, as far as they can be seen.
    pub fn of_this_process() -> Vec<Self> {
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        Self::find(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
    }

    fn find(cgroups: &str, mounts: &str) -> Vec<Self> {
        let mut quotas = Vec::new();
        for (mount, path) in mounts.lines().filter_map(|mount| locate(mount, cgroups)) {
            quotas.extend(path.ancestors().filter_map(|path| Self::read(&mount.join(path))));
        }
        quotas.truncate(MOST_QUOTAS);
        quotas
    }

    fn read(folder: &Path) -> Option<Self> {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        let version_1 = || Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?);
        let text = read("cpu.max").or_else(version_1)?;
        // With no quota, the first word is `max` or `-1`.
        let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
        let (micros, period_micros) = (numbers.next()??, numbers.next()??);
        let cgroup = fs::metadata(folder).map(|it| (it.dev(), it.ino())).ok()?;
        Some(Self { cgroup, micros, period_micros })
    }

    /// Above 1 if `ranks` ranks that never sleep would use it up.
    pub fn ranks_per_cpu(self, ranks: usize) -> usize {
        self.period_micros.saturating_mul(ranks as u64).div_ceil(self.micros.max(1)) as usize
    }
}

/// If a line of `mountinfo` is a hierarchy that limits CPU time: where it is mounted, and the path
/// from there to this process's cgroup.
fn locate(mount: &str, cgroups: &str) -> Option<(PathBuf, PathBuf)> {
    let has_cpu = |controllers: &str| controllers.split(',').any(|it| it == "cpu");
    let (places, system) = mount.split_once(" - ")?;
    let is_version_1 = match Vec::from_iter(system.split(' '))[..] {
        ["cgroup2", ..] => false,
        ["cgroup", _, options] if has_cpu(options) => true,
        _ => return None,
    };
    let mut cgroups = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, own) = cgroups.find(|it| if is_version_1 { has_cpu(it.0) } else { it.0.is_empty() })?;
    let mut places = places.split(' ').skip(3).map(|it| it.replace("\\040", " "));
    let (root, mount) = (places.next()?, places.next()?);
    Some((mount.into(), Path::new(own).strip_prefix(root).ok()?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotas_are_found_in_a_cgroup_and_around_it_in_both_versions() {
        let top = std::env::temp_dir().join(format!("rondel-quotas-{:x}", fastrand::u64(..)));
        for (file, text) in [
            ("v2/pod/cpu.max", "250000 100000\n"),
            ("v2/pod/free/cpu.max", "max 100000\n"),
            ("v2/pod/free/own/cpu.max", "200000 50000\n"),
            ("v1/cpu.cfs_quota_us", "100000\n"),
            ("v1/cpu.cfs_period_us", "100000\n"),
            ("v1/free/cpu.cfs_quota_us", "-1\n"),
            ("v1/free/cpu.cfs_period_us", "100000\n"),
        ] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), text).unwrap();
        }
        let mounts = format!(
            "1 0 0:1 / {0}/v2 rw shared:1 - cgroup2 cgroup2 rw\n\
             2 0 0:2 /docker/a {0}/v1 rw - cgroup cgroup rw,cpu,cpuacct\n\
             3 0 0:3 / {0}/v1 rw - cgroup cgroup rw,cpuset\n",
            top.display()
        );
        let most_ranks = |cgroups| {
            let most = |quota: Quota| (1..).take_while(|&it| quota.ranks_per_cpu(it) == 1).count();
            Vec::from_iter(Quota::find(cgroups, &mounts).into_iter().map(most))
        };
        assert_eq!(most_ranks("0::/pod/free/own\n"), [4, 2]);
        assert_eq!(most_ranks("3:cpuset:/\n2:cpu,cpuacct:/docker/a/free\n0::/\n"), [1]);
        assert_eq!(most_ranks("2:cpu,cpuacct:/elsewhere\n0::/\n"), [0; 0]);
        fs::remove_dir_all(top).unwrap();
    }
}
