//! Large machines, each described beside what must be read from its sysfs.
#![cfg(not(loom))]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rondel_transport::topology::{Locality, Topology};

/// Two sockets. Cores are counted socket by socket, and each group is a run of them.
#[derive(Clone, Copy)]
struct Machine {
    socket_ids: [i32; 2],
    cores_per_socket: usize,
    /// Every core's first thread is numbered before any core's second.
    threads: usize,
    /// Whether CPU numbers alternate between the sockets.
    alternating: bool,
    cores_per_node: usize,
    nodes_without_cpus: usize,
    /// Its cores and KiB.
    l3: Option<(usize, usize)>,
    cores_per_cluster: usize,
    offline: &'static [usize],
}

const EPYC_9654: Machine = Machine {
    socket_ids: [0, 1],
    cores_per_socket: 96,
    threads: 2,
    alternating: false,
    cores_per_node: 96,
    nodes_without_cpus: 0,
    l3: Some((8, 32 << 10)),
    cores_per_cluster: 1,
    offline: &[],
};

const XEON_8480: Machine =
    Machine { cores_per_socket: 56, cores_per_node: 56, l3: Some((56, 105 << 10)), ..EPYC_9654 };

/// CPUs 0-7 and 16-23 are on the first socket, in two cache groups.
const SMALL: Machine =
    Machine { cores_per_socket: 8, cores_per_node: 8, l3: Some((4, 16 << 10)), ..EPYC_9654 };

#[test]
fn an_epyc_has_twelve_cache_groups_in_each_socket() {
    let sysfs = EPYC_9654.write();
    sysfs.shows([
        "2, each with 96 cores of 2 threads",
        "2, each with 96 cores",
        "24, each with 8 cores and 32 MiB",
    ]);
    assert_eq!(sysfs.locality([107, 299]), at(1, 1, 104));
    assert_eq!(sysfs.locality([299]), at(1, 1, 104));
    assert_eq!(sysfs.locality((8..16).chain(200..208)), at(0, 0, 8));
    assert_eq!(sysfs.locality([7, 8]), at(0, 0, None));
    assert_eq!(sysfs.locality((96..192).chain(288..384)), at(1, 1, None));
    assert_eq!(sysfs.locality(0..384), UNKNOWN);
}

#[test]
fn an_epyc_in_nps4_has_three_cache_groups_in_each_numa_node() {
    let sysfs = Machine { cores_per_node: 24, ..EPYC_9654 }.write();
    sysfs.shows([
        "2, each with 96 cores of 2 threads",
        "8, each with 24 cores",
        "24, each with 8 cores and 32 MiB",
    ]);
    assert_eq!(sysfs.locality([191, 383]), at(1, 7, 184));
    assert_eq!(sysfs.locality(24..32), at(0, 1, 24));
    assert_eq!(sysfs.locality(24..48), at(0, 1, None));
    assert_eq!(sysfs.locality(0..96), at(0, None, None));
    assert_eq!(sysfs.locality(0..384), UNKNOWN);
}

#[test]
fn an_epyc_9965_with_768_cpus_takes_three_lines() {
    let l3 = Some((16, 32 << 10));
    let sysfs = Machine { cores_per_socket: 192, cores_per_node: 192, l3, ..EPYC_9654 }.write();
    sysfs.shows([
        "2, each with 192 cores of 2 threads",
        "2, each with 192 cores",
        "24, each with 16 cores and 32 MiB",
    ]);
    assert_eq!(sysfs.locality([383, 767]), at(1, 1, 368));
    assert_eq!(sysfs.locality(0..768), UNKNOWN);
}

#[test]
fn a_xeon_in_snc4_has_four_numa_nodes_in_each_cache_group() {
    let sysfs = Machine { cores_per_node: 14, ..XEON_8480 }.write();
    sysfs.shows([
        "2, each with 56 cores of 2 threads",
        "8, each with 14 cores",
        "2, each with 56 cores and 105 MiB",
    ]);
    assert_eq!(sysfs.locality([70, 182]), at(1, 5, 56));
    assert_eq!(sysfs.locality(14..28), at(0, 1, 0));
    assert_eq!(sysfs.locality((56..112).chain(168..224)), at(1, None, 56));
    assert_eq!(sysfs.locality(0..224), UNKNOWN);
}

