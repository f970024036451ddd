//! Ports on which a test's ranks meet nothing but what the test has put there.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

/// As many as a hub chooses from.
pub const COUNT: u16 = 8;

/// Free ports in a row, which no other test takes until this is dropped.
pub struct Ports {
    pub first: u16,
    _claim: UnixListener,
}

impl Ports {
    pub fn reserve() -> Self {
        let is_free = |port| {
            let listeners = ["127.0.0.1", "::1"].map(|host| TcpListener::bind((host, port)));
            !listeners
                .iter()
                .any(|it| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse))
        };
        let claim = |first| {
            let name =
                SocketAddr::from_abstract_name(format!("rondel-test-ports-{first}")).unwrap();
            let ports = Self { first, _claim: UnixListener::bind_addr(&name).ok()? };
            (first..first + COUNT).all(is_free).then_some(ports)
        };
        // Below those that the kernel hands out.
        (23000..24000).step_by(COUNT.into()).find_map(claim).expect("some ports are free")
    }
}
