//! Where CPUs lie, as Linux's sysfs tells it: their cores, cache groups, NUMA nodes and sockets.
//!
//! A cache group is the cores that share a last-level cache. Where sysfs shows only caches that
//! are private to a core, as on Ampere Altra, there are none. The kernel's clusters do not stand
//! in for them: what the cores of a cluster share depends on the platform.
//!
//! Nothing here fails. Containers hide these files, so what is missing or garbled is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

const SYSTEM: &str = "/sys/devices/system";

/// Where a rank lies. A field is known only if all the rank's CPUs agree on it.
///
/// The fields need not nest: a cache group may span several NUMA nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Locality {
    /// The platform's number for the socket. These need not be consecutive.
    pub socket: Option<u32>,
    /// The kernel's number for the NUMA node.
    pub numa: Option<u32>,
    /// The lowest CPU of the cache group.
    pub cache: Option<u32>,
}

impl Locality {
    /// Where the calling thread may run.
    pub fn of_this_thread() -> Self {
        Self::of(Path::new(SYSTEM), allowed_cpus())
    }

    /// Where `cpus` lie. `system` stands for `/sys/devices/system`.
    ///
    /// Every rank asks at start-up, so this reads only about the first CPU.
    pub fn of(system: &Path, cpus: impl IntoIterator<Item = usize>) -> Self {
        let cpus: Vec<_> = cpus.into_iter().collect();
        let Some(&number) = cpus.first() else { return Self::default() };
        let first = Cpu { system, number };
        let if_shared = |group: Option<Group>| {
            group.filter(|group| cpus.iter().all(|cpu| group.cpus.contains(cpu))).map(|it| it.id)
        };
        Self {
            socket: if_shared(first.socket()),
            numa: if_shared(first.numa_node()),
            cache: if_shared(first.cache_group()),
        }
    }
}

/// One physical core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Core {
    /// Where it lies.
    pub locality: Locality,
    /// Those of its hardware threads that were asked about, in ascending order.
    pub cpus: Vec<usize>,
}

/// The cores behind a set of CPUs. It displays as the lines that `rondel info` prints.
#[derive(Clone, Debug)]
pub struct Topology {
    cores: Vec<Core>,
    /// By cache group, where sysfs gives a size.
    cache_kib: BTreeMap<u32, u32>,
}

impl Topology {
    /// Of the CPUs that the calling thread, and so any process that it starts, may use.
    pub fn allowed() -> Self {
        Self::read(Path::new(SYSTEM), allowed_cpus())
    }

    /// Of `cpus`. `system` stands for `/sys/devices/system`.
    pub fn read(system: &Path, cpus: impl IntoIterator<Item = usize>) -> Self {
        let cpus: BTreeSet<_> = cpus.into_iter().collect();
        // One member's list names the others, which spares reading about each of them.
        let ids_by_cpu = |group_of: &dyn Fn(&Cpu) -> Option<Group>| {
            let mut ids = BTreeMap::new();
            for &number in &cpus {
                if !ids.contains_key(&number)
                    && let Some(Group { id, cpus }) = group_of(&Cpu { system, number })
                {
                    ids.extend(cpus.into_iter().map(|cpu| (cpu, id)));
                }
            }
            move |cpu| ids.get(&cpu).copied()
        };
        let socket_of = ids_by_cpu(&|cpu| cpu.socket());
        let numa_of = ids_by_cpu(&|cpu| cpu.numa_node());
        let cache_of = ids_by_cpu(&|cpu| cpu.cache_group());
        let core_of = ids_by_cpu(&|cpu| cpu.core());

        let mut cores = BTreeMap::new();
        let mut cache_kib = BTreeMap::new();
        for &cpu in &cpus {
            let (socket, numa, cache) = (socket_of(cpu), numa_of(cpu), cache_of(cpu));
            let lowest_thread = core_of(cpu).map_or(cpu, |id| id as usize);
            let core = Core { locality: Locality { socket, numa, cache }, cpus: Vec::new() };
            cores.entry((socket, numa, cache, lowest_thread)).or_insert(core).cpus.push(cpu);
            if let Some(id) = cache
                && !cache_kib.contains_key(&id)
            {
                cache_kib.extend(Cpu { system, number: cpu }.cache_kib().map(|kib| (id, kib)));
            }
        }
        Self { cores: cores.into_values().collect(), cache_kib }
    }

