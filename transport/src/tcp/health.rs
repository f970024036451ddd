//! Telling a cut link from a slow peer, by whether the peer's kernel still answers.
//!
//! `TCP_USER_TIMEOUT` will not do: it also ends a connection whose peer merely reads nothing.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::TcpStream;
use socket2::{SockRef, TcpKeepalive};

/// How long a link is idle before each probe. The kernel counts whole seconds, up to about nine hours.
fn probe_period(timeout: Duration) -> Duration {
    Duration::from_secs((timeout / 4).as_secs().clamp(1, 3600))
}

/// Has the kernel probe the link whenever it is idle.
pub fn watch(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    let period = probe_period(timeout);
    let probes = TcpKeepalive::new().with_time(period).with_interval(period).with_retries(4);
    SockRef::from(stream).set_tcp_keepalive(&probes)
}

/// Whether the other end has closed the connection, as opposed to the link having failed.
pub fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Whether data or probes have gone unanswered, and nothing has been heard for `timeout`.
///
/// The peer must [notice](was_silent) too. A cut begins within a period of the last thing heard,
/// the peer probes within a period of that, and timers may be an eighth late.
pub fn is_cut(stream: &TcpStream, timeout: Duration) -> bool {
    // The second probe shows that the first is not just on its way.
    is_unanswered(stream, 2, timeout.max(probe_period(timeout) * 5 / 2))
}

/// Whether a link that has been reset may have been cut before. A reset leaves the counts as they were.
pub fn was_silent(stream: &TcpStream, timeout: Duration) -> bool {
    is_unanswered(stream, 1, probe_period(timeout))
}

fn info_of(stream: &TcpStream) -> libc::tcp_info {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: it is all integers, and the kernel writes at most `len` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let to = (&raw mut info).cast();
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len);
        info
    }
}

/// The bytes of the largest segment that the kernel builds: the whole packets that fit 64 KiB with its headers.
pub fn segment_bytes(stream: &TcpStream) -> usize {
    let packet = (info_of(stream).tcpi_advmss as usize).clamp(1, 65_535);
    packet * (65_215 / packet).max(1)
}

/// Whether data or so many `probes` have gone unanswered, and nothing has been heard for `time`.
fn is_unanswered(stream: &TcpStream, probes: u8, time: Duration) -> bool {
    let info = info_of(stream);
    let silence =
        Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
    (info.tcpi_retransmits > 0 || info.tcpi_probes >= probes) && silence >= time
}

/// Whether the peer's kernel has all that was written, so that closing can lose none of it.
pub fn is_delivered(stream: &TcpStream) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: this request writes one int.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut unacknowledged) };
    unacknowledged == 0
}
