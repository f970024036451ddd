//! Jobs of real processes that other launchers start.

#[path = "run/harness.rs"]
#[expect(dead_code, reason = "the tests of `rondel run` use the rest")]
mod harness;
#[path = "launchers/nesting.rs"]
mod nesting;
#[path = "../../launch/tests/launch/ports.rs"]
mod ports;
#[path = "jobs/seccomp.rs"]
#[expect(dead_code, reason = "the tests of jobs use the rest")]
mod seccomp;

use std::ffi::OsString;
use std::fs::DirEntry;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use harness::{Finished, Launcher, RONDEL, finish, piped};
use ports::Ports;
use rondel_launch::{self as launch, MOST_ENTRY_BYTES};

const BENCH: [&str; 6] = ["bench", "allreduce", "blocking", "8", "--format", "tsv"];

/// Ranks that each made a job of one would print a line each.
#[track_caller]
fn assert_one_job(finished: &Finished, launcher: &str) {
    let lines = finished.stdout.matches("allreduce\tblocking\t8\t").count();
    assert!(finished.status == Some(0) && lines == 1, "{launcher}: {finished:?}");
}

fn rank_of_three(ports: &Ports, rank: usize, patience: &str) -> Command {
    let mut command = piped(RONDEL, &BENCH);
    command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", ports.first.to_string());
    command.env("WORLD_SIZE", "3").env("RANK", rank.to_string()).env("RONDEL_TIMEOUT", patience);
    command
}

fn start_rank(ports: &Ports, rank: usize, patience: &str) -> Launcher {
    Launcher::start(&mut rank_of_three(ports, rank, patience))
}

#[test]
fn a_job_forms_although_torchruns_agents_have_restarted_unequally_often() {
    for counts in [["1", "1", "0"], ["0", "2", "1"]] {
        let ports = Ports::reserve();
        let [first, second, third] = [0, 1, 2].map(|rank| {
            let mut command = rank_of_three(&ports, rank, "10s");
            command.env("TORCHELASTIC_RUN_ID", "a").env("TORCHELASTIC_RESTART_COUNT", counts[rank]);
            Launcher::start(&mut command)
        });
        assert_one_job(&first.finish(), "torchrun");
        assert_eq!([second, third].map(|rank| rank.finish().status), [Some(0); 2]);
    }
}

#[test]
fn bench_runs_with_master_addr_even_if_a_store_holds_the_port() {
    for is_held in [false, true] {
        let ports = Ports::reserve();
        let _store = is_held.then(|| TcpListener::bind(("127.0.0.1", ports.first)).unwrap());
        let [last, first, second] = [2, 0, 1].map(|rank| start_rank(&ports, rank, "20s"));
        assert_one_job(&first.finish(), "MASTER_ADDR");
        for Finished { status, stdout, stderr } in [second.finish(), last.finish()] {
            assert_eq!((status, &*stdout, &*stderr), (Some(0), "", ""));
        }
    }
}

#[test]
fn a_rank_that_never_comes_to_master_addr_is_named_by_the_others() {
    let ports = Ports::reserve();
    for rank in [0, 2].map(|rank| start_rank(&ports, rank, "3s")) {
        let Finished { status, stderr, .. } = rank.finish();
        let is_named = stderr.contains("ranks [1] did not join") && stderr.contains("MASTER_ADDR=");
        assert!(status == Some(2) && is_named, "status {status:?}: {stderr}");
    }
}

#[test]
fn bench_does_not_run_alone_when_it_was_meant_to_have_peers() {
    for (name, text) in [("SLURM_STEP_NUM_TASKS", "--mpi=pmi2"), ("WORLD_SIZE", "MASTER_ADDR")] {
        let Finished { status, stderr, .. } = finish(piped(RONDEL, &BENCH).env(name, "2"));
        assert!(status == Some(2) && stderr.contains(text), "status {status:?}: {stderr}");
    }
}

/// The command line of each installed `mpiexec`, for three ranks.
fn mpi_launchers() -> Vec<String> {
    let mpis = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/mpis")).output().unwrap();
    assert!(mpis.status.success(), "{mpis:?}");
    let mut launchers = Vec::new();
    for line in String::from_utf8(mpis.stdout).unwrap().lines() {
        let [name, _, launch, _] = Vec::from_iter(line.split('\t')).try_into().unwrap();
        if !name.ends_with("-abi") {
            launchers.push(format!("{launch} -n 3"));
            launchers.extend(name.starts_with("mpich").then(|| format!("{launch} -pmi-port -n 3")));
        }
    }
    assert!(!launchers.is_empty());
    launchers
}

