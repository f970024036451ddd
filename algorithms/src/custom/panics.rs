//! Says on which rank, and where in its source, an author's function panics.
//!
//! Only the panic hook learns the place. So the first such function to run adds a hook that notes it,
//! and then calls the one that was there. If the program later replaces that, errors lack the place.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

use rondel_schedule::words::{counted, panic_message};
use rondel_schedule::{Builder, Schedule, Shape};

thread_local! {
    /// While an author's function runs: where it has panicked, if it has.
    static PLACE: Cell<Option<Option<String>>> = const { Cell::new(None) };
}

fn add_hook() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let here = || info.location().map(|it| format!("{}:{}", it.file(), it.line()));
        _ = PLACE.try_with(|place| place.set(place.take().map(|_| here())));
        earlier(info);
    }));
}

/// Like [`Builder::build`], but a panic of `write` goes on with the rank and the place in its message.
pub(super) fn build(shape: Shape, write: impl FnOnce(&mut Builder)) -> Schedule {
    static HOOK: Once = Once::new();
    // A thread that unwinds may not change the hook.
    if !thread::panicking() {
        HOOK.call_once(add_hook);
    }
    let Shape { rank, ranks, .. } = shape;
    let outer = PLACE.try_with(|place| place.replace(Some(None))).ok().flatten();
    let built = panic::catch_unwind(AssertUnwindSafe(|| Builder::build(shape, write)));
    let place = PLACE.try_with(|place| place.replace(outer)).ok().flatten().flatten();
    built.unwrap_or_else(|payload| {
        let place = place.map_or(String::new(), |place| format!(", at {place}"));
        let message = format!("{} (rank {rank} of {ranks}{place})", panic_message(&*payload));
        panic::resume_unwind(Box::new(message))
    })
}

/// Runs `code`, which may call a user's functions for a call of `ranks`. A panic becomes the end of a
/// sentence about the algorithm.
pub fn contain<R>(ranks: usize, code: impl FnOnce() -> R) -> Result<R, String> {
    panic::catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        format!("panics on {}: {}", counted(ranks, "rank"), panic_message(&*payload))
    })
}
