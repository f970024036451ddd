//! Who owns this process and its peers, which may each be in namespaces of their own.

use std::os::fd::{AsFd, AsRawFd};

use rustix::process::geteuid;

/// Whether the other end of a Unix socket belongs to this process's user.
pub fn is_same_user(socket: impl AsFd) -> bool {
    // rustix cannot hold the pid 0, which stands for a peer in another pid namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes, and any bytes make a `ucred`.
    let code = unsafe {
        let peer = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &mut len)
    };
    code == 0 && peer.uid == geteuid().as_raw()
}

/// This process's user as it is known outside its user namespace. Inside, anyone may be root.
pub fn outer_user() -> u32 {
    let (own, map) = (geteuid().as_raw(), std::fs::read_to_string("/proc/self/uid_map"));
    let translate = |range: &str| {
        let mut numbers = range.split_whitespace().map(|it| it.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        outside.checked_add(own.checked_sub(inside).filter(|&offset| offset < count)?)
    };
    map.unwrap_or_default().lines().find_map(translate).unwrap_or(own)
}
