//! How the engine tells an event loop that a call has ended, without the GIL.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::job::lock;

struct Rings {
    descriptor: OwnedFd,
    tokens: Mutex<Vec<u64>>,
}

/// A descriptor that can be read once a request that was given this bell has ended.
#[pyclass(module = "rondel._native", frozen)]
pub struct Bell(Arc<Rings>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> io::Result<Self> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Rings { descriptor, tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.descriptor.as_raw_fd()
    }

    /// The tokens that it has been rung with since the last time.
    fn take(&self) -> Vec<u64> {
        _ = rustix::io::read(&self.0.descriptor, &mut [0; 8]);
        std::mem::take(&mut lock(&self.0.tokens))
    }
}

/// All that await one request. The engine keeps only one waker for a call.
#[derive(Default)]
pub struct Listeners(Mutex<Vec<(Weak<Rings>, u64)>>);

impl Listeners {
    pub fn add(&self, bell: &Bell, token: u64) {
        let mut listeners = lock(&self.0);
        listeners.retain(|it| it.0.strong_count() > 0);
        listeners.push((Arc::downgrade(&bell.0), token));
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        let listeners = std::mem::take(&mut *lock(&self.0));
        for (rings, token) in listeners.iter().filter_map(|it| Some((it.0.upgrade()?, it.1))) {
            lock(&rings.tokens).push(token);
            _ = rustix::io::write(&rings.descriptor, &1_u64.to_ne_bytes());
        }
    }
}
