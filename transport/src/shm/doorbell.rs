//! Doorbells: how one rank ends another's sleep, with no descriptor for each peer.
//!
//! A doorbell is an abstract datagram socket with a random name. Any user can find that, so the kernel is
//! told to drop all but the ranks' password.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use rustix::net::{SendFlags, SocketAddrUnix, sendto};
use rustix::rand::{GetRandomFlags, getrandom};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::process::Uninherited;
use crate::{ConnectError, failed_to};

/// More than the kernel queues for a socket.
const MOST_RINGS: usize = 4096;

fn socket() -> io::Result<Uninherited<Socket>> {
    Uninherited::open(|| Socket::new(Domain::UNIX, Type::DGRAM.nonblocking(), None))
}

fn address(name: u64) -> SocketAddrUnix {
    let mut text = *b"rondel/bell/................";
    hex::encode_to_slice(name.to_be_bytes(), &mut text[12..]).expect("there are 16 digits");
    SocketAddrUnix::new_abstract_name(&text).expect("the name is short")
}

fn accepting_only(password: u64) -> [SockFilter; 6] {
    let line =
        |code: u32, value, skip_if_false| SockFilter::new(code as u16, 0, skip_if_false, value);
    [
        line(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        line(BPF_JMP | BPF_JEQ, (password >> 32) as u32, 3),
        line(BPF_LD | BPF_W | BPF_ABS, 4, 0),
        line(BPF_JMP | BPF_JEQ, password as u32, 1),
        line(BPF_RET, u32::MAX, 0),
        line(BPF_RET, 0, 0),
    ]
}

/// What a rank shows its peers of its doorbell, once it has one.
#[derive(Default)]
pub struct Nameplate {
    name: AtomicU64,
    password: AtomicU64,
}

pub struct Doorbell(Uninherited<Socket>);

impl Doorbell {
    pub fn new(shown: &Nameplate) -> Result<Self, ConnectError> {
        let open = || {
            let (socket, mut random) = (socket()?, [0_u64; 2]);
            getrandom(bytemuck::bytes_of_mut(&mut random), GetRandomFlags::empty())?;
            let [name, password] = random;
            socket.attach_filter(&accepting_only(password))?;
            rustix::net::bind(&*socket, &address(name))?;
            shown.password.store(password, SeqCst);
            shown.name.store(name, SeqCst);
            io::Result::Ok(Self(socket))
        };
        open().map_err(failed_to("make a doorbell"))
    }

    /// Readable once it has rung.
    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Takes the rings so far, to make room for more.
    pub fn answer(&self) {
        (0..MOST_RINGS).all(|_| self.0.recv(&mut [MaybeUninit::uninit()]).is_ok());
    }
}

/// Rings any doorbell.
pub struct Ringer(Uninherited<Socket>);

impl Ringer {
    pub fn new() -> Result<Self, ConnectError> {
        socket().map(Self).map_err(failed_to("make a doorbell"))
    }

    /// It fails only if the rank has gone or has unanswered rings, or if descriptors have run out. No
    /// sleep is long, so that only delays the rank.
    pub fn ring(&self, shown: &Nameplate) {
        let address = address(shown.name.load(SeqCst));
        let password = shown.password.load(SeqCst).to_be_bytes();
        let ring = |with: &Socket| sendto(with, &password, SendFlags::NOSIGNAL, &address);
        // A socket can have only a few hundred rings unanswered, and their ranks may be stopped.
        if ring(&self.0).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
            let _ = socket().map(|fresh| ring(&fresh));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_password_rings() {
        let (shown, ringer) = (Nameplate::default(), Ringer::new().unwrap());
        let doorbell = Doorbell::new(&shown).unwrap();
        for wrong_bits in [1, 1 << 32, 0] {
            let (name, password) = (shown.name.load(SeqCst), shown.password.load(SeqCst));
            ringer.ring(&Nameplate { name: name.into(), password: (password ^ wrong_bits).into() });
            assert_eq!(doorbell.0.recv(&mut [MaybeUninit::uninit()]).is_ok(), wrong_bits == 0);
        }
    }
}
