//! What the library tells the user: warnings, and with `RONDEL_MPI_REPORT=1` what it served.

pub mod times;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::host::{Host, SUCCESS, pmpi};
use times::Totals;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static SERVED: AtomicU64 = AtomicU64::new(0);
static PASSED_ON: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());
static STOOD_ASIDE: OnceLock<String> = OnceLock::new();

/// A copy of the host's world, over which the ranks hand in their times.
static REPORTERS: OnceLock<usize> = OnceLock::new();
static TIMES: OnceLock<String> = OnceLock::new();

/// Writes a line to standard error, in one piece.
pub fn warn(text: impl Display) {
    // A closed standard error is no reason to disturb the program.
    let _ = std::io::stderr().write_all(format!("rondel-mpi: {text}\n").as_bytes());
}

/// Counts calls from now on. Only the rank that will print does.
pub fn start_counting() {
    IS_WANTED.store(true, Relaxed);
}

/// Times calls from now on. All ranks do, or none.
pub fn start_timing(host: &Host) {
    let mut reporters = 0usize;
    // SAFETY: the first takes a place for the new handle, and the second that handle.
    unsafe {
        pmpi!(Comm_dup(host.comm_world, &raw mut reporters));
        pmpi!(Comm_set_errhandler(reporters, host.errors_return));
    }
    REPORTERS.get_or_init(|| reporters);
    times::begin();
}

/// Brings the times of all `ranks` to rank 0. Every rank calls this, once.
pub fn gather_times(host: &Host, rank: usize, ranks: usize) {
    let Some(mut reporters) = REPORTERS.get().copied() else { return };
    let (own, bytes, byte) = (times::totals(), size_of::<Totals>() as c_int, host.byte);
    let mut all = vec![own; if rank == 0 { ranks } else { 0 }];
    // SAFETY: rank 0 has room for all, and the communicator is this library's.
    unsafe {
        let (from, to) = (&raw const own, all.as_mut_ptr());
        if pmpi!(Gather(from, bytes, byte, to, bytes, byte, 0 as c_int, reporters)) == SUCCESS {
            TIMES.get_or_init(|| times::table(&all));
        }
        pmpi!(Comm_free(&raw mut reporters));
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