    /// Ordered by socket, NUMA node and cache group. A CPU of unknown core counts as a core.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// Such as "2, each with 96 cores", and then `detail`.
    fn describe(&self, id: fn(Locality) -> Option<u32>, detail: Option<String>) -> String {
        let mut cores_in = BTreeMap::<_, usize>::new();
        for core in &self.cores {
            *cores_in.entry(id(core.locality)).or_default() += 1;
        }
        let unknown = cores_in.remove(&None).and_then(|cores| amount([cores], "core"));
        let Some(cores) = amount(cores_in.values().copied(), "core") else {
            return "none shown".to_owned();
        };
        let each = if cores_in.len() > 1 { "each " } else { "" };
        let detail = detail.unwrap_or_default();
        let rest = unknown.map(|cores| format!("; unknown for {cores}")).unwrap_or_default();
        format!("{}, {each}with {cores}{detail}{rest}", cores_in.len())
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads = amount(self.cores.iter().map(|core| core.cpus.len()), "thread");
        let threads = threads.map(|threads| format!(" of {threads}"));
        let size = span(self.cache_kib.values().copied(), |kib| f64::from(kib) / 1024.0);
        let size = size.map(|mib| format!(" and {mib} MiB"));
        writeln!(f, "sockets       {}", self.describe(|it| it.socket, threads))?;
        writeln!(f, "NUMA nodes    {}", self.describe(|it| it.numa, None))?;
        writeln!(f, "cache groups  {}", self.describe(|it| it.cache, size))
    }
}

/// "1 core", "8 cores" or "4 to 8 cores".
fn amount(counts: impl IntoIterator<Item = usize>, noun: &str) -> Option<String> {
    let span = span(counts, |count| count)?;
    Some(format!("{span} {noun}{}", if span == "1" { "" } else { "s" }))
}

/// "8" or "4 to 8", so that a line is as short for many groups as for two.
fn span<T: Ord + Copy, U: fmt::Display>(
    values: impl IntoIterator<Item = T>,
    show: fn(T) -> U,
) -> Option<String> {
    let values = BTreeSet::from_iter(values);
    let (least, most) = (show(*values.first()?), show(*values.last()?));
    Some(if values.len() == 1 { least.to_string() } else { format!("{least} to {most}") })
}

/// The CPUs of one core, cache group, NUMA node or socket.
struct Group {
    id: u32,
    cpus: BTreeSet<usize>,
}

impl Group {
    fn named_by_lowest(cpus: BTreeSet<usize>) -> Option<Self> {
        Some(Self { id: (*cpus.first()?).try_into().ok()?, cpus })
    }
}

/// What sysfs says about one CPU.
struct Cpu<'a> {
    system: &'a Path,
    number: usize,
}

impl Cpu<'_> {
    fn core(&self) -> Option<Group> {
        Group::named_by_lowest(self.siblings(["core_cpus_list", "thread_siblings_list"])?)
    }

    fn socket(&self) -> Option<Group> {
        // A platform without socket numbers gives -1.
        let id = read(&self.folder().join("topology/physical_package_id"))?.parse().ok()?;
        Some(Group { id, cpus: self.siblings(["package_cpus_list", "core_siblings_list"])? })
    }

    fn numa_node(&self) -> Option<Group> {
        let id = *numbered(&self.folder(), "node").first()?;
        Some(Group { id, cpus: self.list(&self.system.join(format!("node/node{id}/cpulist")))? })
    }

    fn cache_group(&self) -> Option<Group> {
        let cpus = self.list(&self.last_cache()?.join("shared_cpu_list"))?;
        if cpus.is_subset(&self.core()?.cpus) { None } else { Group::named_by_lowest(cpus) }
    }

    fn cache_kib(&self) -> Option<u32> {
        read(&self.last_cache()?.join("size"))?.strip_suffix('K')?.parse().ok()
    }

    /// The kernel itself takes the highest index for the last level, so levels need not be read.
    fn last_cache(&self) -> Option<PathBuf> {
        let caches = self.folder().join("cache");
        for index in numbered(&caches, "index").into_iter().rev() {
            let cache = caches.join(format!("index{index}"));
            match read(&cache.join("type"))?.as_str() {
                "Data" | "Unified" => return Some(cache),
                "Instruction" => {}
                _ => break,
            }
        }
        None
    }

    /// Takes a list's name, and the deprecated one that is all that older kernels have.
    fn siblings(&self, names: [&str; 2]) -> Option<BTreeSet<usize>> {
        names.into_iter().find_map(|name| self.list(&self.folder().join("topology").join(name)))
    }

    /// A list that leaves this CPU out is garbled, or the CPU is offline.
    fn list(&self, file: &Path) -> Option<BTreeSet<usize>> {
        parse_list(&read(file)?).filter(|cpus| cpus.contains(&self.number))
    }

    fn folder(&self) -> PathBuf {
        self.system.join(format!("cpu/cpu{}", self.number))
    }
}

fn allowed_cpus() -> impl Iterator<Item = usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(move |&cpu| allowed.is_set(cpu))
}

fn read(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

/// The numbers of the entries in `folder` that have names such as `node2`.
fn numbered(folder: &Path, prefix: &str) -> BTreeSet<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|it| it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()).collect()
}

/// Expands a list such as `0-23,48`. Gives `None` if it is empty or garbled.
pub(crate) fn parse_list(list: &str) -> Option<BTreeSet<usize>> {
    // 16 bits hold any CPU's number, and keep a garbled range from filling memory.
    let number = |text: &str| text.trim().parse::<u16>().ok().map(usize::from);
    let mut numbers = BTreeSet::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        numbers.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(numbers)
}