#[test]
fn cores_are_ordered_by_socket_on_a_xeon_whose_numbers_alternate() {
    let sysfs = Machine { alternating: true, ..XEON_8480 }.write();
    sysfs.shows([
        "2, each with 56 cores of 2 threads",
        "2, each with 56 cores",
        "2, each with 56 cores and 105 MiB",
    ]);
    assert_eq!(sysfs.locality([7, 119]), at(1, 1, 1));
    assert_eq!(sysfs.locality((0..224).step_by(2)), at(0, 0, 0));
    assert_eq!(sysfs.locality([0, 1]), UNKNOWN);
    assert_eq!(sysfs.cores([0, 1, 2, 3, 112, 115]), [&[0, 112][..], &[2], &[1], &[3, 115]]);
}

#[test]
fn an_altra_has_no_cache_groups_whatever_its_clusters() {
    let altra = Machine { cores_per_socket: 80, threads: 1, cores_per_node: 80, ..EPYC_9654 };
    let sysfs = Machine { l3: None, cores_per_cluster: 2, ..altra }.write();
    sysfs.shows(["2, each with 80 cores of 1 thread", "2, each with 80 cores", "none shown"]);
    assert_eq!(sysfs.locality([81]), at(1, 1, None));
    assert_eq!(sysfs.locality(0..80), at(0, 0, None));
    assert_eq!(sysfs.locality(0..160), UNKNOWN);
}

#[test]
fn the_numa_nodes_of_a_grace_hopper_that_have_no_cpus_are_not_counted() {
    let grace = Machine { cores_per_socket: 72, threads: 1, cores_per_node: 72, ..EPYC_9654 };
    let sysfs = Machine { l3: Some((72, 114 << 10)), nodes_without_cpus: 16, ..grace }.write();
    sysfs.shows([
        "2, each with 72 cores of 1 thread",
        "2, each with 72 cores",
        "2, each with 72 cores and 114 MiB",
    ]);
    assert_eq!(sysfs.locality([143]), at(1, 1, 72));
    assert_eq!(sysfs.locality(0..72), at(0, 0, 0));
    assert_eq!(sysfs.locality(0..144), UNKNOWN);
}

#[test]
fn a_kunpeng_920_keeps_the_socket_numbers_of_its_firmware() {
    let kunpeng = Machine { cores_per_socket: 64, threads: 1, cores_per_node: 32, ..EPYC_9654 };
    let l3 = Some((32, 32 << 10));
    let sysfs = Machine { socket_ids: [36, 8442], l3, cores_per_cluster: 4, ..kunpeng }.write();
    sysfs.shows([
        "2, each with 64 cores of 1 thread",
        "4, each with 32 cores",
        "4, each with 32 cores and 32 MiB",
    ]);
    assert_eq!(sysfs.locality([100]), at(8442, 3, 96));
    assert_eq!(sysfs.locality(32..64), at(36, 1, 32));
    assert_eq!(sysfs.locality(0..64), at(36, None, None));
    assert_eq!(sysfs.locality(0..128), UNKNOWN);
}

#[test]
fn a_cache_that_only_the_threads_of_a_core_share_is_no_group() {
    assert_eq!(Machine { l3: None, ..SMALL }.write().locality([0, 16]), at(0, 0, None));
}

#[test]
fn a_cache_of_instructions_is_passed_over() {
    let sysfs = SMALL.write();
    sysfs.put("cpu/cpu5/cache/index4/type", "Instruction");
    sysfs.put("cpu/cpu5/cache/index4/shared_cpu_list", "0-7");
    assert_eq!(sysfs.locality([5]), at(0, 0, 4));
}

#[test]
fn cores_are_ordered_by_numa_node_and_then_by_cache_group() {
    let sysfs = SMALL.write();
    for (cpu, cache) in [(0, "0,2,9"), (1, "1,8"), (2, "0,2,9"), (8, "1,8"), (9, "0,2,9")] {
        sysfs.put(&format!("cpu/cpu{cpu}/cache/index3/shared_cpu_list"), cache);
        sysfs.put(&format!("cpu/cpu{cpu}/topology/package_cpus_list"), "0-31");
    }
    assert_eq!(sysfs.cores([0, 1, 2, 8, 9]), [[0], [2], [1], [9], [8]]);
}

#[test]
fn only_the_cpus_asked_about_are_counted() {
    let sysfs = SMALL.write();
    sysfs.put("cpu/cpu4/cache/index3/size", "36608K");
    let expected = summary([
        "1, with 4 cores of 1 to 2 threads",
        "1, with 4 cores",
        "2, each with 1 to 3 cores and 16 to 35.75 MiB",
    ]);
    assert_eq!(Topology::read(&sysfs.root, [1, 2, 3, 4, 20]).to_string(), expected);
    assert_eq!(sysfs.locality([]), UNKNOWN);
    assert!(sysfs.cores([]).is_empty());
}

