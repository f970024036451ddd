//! Leaving the job: finishing the calls, parting from the other ranks, and stopping the helper.

use std::time::{Duration, Instant};

use rondel_transport::Sleep;
use rondel_transport::sync::thread;

use super::lock::Entered;
use super::{Engine, Shared, helper};
use crate::executor::Notice;
use crate::{Executor, Farewell};

/// How long a rank that does not have to wait for the others still does.
const BRIEF: Duration = Duration::from_millis(500);

/// How long a rank whose call has failed waits for a peer to read anything. That peer may be hung.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// How long a rank that leaves waits for the others, so as to hear of anything that went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linger {
    /// Not at all.
    Never,
    /// For half a second.
    Briefly,
    /// Until all have come. It is an error if its patience runs out first.
    ForAll,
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
        let is_over = |it: &Executor<T>| it.has_left() || is_done(it) || began.elapsed() >= limit;
        self.wait_until(state, Some(limit), is_over)
    }

    /// Waits for the pending calls, for as long as they make headway within each `patience`.
    fn finish_calls<'a>(&'a self, mut state: Entered<'a, T>, patience: Duration) -> Entered<'a, T> {
        let mut before = None;
        while state.executor.has_pending_calls() && before != Some(state.executor.headway()) {
            before = Some(state.executor.headway());
            state = self.wait_within(state, patience, |it| !it.has_pending_calls());
        }
        state.executor.fail_pending_calls();
        state.executor.complain_of_uncollected();
        self.settle_accounts(state, patience)
    }

    /// Takes what has come, and sends the credit without which a peer would report its data as lost.
    fn settle_accounts<'a>(
        &'a self,
        mut state: Entered<'a, T>,
        patience: Duration,
    ) -> Entered<'a, T> {
        if state.executor.has_left() {
            return state;
        }
        self.visit(&mut state, |_| false);
        state.executor.settle_accounts();
        let patience = patience_with_peers(&state.executor, patience);
        self.wait_within(state, patience, |it| !it.is_busy())
    }

    fn part<'a>(
        &'a self,
        mut state: Entered<'a, T>,
        patience: Duration,
        linger: Linger,
    ) -> Entered<'a, T> {
        let (began, is_for_all) = (Instant::now(), linger == Linger::ForAll);
        let limit = if is_for_all { patience } else { patience.min(BRIEF) };
        let mut warning = state.executor.stall_limits().warning.filter(|_| is_for_all);
        while !state.executor.has_left() {
            // An abort that is still here must reach its rank before that is released.
            state = self.wait_within(state, BRIEF, |it| !it.is_busy());
            let (news, waited, rank) = (state.executor.news(), began.elapsed(), self.rank);
            state.executor.settle_accounts();
            let Some(peer) = state.executor.part() else { break };
            let stall = || format!("rank {rank} has waited {waited:.1?} for rank {peer} to leave");
            if waited >= limit {
                let overdue = is_for_all.then(|| format!("timed out: {}", stall()));
                state.executor.give_up_parting(overdue);
                break;
            }
            if warning.take_if(|after| waited >= *after).is_some() {
                state.executor.notices.push(Notice::Stall(stall()));
            }
            let next = warning.map_or(limit, |it| it.min(limit));
            state = self.wait_within(state, next - waited, |it| it.news() != news);
        }
        self.wait_within(state, BRIEF, |it| !it.is_busy())
    }

    fn close<'a>(
        &'a self,
        mut state: Entered<'a, T>,
        patience: Duration,
        linger: Linger,
    ) -> Farewell {
        state.executor.begin_leaving();
        if patience.is_zero() {
            state.executor.die();
        } else if !state.executor.has_left() {
            state = self.finish_calls(state, patience);
            if linger != Linger::Never {
                state = self.part(state, patience, linger);
                state = self.settle_accounts(state, patience.min(BRIEF));
            }
            state.executor.leave();
        }
        let patience = patience_with_peers(&state.executor, patience);
        let mut has_abandoned = false;
        if !state.helper.must_stop {
            state = self.wait_until(state, Some(patience), |it| !it.has_backlog());
            has_abandoned = state.executor.has_backlog() && !patience.is_zero();
            state.executor.transport().abandon();
        }
        state.helper.must_stop = true;
        state.executor.transport().interrupt_sleep();
        self.call_helper(&mut state, helper::NOW);
        let (helper, farewell) = (state.helper_thread.take(), state.executor.farewell());
        self.exit(state);
        if has_abandoned {
            tracing::warn!(?patience, "left the job before peers had taken all that was sent");
        }
        // The helper itself closes the engine if it drops the last communicator with some cargo.
        if let Some((helper, _)) = helper.filter(|(_, id)| *id != thread::current().id()) {
            // A panic there has halted the engine, which is how callers hear of it.
            let _ = helper.join();
        }
        farewell
    }
}

fn patience_with_peers<T: Sleep>(executor: &Executor<T>, patience: Duration) -> Duration {
    if executor.has_failed_calls() { patience.min(PATIENCE_AFTER_FAILURE) } else { patience }
}

impl<T: Sleep> Engine<T> {
    /// Finishes the pending calls, which peers may need, then leaves the job and stops the helper.
    ///
    /// Calls fail that make no headway for `patience`. With none at all, the rank counts as having
    /// died. Closing again waits for nothing.
    pub fn close(&self, patience: Duration) {
        self.close_with(patience, Linger::Never);
    }

    /// Like [`close`](Self::close), but it may first wait for the other ranks.
    pub fn close_with(&self, patience: Duration, linger: Linger) -> Farewell {
        if self.is_inherited() {
            return Farewell::default();
        }
        self.0.close(self.0.enter(), patience, linger)
    }

    /// Closes it for a process that is exiting, unless a call is pending. That rank has died.
    pub fn close_if_idle(&self, patience: Duration) -> Option<Farewell> {
        if self.is_inherited() {
            return None;
        }
        // The helper holds the lock only for a moment, but this very thread may hold it too.
        let began = Instant::now();
        let tries = std::iter::repeat_with(|| self.0.try_enter().ok_or_else(thread::yield_now));
        let state = tries.take_while(|_| began.elapsed() < BRIEF).find_map(Result::ok)?;
        let patience = patience.min(PATIENCE_AFTER_FAILURE);
        (!state.executor.has_pending_calls()).then(|| self.0.close(state, patience, Linger::Never))
    }
}
