//! A stream socket that is only ever waited for with a deadline.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use rondel_transport::process::{Deadline, Uninherited};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use socket2::Socket;

use crate::seal::Seal;

pub(super) struct Line {
    pub socket: Uninherited<Socket>,
    /// What has arrived and is not yet taken.
    pub inbox: Vec<u8>,
    seal: Option<Seal>,
}

impl Line {
    pub fn new(socket: Uninherited<Socket>) -> Self {
        // Fails on a Unix socket, which has no such delay.
        _ = socket.set_tcp_nodelay(true);
        Self { socket, inbox: Vec::new(), seal: None }
    }

    /// Encrypts and signs all that is said from here on. The inbox has been dealt with.
    pub fn seal(&mut self, seal: Seal) {
        self.inbox.clear();
        self.seal = Some(seal);
    }

    pub fn is_sealed(&self) -> bool {
        self.seal.is_some()
    }

    pub fn readable(&self) -> PollFd<'_> {
        PollFd::new(&*self.socket, PollFlags::IN)
    }

    /// Whether the inbox holds `len` bytes, after reading what has arrived.
    pub fn holds(&mut self, len: usize) -> io::Result<bool> {
        let mut piece = [0; 8192];
        while self.inbox.len() < len {
            match recv(&*self.socket, &mut piece, RecvFlags::DONTWAIT) {
                Ok((0, _)) => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed"));
                }
                Ok((got, _)) => match &mut self.seal {
                    Some(seal) => seal.open(&piece[..got], &mut self.inbox)?,
                    None => self.inbox.extend(&piece[..got]),
                },
                Err(Errno::AGAIN) => return Ok(false),
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(true)
    }

    /// Waits until the inbox holds `len` bytes.
    pub fn await_bytes(&mut self, len: usize, deadline: Deadline) -> io::Result<()> {
        while !self.holds(len)? {
            if deadline.has_passed() {
                return Err(deadline.timed_out());
            }
            deadline.poll(&mut [self.readable()])?;
        }
        Ok(())
    }

    pub fn take(&mut self, len: usize, deadline: Deadline) -> io::Result<Vec<u8>> {
        self.await_bytes(len, deadline)?;
        Ok(self.inbox.drain(..len).collect())
    }

    pub fn send(&self, bytes: &[u8], deadline: Deadline) -> io::Result<()> {
        let sealed = self.seal.as_ref().map(|seal| seal.close(bytes));
        let mut bytes = sealed.as_deref().unwrap_or(bytes);
        while !bytes.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let send = || Ok(send(&*self.socket, bytes, flags)?);
            bytes = &bytes[deadline.when_ready(&self.socket, PollFlags::OUT, send)?..];
        }
        Ok(())
    }
}

/// The addresses of `host`, which is a name or an address.
pub(super) fn resolve(host: &str, port: u16, deadline: Deadline) -> io::Result<Vec<SocketAddr>> {
    let host = host.trim_matches(['[', ']']).to_owned();
    match host.parse() {
        Ok(address) => Ok(vec![SocketAddr::new(address, port)]),
        Err(_) => deadline.bound(move || Ok((host, port).to_socket_addrs()?.collect())),
    }
}
