//! How a job ends: its status, its signals, and that nothing is left.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::harness::{
    IDLE, Launcher, RONDEL, eventually, finish, is_gone, job, piped, sorted_lines, state, stdout_of,
};

#[test]
fn the_first_failure_gives_the_status_and_survivors_may_report_theirs() {
    let script = "case $RONDEL_RANK in
        0) read line; echo 'lost rank 1' >&2; exit 3;;
        1) printf 'bad input' >&2; exit 7;;
        2) exec sleep 60;;
    esac";
    let mut launcher = Launcher::start(job(3, script).stdin(Stdio::piped()));
    launcher.stderr.expect("status 7", 1);
    drop(launcher.child.stdin.take());
    let job = launcher.finish();
    assert_eq!(job.status, Some(7));
    assert_eq!(job.stderr, "bad input\nrondel: rank 1 exited with status 7\nlost rank 1\n");
}

#[test]
fn a_rank_that_a_signal_kills_gives_128_plus_the_signal() {
    let job = finish(&mut job(2, "[ $RONDEL_RANK = 0 ] || kill -KILL $$"));
    assert_eq!(job.status, Some(137));
    assert_eq!(job.stderr, "rondel: rank 1 was killed by signal 9 (SIGKILL)\n");
}

#[test]
fn a_rank_that_succeeds_early_does_not_end_the_job() {
    assert_eq!(stdout_of(&mut job(2, "[ $RONDEL_RANK = 0 ] || { sleep 2; echo late; }")), "late\n");
}

#[test]
fn a_survivor_is_terminated_and_then_killed() {
    let script = format!("[ $RONDEL_RANK = 0 ] && exit 5; trap 'echo asked' TERM; {IDLE}");
    let job = finish(&mut job(2, &script));
    assert_eq!((job.status, &*job.stdout), (Some(5), "asked\n"));
}

#[test]
fn a_signal_reaches_each_rank_once() {
    thread::scope(|scope| {
        for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
            // The tests themselves may be running under `nohup`.
            let mut command = piped("env", &["--default-signal", RONDEL, "run", "-n", "2"]);
            command.args([
                "--grace",
                "2s",
                "sh",
                "-c",
                &format!("trap 'echo {name}' {name}; echo ready; {IDLE}"),
            ]);
            scope.spawn(move || {
                let mut launcher = Launcher::start(&mut command);
                launcher.stdout.expect("ready", 2);
                launcher.signal(signal);
                let job = launcher.finish();
                assert_eq!(job.status, Some(128 + signal.as_raw()));
                assert_eq!(sorted_lines(&job.stdout), [name, name, "ready", "ready"]);
            });
        }
    });
}

#[test]
fn a_second_ctrl_c_kills_at_once() {
    let script = format!("trap 'echo asked' INT; echo ready; {IDLE}");
    let mut launcher = Launcher::start(&mut job(1, &script));
    launcher.stdout.expect("ready", 1);
    let began = Instant::now();
    launcher.signal(Signal::INT);
    launcher.stdout.expect("asked", 1);
    thread::sleep(Duration::from_millis(100));
    launcher.signal(Signal::INT);
    assert_eq!(launcher.status(), Some(130));
    assert!(began.elapsed() < Duration::from_secs(2), "the whole grace was given");
}

#[test]
fn a_job_under_nohup_survives_a_hangup() {
    let args = [RONDEL, "run", "-n", "1", "sh", "-c", "echo ready; sleep 0.5; kill -HUP $$"];
    let mut launcher = Launcher::start(&mut piped("nohup", &args));
    launcher.stdout.expect("ready", 1);
    launcher.signal(Signal::HUP);
    assert_eq!(launcher.finish().status, Some(0));
}

#[test]
fn ctrl_z_stops_the_ranks_with_the_launcher() {
    let mut launcher = Launcher::start(&mut job(2, "echo $$; exec sleep 60"));
    let pids = format!("{}{}", launcher.stdout.expect("\n", 2), launcher.child.id());
    launcher.signal(Signal::TSTP);
    eventually("all stop", || pids.lines().all(|pid| state(pid) == Some('T')));
    launcher.signal(Signal::CONT);
    eventually("all continue", || pids.lines().all(|pid| state(pid) == Some('S')));
}

#[test]
fn no_rank_outlives_a_launcher_that_is_killed() {
    let mut launcher = Launcher::start(&mut job(3, "trap '' TERM HUP; echo $$; exec sleep 60"));
    let pids = launcher.stdout.expect("\n", 3);
    launcher.signal(Signal::KILL);
    eventually("the ranks are gone", || pids.lines().all(is_gone));
}

#[test]
fn the_children_of_ranks_end_with_the_job_even_in_sessions_of_their_own() {
    let children = "sleep 60 & echo $!; setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 60' &";
    let args = ["run", "-n", "2", "--grace", "2s", "sh", "-c", &format!("{children} wait")];
    let mut interrupted = Launcher::start(&mut piped(RONDEL, &args));
    let succeeded = Launcher::start(&mut job(2, children));
    interrupted.stdout.expect("\n", 4);
    interrupted.signal(Signal::TERM);
    for (job, status) in [(interrupted.finish(), 143), (succeeded.finish(), 0)] {
        assert_eq!((job.status, job.stdout.lines().count()), (Some(status), 4));
        assert!(job.stdout.lines().all(is_gone), "{job:?}");
    }
}

#[test]
fn a_program_behind_a_wrapper_script_gets_time_to_clean_up() {
    let program = "trap 'sleep 0.2; echo clean; exit' TERM; echo ready; sleep 60 & wait";
    let mut launcher = Launcher::start(job(1, r#"sh -c "$0"; echo unreached"#).arg(program));
    launcher.stdout.expect("ready", 1);
    launcher.signal(Signal::TERM);
    assert_eq!(launcher.finish().stdout, "ready\nclean\n");
}

#[test]
fn a_child_from_before_the_job_is_left_alone() {
    let script = r#"{ sleep 2; echo alive; } & exec "$0" run -n 1 true"#;
    assert_eq!(stdout_of(&mut piped("sh", &["-c", script, RONDEL])), "alive\n");
}
