//! The bound on a wait.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::without_signals;

/// When a wait began, and how long it may last.
#[derive(Clone, Copy)]
pub struct Deadline {
    began: Instant,
    patience: Duration,
}

impl Deadline {
    /// For a wait that begins now.
    pub fn after(patience: Duration) -> Self {
        Self { began: Instant::now(), patience }
    }

    /// For a wait on a rank that waits for others. That one gives up first, and says who is missing.
    pub fn after_host(patience: Duration) -> Self {
        Self::after(patience.saturating_add(Duration::from_secs(1)))
    }

    /// Begins another wait of the same length.
    pub fn restart(&mut self) {
        self.began = Instant::now();
    }

    /// How long the whole wait may last.
    pub fn patience(self) -> Duration {
        self.patience
    }

    /// How long the wait has lasted.
    pub fn elapsed(self) -> Duration {
        self.began.elapsed()
    }

    /// How much longer it may.
    pub fn left(self) -> Duration {
        self.patience.saturating_sub(self.elapsed())
    }

    /// Whether no time is left.
    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// The error of a wait that it has ended.
    pub fn timed_out(self) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {:?}", self.patience))
    }

    /// Sleeps until a socket is ready or the time is up. It may also return for no reason.
    pub fn poll(self, sockets: &mut [PollFd<'_>]) -> io::Result<()> {
        match poll(sockets, Timespec::try_from(self.left()).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Repeats `attempt` for as long as it would block, each time that `socket` is ready.
    pub fn when_ready<T>(
        self,
        socket: &Socket,
        readiness: PollFlags,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match attempt() {
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
                Err(_) if self.has_passed() => return Err(self.timed_out()),
                Err(_) => self.poll(&mut [PollFd::new(socket, readiness)])?,
                done => return done,
            }
        }
    }

    /// Runs a call that has no time limit of its own. If it is late, its thread is left to it.
    /// That thread takes no signal, nor do those that the call starts.
    pub fn bound<T: Send + 'static>(
        self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        let thread = std::thread::Builder::new().name("rondel-launch".into());
        let thread = without_signals(|| thread.spawn(move || _ = sender.send(call())))?;
        let result = result.recv_timeout(self.left()).map_err(|_| self.timed_out())?;
        _ = thread.join();
        result
    }
}
