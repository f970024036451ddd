//! Turning the executor until something is true: spinning, then yielding, then sleeping.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use rondel_transport::sync::atomic::Ordering::Relaxed;
use rondel_transport::sync::thread;
use rondel_transport::{Sleep, Sleeper};

use super::lock::Entered;
use super::{Shared, State};
use crate::Executor;

/// How long a thread with nothing to do keeps its core, counted from its last work.
#[derive(Clone, Copy)]
pub struct Pace {
    spins_for: Duration,
    sleeps_after: Duration,
    /// Something else that only moves on while it is called.
    other_work: Option<fn()>,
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

/// The longest sleep of a thread that has other work.
const NAP: Duration = Duration::from_micros(200);

/// Most waits end sooner than this, and other work would only make them longer.
const OTHER_WORK_AFTER: Duration = Duration::from_micros(10);

/// Idle turns between two readings of the clock, while spinning.
const TURNS_PER_READING: u32 = 64;

/// The most turns in a call that does not wait: some milliseconds of copying.
const TURNS_PER_VISIT: usize = 1024;

/// The least time between two patrols, and the longest that a rank with pending calls sleeps.
const PATROL_PERIOD: Duration = Duration::from_millis(50);

impl<T: Sleep> Shared<T> {
    /// Turns the executor for as long as there is work and not `is_done`, within a bound.
    #[inline]
    pub(super) fn visit(
        &self,
        state: &mut State<T>,
        is_done: impl Fn(&Executor<T>) -> bool,
    ) -> bool {
        for _ in 0..TURNS_PER_VISIT {
            if is_done(&state.executor) || !state.executor.turn() {
                break;
            }
        }
        is_done(&state.executor) || (state.patrol() && is_done(&state.executor))
    }

    /// Turns the executor until `is_done`, or until nothing has happened for `patience`.
    #[inline(always)]
    pub(super) fn drive<'a>(
        &'a self,
        mut state: Entered<'a, T>,
        pace: Pace,
        patience: Option<Duration>,
        mut is_done: impl FnMut(&State<T>) -> bool,
    ) -> Entered<'a, T> {
        let (mut idle_turns, mut idle_since, mut working_turns) = (0u32, None, 0u8);
        while !is_done(&state) {
            if state.executor.turn() {
                (idle_turns, idle_since, working_turns) = (0, None, working_turns.wrapping_add(1));
                // Other calls may keep a waiter from ever sleeping.
                if working_turns == 0 {
                    state.patrol();
                }
            } else if !cfg!(loom) && idle_turns < TURNS_PER_READING && !pace.spins_for.is_zero() {
                idle_turns += 1;
                // A pause is as long as a short wait, so those go without.
                if idle_since.is_some() {
                    std::hint::spin_loop();
                }
            } else {
                let has_idled = idle_since.is_some();
                let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
                // Even an idle turn may have found that no frame waits to be sent any more.
                if is_done(&state) || patience.is_some_and(|patience| idle >= patience) {
                    break;
                }
                // Light traffic may keep it from sleeping, with few working turns.
                if has_idled && state.patrol() {
                    state = self.step_out(state, false);
                    continue;
                }
                let is_due = has_idled && idle >= pace.spins_for.min(OTHER_WORK_AFTER);
                if let Some(other_work) = pace.other_work.filter(|_| is_due) {
                    self.exit(state);
                    other_work();
                    state = self.reenter();
                    if is_done(&state) {
                        break;
                    }
                }
                if cfg!(loom) || idle >= pace.sleeps_after {
                    let nap = pace.other_work.map(|_| NAP);
                    state = self.sleep(state, nap.or(patience.map(|patience| patience - idle)));
                } else if idle >= pace.spins_for {
                    state = self.step_out(state, true);
                } else {
                    idle_turns = 0;
                }
                continue;
            }
            let is_contended = !cfg!(loom) && self.contenders.load(Relaxed) > 0;
            if is_contended || !state.executor.notices.is_empty() {
                state = self.step_out(state, is_contended);
            }
        }
        state
    }

    /// Lets other threads into the engine for a moment.
    #[inline(never)]
    fn step_out<'a>(&'a self, state: Entered<'a, T>, yields: bool) -> Entered<'a, T> {
        self.exit(state);
        if yields {
            thread::yield_now();
        }
        self.reenter()
    }

    /// Sleeps until there may be something to do (rules 2 and 3).
    #[inline(never)]
    fn sleep<'a>(&'a self, mut state: Entered<'a, T>, timeout: Option<Duration>) -> Entered<'a, T> {
        if !state.executor.notices.is_empty() {
            return self.step_out(state, false);
        }
        let until_patrol = (!cfg!(loom)).then_some(PATROL_PERIOD);
        let Some(mut sleeper) = state.sleeper.take() else {
            state.interrupt_outdated_sleep();
            state.followers += 1;
            // A sleeper that has panicked never comes back.
            state = match [timeout, until_patrol].into_iter().flatten().min() {
                Some(timeout) => {
                    let woken = self.sleeper_returned.wait_timeout(state, timeout);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.sleeper_returned.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            state.followers -= 1;
            return state;
        };
        let longest = state.executor.transport().announce_sleep();
        if !state.executor.turn() {
            state.ended_before_sleep = state.executor.ended();
            // No doorbell rings for a device.
            state.is_sleeper_napping = state.executor.awaits_device();
            let nap = state.is_sleeper_napping.then_some(NAP);
            drop(state);
            sleeper.sleep([timeout, longest, until_patrol, nap].into_iter().flatten().min());
            state = self.reenter();
        }
        state.executor.transport().announce_awake();
        state.sleeper = Some(sleeper);
        if state.followers > 0 {
            self.sleeper_returned.notify_all();
        }
        state
    }
}

impl<T: Sleep> State<T> {
    /// Now and then takes what has come and looks after the pending calls. Says whether it did.
    #[inline(never)]
    pub(super) fn patrol(&mut self) -> bool {
        if cfg!(loom) || self.last_patrol.elapsed() < PATROL_PERIOD {
            return false;
        }
        // Only a sleeper learns that a peer has died.
        if let Some(sleeper) = &mut self.sleeper {
            sleeper.sleep(Some(Duration::ZERO));
        }
        // A rank that was stopped must not blame those whose answers it has yet to read.
        (0..TURNS_PER_VISIT).all(|_| self.executor.turn());
        let began = Instant::now();
        self.executor.patrol(began);
        // It looks at every pending call, which must stay a small part of the work.
        self.last_patrol = began + (20 * began.elapsed()).min(4 * PATROL_PERIOD);
        true
    }

    /// Wakes the thread that sleeps on the transport, if this one has made work for it or ended a
    /// call. No peer would tell it of either.
    #[inline]
    pub(super) fn interrupt_outdated_sleep(&mut self) {
        if self.sleeper.is_none()
            && (self.executor.has_ready_steps()
                || (self.executor.awaits_device() && !self.is_sleeper_napping)
                || self.executor.ended() != self.ended_before_sleep)
        {
            self.executor.transport().interrupt_sleep();
        }
    }
}
