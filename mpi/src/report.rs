//! What the library tells the user: warnings, and with `RONDEL_MPI_REPORT=1` what it served.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static SERVED: AtomicU64 = AtomicU64::new(0);
static PASSED_ON: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());
static STOOD_ASIDE: OnceLock<String> = OnceLock::new();

/// Writes a line to standard error, in one piece.
pub fn warn(text: impl Display) {
    // A closed standard error is no reason to disturb the program.
    let _ = std::io::stderr().write_all(format!("rondel-mpi: {text}\n").as_bytes());
}

/// Counts calls from now on. Only the rank that will print does.
pub fn start_counting() {
    IS_WANTED.store(true, Relaxed);
}

/// Notes why no call is served.
pub fn stand_aside(reason: String) {
    let _ = STOOD_ASIDE.set(reason);
}

#[inline(always)]
pub fn count_served(has_threads: bool) {
    match IS_WANTED.load(Relaxed) {
        true if has_threads => _ = SERVED.fetch_add(1, Relaxed),
        true => SERVED.store(SERVED.load(Relaxed) + 1, Relaxed),
        false => {}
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
        let reasons = PASSED_ON.lock().unwrap_or_else(PoisonError::into_inner);
        let lines: String = reasons
            .iter()
            .map(|(reason, calls)| format!("\nrondel-mpi:   {calls}: {reason}"))
            .collect();
        warn(format_args!(
            "served {}, passed on {}{lines}",
            SERVED.load(Relaxed),
            reasons.values().sum::<u64>()
        ));
    }
}
