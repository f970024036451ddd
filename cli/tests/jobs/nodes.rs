//! Nodes of many processes. With `--nocapture` each test that has a figure prints it.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rondel::{Comm, ErrorKind, Sum};
use rustix::process::Signal;

use crate::harness::{RONDEL, finish, piped};
use crate::ranks::{ThisTest, await_stop, is_rank, pass, stop};
use crate::seccomp;

fn transpose(comm: &Comm, block: usize) {
    let blocks = |value: &dyn Fn(usize) -> usize| {
        Vec::from_iter((0..comm.ranks() * block).map(|index| value(index / block) + index % block))
    };
    let (input, mut output) = (blocks(&|peer| (comm.rank() << 40) + (peer << 20)), blocks(&|_| 0));
    comm.alltoall((&input, &mut output)).unwrap();
    assert!(output == blocks(&|peer| (peer << 40) + (comm.rank() << 20)));
}

/// What rank 0 says, of a job that `rondel run` starts.
fn said_by(ranks: usize) -> String {
    let job = finish(piped(RONDEL, &["run", "-n", &ranks.to_string()]).args(ThisTest::new().0));
    assert_eq!(job.status, Some(0), "{:.2000}", job.stderr);
    job.stdout.lines().find_map(|line| line.strip_prefix("said: ")).unwrap().to_owned()
}

#[test]
#[ignore = "starts 1,024 processes"]
fn a_node_holds_1024_ranks() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        let (mut total, mut below) = (vec![1; 3000], [1]);
        comm.allreduce(&mut total, Sum).unwrap();
        comm.scan(&mut below, Sum).unwrap();
        transpose(&comm, 1);
        assert!(total == [1024; 3000] && below == [comm.rank() + 1]);
        (comm.rank() == 0).then(|| println!("said: {}", comm.ranks()));
        return comm.finalize().unwrap();
    }
    assert_eq!(said_by(1024), "1024");
}

#[test]
#[ignore = "starts 256 processes"]
fn shared_memory_and_descriptors_do_not_grow_with_the_square_of_the_ranks() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        [1, 128, 2100].into_iter().for_each(|block| transpose(&comm, block));
        let open = Vec::from_iter(
            std::fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path()),
        );
        let is_segment = |it: &&std::path::PathBuf| {
            it.read_link().is_ok_and(|it| it.starts_with("/memfd:rondel (deleted)"))
        };
        let mut descriptors = [open.len()];
        comm.allreduce(&mut descriptors, rondel::Max).unwrap();
        let bytes = open.iter().find(is_segment).unwrap().metadata().unwrap().blocks() * 512;
        (comm.rank() == 0)
            .then(|| println!("said: {} {}", bytes / comm.ranks() as u64, descriptors[0]));
        return comm.finalize().unwrap();
    }
    let [[_, few], [bytes, many]] = [8, 256].map(|ranks| {
        let figures =
            Vec::from_iter(said_by(ranks).split(' ').map(|it| it.parse::<u64>().unwrap()));
        println!("{ranks} ranks: {} KiB and {} descriptors each", figures[0] >> 10, figures[1]);
        [figures[0], figures[1]]
    });
    assert!((1..=1 << 20).contains(&bytes) && many <= 2 * few);
}

#[test]
fn a_death_is_noticed_though_all_ranks_that_would_hear_of_it_at_once_are_stopped() {
    const DYING: usize = 9;
    if is_rank() {
        let comm = rondel::init().unwrap();
        comm.barrier().unwrap();
        if comm.rank() > 0 {
            return stop();
        }
        println!("is waiting");
        let error = comm.recv(&mut [0], DYING, 0).unwrap_err();
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLeft, &[DYING][..]));
        return println!("has noticed");
    }
    let mut ranks = ThisTest::new().start(DYING + 1, &[]);
    let mut survivor = ranks.remove(0);
    survivor.stdout.expect("is waiting", 1);
    ranks.iter_mut().for_each(await_stop);
    ranks[DYING - 1].signal(Signal::KILL);
    let died = Instant::now();
    survivor.stdout.expect("has noticed", 1);
    assert!(died.elapsed() < Duration::from_millis(2500), "{:?}", died.elapsed());
    pass(vec![survivor]);
}

#[test]
fn stopped_readers_hold_up_no_call_between_the_others() {
    const RANKS: usize = 20;
    if is_rank() {
        let comm = rondel::init().unwrap();
        let pair = comm.split((comm.rank() < 2).into(), 0).unwrap();
        if comm.rank() >= 2 {
            return stop();
        }
        std::thread::sleep(Duration::from_millis(300));
        for peer in 2..RANKS {
            (0..200).for_each(|tag| {
                drop(comm.isend(vec![0_u8; 60_000 >> (tag / 20)], peer, tag).unwrap())
            });
        }
        drop(comm.ibcast(vec![0_u8; 4 << 20], 0).unwrap());
        for count in [1, 100, 10_000, 500_000] {
            let mut values = vec![1_u64; count];
            pair.allreduce(&mut values, Sum).unwrap();
            assert!(values.iter().all(|&it| it == 2));
        }
        pair.barrier().unwrap();
        // Leaving would wait for those that are stopped.
        std::process::exit(7);
    }
    let mut ranks = ThisTest::new().start(RANKS, &[]);
    for rank in ranks.drain(..2).map(crate::Launcher::finish) {
        assert_eq!(rank.status, Some(7), "{rank:?}");
    }
}

#[test]
fn large_blocks_arrive_whether_or_not_a_rank_may_read_its_peers() {
    if is_rank() {
        let filter = std::env::var("FILTER").unwrap();
        match &*filter {
            "forbid" => seccomp::forbid(libc::SYS_process_vm_readv),
            "die" => seccomp::die_at(libc::SYS_process_vm_readv),
            _ => {}
        }
        let comm = rondel::init().unwrap();
        (filter == "die later").then(|| seccomp::die_at(libc::SYS_process_vm_readv));
        return (0..300).for_each(|call| transpose(&comm, 9000 + call * 100));
    }
    for filter in ["none", "forbid", "die"] {
        pass(ThisTest::new().start(3, &[("FILTER", filter)]));
    }
    // This shows that the ranks do try.
    let ranks = ThisTest::new().start(2, &[("FILTER", "die later")]);
    assert!(ranks.into_iter().map(crate::Launcher::finish).any(|rank| rank.status.is_none()));
}
