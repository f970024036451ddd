//! Large messages that a NIC reads in place. `.ci/libfabric` names each provider that lends in turn.

use std::time::Duration;

use rondel::{Comm, ErrorKind, Progress, Result, Settings, Sum};
use rustix::process::Signal;

use crate::harness::{Launcher, eventually, state};
use crate::ranks::{ThisTest, die_after, is_rank, stop};

/// Its bytes are more than a sender's credit, and no multiple of a page.
const BLOCK: usize = 70_001;

const IS_READ: &str = "large messages go by remote reads";
const IS_COPIED: &str = "large messages are copied";

fn start(ranks: usize, seed: usize) -> Vec<Launcher> {
    let provider = std::env::var("FABRIC_PROVIDER").unwrap_or_else(|_| "net,tcp".into());
    let variables = [
        ("RONDEL_TRANSPORT", "libfabric"),
        ("RONDEL_FABRIC_PROVIDERS", &provider),
        ("RONDEL_LOG", "debug"),
        ("SEED", &seed.to_string()),
        // Each buffer then has pages of its own, often at the address of the last.
        ("MALLOC_MMAP_THRESHOLD_", "65536"),
    ];
    ThisTest::new().start(ranks, &variables)
}

fn seed() -> usize {
    std::env::var("SEED").unwrap().parse().unwrap()
}

fn join() -> Comm {
    rondel::raw::log_to_stderr().unwrap();
    let progress = [Progress::Auto, Progress::Poll][seed() % 2];
    Settings::from_env().unwrap().progress(progress).init().unwrap()
}

/// The log of a rank that must pass.
#[track_caller]
fn log_of(rank: Launcher) -> String {
    let rank = rank.finish();
    assert!(rank.status == Some(0) && rank.stdout.contains(" 1 passed"), "{rank:?}");
    rank.stderr
}

fn block(rank: usize, salt: usize) -> impl Iterator<Item = usize> {
    (0..BLOCK).map(move |index| (rank + 1) * (index + salt))
}

/// The sum of the blocks of the ranks below `end`.
fn sum(end: usize, salt: usize) -> impl Iterator<Item = usize> {
    block(0, salt).map(move |it| it * end * (end + 1) / 2)
}

fn allreduce(comm: &Comm, salt: usize) -> Result<()> {
    let all = |part: &dyn Fn(usize) -> Vec<usize>| Vec::from_iter((salt..salt + 4).flat_map(part));
    let mut values = all(&|salt| block(comm.rank(), salt).collect());
    comm.allreduce(&mut values, Sum)?;
    assert!(values == all(&|salt| sum(comm.ranks(), salt).collect()));
    Ok(())
}

fn every_collective(comm: &Comm, salt: usize) -> Result<()> {
    let (rank, ranks, root) = (comm.rank(), comm.ranks(), salt % comm.ranks());
    let own = || Vec::from_iter(block(rank, salt));
    let for_each = || Vec::from_iter((0..ranks).flat_map(|peer| block(rank, salt + peer)));
    let of_each = |salt| Vec::from_iter((0..ranks).flat_map(|peer| block(peer, salt)));
    let room = |blocks| vec![0; blocks * BLOCK];
    allreduce(comm, salt)?;

    let mut values = own();
    comm.bcast(&mut values, root)?;
    assert!(values.into_iter().eq(block(root, salt)));
    let mut values = room(1);
    comm.reduce((&own(), &mut values), Sum, root)?;
    assert!(rank != root || values.into_iter().eq(sum(ranks, salt)));
    let mut values = own();
    comm.scan(&mut values, Sum)?;
    assert!(values.into_iter().eq(sum(rank + 1, salt)));
    let mut values = own();
    comm.exscan(&mut values, Sum)?;
    assert!(rank == 0 || values.into_iter().eq(sum(rank, salt)));
    let mut values = room(1);
    comm.reduce_scatter_block((&for_each(), &mut values), Sum)?;
    assert!(values.into_iter().eq(sum(ranks, salt + rank)));
    let mut values = room(1);
    comm.scatter((&for_each(), &mut values), root)?;
    assert!(values.into_iter().eq(block(root, salt + rank)));
    let mut values = room(ranks);
    comm.gather((&own(), &mut values), root)?;
    assert!(rank != root || values == of_each(salt));
    let mut values = room(ranks);
    comm.allgather((&own(), &mut values))?;
    assert!(values == of_each(salt));
    let mut values = room(ranks);
    comm.alltoall((&for_each(), &mut values))?;
    assert!(values == of_each(salt + rank));

    let sent = comm.isend(own(), (rank + 1) % ranks, 0)?;
    let (mut values, before) = (room(1), (rank + ranks - 1) % ranks);
    comm.recv(&mut values, before, 0)?;
    assert!(values.into_iter().eq(block(before, salt)));
    sent.wait()?;
    Ok(())
}

