//! A hang must fail its test, not stall the run.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Short of the 60 s after which a rank that leaves gives up on its calls.
pub const DEADLINE: Duration = Duration::from_secs(45);

/// Runs `body`, and fails if it takes longer than the deadline.
#[track_caller]
pub fn in_time<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> R {
    let result = Arc::new(Mutex::new(None));
    let place = result.clone();
    finish_in_time(Box::new(move || {
        let result = body();
        *place.lock().unwrap() = Some(result);
    }));
    result.lock().unwrap().take().unwrap()
}

/// Not generic, since each copy of a thread and a channel takes long to compile.
#[track_caller]
fn finish_in_time(body: Box<dyn FnOnce() + Send>) {
    let (sender, receiver) = mpsc::channel();
    let runner = thread::spawn(move || {
        body();
        sender.send(())
    });
    match receiver.recv_timeout(DEADLINE) {
        Ok(()) => {}
        Err(RecvTimeoutError::Timeout) => panic!("still running after {DEADLINE:?}"),
        Err(RecvTimeoutError::Disconnected) => resume_unwind(runner.join().unwrap_err()),
    }
}
