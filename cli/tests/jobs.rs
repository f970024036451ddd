//! Jobs whose ranks are real processes: how they join, and what follows when one dies.

#[path = "jobs/chaos.rs"]
mod chaos;
#[path = "jobs/commands.rs"]
mod commands;
#[path = "jobs/containers.rs"]
mod containers;
#[path = "jobs/descriptors.rs"]
mod descriptors;
#[path = "jobs/forks.rs"]
mod forks;
#[path = "jobs/growing.rs"]
mod growing;
#[path = "run/harness.rs"]
#[expect(dead_code, reason = "the launcher's own tests use the rest")]
mod harness;
#[path = "jobs/joining.rs"]
mod joining;
#[path = "jobs/limits.rs"]
mod limits;
#[path = "jobs/load.rs"]
mod load;
#[path = "jobs/nodes.rs"]
mod nodes;
#[path = "jobs/partitions.rs"]
mod partitions;
#[path = "../../launch/tests/launch/ports.rs"]
mod ports;
#[path = "jobs/process.rs"]
mod process;
#[path = "jobs/ranks.rs"]
mod ranks;
#[path = "jobs/reads.rs"]
mod reads;
#[path = "jobs/recovery.rs"]
mod recovery;
#[path = "jobs/seccomp.rs"]
mod seccomp;
#[path = "../../examples/survivor.rs"]
#[expect(dead_code, reason = "a test's rank has a main of its own")]
mod survivor;
#[path = "../../tests/common/trial.rs"]
mod trial;

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Finished, Launcher, RONDEL, eventually, finish, is_gone, piped};
use rustix::process::{Pid, Signal, kill_process};

fn rondel(words: &str) -> Command {
    piped(RONDEL, &words.split(' ').collect::<Vec<_>>())
}

/// Words for a benchmark that prints a line at once, and then runs for minutes.
fn endless_bench() -> String {
    format!("bench allreduce nonblocking {} --format tsv", ["8"; 5000].join(","))
}

/// Starts `command` as a rank with no launcher, in a job that no other test or process has.
fn start_rank(command: &mut Command, job: &str, rank: usize, ranks: usize) -> Launcher {
    command.env("RONDEL_JOB", format!("test-{}-{job}", std::process::id()));
    Launcher::start(
        command.env("RONDEL_RANK", rank.to_string()).env("RONDEL_RANKS", ranks.to_string()),
    )
}

#[track_caller]
fn assert_error(Finished { status, stderr, .. }: Finished, text: &str) {
    assert!(status == Some(2) && stderr.contains(text), "status {status:?}: {stderr}");
}

/// The first three columns of each line, whose fourth must be a figure.
fn cases(tsv: &str) -> Vec<String> {
    let case = |line: &str| {
        let (case, figure) = line.rsplit_once('\t').unwrap();
        let range = if case.contains("overlap") { 0.0..=100.0 } else { 0.001..=f64::MAX };
        assert!(range.contains(&figure.parse().unwrap()), "{line}");
        case.replace('\t', " ")
    };
    tsv.lines().map(case).collect()
}

/// ompi#4686
#[test]
fn two_jobs_at_once_do_not_hear_each_other() {
    let [sums, scans] = ["allreduce blocking 8000", "scan persistent 24"];
    let bench = |case| rondel(&format!("bench {case} --format tsv"));
    // Neither job is complete before both have a rank that waits.
    let ranks = [(sums, 0), (scans, 1), (scans, 0), (sums, 1)]
        .map(|(case, rank)| (case, rank, start_rank(&mut bench(case), case, rank, 2)));
    let launched = [sums, scans].map(|case| (case, 0, Launcher::start(bench(case).arg("-n2"))));
    for (case, rank, process) in ranks.into_iter().chain(launched) {
        let Finished { status, stdout, stderr } = process.finish();
        assert_eq!((status, &*stderr), (Some(0), ""));
        assert_eq!(cases(&stdout), Vec::from_iter((rank == 0).then_some(case)));
    }
}

#[test]
fn the_survivors_of_a_killed_rank_fail_and_name_it() {
    for (mode, victim) in [("auto", 0), ("poll", 1), ("thread", 2)] {
        let mut command = rondel(&endless_bench());
        command.env("RONDEL_PROGRESS", mode);
        let mut ranks: Vec<_> =
            (0..3).map(|rank| start_rank(&mut command, mode, rank, 3)).collect();
        ranks[0].stdout.expect("\n", 1);
        ranks.remove(victim).signal(Signal::KILL);
        for survivor in ranks {
            assert_error(survivor.finish(), &format!("rank {victim} has left the job"));
        }
    }
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let mut command = rondel("bench barrier blocking 0");
    // Long enough for the ranks that do come to start on a busy machine.
    command.env("RONDEL_TIMEOUT", "5s");
    let [host, visitor] = [0, 2].map(|rank| start_rank(&mut command, "no-1", rank, 3));
    let lonely = start_rank(&mut command, "no-0", 1, 2);
    assert_error(host.finish(), "ranks [1] did not join the job within 5s");
    assert_error(visitor.finish(), "rank 0");
    assert_error(lonely.finish(), "ranks [0] did not join the job within 5s");
}

