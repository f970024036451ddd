//! Who advances calls, and how long a thread with nothing to do keeps its core.

use std::time::Duration;

/// Who advances calls while their caller is not waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A helper thread steps in while callers are away. It looks about every millisecond, and at
    /// once after a start that is large or in a job with a network.
    #[default]
    Auto,
    /// Nobody: there is no thread. Testing, waiting and `progress()` advance every pending call.
    Poll,
    /// A dedicated thread, which looks every 100 µs. It is best pinned to a core of its own.
    Thread,
}

impl Progress {
    /// The time between the helper's looks.
    pub(super) fn period(self) -> Duration {
        match self {
            Self::Thread => Duration::from_micros(100),
            Self::Auto | Self::Poll => Duration::from_millis(1),
        }
    }
}

/// Its times count from a thread's last work.
#[derive(Clone, Copy)]
pub struct Pace {
    pub spins_for: Duration,
    pub sleeps_after: Duration,
    /// Something else that only moves on while it is called.
    pub other_work: Option<fn()>,
}

impl Pace {
    pub const OWN_CORE: Self = Self::micros(50, 1000);
    /// The peer that is awaited may need this very core.
    pub const CROWDED: Self = Self::micros(0, 1000);
    /// For the helper. Yielding to a caller that computes would cost a whole time slice, whereas a
    /// sleeper that is woken runs at once.
    pub const SHARING_A_CORE: Self = Self::micros(30, 30);

    const fn micros(spins_for: u64, sleeps_after: u64) -> Self {
        Self {
            spins_for: Duration::from_micros(spins_for),
            sleeps_after: Duration::from_micros(sleeps_after),
            other_work: None,
        }
    }

    /// Nothing wakes a sleeper for `other_work`, so it stays awake longer, and then only naps.
    pub fn shared_with(self, other_work: fn()) -> Self {
        Self { sleeps_after: Duration::from_millis(20), other_work: Some(other_work), ..self }
    }
}
