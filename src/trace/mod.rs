//! `RONDEL_TRACE`: one timeline for the job.
//!
//! Each rank records its own, and hands it in when it leaves. That goes through a second job of the
//! same ranks, so that peers hear of a departure or a panic at once, as they do with no trace.

mod collector;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rondel_inspect::trace::clock::{Alignment, Reading};
use rondel_inspect::trace::events;
use rondel_progress::{Linger, Recorder, Timeline};
use rondel_transport::process::without_signals;

use crate::{Comm, Engine, Error, ErrorKind, Result};

/// How many calls and steps a rank keeps, unless `RONDEL_TRACE_EVENTS` says otherwise.
pub(crate) const DEFAULT_EVENTS: u32 = 250_000;

/// How long the trace may delay a rank that panics.
pub(crate) const PATIENCE_IN_PANIC: Duration = Duration::from_secs(5);

/// A rank's part in the trace of its job.
pub(crate) struct Trace {
    traced: Engine,
    /// Taken by whoever finishes the trace.
    link: Mutex<Option<Link>>,
}

struct Link {
    /// The second job.
    comm: Arc<Comm>,
    path: PathBuf,
    first_reading: Reading,
    /// At rank 0, the thread that writes the file.
    collector: Option<JoinHandle<()>>,
}

/// Rank 0 makes the file, and all ranks hear if it cannot.
fn create_together(comm: &Comm, path: &Path) -> Result<Option<File>> {
    let file = (comm.rank() == 0).then(|| events::create(path)).transpose();
    let describe =
        |cause| format!("RONDEL_TRACE={}: rank 0 cannot write the file: {cause}", path.display());
    let mut complaint = file.as_ref().err().map(describe).unwrap_or_default().into_bytes();
    let mut length = [complaint.len() as u64];
    comm.bcast(&mut length, 0)?;
    complaint.resize(length[0] as usize, 0);
    comm.bcast(&mut complaint[..], 0)?;
    let file = file.ok().filter(|_| complaint.is_empty());
    file.ok_or_else(|| Error::new(ErrorKind::Setting, String::from_utf8_lossy(&complaint)))
}

impl Trace {
    /// Records up to `events` events of `traced`. All ranks of `comm`, which is for nothing else,
    /// start together.
    pub fn start(traced: &Engine, comm: Comm, path: &Path, events: u32) -> Result<Self> {
        let file = create_together(&comm, path)?;
        let comm = Arc::new(comm);
        let collector = file.map(|file| collector::spawn(comm.clone(), file)).transpose();
        let collector = collector.map_err(|cause| {
            Error::new(ErrorKind::Startup, format_args!("RONDEL_TRACE: no thread: {cause}"))
        })?;
        let first_reading = collector::read_clock(&comm)?;
        // The program may change its working directory.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let recorder = Box::new(Recorder::new(collector::now, events));
        traced.with(|it| *it.recorder() = Some(recorder)).map_err(Error::of_call)?;
        let link = Mutex::new(Some(Link { comm, path, first_reading, collector }));
        Ok(Self { traced: traced.clone(), link })
    }

    /// Hands in this rank's timeline, once its engine has closed. Rank 0 also waits for the others'.
    /// After `patience` either gives up. Finishing again does nothing.
    pub fn finish(&self, patience: Duration) {
        if self.traced.is_inherited() {
            return;
        }
        let link = self.link.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(mut link) = link else { return };
        let timeline = self.traced.with(|it| it.recorder().take()).ok().flatten();
        let timeline = timeline.map(|it| it.into_timeline()).unwrap_or_default();
        let (engine, collector) = (link.comm.job.engine.clone(), link.collector.take());
        thread::scope(|scope| {
            let (working, finished) = mpsc::channel::<()>();
            // Closing fails the calls that wait, and so ends the collector too.
            let watch = move || {
                if finished.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                    engine.close(Duration::ZERO, Linger::Never);
                }
            };
            let watchdog = without_signals(|| thread::Builder::new().spawn_scoped(scope, watch));
            if let Err(cause) = watchdog {
                tracing::warn!("RONDEL_TRACE: no thread to keep the time limit: {cause}");
            }
            link.hand_in(&timeline);
            collector.map(JoinHandle::join);
            drop(working);
        });
    }
}

impl Link {
    /// What rank 0 does not take goes to a file of this rank's own.
    fn hand_in(&self, timeline: &Timeline) {
        let (rank, ranks) = (self.comm.rank(), self.comm.ranks());
        let last_reading = collector::read_clock(&self.comm).unwrap_or(self.first_reading);
        let alignment = Alignment::between(self.first_reading, last_reading);
        let process = events::Process { rank, ranks, timeline, alignment };
        let sent = process.write(|text| collector::send_text(&self.comm, text));
        let Err(cause) = sent.and_then(|()| collector::send_end(&self.comm)) else { return };

        let path = self.path.with_extension(format!("rank-{rank}.json"));
        let written = events::create(&path).and_then(|mut file| {
            process.write(|text| file.write_all(text))?;
            events::close(&mut file, &[])
        });
        let path = path.display();
        match written {
            Ok(()) => tracing::warn!("RONDEL_TRACE: wrote {path}, for want of rank 0: {cause}"),
            Err(other) => tracing::warn!("RONDEL_TRACE: {cause}; cannot write {path}: {other}"),
        }
    }
}
