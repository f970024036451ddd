//! Connects the ranks' output to the launcher's, with one thread for each destination.
//!
//! Only that thread writes to its destination, so lines stay whole. If standard output and error are
//! the same file they are one destination, and each rank's two streams keep their order too.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::Sender;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, retry_on_intr, write};

use super::{Event, lines};

/// The pipes of the ranks started so far.
pub struct Outputs {
    stdout: Vec<PipeReader>,
    /// `None` if it goes to the same place as `stdout`.
    stderr: Option<Vec<PipeReader>>,
}

impl Outputs {
    pub fn new() -> Self {
        let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let apart = identity(io::stdout().as_fd()) != identity(io::stderr().as_fd());
        Self { stdout: Vec::new(), stderr: apart.then(Vec::new) }
    }

    /// Returns the new rank's standard output and standard error.
    pub fn add_rank(&mut self) -> io::Result<(PipeWriter, PipeWriter)> {
        let add_pipe = |readers: &mut Vec<_>| {
            let (reader, writer) = io::pipe()?;
            readers.push(reader);
            io::Result::Ok(writer)
        };
        let stdout = add_pipe(&mut self.stdout)?;
        let stderr = self.stderr.as_mut().map_or_else(|| stdout.try_clone(), add_pipe)?;
        Ok((stdout, stderr))
    }

    pub fn forward(self, events: &Sender<Event>) -> io::Result<Forwarding> {
        let mut threads =
            vec![start(self.stdout, io::stdout(), Some(Event::StdoutFailed), events)?];
        if let Some(stderr) = self.stderr {
            // A job is worth finishing even if nobody reads its diagnostics.
            threads.push(start(stderr, io::stderr(), None, events)?);
        }
        Ok(Forwarding { running: threads.len(), open: threads.into() })
    }
}

/// The launcher's end of the forwarding threads.
///
/// They finish one at a time, standard error last, so that it can still report on standard output.
pub struct Forwarding {
    /// The launcher's own pipe to each thread. Closing it tells the thread to finish.
    open: VecDeque<PipeWriter>,
    running: usize,
}

impl Forwarding {
    /// Puts a line on standard error, after what the ranks have written so far.
    pub fn say(&self, message: impl Display) {
        if let Some(mut stderr) = self.open.back() {
            // There is nowhere else to report a failure.
            let _ = stderr.write_all(format!("rondel: {message}\n").as_bytes());
        }
    }

    /// Tells the next thread to finish. Call it when no rank is left to write.
    pub fn close_next(&mut self) {
        self.open.pop_front();
    }

    /// Call this on each [`Event::Forwarded`].
    pub fn thread_ended(&mut self) {
        self.running -= 1;
        self.close_next();
    }

    pub fn is_done(&self) -> bool {
        self.running == 0
    }
}

/// Starts a thread that forwards `ranks`, and returns the launcher's pipe to it.
fn start(
    ranks: Vec<PipeReader>,
    destination: impl AsFd + Send + 'static,
    on_failure: Option<fn(io::Error) -> Event>,
    events: &Sender<Event>,
) -> io::Result<PipeWriter> {
    let (launcher, writer) = io::pipe()?;
    let events = events.clone();
    thread::Builder::new().name("output".into()).spawn(move || {
        let mut failed = false;
        // After a failure the output is dropped, or the ranks would block or die of SIGPIPE.
        lines::merge(ranks, launcher, |bytes| {
            if !failed && let Err(error) = write_all(destination.as_fd(), bytes) {
                failed = true;
                if let Some(event) = on_failure {
                    let _ = events.send(event(error));
                }
            }
        });
        events.send(Event::Forwarded)
    })?;
    Ok(writer)
}

/// Unbuffered, and waits even if another process has made `destination` nonblocking.
fn write_all(destination: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| write(destination, bytes)) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&destination, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
