//! Ranks under what containers bring: namespaces, filters on system calls, and CPU quotas.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rondel_launch as launch;
use rondel_transport::{Frames, connect};
use rustix::process::Signal;

use crate::harness::{Launcher, RONDEL, finish, piped, stdout_of};
use crate::ranks::{ThisTest, is_rank, pass};
use crate::{assert_error, cases, rondel, seccomp};

const UNSHARE: &str = "unshare --user --map-root-user --pid --fork";

#[test]
#[ignore = "needs user namespaces"]
fn ranks_in_pid_and_user_namespaces_of_their_own_share_memory() {
    for more in ["", " --mount-proc"] {
        let mut command = rondel(&format!("run -n 3 {UNSHARE}{more}"));
        command.arg(RONDEL).args(["bench", "allreduce", "blocking", "64K", "--format", "tsv"]);
        command.env("RONDEL_TRANSPORT", "shm").env("RONDEL_TIMEOUT", "10s");
        assert_eq!(cases(&stdout_of(&mut command)).len(), 1);
    }
}

const FABRIC_SHM: [(&str, &str); 2] =
    [("RONDEL_TRANSPORT", "libfabric"), ("RONDEL_FABRIC_PROVIDERS", "shm")];

#[test]
#[ignore = "needs user namespaces, and libfabric"]
fn libfabrics_shm_is_refused_between_pid_namespaces() {
    let mut command = rondel(&format!("run -n 2 {UNSHARE} --mount-proc"));
    command.arg(RONDEL).args(["bench", "allreduce", "blocking", "64K"]).envs(FABRIC_SHM);
    assert_error(finish(&mut command), "another pid namespace");
}

#[test]
#[ignore = "needs user namespaces, and libfabric"]
fn the_files_that_libfabrics_shm_has_left_do_not_stop_ranks_with_the_same_process_ids() {
    if is_rank() {
        let _comm = rondel::init().unwrap();
        // SAFETY: it only ends the process, with no more tidying up than a signal would allow.
        unsafe { libc::_exit(0) };
    }
    let twice = r#"mount -t tmpfs none /dev/shm && "$@" >&2 && "$@" >&2 && ls /dev/shm"#;
    let mut command = piped("unshare", &["--map-root-user", "--mount", "sh", "-c", twice, "sh"]);
    command.args(["unshare", "--pid", "--fork", "--mount-proc", RONDEL, "run", "-n", "2"]);
    let jobs = finish(command.args(ThisTest::new().0).envs(FABRIC_SHM));
    assert_eq!((jobs.status, jobs.stdout.lines().count()), (Some(0), 4), "{jobs:?}");
}

#[test]
#[ignore = "needs user namespaces"]
fn the_launcher_ends_what_ranks_leave_behind_in_a_pid_namespace_with_the_outer_proc() {
    // The numbers inside are made to differ from all that /proc lists.
    let last = "echo $(($(cat /proc/sys/kernel/pid_max) - 99)) >/proc/sys/kernel/ns_last_pid";
    let orphan = "(trap 'echo asked; exit' TERM; sleep 20 & wait) &";
    let words = Vec::from_iter(UNSHARE.split(' '));
    let mut command = piped(words[0], &words[1..]);
    command.args(["sh", "-c", &format!("{last}; \"$@\""), "sh"]);
    let job = finish(command.args([RONDEL, "run", "-n", "1", "sh", "-c", orphan]));
    assert_eq!((job.status, &*job.stdout, &*job.stderr), (Some(0), "asked\n", ""));
}

#[test]
fn ranks_that_may_not_open_a_pidfd_start_and_hear_of_a_death_that_a_forked_child_outlives() {
    if is_rank() {
        seccomp::forbid(libc::SYS_pidfd_open);
        let comm = rondel::init().unwrap();
        comm.barrier().unwrap();
        if comm.rank() == 0 {
            return println!("{}", comm.barrier().unwrap_err());
        }
        // SAFETY: the child only makes system calls.
        unsafe {
            if libc::fork() == 0 {
                libc::sleep(5);
                libc::_exit(0);
            }
        }
        println!("forked");
        return thread::sleep(Duration::from_secs(60));
    }
    let mut ranks = ThisTest::new().start(2, &[]);
    ranks[1].stdout.expect("forked", 1);
    ranks[1].signal(Signal::KILL);
    let killed = Instant::now();
    ranks[0].stdout.expect("rank 1 has left the job", 1);
    assert!(killed.elapsed() < Duration::from_secs(3), "it waited for the child");
}

/// A new cgroup, which is removed when this is dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    fn with_quota(cpus: usize) -> Self {
        let (root, name) = (Path::new("/sys/fs/cgroup"), format!("rondel-{}", std::process::id()));
        let (folder, file) = match root.join("cgroup.controllers").exists() {
            true => (root.join(name), "cpu.max"),
            false => (root.join("cpu").join(name), "cpu.cfs_quota_us"),
        };
        fs::create_dir(&folder).unwrap();
        let group = Self(folder);
        fs::write(group.0.join(file), (cpus * 100_000).to_string()).unwrap();
        group
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs two CPUs, and the right to make cgroups"]
fn ranks_that_outnumber_the_cpus_of_their_quota_are_crowded() {
    if is_rank() {
        let mut launcher = launch::from_env(Duration::from_secs(20)).unwrap().unwrap();
        let connected = connect::connect(&mut launcher, &connect::Options::default()).unwrap();
        return println!("said: {}", connected.end.0.ranks_per_core() > 1);
    }
    for (cpus, is_crowded) in [(1, "true"), (2, "false")] {
        let group = Cgroup::with_quota(cpus);
        let mut command = piped("sh", &["-c", "echo $$ >\"$0\"/cgroup.procs && exec \"$@\""]);
        command.arg(&group.0).args([RONDEL, "run", "-n", "2"]).args(ThisTest::new().0);
        let said = pass(vec![Launcher::start(&mut command)]);
        assert_eq!(said, [[is_crowded; 2].join("\n")], "with a quota of {cpus}");
    }
}
