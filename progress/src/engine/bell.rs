//! What callers and the helper know of each other, and calling the helper in.

use std::sync::Arc;
use std::time::Duration;

use super::alarm::Alarm;
use super::pace::Progress;

/// Long enough for the caller to leave the engine, or to begin waiting.
const SOON: Duration = Duration::from_micros(50);

/// Just long enough for the caller to give up the lock, without which the look would be wasted.
pub const PROMPTLY: Duration = Duration::from_micros(10);

/// The time between a parked helper's looks.
pub const PARKED_PERIOD: Duration = Duration::from_millis(100);

const LOOKS_BEFORE_PARKING: u32 = if cfg!(loom) { 1 } else { 100 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Helper {
    /// There is none.
    Absent,
    /// It looks in so rarely that nothing may rely on it.
    Parked,
    Looking,
    Driving,
}

/// It is under the engine's lock, which the helper takes whenever its alarm rings.
pub struct Bell {
    alarm: Arc<Alarm>,
    helper: Helper,
    progress: Progress,
    /// Whether the last large start that called the helper was in vain, its caller having waited.
    was_rung_in_vain: bool,
    /// Whether the helper may find a core that the program is not computing on.
    has_spare_core: bool,
    must_stop: bool,
}

impl Bell {
    pub fn new(progress: Progress, alarm: Arc<Alarm>) -> Self {
        let (helper, was_rung_in_vain, has_spare_core) = (Helper::Absent, false, true);
        let mut bell =
            Self { alarm, helper, progress, was_rung_in_vain, has_spare_core, must_stop: false };
        if progress != Progress::Poll {
            bell.park();
        }
        bell
    }

    pub fn helper(&self) -> Helper {
        self.helper
    }

    pub fn set_spare_core(&mut self, has_one: bool) {
        self.has_spare_core = has_one;
    }

    /// Has the helper look in after `delay`, and regularly from then on.
    #[cold]
    pub fn ring(&mut self, delay: Duration) {
        if matches!(self.helper, Helper::Parked | Helper::Looking) {
            self.helper = Helper::Looking;
            self.alarm.set(delay, self.progress.period());
        }
    }

    /// Calls a parked helper to work that nobody attends to.
    pub fn unpark(&mut self) {
        self.ring(if self.has_spare_core { SOON } else { self.progress.period() });
    }

    /// How many looks in a row may find nothing. With no core to spare, each interrupts the program.
    pub fn looks_before_parking(&self) -> u32 {
        if self.has_spare_core { LOOKS_BEFORE_PARKING } else { 1 }
    }

    /// Has the helper's next look wait for `delay`, or for longer if it is parked.
    pub fn postpone(&mut self, delay: Duration) {
        match self.helper {
            Helper::Looking => self.ring(delay),
            // A look that found the lock taken may have set the alarm meanwhile.
            Helper::Parked => self.park(),
            Helper::Absent | Helper::Driving => {}
        }
    }

    /// Rings [soon](SOON), unless it was in vain the last time. So it stands until the helper has to drive.
    pub fn ring_hopefully(&mut self) {
        if self.has_spare_core && !std::mem::replace(&mut self.was_rung_in_vain, true) {
            self.ring(SOON);
        }
    }

    pub fn park(&mut self) {
        self.helper = Helper::Parked;
        self.alarm.park(PARKED_PERIOD);
    }

    pub fn begin_driving(&mut self) {
        if self.helper == Helper::Parked {
            self.ring(self.progress.period());
        }
        (self.helper, self.was_rung_in_vain) = (Helper::Driving, false);
    }

    pub fn end_driving(&mut self) {
        self.helper = Helper::Looking;
    }

    pub fn stop(&mut self) {
        self.must_stop = true;
        self.ring(PROMPTLY);
    }

    pub fn must_stop(&self) -> bool {
        self.must_stop
    }
}
