//! Turning the endpoint until something is true: spinning, then yielding, then sleeping.

use std::time::{Duration, Instant};

use rondel_transport::Sleep;

use super::lock::{Entered, NAP, TURNS_PER_VISIT};
use super::pace::Pace;

/// Most waits end sooner than this, and other work would only make them longer.
const OTHER_WORK_AFTER: Duration = Duration::from_micros(10);

/// Idle turns between two readings of the clock, while spinning. loom has no time, and goes straight
/// to sleep.
const TURNS_PER_READING: u32 = if cfg!(loom) { 0 } else { 256 };

/// Where it does not spin, it yields this often before it reads the clock or does other work.
const QUICK_YIELDS: u32 = if cfg!(loom) { 0 } else { 3 };

/// For each rank of a core, about a tenth of what its turn of the scheduler takes.
const GATHERING_PER_RANK: Duration = Duration::from_nanos(300);

/// Turns the endpoint for as long as there is work and not `is_done`, within a bound.
#[inline]
pub fn visit<T: Sleep>(
    engine: &mut Entered<'_, T>,
    is_done: impl Fn(&Entered<'_, T>) -> bool,
) -> bool {
    for _ in 0..TURNS_PER_VISIT {
        if engine.has_notices() {
            engine.step_out(|| ());
        }
        if is_done(engine) || !engine.turn() {
            break;
        }
    }
    is_done(engine) || (engine.tick() && is_done(engine))
}

/// Drives the engine as a caller that waits.
#[inline(always)]
pub fn wait_until<T: Sleep>(
    engine: &mut Entered<'_, T>,
    patience: Option<Duration>,
    is_done: impl FnMut(&Entered<'_, T>) -> bool,
) {
    engine.as_waiter(
        #[inline(always)]
        |engine| drive(engine, None, patience, is_done),
    );
}

/// How long a thread has had nothing to do.
#[derive(Default)]
struct Idling {
    turns: u32,
    since: Option<Instant>,
}

/// Turns the endpoint until `is_done`, or until nothing has happened for `patience`. With no `pace`, it
/// keeps that of callers.
#[inline(always)]
pub fn drive<T: Sleep>(
    engine: &mut Entered<'_, T>,
    pace: Option<Pace>,
    patience: Option<Duration>,
    mut is_done: impl FnMut(&Entered<'_, T>) -> bool,
) {
    let (mut idling, mut working_turns, mut has_yielded) = (Idling::default(), 0u8, false);
    let spins = !pace.unwrap_or(*engine.pace()).spins_for.is_zero();
    while !is_done(engine) {
        if engine.has_notices() {
            engine.step_out(|| ());
        } else if engine.turn() || (has_yielded && idling.turns == 0 && gather(engine)) {
            if is_done(engine) {
                return;
            }
            (idling, working_turns) = (Idling::default(), working_turns.wrapping_add(1));
            // Other calls may keep a waiter from ever sleeping.
            if working_turns == 0 {
                engine.tick();
            }
            if engine.is_contended() {
                engine.give_way();
            }
        } else if spins && (0..TURNS_PER_READING).contains(&idling.turns) {
            idling.turns += 1;
            // A pause is as long as a short wait, so those go without.
            if idling.since.is_some() {
                std::hint::spin_loop();
            }
        } else if !spins && (0..QUICK_YIELDS).contains(&idling.turns) && !is_done(engine) {
            (idling.turns, has_yielded) = (idling.turns + 1, true);
            engine.transport().take_has_sent();
            engine.give_way();
        } else if !idle(engine, &mut idling, pace, patience, &mut is_done) {
            return;
        }
    }
}

/// Waits briefly for one more frame, if this rank has only taken frames since it got its core back. Its
/// core's other ranks have then had their turns, and to yield now would cost everyone another round.
#[inline(never)]
fn gather<T: Sleep>(engine: &mut Entered<'_, T>) -> bool {
    if engine.transport().take_has_sent() {
        return false;
    }
    let patience = GATHERING_PER_RANK * engine.transport().ranks_per_core().min(16);
    let began = Instant::now();
    while began.elapsed() < patience {
        if engine.turn() {
            return true;
        }
    }
    false
}

/// Passes some time in the way that suits how long it has been idle. Says whether to go on.
#[inline(never)]
fn idle<T: Sleep>(
    engine: &mut Entered<'_, T>,
    idling: &mut Idling,
    pace: Option<Pace>,
    patience: Option<Duration>,
    is_done: &mut impl FnMut(&Entered<'_, T>) -> bool,
) -> bool {
    let (pace, has_idled) = (pace.unwrap_or(*engine.pace()), idling.since.is_some());
    let idle = idling.since.get_or_insert_with(Instant::now).elapsed();
    // Even an idle turn may have found that no frame waits to be sent any more.
    if is_done(engine) || patience.is_some_and(|patience| idle >= patience) {
        return false;
    }
    // Light traffic may keep it from sleeping, with few working turns.
    if has_idled && engine.tick() {
        return true;
    }
    let is_due = has_idled && idle >= pace.spins_for.min(OTHER_WORK_AFTER);
    if let Some(other_work) = pace.other_work.filter(|_| is_due) {
        engine.step_out(other_work);
        if is_done(engine) {
            return false;
        }
    }
    if cfg!(loom) || idle >= pace.sleeps_after {
        let nap = pace.other_work.map(|_| NAP);
        engine.sleep(nap.or(patience.map(|patience| patience - idle)));
    } else if idle >= pace.spins_for {
        engine.give_way();
    } else {
        idling.turns = 0;
    }
    true
}
