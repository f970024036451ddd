//! Leaving the job: finishing the calls, parting from the other ranks, and stopping the helper.

use std::time::{Duration, Instant};

use rondel_transport::Sleep;

use super::driving::{self, visit, wait_until};
use super::lock::Entered;
use crate::error::{ErrorKind, Summary};
use crate::health::Farewell;
use crate::run::Notice;

/// How long a rank that does not have to wait for the others still does.
pub const BRIEF: Duration = Duration::from_millis(500);

/// How long a rank whose call has failed waits for a peer to read anything. That peer may be hung.
pub const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(60);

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

/// Another thread may close the engine meanwhile, which ends the wait too.
fn wait_within<T: Sleep>(
    engine: &mut Entered<'_, T>,
    limit: Duration,
    is_done: impl Fn(&Entered<'_, T>) -> bool,
) {
    driving::wait_within(engine, limit, |it| it.calls().has_left() || is_done(it));
}

/// Waits for the pending calls, for as long as they make headway within each `patience`.
fn finish_calls<T: Sleep>(engine: &mut Entered<'_, T>, patience: Duration) {
    let mut before = None;
    while engine.has_pending_calls() && before.replace(engine.headway()) != before {
        wait_within(engine, patience, |it| !it.has_pending_calls());
    }
    engine.give_up_calls();
    settle_accounts(engine, patience);
}

/// Takes what has come, and sends the credit without which a peer would report its data as lost.
fn settle_accounts<T: Sleep>(engine: &mut Entered<'_, T>, patience: Duration) {
    if !engine.calls().has_left() {
        visit(engine, |_| false);
        engine.settle_accounts();
        let patience = patience_with_peers(engine, patience);
        wait_within(engine, patience, |it| !it.is_busy());
    }
}

fn part<T: Sleep>(engine: &mut Entered<'_, T>, patience: Duration, linger: Linger) {
    let (began, is_for_all, rank) =
        (Instant::now(), linger == Linger::ForAll, engine.transport().rank());
    let limit = if is_for_all { patience } else { patience.min(BRIEF) };
    let mut warning = engine.stall_limits().warning.filter(|_| is_for_all);
    while !engine.calls().has_left() {
        // An abort that is still here must reach its rank before that is released.
        wait_within(engine, BRIEF, |it| !it.is_busy());
        let (news, waited) = (engine.news(), began.elapsed());
        engine.settle_accounts();
        let Some(peer) = engine.part() else { break };
        let stall = || format!("rank {rank} has waited {waited:.1?} for rank {peer} to leave");
        if waited >= limit {
            let overdue =
                || Summary::new(ErrorKind::TimedOut, vec![peer], format!("timed out: {}", stall()));
            engine.give_up_parting(is_for_all.then(overdue));
            break;
        }
        if warning.take_if(|after| waited >= *after).is_some() {
            engine.calls_mut().notices().push(Notice::Warning(stall()));
        }
        let next = warning.map_or(limit, |it| it.min(limit));
        wait_within(engine, next - waited, |it| it.news() != news);
    }
    wait_within(engine, BRIEF, |it| !it.is_busy());
}

/// Leaves the job, and tells the helper to stop.
pub fn close<T: Sleep>(
    engine: &mut Entered<'_, T>,
    patience: Duration,
    linger: Linger,
) -> Farewell {
    engine.begin_leaving();
    if patience.is_zero() {
        engine.die();
    } else if !engine.calls().has_left() {
        finish_calls(engine, patience);
        if linger != Linger::Never {
            part(engine, patience, linger);
            settle_accounts(engine, patience.min(BRIEF));
        }
        engine.leave();
    }
    if !engine.must_stop() {
        let patience = patience_with_peers(engine, patience);
        wait_until(engine, Some(patience), |it| !it.has_backlog());
        if engine.has_backlog() && !patience.is_zero() {
            let line = format!(
                "left the job before peers had taken all that was sent, after {patience:?}"
            );
            engine.calls_mut().notices().push(Notice::Warning(line));
        }
        engine.transport().abandon();
        engine.take_log();
    }
    engine.transport().interrupt_sleep();
    engine.bell().stop();
    engine.farewell()
}

fn patience_with_peers<T: Sleep>(engine: &mut Entered<'_, T>, patience: Duration) -> Duration {
    if engine.has_failed_calls() { patience.min(PATIENCE_AFTER_FAILURE) } else { patience }
}
