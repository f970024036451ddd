//! Ranks that end or stop at random points.

use std::thread;
use std::time::Duration;

use rondel::ErrorKind::{PeerLeft, TimedOut, Unreachable};
use rustix::process::{Signal, getpid, kill_process};

use crate::harness::{Launcher, RONDEL, finish, piped};
use crate::ranks::{ThisTest, await_stop, is_rank, pass, stop};
use crate::trial::{RANKS, Trial, assert_survivors_work, for_each_seed};

/// Each way to end, and the status that it gives.
const ENDS: [(fn(), Option<i32>); 3] = [
    (|| kill_process(getpid(), Signal::KILL).unwrap(), None),
    // SAFETY: it takes no pointer, and never returns.
    (|| unsafe { libc::_exit(0) }, Some(0)),
    (|| panic!("the victim's end"), Some(101)),
];

/// Seeds choose the progress mode by their remainder, so nine in a row give every pair.
fn end_of(seed: u64) -> (fn(), Option<i32>) {
    ENDS[seed as usize / 3 % ENDS.len()]
}

/// Starts a job for each seed, and has `judge` see it to its end.
fn run_jobs(transport: &str, link_timeout: &str, usual: u64, judge: fn(u64, Vec<Launcher>)) {
    let test = ThisTest::new();
    for_each_seed(transport, usual, |seed| {
        let text = seed.to_string();
        let variables = [
            ("SEED", &*text),
            ("RONDEL_TRANSPORT", transport),
            ("RONDEL_LINK_TIMEOUT", link_timeout),
        ];
        judge(seed, test.start(RANKS, &variables));
    });
}

/// One rank's part in a job whose victim ends.
fn outlive_the_victim() {
    let (trial, comm, survivors) = Trial::join();
    let error = trial.run(&comm, end_of(trial.seed).0).unwrap_err();
    println!("said: {error}");
    // A send into a dead rank's endpoint may fail before anything shows why.
    let is_fabric = std::env::var("RONDEL_TRANSPORT").is_ok_and(|it| it == "libfabric");
    let fate = match error.kind() {
        PeerLeft => "has left the job",
        Unreachable if is_fabric => "cannot be reached",
        _ => panic!("{error}"),
    };
    assert!(error.to_string().contains(&format!("rank {} {fate}", trial.victim)), "{error}");
    assert_survivors_work(&survivors);
}

fn survivors_name_a_rank_that_ends_and_go_on(transport: &str) {
    if is_rank() {
        return outlive_the_victim();
    }
    run_jobs(transport, "10s", 9, |seed, mut ranks| {
        let mut victim = ranks.remove(Trial::new(seed).victim);
        assert_eq!(victim.status(), end_of(seed).1, "{:?}", victim.finish());
        pass(ranks);
    });
}

fn a_stopped_rank_is_reported_as_silent(transport: &str) {
    if is_rank() {
        let (trial, comm, survivors) = Trial::join();
        // On a busy machine, connecting may take longer than the limit.
        comm.using("alltoall=linear").and_then(|it| it.alltoall(&mut [0; RANKS])).unwrap();
        comm.gather((&[0_u8], &mut [0; RANKS]), trial.victim).unwrap();
        let error = trial.run(&comm.with_timeout(Duration::from_secs(2)), stop).unwrap_err();
        println!("{error}\nhas failed");
        let (text, silence) = (error.to_string(), format!("rank {} is silent", trial.victim));
        assert!(error.kind() == TimedOut && text.contains(&silence), "{error}");
        assert_survivors_work(&survivors);
        return println!("has gone on");
    }
    run_jobs(transport, "10s", 3, |seed, mut ranks| {
        let mut victim = ranks.remove(Trial::new(seed).victim);
        await_stop(&mut victim);
        ranks.iter_mut().for_each(|rank| _ = rank.stdout.expect("has gone on", 1));
        drop(victim);
        pass(ranks);
    });
}

fn a_rank_that_is_stopped_past_the_link_timeout_is_only_slow(transport: &str) {
    if is_rank() {
        let (trial, comm, _) = Trial::join();
        return trial.run(&comm, stop).and_then(|()| comm.finalize()).unwrap();
    }
    run_jobs(transport, "1s", 3, |seed, mut ranks| {
        let victim = &mut ranks[Trial::new(seed).victim];
        await_stop(victim);
        thread::sleep(Duration::from_millis(1500));
        victim.signal(Signal::CONT);
        pass(ranks);
    });
}

macro_rules! on_transport {
    ($transport:ident $(, $attribute:meta)?) => {
        mod $transport {
            on_transport!(@test $transport survivors_name_a_rank_that_ends_and_go_on $(, $attribute)?);
            on_transport!(@test $transport a_stopped_rank_is_reported_as_silent $(, $attribute)?);
            on_transport!(@test $transport a_rank_that_is_stopped_past_the_link_timeout_is_only_slow $(, $attribute)?);
        }
    };
    (@test $transport:ident $claim:ident $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $claim() {
            super::$claim(stringify!($transport));
        }
    };
}

on_transport!(shm);
on_transport!(tcp);
on_transport!(libfabric, ignore = "needs libfabric");

#[test]
fn the_launcher_lets_the_survivors_of_a_killed_rank_report() {
    if is_rank() {
        return outlive_the_victim();
    }
    let mut command = piped(RONDEL, &["run", "-n", &RANKS.to_string()]);
    let job = finish(command.args(ThisTest::new().0).env("SEED", "0"));
    let victim = Trial::new(0).victim;
    let reports = job.stdout.matches(&format!("rank {victim} has left the job")).count();
    assert_eq!((job.status, reports), (Some(137), RANKS - 1), "{job:?}");
    assert!(job.stderr.contains(&format!("rank {victim} was killed by signal 9")), "{job:?}");
}

/// `rondel bench` as rank 0 of a job whose rank 1 is stopped once they are under way.
fn bench_with_a_stopped_peer(variable: &str, value: &str) -> [Launcher; 2] {
    let mut command = crate::rondel(&crate::endless_bench());
    command.env(variable, value);
    let mut ranks = [0, 1].map(|rank| crate::start_rank(&mut command, variable, rank, 2));
    ranks[0].stdout.expect("\n", 1);
    ranks[1].signal(Signal::STOP);
    ranks
}

#[test]
fn the_command_shows_a_stall_once_and_the_call_then_succeeds() {
    let [mut waiting, stopped] = bench_with_a_stopped_peer("RONDEL_STALL_WARNING", "700ms");
    waiting.stderr.expect("rank 1 is silent", 1);
    thread::sleep(Duration::from_millis(1500));
    stopped.signal(Signal::CONT);
    // A few lines may have been on their way.
    waiting.stdout.expect("\n", 5);
    waiting.signal(Signal::KILL);
    let stderr = waiting.finish().stderr;
    assert!(stderr.lines().count() == 1 && stderr.contains("still pending after"), "{stderr}");
}

#[test]
fn a_timeout_ends_the_command_with_the_report() {
    let [waiting, _stopped] = bench_with_a_stopped_peer("RONDEL_TIMEOUT", "5s");
    crate::assert_error(waiting.finish(), "timed out after 5s: rank 1 is silent");
}
