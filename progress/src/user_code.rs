//! Running users' code, whose panics must not unwind the engine.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rondel_schedule::words::panic_message;

#[cfg(not(loom))]
thread_local! {
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

// loom's threads all run on one real thread, and would share the standard one.
#[cfg(loom)]
loom::thread_local! {
    static IS_IN_CALL: Cell<bool> = Cell::new(false);
}

/// The name of a thread that runs one step of a composition.
pub const STEP_THREAD: &str = "rondel-step";

/// How many threads are inside [`in_call_unlocked`].
static UNLOCKED: AtomicUsize = AtomicUsize::new(0);

/// Gives the message of a panic in place of the result.
pub fn catching<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let message = panic_message(&*panic);
        // What a panic carries may itself panic when dropped.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
        message
    })
}

/// The same for code that a pending call waits for, and that must therefore not wait for the engine.
#[inline(never)]
pub fn in_call<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    IS_IN_CALL.with(|is_in_call| {
        let outer = is_in_call.replace(true);
        let result = catching(code);
        is_in_call.set(outer);
        result
    })
}

/// The same for code that runs outside the engine's lock, and so would not be held up by that.
pub fn in_call_unlocked<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    UNLOCKED.fetch_add(1, Relaxed);
    let result = in_call(code);
    UNLOCKED.fetch_sub(1, Relaxed);
    result
}

/// Panics in such code. Looking at a thread's own state is slow in a shared library, so it is left out
/// unless the engine's lock `is_held`, or some thread is in code that runs without it.
#[inline(always)]
pub fn refuse_calls_from_calls(is_held: bool) {
    #[cold]
    fn check() {
        assert!(!IS_IN_CALL.with(Cell::get), "an operator must not call rondel, nor must a step");
    }
    if is_held || UNLOCKED.load(Relaxed) > 0 {
        check();
    }
}

/// Runs a destructor's call into the engine, which panics inside an operator. A second panic would
/// abort the process, so while unwinding the clean-up is skipped instead.
pub fn clean_up(work: impl FnOnce()) {
    if std::thread::panicking() { drop(catching(work)) } else { work() }
}
