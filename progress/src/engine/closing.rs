//! Leaving the job: finishing the calls, parting from the other ranks, and stopping the helper.

use std::sync::TryLockError;
use std::time::{Duration, Instant};

use rondel_schedule::Collective;
use rondel_transport::Sleep;
use rondel_transport::sync::thread;

use super::lock::Entered;
use super::{Engine, Shared, helper};
use crate::{Chosen, Description, Executor, Failure, Group, Operands};

/// How a rank waits for the others before it leaves, so as to hear of any disagreement.
pub struct Parting {
    /// All ranks of the job.
    pub everyone: Group,
    /// This rank's plan of a barrier among them.
    pub barrier: Chosen,
    /// The longest that it waits.
    pub linger: Duration,
}

impl<T: Sleep> Shared<T> {
    /// Waits until `is_done`, or for about `limit` whatever happens meanwhile.
    fn wait_within<'a>(
        &'a self,
        state: Entered<'a, T>,
        limit: Duration,
        is_done: impl Fn(&Executor<T>) -> bool,
    ) -> Entered<'a, T> {
        let began = Instant::now();
        self.wait_until(state, Some(limit), |it| is_done(it) || began.elapsed() >= limit)
    }

    /// Waits for the pending calls, for as long as they make headway within each `patience`.
    fn finish_calls<'a>(&'a self, mut state: Entered<'a, T>, patience: Duration) -> Entered<'a, T> {
        let mut before = None;
        while state.executor.is_busy() && before != Some(state.executor.headway()) {
            before = Some(state.executor.headway());
            state = self.wait_within(state, patience, |it| !it.is_busy());
        }
        state
    }

    /// After the first barrier every rank has sent all of its messages, so each can find those that
    /// it did not expect, and tell the others. After the second, all have been told.
    fn part<'a>(&'a self, mut state: Entered<'a, T>, parting: Parting) -> Entered<'a, T> {
        let Some(stream) = state.executor.begin_parting(parting.everyone) else { return state };
        let (description, began) = (Description::empty(Collective::Barrier), Instant::now());
        let time_left = || parting.linger.saturating_sub(began.elapsed());
        for _ in 0..2 {
            let plan = || Ok(parting.barrier.clone());
            // SAFETY: a barrier has no operands.
            let started = unsafe {
                state.executor.start(stream, &description, plan, (), |()| Operands::default())
            };
            let Ok(ticket) = started else { break };
            state = self.wait_within(state, time_left(), |it| {
                it.has_ended(ticket) || it.knows_of_a_death()
            });
            if !state.executor.forget_if_succeeded(ticket) {
                break;
            }
            self.visit(&mut state, |_| false);
            state = self.wait_within(state, time_left(), |it| !it.is_busy());
        }
        state
    }
}

impl<T: Sleep> Engine<T> {
    /// Finishes the pending calls, which peers may need, then leaves the job and stops the helper.
    ///
    /// Calls fail that make no headway for `patience`. With none at all, the rank counts as having
    /// died. Closing again waits for nothing.
    pub fn close(&self, patience: Duration) {
        self.close_with(patience, None);
    }

    /// Like [`close`](Self::close), but it first parts from the others. Gives the failure of a call
    /// that had succeeded, if no later call has reported it.
    pub fn close_with(&self, patience: Duration, parting: Option<Parting>) -> Option<Box<Failure>> {
        if !cfg!(loom)
            && let Err(TryLockError::Poisoned(broken)) = self.0.state.try_lock()
        {
            // Peers must not wait for an engine that has panicked, however long it is kept.
            let mut state = broken.into_inner();
            state.executor.transport().leave();
            state.executor.transport().abandon();
        }
        let (mut state, mut has_abandoned) = (self.0.enter(), false);
        if !state.helper.must_stop {
            state = self.0.finish_calls(state, patience);
            if let Some(parting) = parting {
                state = self.0.part(state, parting);
                self.0.visit(&mut state, |_| false);
            }
        }
        if patience.is_zero() {
            state.executor.die()
        } else {
            state.executor.leave()
        }
        if !state.helper.must_stop {
            state = self.0.wait_until(state, Some(patience), |it| !it.has_backlog());
            has_abandoned = state.executor.has_backlog() && !patience.is_zero();
            state.executor.transport().abandon();
        }
        state.helper.must_stop = true;
        state.executor.transport().interrupt_sleep();
        self.0.call_helper(&mut state, helper::NOW);
        let (helper, unheard) = (state.helper_thread.take(), state.executor.take_unheard());
        self.0.exit(state);
        if has_abandoned {
            tracing::warn!(?patience, "left the job before peers had taken all that was sent");
        }
        // The helper itself closes the engine if it drops the last communicator with some cargo.
        if let Some((helper, _)) = helper.filter(|(_, id)| *id != thread::current().id()) {
            // A panic there has poisoned the engine, which is how callers hear of it.
            let _ = helper.join();
        }
        unheard
    }
}
