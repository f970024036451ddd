//! How the other processes of a host learn that this one has ended.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::{Origin, Uninherited};

/// A descriptor that becomes readable when this process ends.
pub fn sign_of_life() -> io::Result<OwnedFd> {
    // Old kernels, valgrind and seccomp filters refuse a pidfd, each with its own error.
    pidfd_open(getpid(), PidfdFlags::empty()).or_else(|_| pipe_reader())
}

/// A pipe that only this process holds open for writing, and never writes to.
struct Pipe {
    origin: Origin,
    reader: OwnedFd,
    _writer: Uninherited<OwnedFd>,
}

fn pipe_reader() -> io::Result<OwnedFd> {
    static PIPE: Mutex<Option<Pipe>> = Mutex::new(None);
    let mut pipe = PIPE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(pipe) = pipe.as_ref().filter(|it| !it.origin.is_inherited()) {
        return pipe.reader.try_clone();
    }
    let mut reader = None;
    let _writer = Uninherited::open(|| {
        io::pipe().map(|ends| {
            reader = Some(ends.0.into());
            ends.1.into()
        })
    })?;
    let reader = reader.expect("the pipe is open");
    // A child may have closed the inherited reader, and used its number again.
    std::mem::forget(pipe.take());
    pipe.insert(Pipe { origin: Origin::here(), reader, _writer }).reader.try_clone()
}
