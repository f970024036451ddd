//! The sockets of start-up. A forked child that kept one would hide its parent's death.

use std::io;

use socket2::{Domain, SockAddr, Socket, Type};

use super::Uninherited;

/// A new stream socket that never blocks.
fn stream_socket(domain: Domain) -> io::Result<Uninherited<Socket>> {
    Uninherited::open(|| Socket::new(domain, Type::STREAM.nonblocking(), None))
}

/// Listens at `address`, without blocking.
pub fn listen_at(address: &SockAddr) -> io::Result<Uninherited<Socket>> {
    let socket = stream_socket(address.domain())?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if !address.is_unix() {
        socket.set_reuse_address(true)?;
    }
    socket.bind(address)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// Connects to `address` without blocking. A TCP connection may still be opening.
pub fn dial(address: &SockAddr) -> io::Result<Uninherited<Socket>> {
    let socket = stream_socket(address.domain())?;
    match socket.connect(address) {
        Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
        _ => Ok(socket),
    }
}

/// The next caller of a socket from [`listen_at`].
pub fn accept(listener: &Socket) -> io::Result<Uninherited<Socket>> {
    Uninherited::open(|| Ok(listener.accept()?.0))
}
