//! Filters on the system calls of this thread, and of those that it starts, as in a container.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

pub fn forbid(call: libc::c_long) {
    answer(call, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
}

/// Has the kernel kill this process when it makes `call`, and leave no core file.
pub fn die_at(call: libc::c_long) {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
    answer(call, libc::SECCOMP_RET_KILL_PROCESS);
}

fn answer(call: libc::c_long, action: u32) {
    let line = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut lines = [
        line(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        line(BPF_JMP | BPF_JEQ, call as u32, 1),
        line(BPF_RET, action, 0),
        line(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: lines.len() as u16, filter: lines.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the filter and its lines outlive the call, which copies them.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) }, 0);
}
