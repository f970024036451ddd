//! The helper thread, which drives the engine while no caller does.
//!
//! It looks in at each ring of its alarm. After many looks that find nothing to do it parks, by
//! slowing the alarm; whoever then leaves work unattended sets it again (rule 4 of the engine). Even
//! then it answers peers, which may be waiting to connect or asking about a call.

use std::io;
use std::sync::Arc;

use rondel_transport::sync::thread;
use rondel_transport::{Sleep, process};

use super::backoff::Backoff;
use super::bell::Helper;
use super::driving::{drive, visit};
use super::lock::{Entered, Shared};
use super::pace::{Pace, Progress};
use crate::user_code::catching;

pub fn spawn<T: Sleep>(
    shared: Arc<Shared<T>>,
    core: Option<usize>,
    has_network: bool,
) -> io::Result<thread::JoinHandle<()>> {
    let builder = thread::Builder::new().name("rondel-progress".to_owned());
    // It runs users' operators.
    #[cfg(not(loom))]
    let builder = builder.stack_size(process::program_stack_bytes());
    let pace = match (core, has_network) {
        (Some(_), _) => Pace::OWN_CORE,
        (None, false) => Pace::SHARING_A_CORE,
        (None, true) => Pace::SHARING_A_CORE_ON_A_NETWORK,
    };
    let help = move || {
        if catching(|| help(&shared, pace)).is_err() {
            // The engine has halted, and futures have yet to hear.
            shared.reenter().exit();
        }
    };
    let spawn = || process::start_thread(builder, help);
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

fn help<T: Sleep>(shared: &Shared<T>, pace: Pace) {
    let (mut idle_looks, mut backoff) = (0, Backoff::new(shared.progress()));
    loop {
        shared.alarm().wait();
        // Whoever holds the lock is attending to the engine, and must not be held up.
        let engine = shared.try_enter();
        if let Some((next, period)) = backoff.note_look(engine.is_none()) {
            shared.alarm().set(next, period);
        }
        let Some(mut engine) = engine else { continue };
        backoff.set_ranks_per_core(engine.transport().ranks_per_core());
        if !engine.must_stop() && look(&mut engine, shared.progress(), pace, &mut backoff) {
            idle_looks = 0;
        }
        if engine.must_stop() {
            return engine.exit();
        }
        idle_looks += 1;
        if idle_looks >= engine.bell().looks_before_parking() {
            engine.bell().park();
            idle_looks = 0;
        }
        engine.exit();
    }
}

/// Says whether it found anything to do.
fn look<T: Sleep>(
    engine: &mut Entered<'_, T>,
    progress: Progress,
    pace: Pace,
    backoff: &mut Backoff,
) -> bool {
    let has_traffic = !engine.has_waiters() && engine.transport().has_network() && engine.turn();
    if has_traffic {
        // A caller that comes meanwhile takes over, since only its thread may run its operator.
        visit(engine, |it| it.has_waiters());
        let bell = engine.bell();
        if bell.helper() == Helper::Parked {
            bell.ring(progress.period());
        }
    }
    if !engine.has_waiters() {
        engine.tick();
    } else if let Some(pause) = backoff.pause() {
        // A waiter that shares its core yields it without the lock.
        engine.bell().postpone(pause);
    }
    let is_unattended = engine.is_unattended();
    // Each frame would wake it, and take the core from the caller for longer than the frame takes to read.
    let may_wait = is_unattended
        && !cfg!(loom)
        && engine.transport().has_network()
        && engine.only_listens()
        && backoff.may_stand_by(engine.calls().ended());
    if is_unattended && !may_wait {
        engine.bell().begin_driving();
        drive(engine, Some(pace), None, |it| it.must_stop() || !it.is_unattended());
        engine.bell().end_driving();
    }
    engine.transport().flush();
    has_traffic || is_unattended
}
