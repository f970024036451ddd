//! Which provider and NIC a rank takes.
//!
//! The machines' bus addresses, NUMA nodes and CPUs are those recorded in `p4d-24xl-topo.xml` of
//! aws/aws-ofi-nccl, and in `ndv2-topo.xml` and `ndv4-topo.xml` of Azure/azhpc-images.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rondel_transport::fabric::{Choice, Needs, Networks, Offer, Topology, choose};
use rondel_transport::filter::Filter;
use rondel_transport::tcp::interfaces::Interface;

/// Each NUMA node's CPUs and NICs.
type Machine = [(&'static str, &'static [&'static str])];

const AWS_P4D: &Machine = &[
    ("0-23,48-71", &["0000:10:1b.0", "0000:20:1b.0"]),
    ("24-47,72-95", &["0000:90:1b.0", "0000:a0:1b.0"]),
];
const AZURE_NDV2: &Machine = &[("0-19", &["0101:00:00.0"]), ("20-39", &[])];
const AZURE_NDV4: &Machine = &[
    ("0-23", &["0103:00:00.0", "0104:00:00.0"]),
    ("24-47", &["0101:00:00.0", "0102:00:00.0"]),
    ("48-71", &["0107:00:00.0", "0108:00:00.0"]),
    ("72-95", &["0105:00:00.0", "0106:00:00.0"]),
];

/// Lays a machine out as sysfs would, with two NUMA nodes to a socket.
fn sysfs(name: &str, machine: &Machine) -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs").join(name);
    let write = |file: String, text: &str| {
        fs::create_dir_all(root.join(&file).parent().unwrap()).unwrap();
        fs::write(root.join(file), format!("{text}\n")).unwrap();
    };
    write("devices/system/node/online".into(), &format!("0-{}", machine.len() - 1));
    for (node, (cpus, nics)) in machine.iter().enumerate() {
        let distances: Vec<_> =
            (0..machine.len()).map(|other| ["10", "12", "32", "32"][node ^ other]).collect();
        write(format!("devices/system/node/node{node}/distance"), &distances.join(" "));
        write(format!("devices/system/node/node{node}/cpulist"), cpus);
        for nic in *nics {
            write(format!("bus/pci/devices/{nic}/local_cpulist"), cpus);
            write(format!("bus/pci/devices/{nic}/numa_node"), &node.to_string());
        }
    }
    root
}

fn offer(provider: &str, domain: &str) -> Offer {
    let (provider, domain, message_bytes) = (provider.into(), domain.into(), usize::MAX);
    Offer {
        provider,
        domain,
        message_bytes,
        has_reach: true,
        states_reach: true,
        ..Offer::default()
    }
}

fn on_socket(provider: &str, domain: &str, address: &str) -> Offer {
    Offer { address: address.parse().ok(), fabric: domain.into(), ..offer(provider, domain) }
}

/// libfabric lists a NIC several times.
fn nics_of(machine: &Machine) -> Vec<Offer> {
    let nics = machine.iter().flat_map(|(_, nics)| *nics).flat_map(|nic| [nic, nic]);
    nics.map(|&nic| Offer { pci: Some(nic.into()), ..offer("verbs;ofi_rxm", nic) }).collect()
}

fn needs(providers: &Filter) -> Needs<'_> {
    Needs {
        local: true,
        remote: true,
        local_rank: 0,
        ranks: 2,
        only_rdma: false,
        providers,
        addresses: &[],
        rdma_addresses: None,
    }
}

/// The NIC that each local rank takes, given its CPUs.
fn taken(sysfs: &Path, offers: &[Offer], ranks: &[&[usize]]) -> Vec<String> {
    let take = |(local_rank, cpus): (usize, &&[usize])| {
        let providers = &Default::default();
        let needs = Needs { local: false, local_rank, ..needs(providers) };
        let topology = Topology { sysfs: sysfs.into(), cpus: cpus.to_vec() };
        choose(offers, &needs, &topology).unwrap().offer.domain
    };
    ranks.iter().enumerate().map(take).collect()
}

#[test]
fn bound_ranks_share_out_the_nics_of_their_own_numa_node() {
    let ranks: [&[_]; _] = [&[0, 48], &[50], &[23], &[24], &[95]];
    assert_eq!(
        taken(&sysfs("p4d", AWS_P4D), &nics_of(AWS_P4D), &ranks),
        ["0000:10:1b.0", "0000:20:1b.0", "0000:10:1b.0", "0000:a0:1b.0", "0000:90:1b.0"]
    );
    let ranks: [&[_]; _] = [&[0], &[12], &[24], &[36], &[48], &[60], &[72], &[84]];
    let own: Vec<_> = AZURE_NDV4.iter().flat_map(|(_, nics)| *nics).copied().collect();
    assert_eq!(taken(&sysfs("ndv4", AZURE_NDV4), &nics_of(AZURE_NDV4), &ranks), own);
}

#[test]
fn unbound_ranks_and_ranks_of_unknown_machines_share_out_all_nics() {
    let everywhere: Vec<_> = (0..96).collect();
    for sysfs in [sysfs("unbound", AWS_P4D), "/nonexistent".into()] {
        assert_eq!(
            taken(&sysfs, &nics_of(AWS_P4D), &[&everywhere[..]; 4]),
            ["0000:10:1b.0", "0000:20:1b.0", "0000:90:1b.0", "0000:a0:1b.0"]
        );
    }
}

#[test]
fn a_rank_with_no_working_nic_beside_it_takes_the_next_nearest() {
    assert_eq!(taken(&sysfs("ndv2", AZURE_NDV2), &nics_of(AZURE_NDV2), &[&[39]]), ["0101:00:00.0"]);
    let mut offers = nics_of(AZURE_NDV4);
    offers[12..].iter_mut().for_each(|offer| offer.is_down = true);
    let taken = taken(&sysfs("down", AZURE_NDV4), &offers, &[&[80], &[81]]);
    assert_eq!(taken, ["0107:00:00.0", "0108:00:00.0"]);
}

fn chosen(offers: &[Offer], list: &str, remote: bool) -> Result<Choice, String> {
    let addresses: [IpAddr; 1] = [if remote { "192.0.2.7" } else { "127.0.0.1" }.parse().unwrap()];
    let providers = &list.parse().unwrap();
    let needs = Needs { remote, local_rank: 1, addresses: &addresses, ..needs(providers) };
    let topology = Topology { sysfs: "/nonexistent".into(), cpus: vec![0] };
    choose(offers, &needs, &topology).map_err(|error| error.to_string())
}

fn cluster() -> Vec<Offer> {
    vec![
        on_socket("udp;ofi_rxd", "eth0", "192.0.2.7"),
        offer("verbs;ofi_rxm", "mlx5_0"),
        on_socket("tcp;ofi_rxm", "docker0", "198.51.100.1"),
        on_socket("tcp;ofi_rxm", "eth0", "192.0.2.7"),
        on_socket("tcp;ofi_rxm", "lo", "127.0.0.1"),
        Offer { has_reach: false, ..offer("shm", "shm") },
    ]
}

#[test]
fn lists_order_and_exclude_providers_and_their_layers() {
    for (list, expected) in [
        ("", "verbs;ofi_rxm on mlx5_0"),
        ("shm,TCP,verbs", "tcp;ofi_rxm on eth0 (192.0.2.7)"),
        ("tcp;ofi_rxm", "tcp;ofi_rxm on eth0 (192.0.2.7)"),
        ("^verbs", "tcp;ofi_rxm on eth0 (192.0.2.7)"),
        ("^rxm", "udp;ofi_rxd on eth0 (192.0.2.7)"),
    ] {
        assert_eq!(chosen(&cluster(), list, true).unwrap().offer.to_string(), expected, "{list}");
    }
}

#[test]
fn a_job_on_one_host_stays_on_loopback_unless_it_names_hardware() {
    assert_eq!(chosen(&cluster(), "", false).unwrap().offer.domain, "lo");
    assert_eq!(chosen(&cluster(), "verbs", false).unwrap().offer.domain, "mlx5_0");
    assert!(chosen(&cluster(), "udp", false).unwrap_err().contains("RONDEL_IFACE"));
}

#[test]
fn only_efa_is_trusted_to_reach_where_it_does_not_say_so() {
    let silent = |name| Offer { has_reach: false, states_reach: false, ..offer(name, "nic") };
    assert_eq!(chosen(&[silent("opx"), silent("efa")], "", true).unwrap().offer.provider, "efa");
    let remote_only = Offer { states_reach: true, ..silent("efa") };
    assert!(chosen(&[remote_only], "", true).unwrap_err().contains("both this host and others"));
}

#[test]
fn an_empty_choice_says_what_was_found_and_what_to_set() {
    let error = chosen(&cluster(), "shm,cxi", true).unwrap_err();
    for part in ["RONDEL_FABRIC_PROVIDERS=shm,cxi", "shm: does not reach", "tcp;ofi_rxm: left out"]
    {
        assert!(error.contains(part), "{error}");
    }
    assert!(chosen(&[], "", true).unwrap_err().contains("it offers none"));
}

fn nowhere() -> Topology {
    Topology { sysfs: "/nonexistent".into(), cpus: vec![0] }
}

#[test]
fn unasked_a_job_takes_only_rdma_and_never_psm() {
    let providers = Filter::default();
    let needs =
        Needs { only_rdma: true, addresses: &["192.0.2.7".parse().unwrap()], ..needs(&providers) };
    let mut offers = vec![offer("psm3", "mlx5_0"), offer("verbs;ofi_rxd", "mlx5_0-dgram")];
    offers.extend(cluster());
    assert_eq!(choose(&offers, &needs, &nowhere()).unwrap().offer.provider, "verbs;ofi_rxm");
    offers.retain(|it| it.provider != "verbs;ofi_rxm");
    let error = choose(&offers, &needs, &nowhere()).unwrap_err().to_string();
    assert!(error.contains("psm3: is not an RDMA provider that is taken unasked"), "{error}");
}

/// The NICs that the first three ranks of each host take. A NIC has a name, an address and a speed.
fn nics_taken(hosts: &[&[(&str, &str, usize)]], filter: &str) -> Vec<String> {
    let survey = |nics: &&[(&str, &str, usize)]| {
        let interface =
            |it: &(&str, &str, _)| Interface { name: it.0.into(), address: it.1.parse().unwrap() };
        let interfaces = Vec::from_iter(nics.iter().map(interface));
        let mut offers = Vec::from_iter(interfaces.iter().zip(*nics).map(|(it, nic)| Offer {
            address: Some(it.address.addr()),
            speed: nic.2,
            ..offer("verbs;ofi_rxm", &it.name)
        }));
        offers.extend(nics.iter().map(|nic| offer("verbs;ofi_rxm", nic.0)));
        (Networks::of(&offers, &interfaces, &filter.parse().unwrap()), offers)
    };
    let (all, providers) = (Vec::from_iter(hosts.iter().map(survey)), Filter::default());
    let directory = all.iter().map(|it| it.0.entry()).collect();
    let taken = |(networks, offers): &(Networks, Vec<Offer>)| {
        let addresses = networks.settle(&directory);
        let take = |local_rank| {
            let needs =
                Needs { local_rank, rdma_addresses: addresses.as_deref(), ..needs(&providers) };
            choose(offers, &needs, &nowhere()).map_or_else(|_| "none".into(), |it| it.offer.domain)
        };
        [0, 1, 2].map(take).join(" ")
    };
    all.iter().map(taken).collect()
}

#[test]
fn ranks_take_the_nics_of_the_fastest_network_that_all_have_unless_told_otherwise() {
    let hosts: [&[_]; _] = [
        &[
            ("eth0", "10.0.0.1/24", 25),
            ("ib0", "10.1.0.1/24", 100),
            ("ib1", "10.1.0.2/24", 100),
            ("ib2", "10.2.0.1/24", 400),
        ],
        &[("ib0", "10.3.0.1/24", 400), ("ib1", "10.1.0.3/24", 100), ("eth0", "10.0.0.2/24", 25)],
    ];
    for (filter, expected) in [
        ("", ["ib0 ib1 ib0", "ib1 ib1 ib1"]),
        ("mgmt0", ["ib0 ib1 ib0", "ib1 ib1 ib1"]),
        ("eth0", ["eth0 eth0 eth0"; 2]),
        ("^ib1", ["eth0 eth0 eth0"; 2]),
        ("ib*", ["ib0 ib1 ib2", "ib0 ib1 ib0"]),
        ("^10.0.0.0/8", ["none none none"; 2]),
    ] {
        assert_eq!(nics_taken(&hosts, filter), expected, "{filter}");
    }
    let routed: [&[_]; _] =
        [&[("a", "10.0.0.0/31", 0), ("b", "10.0.1.0/31", 0)], &[("a", "10.0.0.2/31", 0)]];
    assert_eq!(nics_taken(&routed, ""), ["a b a", "a a a"]);
}
