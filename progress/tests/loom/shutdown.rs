//! Closing an engine while other threads are in it.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use rondel_progress::Cause;
use rondel_progress::Progress::{Auto, Poll};

use crate::rank::{FOR_EVER, OnDrop};
use crate::{Flag, ONE_FRAME, OVER_A_WINDOW, model};

#[test]
fn closing_stops_a_parked_helper() {
    model([Poll, Auto], |_, receiver| receiver.close(FOR_EVER));
}

#[test]
fn closing_stops_a_helper_that_drives_or_sleeps() {
    model([Poll, Auto], |_, receiver| {
        let ticket = receiver.start(ONE_FRAME);
        receiver.close(Duration::ZERO);
        assert_eq!(receiver.wait(ticket), Err(Cause::ShutDown));
    });
}

#[test]
fn closing_first_sends_what_a_peer_needs() {
    model([Poll, Poll], |sender, receiver| {
        sender.engine.detach(sender.start(OVER_A_WINDOW));
        let receiving = receiver.spawn_calls(1, OVER_A_WINDOW);
        sender.close(FOR_EVER);
        receiving.join().unwrap();
    });
}

#[test]
fn closing_fails_the_call_that_another_thread_sleeps_on() {
    model([Poll, Auto], |_, receiver| {
        let ticket = receiver.start(ONE_FRAME);
        let waiting = receiver.spawn(move |receiver| receiver.wait(ticket));
        receiver.close(Duration::ZERO);
        assert_eq!(waiting.join().unwrap(), Err(Cause::ShutDown));
    });
}

#[test]
fn the_helper_can_close_its_own_engine() {
    model([Poll, Auto], |sender, receiver| {
        let closed = Arc::new(Flag::default());
        let (rank, flag) = (receiver.clone(), closed.clone());
        let last_communicator = OnDrop(move || {
            rank.close(FOR_EVER);
            flag.wake_by_ref();
        });
        receiver.engine.detach(receiver.start_with(ONE_FRAME, last_communicator));
        sender.wait(sender.start(ONE_FRAME)).unwrap();
        closed.wait();
    });
}
