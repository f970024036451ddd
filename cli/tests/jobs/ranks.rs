//! Running the current test again, as each rank of a job.

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};

use crate::harness::{Finished, Launcher, eventually, piped, state};

pub fn is_rank() -> bool {
    std::env::var_os("RONDEL_JOB").is_some()
}

/// The program and arguments that run a test, which any thread may then use.
pub struct ThisTest(pub Vec<String>);

impl ThisTest {
    pub fn new() -> Self {
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let options = ["--exact", "--include-ignored", "--nocapture", "--quiet"];
        let words = [program.to_str().unwrap(), thread.name().unwrap()].into_iter().chain(options);
        Self(words.map(str::to_owned).collect())
    }

    pub fn command(&self) -> Command {
        let mut command = piped(&self.0[0], &[]);
        command.args(&self.0[1..]);
        command
    }

    pub fn start(&self, ranks: usize, variables: &[(&str, &str)]) -> Vec<Launcher> {
        static JOBS: AtomicUsize = AtomicUsize::new(0);
        let (mut command, job) = (self.command(), JOBS.fetch_add(1, Relaxed).to_string());
        command.envs(variables.iter().copied());
        (0..ranks).map(|rank| crate::start_rank(&mut command, &job, rank, ranks)).collect()
    }
}

/// Waits for ranks that must all pass, and gives what each printed after `said: `.
#[track_caller]
pub fn pass(ranks: Vec<Launcher>) -> Vec<String> {
    let said = |rank: Launcher| {
        let Finished { status, stdout, stderr } = rank.finish();
        assert!(status == Some(0) && stdout.contains(" 1 passed"), "{status:?}\n{stdout}{stderr}");
        Vec::from_iter(stdout.lines().filter_map(|line| line.strip_prefix("said: "))).join("\n")
    };
    ranks.into_iter().map(said).collect()
}

/// Kills this process after `delay`, from another thread, so that it may die at any instruction.
pub fn die_after(delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        kill_process(getpid(), Signal::KILL)
    });
}

/// Stops this process. Unlike `kill`, `raise` does not let this thread run on meanwhile.
pub fn stop() {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
}

pub fn await_stop(victim: &mut Launcher) {
    let pid = victim.child.id().to_string();
    eventually("the victim stops", || matches!(state(&pid), Some('T' | 'Z')));
    if state(&pid) != Some('T') {
        let [stdout, stderr] = [&mut victim.stdout, &mut victim.stderr].map(|it| it.read_to_end());
        panic!("the victim ended: {}", String::from_utf8_lossy(&[stdout, stderr].concat()));
    }
}

/// A size in the kernel's account of this process, such as `VmRSS`, in bytes.
pub fn own_bytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}
