//! Finding the launcher's children and their groups, in whatever pid namespace it is.

use std::fs;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// Only some kernels list a process's children, but `waitid` accepts no other process.
pub fn children() -> impl Iterator<Item = Pid> {
    // /proc may be that of an outer namespace, where processes have other numbers.
    let depth = pids_by_namespace("self").len().saturating_sub(1);
    let own_number = move |name: &str| {
        let listed = name.parse().ok()?;
        if depth == 0 { Some(listed) } else { pids_by_namespace(name).get(depth).copied() }
    };
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(move |entry| Pid::from_raw(own_number(entry.file_name().to_str()?)?))
        .filter(move |&pid| waitid(WaitId::Pid(pid), peek).is_ok())
}

/// The numbers of a process in /proc, from the namespace of /proc inwards.
fn pids_by_namespace(name: &str) -> Vec<i32> {
    let status = fs::read_to_string(format!("/proc/{name}/status")).unwrap_or_default();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    pids.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// The group of a process, unless it has gone or the group was made in an outer namespace.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call touches no memory. rustix's cannot give the 0 that stands for such a group.
    Pid::from_raw(unsafe { libc::getpgid(pid.as_raw_pid()) }.max(0))
}
