//! Jobs that span network namespaces. Each test runs itself again as every rank.

use std::process::Command;
use std::time::{Duration, Instant};

use rondel::{Comm, ErrorKind, Sum};

use crate::harness::*;
use crate::trial::{Trial, assert_survivors_work, for_each_seed};

fn on_hosts(hosts: &str, variables: &[(&str, &str)], rank: fn()) {
    let test = std::thread::current().name().unwrap().to_owned();
    match launched_rank() {
        Some(_) => in_time(rank),
        None => run_on_hosts(hosts, variables, &["--ignored", "--exact", &test]),
    }
}

fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn sum_a_large_vector(comm: &Comm) {
    let mut values = input(comm.rank(), LARGE);
    comm.allreduce(&mut values, Sum).unwrap();
    assert!(values == sums(comm.ranks(), LARGE));
}

/// ompi#6377. Each host also has a bridge with the same address.
#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn ranks_find_the_interface_that_connects_them_and_know_their_nodes() {
    on_hosts("0,1,0,2,1,1", &[], || {
        let comm = rondel::init().unwrap();
        sum_a_large_vector(&comm);
        assert_eq!(comm.split_by_node().unwrap().ranks(), [2, 3, 2, 1, 3, 3][comm.rank()]);
    });
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_rank_connects_only_to_those_it_talks_to_and_by_the_chosen_interface() {
    on_hosts("0,1,2,3,4", &[("RONDEL_IFACE", "fd77::/64")], || {
        let comm = rondel::init().unwrap().dup_with_algorithms("allreduce=ring").unwrap();
        sum_a_large_vector(&comm);
        let connections = shell("ss --no-header --tcp --numeric --ipv6 state established");
        assert_eq!(connections.lines().count(), 2, "{connections}");
        sum_a_large_vector(&comm);
    });
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_peer_with_no_route_is_an_error_that_says_what_to_set() {
    on_hosts("0,1", &[("RONDEL_IFACE", "mgmt0")], || {
        let comm = rondel::init().unwrap();
        let peer = 1 - comm.rank();
        let text = format!("rank {peer} cannot be reached: 192.168.{peer}.1:");
        assert_fails(comm.barrier(), ErrorKind::Unreachable, &text);
        assert_fails(comm.barrier(), ErrorKind::Unreachable, "set RONDEL_IFACE");
    });
}

/// Its packets vanish from then on, with no error.
fn unplug(comm: &Comm) {
    let peer = 2 - comm.rank();
    shell(&format!("ip neighbor replace 10.77.0.{peer} lladdr 02:00:00:00:00:01 dev eth0"));
}

const IMPATIENT: &[(&str, &str)] =
    &[("RONDEL_LINK_TIMEOUT", "1s"), ("RONDEL_IFACE", "10.77.0.0/24")];

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_peer_that_never_answers_is_an_error_after_the_link_timeout() {
    on_hosts("0,1", IMPATIENT, || {
        let comm = rondel::init().unwrap();
        std::thread::sleep(Duration::from_millis(300));
        unplug(&comm);
        assert_fails(comm.barrier(), ErrorKind::Unreachable, "no answer in 1s");
    });
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_cut_link_is_found_by_the_sender_and_by_the_receiver() {
    for transport in ["tcp", "libfabric"] {
        on_hosts("0,1", &[IMPATIENT, &[("RONDEL_TRANSPORT", transport)]].concat(), || {
            let comm = rondel::init().unwrap();
            sum_a_large_vector(&comm);
            std::thread::sleep(Duration::from_millis(300));
            unplug(&comm);
            std::thread::sleep(Duration::from_millis(300));
            let began = Instant::now();
            let result = comm.bcast(&mut vec![0u8; 8 << 20], 0);
            assert_fails(result, ErrorKind::Unreachable, "RONDEL_LINK_TIMEOUT");
            assert!(began.elapsed() < Duration::from_secs(10));
        });
        if launched_rank().is_some() {
            break;
        }
    }
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_peer_that_reads_nothing_for_longer_than_the_link_timeout_is_only_slow() {
    on_hosts("0,1", &[IMPATIENT, &[("RONDEL_PROGRESS", "poll")]].concat(), || {
        let comm = rondel::init().unwrap();
        for _ in 0..2 {
            let request = comm.ibcast(vec![comm.rank() as u8; 32 << 20], 0).unwrap();
            for _ in 0..3 * comm.rank() {
                std::thread::sleep(Duration::from_millis(700));
            }
            assert!(request.wait().unwrap().iter().all(|&byte| byte == 0));
        }
    });
}

/// The socket fills while the peer sleeps, and in `poll` mode nothing else would send the rest.
#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_call_that_ends_as_it_starts_has_left_by_the_end_of_its_wait() {
    on_hosts("0,1", &[("RONDEL_PROGRESS", "poll")], || {
        shell("cd /proc/sys/net/ipv4 && echo 4096 4096 4096 | tee tcp_rmem tcp_wmem");
        let (comm, away) = (rondel::init().unwrap(), Duration::from_secs(6));
        let mut bcast = comm.bcast_init(vec![comm.rank() + 7; 4096], 0).unwrap();
        comm.barrier().unwrap();
        let began = Instant::now();
        if comm.rank() == 1 {
            std::thread::sleep(Duration::from_millis(300));
        }
        bcast.start().unwrap();
        assert!(*bcast.wait().unwrap() == [7; 4096]);
        match comm.rank() {
            0 => std::thread::sleep(away),
            _ => assert!(began.elapsed() < away / 2, "the rest came only when the root was back"),
        }
    });
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn survivors_name_a_rank_that_is_cut_off_at_a_random_point_and_go_on() {
    let rank = || {
        let (trial, comm, survivors) = Trial::join();
        let result = trial.run(&comm, || drop(shell("ip link set eth0 down")));
        if comm.rank() == trial.victim {
            return assert_fails(result, ErrorKind::Unreachable, "cannot be reached");
        }
        let text = format!("rank {} cannot be reached", trial.victim);
        assert_fails(result, ErrorKind::Unreachable, &text);
        assert_survivors_work(&survivors);
    };
    if launched_rank().is_some() {
        return in_time(rank);
    }
    let test = std::thread::current();
    let run = |seed: u64, transport| {
        let own = [("SEED", &*seed.to_string()), ("RONDEL_TRANSPORT", transport)];
        let arguments = ["--ignored", "--exact", test.name().unwrap()];
        run_on_hosts("0,1,2,3", &[IMPATIENT, &own].concat(), &arguments);
    };
    for transport in ["tcp", "libfabric"] {
        for_each_seed(transport, 2, |seed| run(seed, transport));
    }
}
