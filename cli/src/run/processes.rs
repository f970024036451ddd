//! The processes of a job: its ranks, and whatever they start.
//!
//! 1. Each rank leads a process group. A signal from the terminal thus reaches the launcher alone,
//!    and one from the launcher reaches a wrapper script's children too. They stay in the launcher's
//!    session, since Linux may schedule each session as a group of its own.
//! 2. The launcher adopts orphans, so the job is over exactly when it has no child left.
//! 3. Only a child that is not yet reaped, or its group, is signalled: its id cannot have been reused.

use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use rondel_transport::process::make_room_for_descriptors;
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus, getpid, getppid, getrlimit,
    kill_process, kill_process_group, set_child_subreaper, set_parent_process_death_signal,
    setrlimit, wait,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::children::{children, group_of};

/// How long to keep trying on a process that is stuck in the kernel, or is not ours to kill.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(2);

/// Dropping this kills what is left of the job.
pub struct Processes {
    /// The ranks that are not yet reaped.
    ranks: HashMap<Pid, usize>,
    /// Children from before the job, such as the `tee` of a shell's `> >(tee log)`.
    bystanders: HashSet<Pid>,
    kill_deadline: Option<Instant>,
    /// `ulimit -n` as the user set it, which the ranks get.
    descriptor_limit: Rlimit,
    /// The kernel kills a rank when the thread that started it ends, so this stays on one thread.
    not_send: PhantomData<*const ()>,
}

impl Processes {
    pub fn new(ranks: usize) -> io::Result<Self> {
        let descriptor_limit = getrlimit(Resource::Nofile);
        // Two pipes from each rank, and a few of the launcher's own.
        make_room_for_descriptors(2 * ranks + 32);
        set_child_subreaper(Some(getpid()))?;
        Ok(Self {
            ranks: HashMap::new(),
            bystanders: children().collect(),
            kill_deadline: None,
            descriptor_limit,
            not_send: PhantomData,
        })
    }

    /// Starts the next rank. Start them all before reaping any.
    pub fn start_rank(&mut self, mut command: Command, cpus: Option<CpuSet>) -> io::Result<()> {
        let (launcher, descriptor_limit) = (getpid(), self.descriptor_limit);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // The launcher may have died before the line above took effect.
            if getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            // A sandbox that refuses this has not let the limit be raised either.
            let _ = setrlimit(Resource::Nofile, descriptor_limit);
            if let Some(cpus) = &cpus {
                // Binding is only for speed, and some sandboxes refuse it.
                let _ = sched_setaffinity(None, cpus);
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        let child = command.process_group(0).spawn()?;
        self.ranks.insert(Pid::from_child(&child), self.ranks.len());
        Ok(())
    }

    /// Reaps the children that have ended, and returns the ranks that have ended or stopped.
    pub fn reap(&mut self) -> Vec<(usize, WaitStatus)> {
        let mut changed = Vec::new();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            changed.extend(self.ranks.get(&pid).map(|&rank| (rank, status)));
            if !status.stopped() {
                self.ranks.remove(&pid);
                self.bystanders.remove(&pid);
            }
        }
        changed
    }

    pub fn any_rank_left(&self) -> bool {
        !self.ranks.is_empty()
    }

    pub fn any_left(&self) -> bool {
        self.any_rank_left() || self.orphans().next().is_some()
    }

    /// Sends `signal`, once, to the group of each rank and each orphan.
    pub fn signal(&self, signal: Signal) {
        let mut signalled = HashSet::new();
        for pid in self.ranks.keys().copied().chain(self.orphans()) {
            // An error means that there is nobody left whom the launcher may signal.
            let _ = match group_of(pid).filter(|&group| Some(group) != group_of(getpid())) {
                None => kill_process(pid, signal),
                Some(group) if signalled.insert(group) => kill_process_group(group, signal),
                Some(_) => Ok(()),
            };
        }
    }

    pub fn kill_all(&mut self) {
        let deadline = *self.kill_deadline.get_or_insert(Instant::now() + KILL_TIMEOUT);
        // Each death may hand the launcher new orphans.
        while self.any_left() && Instant::now() < deadline {
            self.signal(Signal::KILL);
            thread::sleep(KILL_INTERVAL);
            self.reap();
        }
    }

    fn orphans(&self) -> impl Iterator<Item = Pid> {
        children().filter(|pid| !self.ranks.contains_key(pid) && !self.bystanders.contains(pid))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.kill_all();
    }
}
