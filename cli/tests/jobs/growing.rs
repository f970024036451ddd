//! Growing back: after each death, the survivors and a new process form a new job.
//!
//! The test relays their entries, on a socket that each has as its standard input.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rondel::Comm;
use rustix::process::{Signal, getpid, kill_process};

use crate::harness::Launcher;
use crate::ranks::{ThisTest, pass};
use crate::recovery::work;

const RANKS: usize = 3;

fn send(mut line: &UnixStream, entry: &[u8]) -> io::Result<()> {
    line.write_all(&[&entry.len().to_ne_bytes(), entry].concat())
}

fn receive(mut line: &UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; size_of::<usize>()];
    line.read_exact(&mut len)?;
    let mut entry = vec![0; usize::from_ne_bytes(len)];
    line.read_exact(&mut entry).map(|()| entry)
}

/// The newcomer is each rank in turn, and the survivors keep their order around it.
fn rank_of(process: usize, cycle: usize) -> usize {
    let newcomer = cycle % RANKS;
    if process == RANKS - 1 { newcomer } else { process + usize::from(process >= newcomer) }
}

fn join(process: usize, cycle: usize) -> Comm {
    let line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let exchange = |entry: &[u8]| {
        send(&line, entry)?;
        (0..RANKS).map(|_| receive(&line)).collect::<io::Result<_>>()
    };
    rondel::join(rank_of(process, cycle), RANKS, exchange).unwrap()
}

fn be_a_newcomer(cycle: usize) {
    let comm = join(RANKS - 1, cycle);
    assert_eq!(work(&comm, comm.rank(), cycle).unwrap(), [0, 1, 2]);
    kill_process(getpid(), Signal::KILL).unwrap();
}

fn survive(process: usize, cycle: usize) {
    let comm = join(process, cycle);
    let own = comm.rank();
    while work(&comm, own, cycle).is_ok() {}
    comm.revoke();
    let shrunk = comm.shrink().unwrap();
    assert_eq!(work(&shrunk, own, cycle).unwrap(), [0, 1].map(|it| rank_of(it, cycle)));
    shrunk.finalize().unwrap();
}

/// Bytes of heap, and the numbers of descriptors, mappings and threads.
fn holdings() -> [usize; 4] {
    // SAFETY: it takes no pointer.
    let heap = unsafe { libc::mallinfo2() };
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    [heap.uordblks + heap.hblkhd, count("/proc/self/fd"), mappings, count("/proc/self/task")]
}

/// Compares the least that it holds in the second tenth of the cycles with that in the last, since a
/// thread that has been joined may linger for a moment.
fn be_a_survivor(process: usize, cycles: usize) {
    let mut least = [[usize::MAX; 4]; 10];
    for cycle in 0..cycles {
        survive(process, cycle);
        let (least, held) = (&mut least[cycle * 10 / cycles], holdings());
        *least = std::array::from_fn(|it| least[it].min(held[it]));
    }
    let [[heap, rest @ ..], [last_heap, last_rest @ ..]] = [least[1], least[9]];
    println!("said: {:?}, and then {:?}", least[1], least[9]);
    // An allocation takes at least 32 bytes, so this is a quarter of one in each cycle.
    assert!(last_heap <= heap + 8 * cycles * 8 / 10, "{least:?}");
    assert!(last_rest.iter().zip(rest).all(|(&last, first)| last <= first), "{least:?}");
}

fn cycles_leak_nothing(transport: &str, cycles: usize) {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    match (number("PROCESS"), number("CYCLE")) {
        (Some(process), Some(cycle)) if process == RANKS - 1 => return be_a_newcomer(cycle),
        (Some(process), _) => return be_a_survivor(process, cycles),
        _ => {}
    }
    let test = ThisTest::new();
    let start = |process: usize, cycle: usize| {
        let ((own, theirs), mut command) = (UnixStream::pair().unwrap(), test.command());
        own.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        command.env("PROCESS", process.to_string()).env("CYCLE", cycle.to_string());
        // Every other newcomer is on another node. glibc counts what its threads cache as in use.
        command.env("RONDEL_NODE", (cycle % 2).to_string()).env("RONDEL_TRANSPORT", transport);
        // A thread's own arena also keeps a second heap mapped now and then, though nothing has leaked.
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1");
        (Launcher::start(command.stdin(OwnedFd::from(theirs))), own)
    };
    let (survivors, lines): (Vec<_>, Vec<_>) = (0..RANKS - 1).map(|it| start(it, 0)).unzip();
    for cycle in 0..cycles {
        let (newcomer, line) = start(RANKS - 1, cycle);
        let mut by_rank = Vec::from_iter(&lines);
        by_rank.insert(cycle % RANKS, &line);
        // It ends with the newcomer, or with a survivor that has failed.
        let relay = || -> io::Result<()> {
            loop {
                let first = receive(&line)?;
                let mut entries = lines.iter().map(receive).collect::<io::Result<Vec<_>>>()?;
                entries.insert(cycle % RANKS, first);
                for line in &by_rank {
                    entries.iter().try_for_each(|entry| send(line, entry))?;
                }
            }
        };
        let cause = relay().unwrap_err();
        drop(line);
        let newcomer = newcomer.finish();
        if newcomer.status.is_some() {
            drop(lines);
            let survivors = Vec::from_iter(survivors.into_iter().map(Launcher::finish));
            panic!("cycle {cycle}: {cause}\n{newcomer:?}\n{survivors:#?}");
        }
    }
    println!("heap, descriptors, mappings, threads: {:#?}", pass(survivors));
}

#[test]
#[ignore = "starts 1,000 processes"]
fn a_thousand_cycles_of_death_and_growing_back_leak_nothing() {
    cycles_leak_nothing("shm,tcp", 1000);
}

#[test]
#[ignore = "needs libfabric"]
fn growing_back_on_libfabric_leaks_nothing() {
    cycles_leak_nothing("shm,libfabric", 20);
}
