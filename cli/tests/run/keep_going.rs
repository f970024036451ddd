//! `--keep-going`: the job outlives its ranks, and its status tells how the survivors ended.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::harness::{IDLE, Launcher, RONDEL, eventually, finish, is_gone, piped, sorted_lines};

/// A job with a rank for each of `scripts`.
fn job(scripts: &[&str]) -> Command {
    let cases = scripts.iter().enumerate().map(|(rank, script)| format!("{rank}) {script};; "));
    let script = format!("ulimit -c 0; case $RONDEL_RANK in {} esac", String::from_iter(cases));
    let ranks = scripts.len().to_string();
    piped(RONDEL, &["run", "-n", &ranks, "--keep-going", "--grace", "1s", "sh", "-c", &script])
}

const KILLED: &str = "kill -KILL $$";

#[test]
fn survivors_run_on_and_each_loss_is_reported_as_it_happens() {
    let mut command = job(&["read line; echo $line", KILLED, "kill -ABRT $$", "true"]);
    let mut launcher = Launcher::start(command.stdin(Stdio::piped()));
    launcher.stderr.expect("\n", 2);
    // Without the flag, the survivors would have been ended by now.
    thread::sleep(Duration::from_secs(2));
    std::io::Write::write_all(launcher.child.stdin.as_mut().unwrap(), b"alive\n").unwrap();
    let job = launcher.finish();
    assert_eq!((job.status, &*job.stdout), (Some(0), "alive\n"));
    let losses = [
        "rondel: rank 1 was killed by signal 9 (SIGKILL)",
        "rondel: rank 2 was killed by signal 6 (SIGABRT)",
    ];
    assert_eq!(sorted_lines(&job.stderr), losses);
}

#[test]
fn the_status_is_that_of_the_first_survivor_to_fail_or_else_of_the_first_loss() {
    for (first, last, status) in [
        (KILLED, "exit 3", 3),
        ("exit 101", "exit 0", 101),
        ("exit 7", "exit 3", 7),
        ("exit 7", KILLED, 7),
        ("kill -TERM $$", KILLED, 143),
    ] {
        let mut command = job(&[&format!("read line; {last}"), first]);
        let mut launcher = Launcher::start(command.stdin(Stdio::piped()));
        launcher.stderr.expect("rank 1", 1);
        drop(launcher.child.stdin.take());
        assert_eq!(launcher.finish().status, Some(status), "{first}, and then {last}");
    }
}

#[test]
fn a_job_outlives_the_rank_that_has_its_input() {
    let job = finish(job(&[KILLED, "sleep 0.2; cat; echo done"]).stdin(Stdio::piped()));
    assert_eq!((job.status, &*job.stdout), (Some(0), "done\n"));
}

#[test]
fn a_signal_still_ends_the_job_and_gives_the_status() {
    let deaf = format!("trap '' INT; echo ready; {IDLE}");
    let polite = format!("trap 'exit 0' INT; echo ready; {IDLE}");
    let mut launcher = Launcher::start(&mut job(&["exit 7", &deaf, &polite, "exec sleep 60"]));
    launcher.stdout.expect("ready", 2);
    launcher.stderr.expect("status 7", 1);
    launcher.signal(Signal::INT);
    let job = launcher.finish();
    assert_eq!((job.status, &*job.stderr), (Some(130), "rondel: rank 0 exited with status 7\n"));
}

#[test]
fn what_a_lost_rank_started_ends_with_the_job() {
    let job = finish(&mut job(&["sleep 60 & echo $!; kill -KILL $$", "true"]));
    assert_eq!(job.status, Some(0));
    eventually("its child is gone", || is_gone(job.stdout.trim()));
}

#[test]
fn a_rank_that_dies_before_it_joins_fails_the_start_of_the_others() {
    let bench = format!("exec {RONDEL} bench barrier blocking 0");
    let job = finish(job(&[&bench, KILLED]).env("RONDEL_JOIN_TIMEOUT", "500ms"));
    assert!(job.status == Some(2) && job.stderr.contains("ranks [1] did not join"), "{job:?}");
}
