//! A thread of rank 0 that tells ranks the time and appends their events to the file, and the
//! ranks' side of that.
//!
//! It serves throughout the job, so no rank waits for rank 0 to leave, and it holds one text at a time.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rondel_inspect::trace::clock::{Exchange, Reading};
use rondel_inspect::trace::events;
use rondel_transport::process::start_thread;
use rustix::time::{ClockId, clock_gettime};

use crate::{Comm, Error, ErrorKind, Result, wait_any};

/// Tags. A request is one word: one of those below, or the length of a text that follows.
const REQUEST: u32 = 0;
const TEXT: u32 = 1;
const ANSWER: u32 = 2;

/// Answered with rank 0's clock, now and at the start of the trace.
const TIME: u64 = u64::MAX;
/// Answered with nothing, once all of the rank's text is in the file.
const END: u64 = u64::MAX - 1;

const EXCHANGES_PER_READING: usize = 8;

/// The same for all processes of a host.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn read_clock(comm: &Comm) -> Result<Reading> {
    let (mut exchanges, mut answer) = (Vec::new(), [0; 2]);
    for _ in 0..EXCHANGES_PER_READING {
        let asked = now();
        comm.send([TIME], 0, REQUEST)?;
        comm.recv(&mut answer, 0, ANSWER)?;
        exchanges.push(Exchange { asked, theirs: answer[0], answered: now() });
    }
    Ok(Reading::of(&exchanges, answer[1]))
}

pub fn send_text(comm: &Comm, text: &[u8]) -> Result<()> {
    comm.send([text.len() as u64], 0, REQUEST)?;
    comm.send(text, 0, TEXT)
}

pub fn send_end(comm: &Comm) -> Result<()> {
    comm.send([END], 0, REQUEST)?;
    comm.recv(&mut [0_u8; 0], 0, ANSWER)
}

/// The thread ends when every rank has handed in or is gone, or the engine of `comm` is closed.
pub fn spawn(comm: Arc<Comm>, file: File) -> io::Result<JoinHandle<()>> {
    let collector = Collector { comm, file, origin: now() };
    let collect = move || {
        if let Err(cause) = collector.run() {
            tracing::warn!("RONDEL_TRACE: cannot finish the file: {cause}");
        }
    };
    start_thread(thread::Builder::new().name("rondel-trace".to_owned()), collect)
}

struct Collector {
    comm: Arc<Comm>,
    file: File,
    origin: u64,
}

impl Collector {
    fn run(mut self) -> io::Result<()> {
        let (mut requests, mut askers, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        let mut due: Vec<_> = (0..self.comm.ranks()).collect();
        loop {
            for rank in due.drain(..) {
                match self.comm.irecv([0_u64], rank, REQUEST) {
                    Ok(request) => {
                        requests.push(request);
                        askers.push(rank);
                    }
                    Err(failed) => missing.push((rank, failed.error.kind())),
                }
            }
            let Some((index, request)) = wait_any(&mut requests) else { break };
            let rank = askers.remove(index);
            match request.map_err(Error::from).and_then(|[it]| self.serve(rank, it)) {
                Ok(true) => due.push(rank),
                Ok(false) => {}
                Err(error) => missing.push((rank, error.kind())),
            }
        }
        let why = |kind| match kind {
            ErrorKind::ShutDown => "it had not left when rank 0 gave up",
            ErrorKind::Unreachable => "it could not be reached",
            _ => "it ended without leaving the job",
        };
        let missing: Vec<_> = missing.into_iter().map(|(rank, kind)| (rank, why(kind))).collect();
        for (rank, why) in &missing {
            tracing::warn!("RONDEL_TRACE: rank {rank} is missing from the trace: {why}");
        }
        events::close(&mut self.file, &missing)
    }

    /// Says whether the rank will ask again.
    fn serve(&mut self, rank: usize, request: u64) -> Result<bool> {
        match request {
            TIME => self.comm.send([now(), self.origin], rank, ANSWER)?,
            END => self.comm.send([0_u8; 0], rank, ANSWER)?,
            length => {
                let mut text = vec![0_u8; length as usize];
                self.comm.recv(&mut text[..], rank, TEXT)?;
                if let Err(cause) = self.file.write_all(&text) {
                    tracing::warn!("RONDEL_TRACE: cannot write the file: {cause}");
                    // Each rank that remains then tries a file of its own.
                    self.comm.job.engine.close(Duration::ZERO, rondel_progress::Linger::Never);
                }
            }
        }
        Ok(request != END)
    }
}