#[test]
#[ignore = "needs libfabric"]
fn every_collective_is_right_on_buffers_that_come_and_go_and_copies_none() {
    if is_rank() {
        let comm = join();
        every_collective(&comm, seed()).unwrap();
        return comm.finalize().unwrap();
    }
    for log in (0..2).flat_map(|seed| start(3, seed)).map(log_of) {
        assert!(log.contains(IS_READ) && !log.contains(IS_COPIED), "{log}");
    }
}

#[test]
#[ignore = "needs libfabric"]
fn survivors_of_a_rank_that_is_killed_in_the_middle_of_reads_go_on() {
    if is_rank() {
        let comm = join();
        allreduce(&comm, 0).unwrap();
        comm.barrier().unwrap();
        if comm.rank() == seed() % 3 {
            die_after(Duration::from_micros(500 << (2 * seed())));
        }
        let error = (1..).find_map(|salt| allreduce(&comm, salt).err()).unwrap();
        assert!(matches!(error.kind(), ErrorKind::PeerLeft | ErrorKind::Revoked), "{error}");
        comm.revoke();
        let rest = comm.shrink().unwrap();
        assert_eq!(rest.ranks(), 2);
        for salt in 0..4 {
            allreduce(&rest, salt).unwrap();
            std::thread::sleep(Duration::from_millis(50));
        }
        return rest.finalize().unwrap();
    }
    for seed in 0..3 {
        let mut ranks = start(3, seed);
        assert_eq!(ranks.remove(seed % 3).finish().status, None);
        assert!(ranks.into_iter().map(log_of).all(|log| log.contains(IS_READ)));
    }
}

#[test]
#[ignore = "needs libfabric"]
fn a_call_that_times_out_on_a_stopped_rank_gets_buffers_back_that_nothing_touches() {
    if is_rank() {
        let comm = join();
        allreduce(&comm, 0).unwrap();
        let mut pid = [std::process::id()];
        comm.bcast(&mut pid, 1).unwrap();
        let (mut lent, mut place) = (Vec::from_iter(block(comm.rank(), 1)), vec![0; BLOCK]);
        let peer = 1 - comm.rank();
        if comm.rank() == 1 {
            let sent = comm.isend(lent, peer, 0).unwrap();
            stop();
            // The lender has overwritten its buffer by now.
            let received = comm.recv(&mut place, peer, 1);
            assert!(received.is_err() || place.into_iter().eq(block(peer, 1)));
            drop(sent.wait());
            return allreduce(&comm.dup().unwrap(), 2).unwrap();
        }
        eventually("rank 1 stops", || state(&pid[0].to_string()) == Some('T'));
        let hasty = comm.with_timeout(Duration::from_millis(300));
        // A NIC can read from a rank that is stopped.
        if hasty.recv(&mut place, peer, 0).is_ok() {
            assert!(place.iter().copied().eq(block(peer, 1)));
        }
        // Until the rank lends again.
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(hasty.send(&lent, peer, 1).unwrap_err().kind(), ErrorKind::TimedOut);
        [&mut lent, &mut place].into_iter().for_each(|it| it.fill(7));
        println!("has its buffers");
        allreduce(&comm.dup().unwrap(), 2).unwrap();
        return assert!(place.iter().chain(&lent).all(|&it| it == 7));
    }
    let [mut first, second] = start(2, 0).try_into().ok().unwrap();
    first.stdout.expect("has its buffers", 1);
    second.signal(Signal::CONT);
    let log = log_of(first);
    assert!(log.contains("a call failed while its buffer was lent"), "{log}");
    assert!(
        log.contains("a call failed while it was reading") || log.contains("uses verbs"),
        "{log}"
    );
    log_of(second);
}