fn under(launcher: &str) -> Command {
    let mut command = piped("timeout", &["-k", "2s", "25s"]);
    command.args(launcher.split(' '));
    command
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn bench_runs_under_each_mpi_launcher() {
    for launcher in mpi_launchers() {
        assert_one_job(&finish(under(&launcher).arg(RONDEL).args(BENCH)), &launcher);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn a_rank_that_never_joins_is_an_error_under_each_mpi_launcher() {
    let script = "[ $PMI_RANK$PMI_ID$PMIX_RANK = 1 ] && exec sleep 8; exec \"$@\"";
    let jobs = Vec::from_iter(mpi_launchers().into_iter().map(|launcher| {
        let mut command = under(&launcher);
        command.args(["env", "RONDEL_TIMEOUT=1s", "sh", "-c", script, "sh", RONDEL]).args(BENCH);
        (launcher, Launcher::start(&mut command))
    }));
    for (launcher, job) in jobs {
        let Finished { status, stderr, .. } = job.finish();
        let is_told = stderr.contains("no answer within 1s; every rank must join");
        let has_hung = status == Some(124);
        assert!(
            status != Some(0) && !has_hung && is_told,
            "{launcher}: status {status:?}: {stderr}"
        );
    }
}

/// Runs itself as the ranks.
#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn each_mpi_launcher_carries_entries_of_every_size() {
    if let Some(mut launcher) = launch::from_env(Duration::from_secs(20)).unwrap() {
        let entry = |round: usize, rank: usize| {
            let len = [0, MOST_ENTRY_BYTES, 1, 1000][(round + rank) % 4];
            Vec::from_iter((0..len).map(|at| (at + 7 * round + 31 * rank) as u8))
        };
        for round in 0..8 {
            let all = launcher.exchange(&entry(round, launcher.rank())).unwrap();
            (0..3).for_each(|rank| assert_eq!(all.entry(rank), entry(round, rank)));
        }
        return println!("{} of {}", launcher.rank(), launcher.ranks());
    }
    let name = "each_mpi_launcher_carries_entries_of_every_size";
    for launcher in mpi_launchers() {
        let finished = finish(&mut ranks_of(name, &launcher));
        let have_ended = (0..3).all(|rank| finished.stdout.contains(&format!("{rank} of 3")));
        assert!(finished.status == Some(0) && have_ended, "{launcher}: {finished:?}");
    }
}

/// The threads of this process, each with whether it would take a signal of the program's.
fn threads() -> Vec<(OsString, bool)> {
    let thread = |entry: DirEntry| {
        let status = std::fs::read_to_string(entry.path().join("status")).ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
        let mask = u64::from_str_radix(mask.trim(), 16).unwrap();
        let is_open = |signal: i32| mask & (1 << (signal - 1)) == 0;
        Some((entry.file_name(), [libc::SIGINT, libc::SIGUSR1].into_iter().any(is_open)))
    };
    std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(thread).collect()
}

/// Runs the test `name` as the ranks.
fn ranks_of(name: &str, launcher: &str) -> Command {
    let mut command = under(launcher);
    command.arg(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--ignored", "--nocapture"]);
    command
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn the_threads_of_pmix_take_no_signal() {
    let before = threads();
    if let Some(_launcher) = launch::from_env(Duration::from_secs(20)).unwrap() {
        let (old, new): (Vec<_>, Vec<_>) =
            threads().into_iter().partition(|it| before.iter().any(|old| old.0 == it.0));
        assert!(old.iter().all(|it| it.1), "Ctrl-C must still work");
        return assert!(!new.is_empty() && !new.iter().any(|it| it.1), "{new:?}");
    }
    for launcher in mpi_launchers().iter().filter(|it| it.contains("/ompi")) {
        let finished = finish(&mut ranks_of("the_threads_of_pmix_take_no_signal", launcher));
        assert_eq!(finished.status, Some(0), "{launcher}: {finished:?}");
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn each_mpi_launcher_ends_a_job_whose_rank_dies_before_shared_memory_is_up() {
    if launch::is_launched() {
        let own = ["PMI_RANK", "PMI_ID", "PMIX_RANK"].map(std::env::var);
        if own.contains(&Ok("1".to_owned())) {
            seccomp::die_at(libc::SYS_pidfd_open);
        }
        return drop(rondel::init().unwrap());
    }
    let name = "each_mpi_launcher_ends_a_job_whose_rank_dies_before_shared_memory_is_up";
    for launcher in mpi_launchers() {
        let finished = finish(&mut ranks_of(name, &launcher));
        assert!(![Some(0), Some(124)].contains(&finished.status), "{launcher}: {finished:?}");
    }
}
