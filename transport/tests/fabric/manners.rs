//! What libfabric leaves of the program's signals and arithmetic. Each test has a process to itself.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, mem, ptr, thread};

use rondel_transport::fabric::Library;

use crate::endpoints::{exchange, job, mock, software_providers};

/// Runs the calling test again in a process of its own, and there `body`.
fn alone(body: impl FnOnce()) {
    if env::var_os("FABRIC_TEST_IS_ALONE").is_some() {
        return body();
    }
    let mut test = Command::new("timeout");
    test.arg("120").arg(env::current_exe().unwrap()).env("FABRIC_TEST_IS_ALONE", "1");
    let output = test.args(["--ignored", "--exact", thread::current().name().unwrap()]).output();
    let output = output.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}: {report}", output.status);
}

fn handlers() -> Vec<(i32, libc::sighandler_t)> {
    // SAFETY: a zeroed `sigaction` is valid, and this only reads the process's.
    let handler = |signal| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        (signal, action.sa_sigaction)
    };
    (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).map(handler).collect()
}

/// These bits depend on the rounding, and on what becomes of subnormal numbers.
fn arithmetic() -> [u64; 2] {
    [black_box(1e-310_f64) + black_box(1e-310), black_box(1.0_f64) / black_box(3.0)]
        .map(f64::to_bits)
}

fn threads() -> BTreeSet<PathBuf> {
    fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path()).collect()
}

/// `None` if the thread has ended.
fn blocked_signals(thread: PathBuf) -> Option<u64> {
    // A new thread blocks every signal until it has run, even this one.
    let is_starting = |mask: u64| mask >> (libc::SIGSEGV - 1) & 1 == 1;
    let began = Instant::now();
    loop {
        let status = fs::read_to_string(thread.join("status")).ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
        let mask = u64::from_str_radix(mask.trim(), 16).unwrap();
        if !is_starting(mask) || began.elapsed() > Duration::from_secs(5) {
            return Some(mask);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Loads a library and uses each provider. Gives the number of threads that they started.
fn assert_no_trace(load: impl FnOnce() -> Library, providers: fn(Library) -> Vec<String>) -> usize {
    let own_mask = || blocked_signals("/proc/thread-self".into());
    let (before, own_threads) = ((handlers(), arithmetic(), own_mask()), threads());
    let mut started = BTreeSet::new();
    let mut check = |after: &str| {
        assert_eq!((handlers(), arithmetic(), own_mask()), before, "after {after}");
        for thread in threads().difference(&own_threads) {
            let Some(mask) = blocked_signals(thread.clone()) else { continue };
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGALRM] {
                assert!(mask >> (signal - 1) & 1 == 1, "after {after}, a thread takes {signal}");
            }
            started.insert(thread.clone());
        }
    };
    let library = load();
    check("loading");
    for provider in providers(library) {
        let mut ends = job::<2>(library, &provider);
        exchange(&mut ends, 2);
        check(&format!("using {provider}"));
        drop(ends);
        check(&format!("closing {provider}"));
    }
    started.len()
}

#[test]
#[ignore = "needs libfabric: run .ci/libfabric"]
fn no_provider_takes_a_signal_or_changes_a_handler_or_the_floating_point_mode() {
    // Those of `sockets`, at least.
    alone(|| assert!(assert_no_trace(|| Library::system().unwrap(), software_providers) > 0));
}

#[test]
#[ignore = "needs libfabric's headers: run .ci/libfabric"]
fn a_library_that_meddles_at_every_step_leaves_no_trace() {
    alone(|| assert!(assert_no_trace(|| mock("meddling"), |_| vec![String::new()]) >= 3));
}