#[test]
fn ranks_that_do_not_describe_one_job_are_errors() {
    let mut command = rondel("bench barrier blocking 0");
    assert_error(start_rank(&mut command, "outside", 2, 2).finish(), "a job of 2 has no rank 2");
    let [host, visitor] = [(0, 2), (1, 3)].map(|(r, n)| start_rank(&mut command, "counts", r, n));
    assert_error(host.finish(), "rank 1 counts 3 ranks, but rank 0 counts 2");
    assert_error(visitor.finish(), "rank 0");
    assert_error(finish(command.env("RONDEL_RANK", "first")), "RONDEL_RANK is \"first\"");
}

#[test]
fn ranks_that_force_different_algorithms_are_told_so() {
    let ranks = [(0, "allreduce=ring"), (1, "allreduce=circulant")].map(|(rank, forced)| {
        let mut command = rondel("bench allreduce blocking 64");
        start_rank(command.env("RONDEL_ALGORITHM", forced), "forced", rank, 2)
    });
    ranks
        .into_iter()
        .for_each(|rank| assert_error(rank.finish(), "RONDEL_ALGORITHM differs between ranks"));
}

fn has_socket(job: &str) -> bool {
    fs::read_to_string("/proc/net/unix").unwrap().contains(&format!("@rondel/{job}"))
}

/// Whether the process has a file of `/dev/shm` mapped or open. Others may be using that folder, so
/// its listing would not tell.
fn uses_dev_shm(pid: &str) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let mut open = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("/dev/shm/")
        || open.any(|path| path.starts_with("/dev/shm"))
}

/// mpich#4631, ompi#4686
#[test]
fn a_job_that_is_killed_while_joining_or_running_leaves_nothing_behind() {
    let temp = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("job-{}", std::process::id()));
    for is_joining in [true, false] {
        fs::create_dir_all(&temp).unwrap();
        let hold_back = if is_joining { "[ $RONDEL_RANK = 2 ] && exec sleep 60;" } else { "" };
        let script =
            format!("echo $$ $RONDEL_JOB >&2; {hold_back} exec \"$0\" {}", endless_bench());
        let mut command = harness::job(3, &script);
        let mut launcher = Launcher::start(command.arg(RONDEL).env("TMPDIR", &temp));
        let lines = launcher.stderr.expect("\n", 3);
        let (pids, jobs): (Vec<_>, Vec<_>) =
            lines.lines().map(|line| line.split_once(' ').unwrap()).unzip();
        if is_joining {
            eventually("rank 0 listens", || has_socket(jobs[0]));
        } else {
            launcher.stdout.expect("\n", 1);
        }
        assert!(!pids.iter().any(|pid| uses_dev_shm(pid)));

        // A stopped launcher cannot tidy up, nor reap a rank whose number could then be reused.
        launcher.signal(Signal::STOP);
        for pid in &pids {
            kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
        launcher.signal(Signal::KILL);
        assert_eq!(launcher.status(), None);
        eventually("the ranks are gone", || pids.iter().all(|pid| is_gone(pid)));
        eventually("the socket is gone", || !has_socket(jobs[0]));
        fs::remove_dir(&temp).expect("the temporary folder is empty");
    }
}

/// Runs itself as the two ranks. Rank 0 never blocks, so it never sleeps on the peer's process.
#[test]
fn a_rank_that_only_tests_its_request_hears_of_a_killed_peer() {
    if ranks::is_rank() {
        let comm = rondel::init().unwrap();
        println!("joined");
        if comm.rank() == 1 {
            return std::thread::sleep(std::time::Duration::from_secs(60));
        }
        let request = comm.ibarrier().unwrap();
        eventually("the barrier fails", || request.test());
        return println!("{}", request.wait().unwrap_err());
    }
    let mut command = ranks::ThisTest::new().command();
    for mode in ["auto", "thread", "poll"] {
        let (command, job) = (command.env("RONDEL_PROGRESS", mode), format!("testing-{mode}"));
        let [mut survivor, mut victim] = [0, 1].map(|rank| start_rank(command, &job, rank, 2));
        survivor.stdout.expect("joined", 1);
        victim.stdout.expect("joined", 1);
        victim.signal(Signal::KILL);
        survivor.stdout.expect("rank 1 has left the job", 1);
    }
}
