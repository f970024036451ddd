//! A rank's process takes signals and exits as if rondel were not there.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use rondel::{ErrorKind, Sum};
use rustix::process::Signal;

use crate::harness::eventually;
use crate::ranks::{ThisTest, is_rank, pass};

fn threads() -> BTreeSet<String> {
    let entries = fs::read_dir("/proc/self/task").unwrap();
    entries.map(|it| it.unwrap().path().display().to_string()).collect()
}

/// One bit for each signal, from 1.
fn blocked_signals(thread: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("{thread}/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

#[test]
fn no_thread_of_rondels_takes_a_signal() {
    if !is_rank() {
        let trace = format!("{}/signals-{}.json", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        pass(ThisTest::new().start(2, &[("RONDEL_TRACE", &trace)]));
        return fs::remove_file(trace).unwrap();
    }
    let (before, own) = (threads(), blocked_signals("/proc/thread-self"));
    let comm = rondel::init().unwrap();
    assert_eq!(blocked_signals("/proc/thread-self"), own);
    let masks: Vec<_> =
        threads().difference(&before).filter_map(|it| blocked_signals(it)).collect();
    assert!(masks.len() >= 2, "there is a helper for the job, and one for its trace");
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGRTMAX()] {
        assert!(masks.iter().all(|mask| mask >> (signal - 1) & 1 == 1), "{signal}: {masks:x?}");
    }
    comm.finalize().unwrap();
}

/// One that began later might find the address space used up, which Rust answers with an abort.
#[test]
fn the_helper_has_begun_when_init_returns() {
    if !is_rank() {
        return (0..10).for_each(|_| drop(pass(ThisTest::new().start(1, &[]))));
    }
    // A new thread then gets the core only when this one gives it up.
    let mut one_core = rustix::thread::CpuSet::new();
    one_core.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one_core).unwrap();
    let _comm = rondel::init().unwrap();
    let name = |thread: &String| fs::read_to_string(format!("{thread}/comm")).unwrap();
    let names = Vec::from_iter(threads().iter().map(name));
    assert!(names.contains(&"rondel-progress\n".to_owned()), "{names:?}");
}

#[test]
fn a_rank_may_exit_when_it_has_done_its_part() {
    if !is_rank() {
        for (transport, count) in [("shm", "1"), ("tcp", "1"), ("shm", "500000"), ("tcp", "500000")]
        {
            let variables = [("RONDEL_TRANSPORT", transport), ("COUNT", count)];
            let mut ranks = ThisTest::new().start(3, &variables);
            assert_eq!(ranks.remove(1).finish().status, Some(0));
            pass(ranks);
        }
        return;
    }
    let comm = rondel::init().unwrap().using("reduce=linear").unwrap();
    let mut values = vec![1_u64; std::env::var("COUNT").unwrap().parse().unwrap()];
    comm.barrier().unwrap();
    if comm.rank() == 2 {
        std::thread::sleep(Duration::from_millis(1500));
    }
    comm.reduce(&mut values, Sum, 0).unwrap();
    match comm.rank() {
        0 => assert!(values.iter().all(|&sum| sum == 3)),
        1 => std::process::exit(0),
        _ => {}
    }
    comm.finalize().unwrap();
}

#[test]
fn a_rank_that_exits_with_an_error_fails_a_call_that_waits_for_another() {
    if !is_rank() {
        let mut ranks = ThisTest::new().start(3, &[]);
        assert_eq!(ranks.remove(1).finish().status, Some(3));
        ranks[0].stdout.expect("rank 1 has left the job", 1);
        return;
    }
    let comm = rondel::init().unwrap().using("bcast=linear").unwrap();
    comm.barrier().unwrap();
    match comm.rank() {
        0 => println!("{}", comm.bcast(&mut [0], 2).unwrap_err()),
        1 => std::process::exit(3),
        _ => eventually("the test ends", || false),
    }
}

#[test]
fn finalize_fails_if_a_rank_was_killed_before_it_took_its_data() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        comm.barrier().unwrap();
        if comm.rank() == 1 {
            return eventually("it is killed", || false);
        }
        comm.bcast(&mut [1], 0).unwrap();
        println!("sent");
        return assert_eq!(comm.finalize().unwrap_err().kind(), ErrorKind::PeerLeft);
    }
    for transport in ["shm", "tcp"] {
        let mut ranks = ThisTest::new().start(2, &[("RONDEL_TRANSPORT", transport)]);
        ranks[0].stdout.expect("sent", 1);
        ranks.remove(1).signal(Signal::KILL);
        pass(ranks);
    }
}
