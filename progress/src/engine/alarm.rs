//! What the helper thread naps on: a timer that any thread can set.
//!
//! Setting it, unlike waking a thread, never hands the caller's core to the helper in mid-start.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    /// Rings after `first`, which is not zero, and then once every `period`.
    pub fn set(&self, first: Duration, period: Duration) {
        let [it_value, it_interval] =
            [first, period].map(|time| time.try_into().expect("it is short"));
        let (flags, times) = (TimerfdTimerFlags::empty(), Itimerspec { it_value, it_interval });
        timerfd_settime(&self.0, flags, &times).expect("the timer and the times are valid");
    }

    /// Rings once every `period`, which is so long that nothing may rely on it.
    pub fn park(&self, period: Duration) {
        self.set(period, period);
    }

    /// Blocks until it rings. It may also return for no reason.
    pub fn wait(&self) {
        // The only failure is a signal.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
