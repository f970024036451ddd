//! Threads that find the engine's lock taken.
//!
//! loom seldom stops a thread between taking a lock and giving it up, so these yield there.

use loom::thread::yield_now;
use rondel_progress::Progress::{Auto, Poll};

use crate::{FIVE_LOCAL_PIECES, ONE_FRAME, model};

#[test]
fn a_caller_that_finds_the_lock_taken_gets_it_afterwards() {
    model([Poll, Poll], |sender, receiver| {
        let receiving = receiver.spawn_calls(1, ONE_FRAME);
        receiver.engine.with(|_| yield_now()).unwrap();
        sender.wait(sender.start(ONE_FRAME)).unwrap();
        receiving.join().unwrap();
    });
}

#[test]
fn a_waiter_that_gives_way_goes_on_with_its_call() {
    model([Poll, Poll], |_, receiver| {
        let alone = receiver.alone();
        let ticket = alone.start(FIVE_LOCAL_PIECES);
        let contending = alone.spawn_calls(1, ONE_FRAME);
        // The iterator runs under the lock.
        alone.engine.wait_any([ticket].into_iter().inspect(|_| yield_now()));
        assert!(alone.engine.with(|it| it.has_ended(ticket)).unwrap());
        alone.wait(ticket).unwrap();
        contending.join().unwrap();
    });
}

#[test]
fn a_helper_that_finds_the_lock_taken_looks_again() {
    model([Poll, Auto], |sender, receiver| {
        let ended = receiver.abandon(ONE_FRAME);
        receiver.engine.with(|_| yield_now()).unwrap();
        sender.wait(sender.start(ONE_FRAME)).unwrap();
        ended.wait();
    });
}
