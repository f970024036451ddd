//! The helper thread, which drives the engine while no caller does.
//!
//! It looks in at each ring of its alarm. After many looks that find nothing to do it parks, by
//! slowing the alarm to a tick; whoever then leaves work unattended sets it again (rule 4 of the
//! engine). Even then it answers peers, which may be waiting to connect or asking about a call.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rondel_transport::sync::thread;
use rondel_transport::{Sleep, process};

use super::driving::Pace;
use super::{Progress, Shared, State};

/// Long enough for the caller to leave the engine, or to begin waiting.
pub const SOON: Duration = Duration::from_micros(50);
pub const NOW: Duration = Duration::from_nanos(1);

/// The time between a parked helper's looks.
pub const PARKED_PERIOD: Duration = Duration::from_millis(100);

const LOOKS_BEFORE_PARKING: u32 = if cfg!(loom) { 1 } else { 100 };
const INTRUSIONS_TO_SLOW_DOWN: u32 = 16;

/// What callers and the helper know of each other. It is under the engine's lock.
#[derive(Default)]
pub struct Post {
    pub is_parked: bool,
    pub is_driving: bool,
    /// Whether the last large start that called the helper was in vain, its caller having waited.
    pub was_called_in_vain: bool,
    pub must_stop: bool,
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

pub fn spawn<T: Sleep>(
    shared: Arc<Shared<T>>,
    core: Option<usize>,
) -> io::Result<thread::JoinHandle<()>> {
    let builder = thread::Builder::new().name("rondel-progress".to_owned());
    // It runs users' operators.
    #[cfg(not(loom))]
    let builder = builder.stack_size(process::program_stack_bytes());
    let pace = if core.is_some() { Pace::OWN_CORE } else { Pace::SHARING_A_CORE };
    let help = move || {
        if catch_unwind(AssertUnwindSafe(|| shared.help(pace))).is_err() {
            // The engine has stopped, and futures have yet to hear.
            shared.exit(shared.reenter());
        }
    };
    let spawn = || process::without_signals(|| builder.spawn(help));
    match core {
        None => spawn(),
        Some(core) => on_core(core, spawn),
    }
}

/// Runs `spawn` on `core`: a new thread inherits that, and a bad core is the caller's error.
fn on_core<R>(core: usize, spawn: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, mut only) = (sched_getaffinity(None)?, CpuSet::new());
    if core < CpuSet::MAX_CPU {
        only.set(core);
    }
    sched_setaffinity(None, &only)
        .map_err(|_| io::Error::other(format!("there is no core {core}")))?;
    let spawned = spawn();
    sched_setaffinity(None, &allowed)?;
    spawned
}

impl<T: Sleep> State<T> {
    #[inline]
    pub(super) fn is_unattended(&self) -> bool {
        self.waiters == 0 && self.executor.is_busy()
    }
}

impl<T: Sleep> Shared<T> {
    fn help(&self, pace: Pace) {
        let (mut idle_looks, mut intrusions) = (0, 0);
        loop {
            self.alarm.wait();
            // Whoever holds the lock is attending to the engine, and must not be held up.
            let state = self.try_enter();
            self.slow_down_if_in_the_way(&mut intrusions, state.is_none());
            let Some(mut state) = state else { continue };
            if state.helper.must_stop {
                return self.exit(state);
            }
            if state.waiters == 0
                && state.executor.transport().has_network()
                && state.executor.turn()
            {
                idle_looks = 0;
                self.visit(&mut state, |_| false);
                if state.helper.is_parked {
                    self.call_helper(&mut state, self.progress.period());
                }
            }
            if state.waiters == 0 {
                state.patrol();
            }
            if state.is_unattended() {
                idle_looks = 0;
                (state.helper.is_driving, state.helper.was_called_in_vain) = (true, false);
                state =
                    self.drive(state, pace, None, |it| it.helper.must_stop || !it.is_unattended());
                state.helper.is_driving = false;
            }
            state.executor.transport().flush();
            if state.helper.must_stop {
                return self.exit(state);
            }
            idle_looks += 1;
            if idle_looks >= LOOKS_BEFORE_PARKING {
                idle_looks = 0;
                state.helper.is_parked = true;
                self.alarm.park(PARKED_PERIOD);
            }
            self.exit(state);
        }
    }

    /// A look takes the core from a caller for some tens of microseconds. So while most looks find
    /// one in the engine, `auto` makes fewer.
    fn slow_down_if_in_the_way(&self, intrusions: &mut u32, found_a_caller: bool) {
        let was_slow = *intrusions >= INTRUSIONS_TO_SLOW_DOWN;
        *intrusions = match found_a_caller {
            true => (*intrusions + 1).min(INTRUSIONS_TO_SLOW_DOWN + 3),
            false => intrusions.saturating_sub(1),
        };
        let is_slow = *intrusions >= INTRUSIONS_TO_SLOW_DOWN;
        if self.progress == Progress::Auto && is_slow != was_slow {
            let period = self.progress.period() * if is_slow { 4 } else { 1 };
            self.alarm.set(period, period);
        }
    }

    /// Has the helper look in after `delay`.
    #[cold]
    pub(super) fn call_helper(&self, state: &mut State<T>, delay: Duration) {
        if self.progress != Progress::Poll && !state.helper.is_driving {
            state.helper.is_parked = false;
            self.alarm.set(delay, self.progress.period());
        }
    }
}
