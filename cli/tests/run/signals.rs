//! Signals that are passed on, and the time that ranks have after one that ends the job.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::harness::{IDLE, Launcher, RONDEL, finish, piped, sorted_lines};

/// Two ranks that have set their `trap`.
fn ready(options: &[&str], trap: &str) -> Launcher {
    let mut command = piped("env", &["--default-signal", RONDEL, "run", "-n", "2"]);
    command.args(options).args(["sh", "-c", &format!("trap {trap}; echo ready; {IDLE}")]);
    let mut launcher = Launcher::start(&mut command);
    launcher.stdout.expect("ready", 2);
    launcher
}

#[test]
fn signals_for_the_program_reach_each_rank_and_do_not_end_the_job() {
    // SAFETY: the C library keeps no signal from `SIGRTMIN` on for itself.
    let real_time = unsafe { Signal::from_raw_unchecked(libc::SIGRTMIN() + 1) };
    let named = [Signal::USR1, Signal::USR2, Signal::ALARM, Signal::URG, Signal::XCPU];
    for signal in named.into_iter().chain([real_time]) {
        let mut launcher =
            ready(&[], &format!("'echo heard' {}; trap 'exit' TERM", signal.as_raw()));
        for times in [2, 4] {
            launcher.signal(signal);
            launcher.stdout.expect("heard", times);
        }
        launcher.signal(Signal::TERM);
        let job = launcher.finish();
        assert_eq!((job.status, job.stdout.matches("heard").count()), (Some(143), 4), "{signal:?}");
    }
}

#[test]
fn a_rank_that_does_not_handle_a_forwarded_signal_is_reported() {
    let launcher = ready(&[], "- USR1");
    launcher.signal(Signal::USR1);
    let job = launcher.finish();
    assert!(job.status == Some(138) && job.stderr.contains("killed by signal 10"), "{job:?}");
}

#[test]
fn a_checkpoint_of_four_seconds_after_sigterm_is_finished() {
    let graces: [&[&str]; 3] = [&[], &["--grace", "20s"], &["--grace", "400000000000years"]];
    let jobs = graces.map(|options| ready(options, "'sleep 4; echo saved; exit' TERM"));
    jobs.iter().for_each(|job| job.signal(Signal::TERM));
    for job in jobs.map(Launcher::finish) {
        assert_eq!(job.status, Some(143));
        assert_eq!(sorted_lines(&job.stdout), ["ready", "ready", "saved", "saved"]);
    }
}

#[test]
fn ranks_are_killed_when_the_grace_is_over() {
    let mut launcher = ready(&["--grace", "300ms"], "'' TERM");
    let began = Instant::now();
    launcher.signal(Signal::TERM);
    assert_eq!(launcher.status(), Some(143));
    let expected = Duration::from_millis(300)..Duration::from_secs(2);
    assert!(expected.contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[test]
fn the_survivors_of_a_failure_get_the_grace_too() {
    let trap = "trap 'sleep 3; echo saved; exit' TERM";
    let script = format!("[ $RONDEL_RANK = 0 ] && exit 5; {trap}; {IDLE}");
    let job = finish(&mut piped(RONDEL, &["run", "-n2", "--grace=20s", "sh", "-c", &script]));
    assert_eq!((job.status, &*job.stdout), (Some(5), "saved\n"));
}

#[test]
fn a_grace_that_is_no_duration_is_refused() {
    let job = finish(&mut piped(RONDEL, &["run", "-n", "1", "--grace", "soon", "true"]));
    assert!(job.status == Some(2) && job.stderr.contains("--grace <DURATION>"), "{job:?}");
}
