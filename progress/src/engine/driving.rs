//! Turning the endpoint until something is true: spinning, then yielding, then sleeping.

use std::time::{Duration, Instant};

use rondel_transport::Sleep;

use super::lock::{Entered, NAP, TURNS_PER_VISIT};
use super::pace::Pace;
use super::steps::attend;

/// Idle turns between two readings of the clock, while spinning. loom has no time, and goes straight
/// to sleep.
const TURNS_PER_READING: u32 = if cfg!(loom) { 0 } else { 256 };

/// Idle turns between two calls of a companion. Most waits end before the first reading, and never call it.
const TURNS_PER_ADVANCE: u32 = 4;

/// The same for turns that do some work, each of which may copy a piece.
const WORKING_TURNS_PER_ADVANCE: u8 = 32;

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
            attend(engine);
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

/// Waits until `is_done`, or for about `limit` whatever happens meanwhile.
pub fn wait_within<T: Sleep>(
    engine: &mut Entered<'_, T>,
    limit: Duration,
    is_done: impl Fn(&Entered<'_, T>) -> bool,
) {
    let began = Instant::now();
    wait_until(engine, Some(limit), |it| is_done(it) || began.elapsed() >= limit);
}

/// How long a thread has had nothing to do.
#[derive(Default)]
struct Idling {
    turns: u32,
    /// How long it must have been idle to yield again.
    next_yield: Duration,
    since: Option<Instant>,
    /// Up to when a timer has heard of it.
    noted: Option<Instant>,
}

impl Idling {
    #[inline(always)]
    fn note(&mut self, pace: &Pace, now: impl FnOnce() -> Instant) {
        if let Some(timer) = pace.timer() {
            let now = now();
            self.noted.replace(now).inspect(|&last| (timer.note_idle)(now - last));
        }
    }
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
    let turn_weight = pace.map_or(1, |it| it.turn_weight);
    while !is_done(engine) {
        if engine.has_notices() {
            attend(engine);
        } else if engine.turn() || (has_yielded && idling.turns == 0 && gather(engine)) {
            if is_done(engine) {
                return;
            }
            (idling, working_turns) = (Idling::default(), working_turns.wrapping_add(1));
            if working_turns.is_multiple_of(WORKING_TURNS_PER_ADVANCE) {
                pause_from_work(engine, pace, working_turns == 0);
            }
            if engine.is_contended() {
                engine.give_way();
            }
        } else if spins && (0..TURNS_PER_READING).contains(&idling.turns) {
            idling.turns += turn_weight;
            // A pause is as long as a short wait, so those go without.
            if idling.since.is_some() {
                std::hint::spin_loop();
            }
        } else if !spins && (0..QUICK_YIELDS).contains(&idling.turns) && !is_done(engine) {
            (idling.turns, has_yielded) = (idling.turns + 1, true);
            engine.transport().take_has_sent();
            let timer = pace.unwrap_or(*engine.pace()).timer().filter(|it| it.is_sampling());
            let began = timer.map(|_| Instant::now());
            engine.give_way();
            timer.zip(began).inspect(|(timer, began)| (timer.note_yield)(began.elapsed()));
        } else if !idle(engine, &mut idling, pace, patience, &mut is_done) {
            return;
        }
    }
}

/// Does what a waiter that is never idle would miss.
#[inline(never)]
fn pause_from_work<T: Sleep>(engine: &mut Entered<'_, T>, pace: Option<Pace>, ticks: bool) {
    if ticks {
        engine.tick();
    }
    // On a shared core a companion may yield, which costs a turn of the scheduler.
    let pace = pace.unwrap_or(*engine.pace());
    if let Some(companion) = pace.companion.filter(|_| ticks || !pace.spins_for.is_zero()) {
        engine.step_out(companion.advance);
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
    let now = Instant::now();
    let idle = now - *idling.since.get_or_insert(now);
    idling.note(&pace, || now);
    // Even an idle turn may have found that no frame waits to be sent any more.
    if is_done(engine) || patience.is_some_and(|patience| idle >= patience) {
        return false;
    }
    // Light traffic may keep it from sleeping, with few working turns.
    if has_idled && engine.tick() {
        return true;
    }
    // On a shared core a companion may yield, and most waits need only the yield below.
    if let Some(companion) = pace.companion.filter(|_| has_idled) {
        engine.step_out(companion.advance);
        if is_done(engine) {
            return false;
        }
    }
    let may_sleep = pace.companion.is_none() || engine.calls().refusal().is_some();
    if cfg!(loom) || (may_sleep && idle >= pace.sleeps_after) {
        let nap = pace.companion.map(|_| NAP);
        engine.sleep(nap.or(patience.map(|patience| patience - idle)));
    } else if idle >= pace.spins_for.max(idling.next_yield) {
        idling.next_yield = idle + pace.yields_every;
        engine.give_way();
        idling.note(&pace, Instant::now);
    } else {
        idling.turns =
            pace.companion.map_or(0, |_| TURNS_PER_READING.saturating_sub(TURNS_PER_ADVANCE));
    }
    true
}