#[test]
fn a_locality_needs_only_the_files_of_the_first_cpu() {
    let sysfs = SMALL.write();
    (0..32).filter(|&cpu| cpu != 5).for_each(|cpu| sysfs.hide(&format!("cpu/cpu{cpu}")));
    sysfs.hide("node/node1");
    assert_eq!(sysfs.locality([5, 4, 23]), at(0, 0, 4));
}

#[test]
fn the_lists_of_an_older_kernel_serve_as_well() {
    let sysfs = SMALL.write();
    let file = |name| sysfs.root.join("cpu/cpu5/topology").join(name);
    fs::rename(file("core_cpus_list"), file("thread_siblings_list")).unwrap();
    fs::rename(file("package_cpus_list"), file("core_siblings_list")).unwrap();
    assert_eq!(sysfs.locality([5, 21]), at(0, 0, 4));
    assert_eq!(sysfs.cores([5, 21]), [[5, 21]]);
}

#[test]
fn what_is_hidden_is_unknown() {
    let sysfs = SMALL.write();
    sysfs.hide("node");
    assert_eq!(sysfs.locality([0]), at(0, None, 0));
    sysfs.hide("cpu/cpu0/cache");
    assert_eq!(sysfs.locality([0]), at(0, None, None));
    sysfs.hide("cpu");
    sysfs.shows(["none shown"; 3]);
    assert_eq!(sysfs.locality([0]), UNKNOWN);
    assert_eq!(sysfs.cores([16, 0]), [[0], [16]]);
}

#[test]
fn a_socket_numbered_minus_one_is_unknown() {
    let sysfs = Machine { socket_ids: [-1, -1], ..SMALL }.write();
    sysfs.shows(["none shown", "2, each with 8 cores", "4, each with 4 cores and 16 MiB"]);
    assert_eq!(sysfs.locality([9]), at(None, 1, 8));
}

#[test]
fn a_garbled_file_costs_only_what_it_tells() {
    let sysfs = SMALL.write();
    for (file, expected) in [
        ("cpu/cpu0/topology/physical_package_id", at(None, 0, 0)),
        ("cpu/cpu0/topology/package_cpus_list", at(None, 0, 0)),
        ("cpu/cpu0/topology/core_cpus_list", at(0, 0, None)),
        ("node/node0/cpulist", at(0, None, 0)),
        ("cpu/cpu0/cache/index3/type", at(0, 0, None)),
        ("cpu/cpu0/cache/index3/shared_cpu_list", at(0, 0, None)),
        ("cpu/cpu0/cache/index3/size", at(0, 0, 0)),
    ] {
        let path = sysfs.root.join(file);
        let intact = fs::read(&path).unwrap();
        for text in [&b""[..], b"\xff", b"0-", b"0-3,x", b"0-3,9-8", b"1-3", b"0-99999999999"] {
            fs::write(&path, text).unwrap();
            assert_eq!(sysfs.locality([0]), expected, "{file}: {}", text.escape_ascii());
            assert_eq!(sysfs.cores(0..32).concat().len(), 32);
        }
        fs::write(&path, intact).unwrap();
    }
}

#[test]
fn offline_cpus_lie_nowhere() {
    let sysfs = Machine { offline: &[4, 20, 21], ..SMALL }.write();
    sysfs.shows([
        "2, each with 7 to 8 cores of 1 to 2 threads",
        "2, each with 7 to 8 cores",
        "4, each with 3 to 4 cores and 16 MiB",
    ]);
    assert_eq!(sysfs.locality([6, 22]), at(0, 0, 5));
    assert_eq!(sysfs.locality([4]), UNKNOWN);
    assert_eq!(sysfs.locality([5, 21]), UNKNOWN);
    let shown = Topology::read(&sysfs.root, 4..8).to_string();
    assert!(shown.ends_with("1, with 3 cores and 16 MiB; unknown for 1 core\n"), "{shown}");
}

#[test]
fn this_thread_lies_where_all_its_cores_do() {
    let (here, topology) = (Locality::of_this_thread(), Topology::allowed());
    assert!(!topology.cores().is_empty());
    for core in topology.cores() {
        let Locality { socket, numa, cache } = core.locality;
        assert_eq!(
            at(here.socket.or(socket), here.numa.or(numa), here.cache.or(cache)),
            core.locality
        );
    }
}

