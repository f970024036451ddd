//! Warnings about calls that break MPI's rules, but whose result is not in doubt.
//!
//! A process warns once of each kind, since such a call is often in a loop.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::warning::warn;
use rondel_progress::{Difference, Mistake};
use rondel_schedule::Shape;

fn warn_once(has_warned: &AtomicBool, mistake: impl Display, remedy: &str) {
    if !has_warned.load(Relaxed) && !has_warned.swap(true, Relaxed) {
        warn(format_args!("warning: {mistake}. MPI forbids that, but {remedy}"));
    }
}

/// The two ends of a message differ. It calls no MPI, so the helper thread may run it.
#[cold]
pub fn warn_of_difference(mistake: &Mistake) {
    static HAS_WARNED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    let (kind, remedy) = match mistake.difference {
        Difference::Types(_) => (0, "rondel takes the bytes as they are"),
        Difference::Sizes(_) => (1, "rondel leaves the rest of the buffer untouched"),
    };
    warn_once(&HAS_WARNED[kind], mistake, remedy);
}

/// A rank's send and receive buffers share bytes.
#[cold]
pub fn warn_of_overlap(&Shape { collective, rank, .. }: &Shape) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    warn_once(
        &HAS_WARNED,
        format_args!("in {collective}, the send and receive buffers of rank {rank} overlap"),
        "rondel sends the data as it was when the call began",
    );
}
