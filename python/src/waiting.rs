//! Waiting without the GIL, in a way that Ctrl-C ends.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyTimeoutError;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use rondel::raw::Engine;
use rondel_progress::Ticket;
use rondel_transport::process::start_thread;

/// The longest that a signal waits for its handler. Each slice begins with a millisecond awake.
pub const SLICE: Duration = Duration::from_millis(100);

/// Returns once the call has ended. An error is a signal handler's or the `limit`'s, and leaves it pending.
pub fn for_call(
    py: Python<'_>,
    engine: &Engine,
    ticket: Ticket,
    limit: Option<Duration>,
) -> PyResult<()> {
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    loop {
        let left = deadline.map_or(SLICE, |it| it.saturating_duration_since(Instant::now()));
        if py.detach(|| engine.wait_within(ticket, left.min(SLICE))) {
            return Ok(());
        }
        py.check_signals()?;
        if let Some(limit) = limit.filter(|_| left.is_zero()) {
            return Err(PyTimeoutError::new_err(format!(
                "the call is still pending after {limit:?}"
            )));
        }
    }
}

/// Does `work`, which cannot be interrupted, on a thread of its own. That goes on if a signal handler raises.
pub fn for_thread<R: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> R + Send + 'static,
) -> PyResult<R> {
    let (sender, mut receiver) = mpsc::channel();
    py.detach(|| start_thread(Builder::new(), move || drop(sender.send(work()))))?;
    loop {
        let waiting = &mut receiver;
        match py.detach(move || waiting.recv_timeout(SLICE)) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PanicException::new_err("rondel panicked"));
            }
        }
    }
}
