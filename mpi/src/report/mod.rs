//! `RONDEL_MPI_REPORT=1`: what the library served, and where the time went.

mod gathering;
pub mod times;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::host::Host;
use crate::warning::warn;
use gathering::Gathering;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static SERVED: AtomicU64 = AtomicU64::new(0);
static PASSED_ON: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());
static STOOD_ASIDE: OnceLock<String> = OnceLock::new();
static TIMES: OnceLock<String> = OnceLock::new();

fn gathering_place() -> MutexGuard<'static, Option<Gathering>> {
    static GATHERING: Mutex<Option<Gathering>> = Mutex::new(None);
    GATHERING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts calls from now on. Only the rank that will print does.
pub fn start_counting() {
    IS_WANTED.store(true, Relaxed);
}

/// Times calls from now on. All ranks do, or none.
pub fn start_timing(host: &Host, rank: usize, ranks: usize) {
    let gathering = Gathering::new(host, rank, ranks);
    *gathering_place() = Some(gathering);
    times::begin();
}

/// Begins to send this rank's times to rank 0.
pub fn hand_in_times(host: &Host) {
    let mut gathering = gathering_place().take();
    gathering.iter_mut().for_each(|it| it.start(host));
    *gathering_place() = gathering;
}

/// Finishes that. Every rank must have begun it.
pub fn await_times(host: &Host) {
    let gathering = gathering_place().take();
    if let Some(table) = gathering.and_then(|it| it.finish(host)) {
        TIMES.get_or_init(|| table);
    }
}

/// Notes why no call is served.
pub fn stand_aside(reason: String) {
    let _ = STOOD_ASIDE.set(reason);
}

#[inline(always)]
pub fn count_served() {
    if IS_WANTED.load(Relaxed) {
        times::add(&SERVED, 1);
    }
}

/// Counts a collective that goes to the host.
#[inline]
pub fn count_passed_on(reason: &'static str) {
    if IS_WANTED.load(Relaxed) {
        let reason = STOOD_ASIDE.get().map_or(reason, String::as_str);
        *PASSED_ON.lock().unwrap_or_else(PoisonError::into_inner).entry(reason).or_default() += 1;
    }
}

pub fn print() {
    if IS_WANTED.swap(false, Relaxed) {
        let passed_on = PASSED_ON.lock().unwrap_or_else(PoisonError::into_inner);
        let reasons = passed_on.iter().map(|(reason, calls)| format!("{calls}: {reason}"));
        let times = TIMES.get().into_iter().flat_map(|it| it.lines()).map(str::to_owned);
        let lines: String =
            reasons.chain(times).map(|it| format!("\nrondel-mpi:   {it}")).collect();
        warn(format_args!(
            "served {}, passed on {}{lines}",
            SERVED.load(Relaxed),
            passed_on.values().sum::<u64>()
        ));
    }
}
