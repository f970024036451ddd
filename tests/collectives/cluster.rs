//! The rest of this suite again, with every rank a process, on three hosts.
//!
//! All processes run each test, and its jobs are communicators of the first so many.

use std::sync::LazyLock;

use rondel::{Comm, Progress, Result, Settings};

use crate::common::{self, launched_rank, run_on_hosts};

/// Three, seven and four ranks, in no order. No test has more.
const HOSTS: &str = "0,1,1,2,0,1,2,1,1,2,1,0,1,2";

static WORLD: LazyLock<Comm> = LazyLock::new(|| {
    let modes = [Progress::Auto, Progress::Poll, Progress::Auto, Progress::Thread];
    let progress = modes[launched_rank().unwrap() % modes.len()];
    Settings::from_env().unwrap().progress(progress).init().unwrap()
});

/// Runs a job on threads, or on the cluster if this process is part of one.
#[track_caller]
pub fn job_with<R: Send + 'static>(
    settings: Settings,
    ranks: usize,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) {
    let Some(own) = launched_rank() else { return drop(common::job_with(settings, ranks, rank)) };
    assert!(ranks <= WORLD.ranks());
    let shown = settings.to_string();
    let forced =
        shown.lines().find_map(|it| it.strip_prefix("RONDEL_ALGORITHM=")).unwrap().to_owned();
    let run = move || {
        // Forced reductions that follow the nodes keep rank order only if each host's ranks are consecutive.
        let host = HOSTS.split(',').nth(own).unwrap().parse().unwrap();
        let is_sorted = ["reduce=two", "scan=two", "=shallow", "=sliced", "=grouped"]
            .iter()
            .any(|it| forced.contains(it));
        let part = WORLD.split(usize::from(own < ranks), if is_sorted { host } else { 0 })?;
        if own < ranks {
            rank(part.dup_with_algorithms(&forced)?)?;
        }
        WORLD.barrier()
    };
    // The others would wait for this rank in every later test.
    let passed =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| common::in_time(run).unwrap()));
    passed.unwrap_or_else(|_| std::process::exit(1));
}

#[track_caller]
pub fn job<R: Send + 'static>(
    ranks: usize,
    rank: impl Fn(Comm) -> Result<R> + Send + Sync + 'static,
) {
    job_with(Settings::default(), ranks, rank);
}

/// Those that are left out compare their ranks' results, lay out nodes of their own, or add little here.
fn run_suite(transports: &str) {
    let arguments =
        ["--skip", "disagreements::", "--skip", "two_level::", "--skip", "device_every"];
    run_on_hosts(HOSTS, &[("RONDEL_TRANSPORT", transports)], &arguments);
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn the_suite_passes_over_shared_memory_and_tcp() {
    run_suite("shm,tcp");
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces, and libfabric"]
fn the_suite_passes_over_shared_memory_and_libfabric() {
    run_suite("shm,libfabric");
}
