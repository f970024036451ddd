//! The engine's lock: taking it, and what is owed on giving it up.
//!
//! A panic under the lock halts the engine, which fails every call and so keeps rule 5. But a thread
//! that is already unwinding halts nothing, so no panic of users' code may get that far.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{PoisonError, TryLockError};

use rondel_transport::Sleep;
use rondel_transport::sync::MutexGuard;
use rondel_transport::sync::atomic::Ordering::Relaxed;

use super::{Progress, Shared, State, helper};
use crate::executor::Notice;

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
            Err(TryLockError::Poisoned(halted)) => Some(halted.into_inner()),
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
            return self.state.lock().unwrap_or_else(PoisonError::into_inner);
        }
        self.try_enter().unwrap_or_else(|| self.contend(before_waiting))
    }

    #[cold]
    fn contend(&self, before_waiting: fn()) -> Entered<'_, T> {
        before_waiting();
        self.contenders.fetch_add(1, Relaxed);
        let state = self.state.lock();
        self.contenders.fetch_sub(1, Relaxed);
        state.unwrap_or_else(PoisonError::into_inner)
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

    /// Runs `visit` under the lock, unless this is a forked child.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn with<R>(&self, visit: impl FnOnce(&mut State<T>) -> R) -> Option<R> {
        if self.origin.is_inherited() {
            return None;
        }
        let mut state = self.enter();
        let result = visit(&mut state);
        self.exit(state);
        Some(result)
    }
}

impl<T: Sleep> State<T> {
    /// What a thread does that panics under the lock. Those that sleep notice within a patrol's time.
    #[cfg(not(loom))]
    pub(super) fn halt(&mut self) {
        self.helper.must_stop = true;
        ignoring_panics(|| self.executor.halt());
    }
}

impl<T: Sleep> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            return;
        }
        // A start that the panic cut short left no ticket, and its cargo may borrow what is gone.
        if let Err(halted) = self.state.get_mut() {
            halted.into_inner().executor.leak_cargo();
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.state) };
    }
}
