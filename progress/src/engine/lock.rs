//! The engine's lock: taking it, and what is owed on giving it up.
//!
//! A panic under the lock poisons it, which stops the engine and so keeps rule 5. But a thread that
//! is already unwinding poisons nothing, so no panic of users' code may get that far.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::TryLockError;

use rondel_transport::Sleep;
use rondel_transport::sync::MutexGuard;
use rondel_transport::sync::atomic::Ordering::Relaxed;

use super::{Progress, Shared, State, helper};
use crate::executor::Notice;

pub const POISONED: &str = "rondel's engine has panicked";

thread_local! {
    static IS_IN_OPERATOR: Cell<bool> = const { Cell::new(false) };
}

/// Runs a user's operator, which must not unwind, so that it cannot wait for the lock it is under.
pub fn as_operator<R>(operator: impl FnOnce() -> R) -> R {
    let outer = IS_IN_OPERATOR.replace(true);
    let result = operator();
    IS_IN_OPERATOR.set(outer);
    result
}

/// Runs a waker or a destructor, whose panic must not unwind a waiter (rule 5).
fn ignoring_panics(code: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(code)) {
        // What a panic carries may itself panic when dropped.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
    }
}

pub type Entered<'a, T> = MutexGuard<'a, State<T>>;

impl<T: Sleep> Shared<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_enter(&self) -> Option<Entered<'_, T>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(_)) => panic!("{POISONED}"),
        }
    }

    /// Takes the lock. In an operator, which may be running under it, it panics instead of waiting.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn enter(&self) -> Entered<'_, T> {
        self.lock(|| assert!(!IS_IN_OPERATOR.get(), "an operator must not call rondel"))
    }

    /// Takes the lock for a call in flight, so it must not panic (rule 5). An operator gets this far
    /// only on another engine than its own.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn reenter(&self) -> Entered<'_, T> {
        self.lock(|| ())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lock(&self, before_waiting: fn()) -> Entered<'_, T> {
        if cfg!(loom) {
            return self.state.lock().expect(POISONED);
        }
        self.try_enter().unwrap_or_else(|| self.contend(before_waiting))
    }

    #[cold]
    fn contend(&self, before_waiting: fn()) -> Entered<'_, T> {
        before_waiting();
        self.contenders.fetch_add(1, Relaxed);
        let state = self.state.lock();
        self.contenders.fetch_sub(1, Relaxed);
        state.expect(POISONED)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn exit(&self, mut state: Entered<'_, T>) {
        if state.helper.is_parked || state.sleeper.is_none() || self.progress == Progress::Poll {
            self.see_to_the_absent(&mut state);
        }
        if !state.executor.notices.is_empty() {
            Self::exit_with_notices(state);
        }
    }

    /// Rules 3, 4 and 6, for when the helper will not look in soon.
    #[inline(never)]
    fn see_to_the_absent(&self, state: &mut State<T>) {
        state.executor.transport().flush();
        state.interrupt_outdated_sleep();
        if state.helper.is_parked && state.is_unattended() {
            self.call_helper(state, helper::SOON);
        }
    }

    #[cold]
    fn exit_with_notices(mut state: Entered<'_, T>) {
        let notices = std::mem::take(&mut state.executor.notices);
        drop(state);
        for notice in notices {
            ignoring_panics(|| match notice {
                Notice::Wake(waker) => waker.wake(),
                Notice::Orphan(_cargo, Some(failure)) => {
                    tracing::warn!(%failure, "a dropped request failed")
                }
                Notice::Stall(report) => tracing::warn!("{report}"),
                Notice::Mistake(warn, mistake) => warn(&mistake),
                Notice::Orphan(..) | Notice::Stale(_) => {}
            });
        }
    }

    /// Runs `visit` under the lock.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn with<R>(&self, visit: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.enter();
        let result = visit(&mut state);
        self.exit(state);
        result
    }
}

impl<T: Sleep> Drop for Shared<T> {
    fn drop(&mut self) {
        // No scope could collect its calls, so their cargo may borrow what is gone by now.
        if let Err(poisoned) = self.state.get_mut() {
            poisoned.into_inner().executor.leak_cargo();
        }
    }
}
