//! Who advances calls, and how long a thread with nothing to do keeps its core.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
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

/// Another library that moves on only while it is called. Its functions must not unwind.
pub struct Companion {
    /// Callers that wait call this often, outside the engine's lock. The helper never does.
    pub advance: fn(),
    /// Set if it wants to know how long they wait.
    pub timer: Option<IdleTimer>,
}

/// Hears of the time in which a caller that waits has had nothing to do.
pub struct IdleTimer {
    /// Hears of each stretch, but for those below.
    pub note_idle: fn(Duration),
    /// Hears of the first few yields of a shared core instead, but only while there are `samplers`. With
    /// the caches cold, reading the clock there would slow a short call by a sixth.
    pub note_yield: fn(Duration),
    /// How many callers want those yields timed now.
    pub samplers: &'static AtomicU64,
}

impl IdleTimer {
    #[inline(always)]
    pub(super) fn is_sampling(&self) -> bool {
        self.samplers.load(Relaxed) != 0
    }
}

/// Its times count from a thread's last work.
#[derive(Clone, Copy)]
pub struct Pace {
    pub spins_for: Duration,
    /// It then spins this long between two yields.
    pub yields_every: Duration,
    pub sleeps_after: Duration,
    /// For how many an idle turn counts, of those between two readings of the clock.
    pub turn_weight: u32,
    pub companion: Option<&'static Companion>,
}

impl Pace {
    pub const OWN_CORE: Self = Self::micros(50, 1000);
    /// The peer that is awaited may need this very core.
    pub const CROWDED: Self = Self::micros(0, 1000);
    /// For the helper. Yielding to a caller that computes would cost a whole time slice, whereas a
    /// sleeper that is woken runs at once.
    pub const SHARING_A_CORE: Self = Self::micros(30, 30);
    /// The same where each turn is a system call, and an answer is a round trip away.
    pub const SHARING_A_CORE_ON_A_NETWORK: Self = Self { turn_weight: 256, ..Self::micros(2, 0) };

    const fn micros(spins_for: u64, sleeps_after: u64) -> Self {
        Self {
            spins_for: Duration::from_micros(spins_for),
            yields_every: Duration::ZERO,
            sleeps_after: Duration::from_micros(sleeps_after),
            turn_weight: 1,
            companion: None,
        }
    }

    #[inline(always)]
    pub fn timer(&self) -> Option<&'static IdleTimer> {
        self.companion?.timer.as_ref()
    }

    /// Nothing wakes a sleeper for its companion. So only a rank that is leaving sleeps, late and briefly.
    /// A yield takes longer than the companion needs to answer a peer, so a rank that spins spaces its yields.
    pub fn beside(self, companion: &'static Companion) -> Self {
        Self {
            yields_every: self.spins_for / 5,
            sleeps_after: Duration::from_millis(20),
            companion: Some(companion),
            ..self
        }
    }
}
