//! A forked child cannot affect its parent's job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rondel::{Comm, Error, ErrorKind, Sum};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use crate::ranks::{ThisTest, is_rank, pass};

const COUNT: usize = 1 << 16;

/// Starts a child that runs `body` and exits as a program does, with 0 unless it panics.
fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the child has one thread, takes no lock that another held, and never returns.
    unsafe {
        if let Some(child) = Pid::from_raw(libc::fork()) {
            return child;
        }
        libc::alarm(20);
        // A sanitizer would report the faults that are meant to happen.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
    }
}

fn status_of(child: Pid) -> WaitStatus {
    waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1
}

fn pass_in_every_setting() {
    let trace = format!("{}/forks-{}.json", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    for variable in [
        ("RONDEL_PROGRESS", "auto"),
        ("RONDEL_PROGRESS", "poll"),
        ("RONDEL_TRANSPORT", "tcp"),
        ("RONDEL_TRACE", &trace),
    ] {
        pass(ThisTest::new().start(2, &[variable]));
    }
    std::fs::remove_file(trace).unwrap();
}

#[test]
fn a_child_cannot_touch_a_shared_buffer_or_free_it() {
    if !is_rank() {
        return pass_in_every_setting();
    }
    let comm = rondel::init().unwrap();
    let mut buffer = Some(comm.alloc::<u64>(COUNT).unwrap());
    buffer.as_mut().unwrap().fill(1);
    let writer = fork(|| std::hint::black_box(buffer.as_mut().unwrap()).fill(100));
    let reader = fork(|| _ = std::hint::black_box(buffer.as_ref().unwrap()[0]));
    for child in [writer, reader] {
        assert_eq!(status_of(child).terminating_signal(), Some(libc::SIGSEGV));
    }
    assert_eq!(status_of(fork(|| drop(buffer.take()))).exit_status(), Some(0));
    let sums = comm.iallreduce(buffer.unwrap(), Sum).unwrap().wait().unwrap();
    assert!(sums.iter().all(|&sum| sum == 2));
    comm.finalize().unwrap();
}

#[track_caller]
fn assert_forked<T>(result: Result<T, impl Into<Error>>) {
    let error = result.err().expect("it fails").into();
    assert!(error.kind() == ErrorKind::Forked && error.to_string().contains("forked"), "{error}");
}

#[test]
fn a_child_gets_errors_and_may_drop_all_that_it_has_inherited() {
    if !is_rank() {
        return pass_in_every_setting();
    }
    let comm = rondel::init().unwrap();
    // These stay pending until the other rank's child has ended.
    let (own, other) = (comm.rank(), 1 - comm.rank());
    let mut persistent = comm.recv_init([0], other, 0).unwrap();
    persistent.start().unwrap();
    let requests = [1, 2].map(|tag| comm.irecv(vec![7], other, tag).unwrap());
    let mut all = Some((comm, persistent, requests));

    let calling = fork(|| {
        let (comm, mut persistent, [awaited, _dropped]) = all.take().unwrap();
        assert_forked(comm.allreduce(&mut [100], Sum));
        assert_forked(comm.ibarrier());
        assert_forked(comm.barrier_init());
        assert_forked(comm.bcast(&mut [0], 9));
        assert_forked(comm.send([100], other, 0));
        assert_forked(comm.scope(|s| s.ibarrier().map(drop)));
        assert_forked(comm.dup());
        assert_forked(comm.split(0, 0));
        assert_forked(comm.alloc::<u64>(COUNT));
        assert_forked(persistent.wait());
        assert_forked(persistent.start());
        assert!(awaited.test() && !comm.progress());
        let failed = awaited.wait().unwrap_err();
        assert_eq!(failed.buffers, [7]);
        assert_forked(Err::<(), _>(failed));
        assert_forked(comm.finalize());
        // A job of its own is the child's affair.
        let sum = |comm: Comm| comm.iallreduce([1], Sum).unwrap().wait().unwrap();
        assert_eq!(rondel::Settings::default().spawn(2, sum).unwrap(), [[2]; 2]);
    });
    for child in [calling, fork(|| drop(all.take())), fork(|| ())] {
        assert_eq!(status_of(child).exit_status(), Some(0));
    }

    let (comm, mut persistent, requests) = all.unwrap();
    comm.barrier().unwrap();
    (0..3).for_each(|tag| comm.send([own], other, tag).unwrap());
    assert_eq!(*persistent.wait().unwrap(), [other]);
    assert_eq!(rondel::wait_all(requests).unwrap(), [[other]; 2]);
    comm.finalize().unwrap();
}

#[test]
fn a_child_that_lives_on_does_not_hide_the_death_of_its_parent() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        // Rank 2 has no connection to the victim, and has to find that nobody listens any more.
        if comm.rank() < 2 {
            let sent = comm.isend([0], 1 - comm.rank(), 0).unwrap();
            comm.recv(&mut [0], 1 - comm.rank(), 0).and(Ok(sent.wait().unwrap())).unwrap();
        }
        if comm.rank() == 1 {
            let sleep = || std::thread::sleep(Duration::from_secs(60));
            println!("child {} ", fork(sleep).as_raw_nonzero());
            return sleep();
        }
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return println!("{}", comm.recv(&mut [0], 1, 1).unwrap_err());
    }
    let mut command = ThisTest::new().command();
    let (input, go) = std::io::pipe().unwrap();
    command.env("RONDEL_TRANSPORT", "tcp").env("RONDEL_IFACE", "lo").stdin(input);
    let mut ranks = [0, 1, 2].map(|rank| crate::start_rank(&mut command, "orphan", rank, 3));
    let said = ranks[1].stdout.expect(" \n", 1);
    let child = said.split_whitespace().last().unwrap().parse().unwrap();
    ranks[1].signal(Signal::KILL);
    ranks[1].status();
    let began = Instant::now();
    drop(go);
    for rank in [0, 2] {
        ranks[rank].stdout.expect("rank 1 has left the job", 1);
    }
    // The child would end by itself after 20 s.
    assert!(began.elapsed() < Duration::from_secs(10));
    kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
}