const UNKNOWN: Locality = Locality { socket: None, numa: None, cache: None };

fn at(
    socket: impl Into<Option<u32>>,
    numa: impl Into<Option<u32>>,
    cache: impl Into<Option<u32>>,
) -> Locality {
    Locality { socket: socket.into(), numa: numa.into(), cache: cache.into() }
}

fn summary([sockets, nodes, caches]: [&str; 3]) -> String {
    format!("sockets       {sockets}\nNUMA nodes    {nodes}\ncache groups  {caches}\n")
}

impl Machine {
    fn core_of(&self, cpu: usize) -> usize {
        let place = cpu % (2 * self.cores_per_socket);
        if self.alternating { place % 2 * self.cores_per_socket + place / 2 } else { place }
    }

    fn write(&self) -> Sysfs {
        let cpus = 0..2 * self.cores_per_socket * self.threads;
        let online: Vec<_> = cpus.clone().filter(|cpu| !self.offline.contains(cpu)).collect();
        let name = format!("topology-{:x}", fastrand::u64(..));
        let sysfs = Sysfs { root: PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name), online };
        let members = |cores: usize, group: usize| {
            list(sysfs.online.iter().copied().filter(|&cpu| self.core_of(cpu) / cores == group))
        };
        for node in 0..2 * self.cores_per_socket / self.cores_per_node + self.nodes_without_cpus {
            sysfs.put(&format!("node/node{node}/cpulist"), &members(self.cores_per_node, node));
        }
        let private =
            [("Data", 1, (1, 32)), ("Instruction", 1, (1, 32)), ("Unified", 2, (1, 1024))];
        let caches = private.into_iter().chain(self.l3.map(|l3| ("Unified", 3, l3)));
        for cpu in cpus {
            let core = self.core_of(cpu);
            let put = |file: &str, text: &str| sysfs.put(&format!("cpu/cpu{cpu}/{file}"), text);
            let siblings = |cores| members(cores, core / cores);
            let offline = self.offline.contains(&cpu);
            put("online", if offline { "0" } else { "1" });
            let node = format!("node{}", core / self.cores_per_node);
            let link = sysfs.root.join(format!("cpu/cpu{cpu}/{node}"));
            symlink(format!("../../node/{node}"), link).unwrap();
            if offline {
                continue;
            }
            let socket = self.socket_ids[core / self.cores_per_socket];
            put("topology/physical_package_id", &socket.to_string());
            put("topology/package_cpus_list", &siblings(self.cores_per_socket));
            put("topology/cluster_cpus_list", &siblings(self.cores_per_cluster));
            put("topology/core_cpus_list", &siblings(1));
            for (index, (kind, level, (cores, kib))) in caches.clone().enumerate() {
                put(&format!("cache/index{index}/type"), kind);
                put(&format!("cache/index{index}/level"), &level.to_string());
                put(&format!("cache/index{index}/size"), &format!("{kib}K"));
                put(&format!("cache/index{index}/shared_cpu_list"), &siblings(cores));
            }
        }
        sysfs
    }
}

/// As the kernel writes it: `0-23,48`.
fn list(cpus: impl Iterator<Item = usize>) -> String {
    let cpus: Vec<_> = cpus.collect();
    let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// A folder that stands for `/sys/devices/system`.
struct Sysfs {
    root: PathBuf,
    online: Vec<usize>,
}

impl Sysfs {
    fn put(&self, file: &str, text: &str) {
        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn hide(&self, folder: &str) {
        fs::remove_dir_all(self.root.join(folder)).unwrap();
    }

    fn locality(&self, cpus: impl IntoIterator<Item = usize>) -> Locality {
        Locality::of(&self.root, cpus)
    }

    fn cores(&self, cpus: impl IntoIterator<Item = usize>) -> Vec<Vec<usize>> {
        Topology::read(&self.root, cpus).cores().iter().map(|core| core.cpus.clone()).collect()
    }

    /// Checks the summary, and that a rank on any core finds itself where the launcher put it.
    #[track_caller]
    fn shows(&self, lines: [&str; 3]) {
        let topology = Topology::read(&self.root, self.online.iter().copied());
        assert_eq!(topology.to_string(), summary(lines));
        for core in topology.cores() {
            assert_eq!(self.locality(core.cpus.iter().copied()), core.locality);
        }
    }
}

impl Drop for Sysfs {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}
