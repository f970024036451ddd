//! Who computes users' steps. None runs under the lock, or in a start.
//!
//! A piece of an element-wise step is short, so whoever drives the engine computes it, while its input is
//! in that core's cache. A step that cannot be cut may take any time. A caller that waits for its very
//! call runs it. Otherwise it gets a thread of its own, so that it holds up no other call or part.

use rondel_transport::sync::thread;
use rondel_transport::{Sleep, process};

use super::lock::Entered;
use super::pace::Progress;
use crate::run::steps::{self, Piece};
use crate::run::{Due, Ticket};
use crate::user_code::{STEP_THREAD, catching};

/// Sees to all that is due outside the lock.
#[cold]
pub fn attend<T: Sleep>(engine: &mut Entered<'_, T>) {
    // Other threads may make more due meanwhile, and this one has its own call to look after.
    for _ in 0..engine.calls().resources().notices.steps().len() {
        let Some(piece) = take(engine, |_| true) else { break };
        let is_for_another = piece.is_whole() && engine.progress() != Progress::Poll;
        if !(is_for_another && spawn(engine, piece.clone())) {
            compute(engine, piece);
        }
    }
    if engine.has_notices() {
        engine.step_out(|| ());
    }
}

/// Whether a step of the call is due that cannot be cut.
pub fn has_whole_step<T: Sleep>(engine: &Entered<'_, T>, ticket: Ticket) -> bool {
    engine
        .calls()
        .resources()
        .notices
        .steps()
        .iter()
        .any(|due| due.is_whole_step_of(ticket.serial()))
}

/// Runs that step on this thread.
pub fn run_whole_step<T: Sleep>(engine: &mut Entered<'_, T>, ticket: Ticket) {
    let piece = take(engine, |due| due.is_whole_step_of(ticket.serial()));
    piece.into_iter().for_each(|piece| compute(engine, piece));
}

/// The other notices come first, since none is seen to while this thread holds the piece.
fn take<T: Sleep>(engine: &mut Entered<'_, T>, is_wanted: impl Fn(&Due) -> bool) -> Option<Piece> {
    while engine.calls().resources().notices.has_more_than_steps() {
        engine.step_out(|| ());
    }
    steps::take(engine.calls_mut(), is_wanted)
}

fn compute<T: Sleep>(engine: &mut Entered<'_, T>, piece: Piece) {
    // SAFETY: it has just been taken.
    let computed = engine.step_out_with_piece(|| unsafe { piece.compute() });
    steps::give_back(engine.calls_mut(), piece, computed);
}

/// Says whether a new thread has taken `piece` on.
fn spawn<T: Sleep>(engine: &mut Entered<'_, T>, piece: Piece) -> bool {
    let shared = engine.share();
    let run = move || {
        // SAFETY: it has just been taken, and its taker computes it only if this never runs.
        let computed = unsafe { piece.compute() };
        let give_back = || {
            let mut engine = shared.reenter();
            steps::give_back(engine.calls_mut(), piece, computed);
            engine.exit();
        };
        // A panic has halted the engine, which is how callers hear of it.
        drop(catching(give_back));
    };
    engine.step_out_with_piece(|| {
        let builder = thread::Builder::new().name(STEP_THREAD.to_owned());
        #[cfg(not(loom))]
        let builder = builder.stack_size(process::program_stack_bytes());
        process::start_thread(builder, run).is_ok()
    })
}
