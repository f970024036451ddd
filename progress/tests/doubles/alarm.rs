//! The engine's alarm under loom, which has no time: one that is set rings whenever the other threads
//! have had a turn.

use std::io;
use std::time::Duration;

use rondel_transport::sync::{Condvar, Mutex, thread};

#[derive(Default)]
pub struct Alarm {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    pub fn set(&self, _first: Duration, _period: Duration) {
        *self.is_set.lock().unwrap() = true;
        self.changed.notify_one();
    }

    pub fn park(&self, _period: Duration) {
        *self.is_set.lock().unwrap() = false;
    }

    pub fn wait(&self) {
        let mut is_set = self.is_set.lock().unwrap();
        if *is_set {
            drop(is_set);
            return thread::yield_now();
        }
        while !*is_set {
            is_set = self.changed.wait(is_set).unwrap();
        }
    }
}
