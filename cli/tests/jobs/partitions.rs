//! Jobs across network namespaces, where survivors must tell a death from a cut.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use rondel::{Comm, ErrorKind, Result};

use crate::harness::{finish, piped, stdout_of};
use crate::ranks::ThisTest;
use crate::recovery::{Plan, work};
use crate::trial::for_each_seed;

const ON_HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/on-hosts");

/// Only this test's own variable counts, since a rank takes its interface down.
fn is_on_a_host() -> bool {
    std::env::var_os("IS_ON_A_TEST_HOST").is_some()
}

/// Runs `test` with a rank on each of `hosts`. Gives what each that got through has said.
fn said_on(test: &ThisTest, hosts: &str, variables: &[(&str, &str)]) -> BTreeMap<usize, String> {
    let mut command = piped(ON_HOSTS, &[hosts]);
    command.args(&test.0).env("RONDEL_IFACE", "10.77.0.0/24").envs(variables.iter().copied());
    let job = finish(command.env("IS_ON_A_TEST_HOST", "1"));
    assert!(!job.stderr.contains("panicked"), "{variables:?}\n{}", job.stderr);
    let said = job.stdout.lines().filter_map(|it| it.split_once("rank ")?.1.split_once(" said: "));
    said.map(|(rank, text)| (rank.parse().unwrap(), text.to_owned())).collect()
}

/// A first dial that is refused does not show a death, so all ranks first connect to all.
fn meet_everyone(comm: &Comm) -> Result<()> {
    comm.using("alltoall=pairwise")?.alltoall(&mut vec![0; comm.ranks()])
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn the_survivors_of_kills_on_other_hosts_go_on_however_few_they_are() {
    if is_on_a_host() {
        let comm = rondel::init().unwrap();
        meet_everyone(&comm).unwrap();
        // A death may fail this on the slower ranks.
        let (rank, _) = (comm.rank(), comm.barrier());
        return println!("rank {rank} said: {}", Plan::from_env().go_through(comm));
    }
    let test = ThisTest::new();
    for_each_seed("hosts", 6, |seed| {
        let plan = Plan::new(seed);
        let hosts = ["0", "1", "2", "1", "3", "0"][..plan.ranks].join(",");
        let said = said_on(&test, &hosts, &[("SEED", &seed.to_string())]);
        assert!(said.keys().eq(&plan.survivors()), "{plan:?}\n{said:#?}");
        assert!(said.values().all(|it| Some(it) == said.values().next()), "{plan:?}\n{said:#?}");
    });
}

/// Rank 0 cuts its host off, for as many milliseconds as `CUT` says or for ever, and makes no call
/// meanwhile. Each rank says which ranks it has gone on with.
fn go_on_after_a_cut() {
    let mut comm = rondel::init().unwrap();
    let own = comm.rank();
    meet_everyone(&comm).unwrap();
    comm.gather((&[0_u8], &mut vec![0; comm.ranks()]), 0).unwrap();
    if own == 0 {
        let plug = |state| stdout_of(&mut piped("ip", &["link", "set", "eth0", state]));
        plug("down");
        if let Ok(milliseconds) = std::env::var("CUT").unwrap().parse() {
            thread::sleep(Duration::from_millis(milliseconds));
            plug("up");
        }
    }
    let members = loop {
        let members = work(&comm, own, 0).inspect_err(|_| comm.revoke());
        match comm.agree(members.is_ok()) {
            Ok(true) => break members,
            Ok(false) => {}
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}"),
        }
        match comm.shrink() {
            Ok(shrunk) => comm = shrunk,
            Err(error) => break Err(error),
        }
    };
    println!("rank {own} said: {:?}", members.map_err(|error| error.kind()));
    // The other side must not take even this end for a death.
    std::process::exit(0);
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn only_one_side_of_a_cut_goes_on_even_if_it_heals() {
    if is_on_a_host() {
        return go_on_after_a_cut();
    }
    // The hosts, the transport, the progress mode, how long the cut lasts, and who goes on.
    let cases: [(_, _, _, _, &[usize]); 7] = [
        ("0,1,1", "shm,tcp", "auto", "ever", &[1, 2]),
        ("0,0,1,2", "shm,tcp", "auto", "ever", &[0, 1]),
        ("0,0,1", "shm,libfabric", "auto", "ever", &[0, 1]),
        ("0,1,2", "tcp", "auto", "300", &[0, 1, 2]),
        // Rank 0 first looks once the others have gone on, and ended.
        ("0,1,2", "tcp", "poll", "4500", &[1, 2]),
        ("0,1,2", "libfabric", "poll", "4500", &[1, 2]),
        ("0,1,2", "tcp", "auto", "4500", &[1, 2]),
    ];
    let test = &ThisTest::new();
    thread::scope(|threads| {
        for case @ (hosts, transport, progress, cut, winners) in cases {
            threads.spawn(move || {
                let variables = [
                    ("RONDEL_LINK_TIMEOUT", if cut == "300" { "10s" } else { "1s" }),
                    ("RONDEL_TRANSPORT", transport),
                    ("RONDEL_PROGRESS", progress),
                    ("CUT", cut),
                ];
                let expected = |rank| match winners.contains(&rank) {
                    true => (rank, format!("Ok({winners:?})")),
                    false => (rank, "Err(Unreachable)".to_owned()),
                };
                let expected = BTreeMap::from_iter((0..hosts.split(',').count()).map(expected));
                assert_eq!(said_on(test, hosts, &variables), expected, "{case:?}");
            });
        }
    });
}
