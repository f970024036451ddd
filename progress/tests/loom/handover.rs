//! Passing the engine between a caller and the helper thread.

use rondel_progress::Progress::{Auto, Poll};

use crate::{ONE_FRAME, OVER_A_WINDOW, THREE_LOCAL_PIECES, model};

#[test]
fn a_call_completes_with_its_caller_away() {
    model([Poll, Auto], |sender, receiver| {
        let ticket = receiver.start(OVER_A_WINDOW);
        // This ends only if the receiver's helper makes room.
        sender.wait(sender.start(OVER_A_WINDOW)).unwrap();
        receiver.wait(ticket).unwrap();
    });
}

#[test]
fn a_helper_that_is_parked_or_about_to_park_is_called() {
    model([Poll, Auto], |sender, receiver| {
        for _ in 0..2 {
            let ended = receiver.abandon(ONE_FRAME);
            sender.wait(sender.start(ONE_FRAME)).unwrap();
            ended.wait();
        }
    });
}

#[test]
fn a_caller_can_come_back_while_the_helper_sleeps() {
    model([Poll, Auto], |sender, receiver| {
        let ticket = receiver.start(ONE_FRAME);
        let sending = sender.spawn_calls(1, ONE_FRAME);
        receiver.wait(ticket).unwrap();
        sending.join().unwrap();
    });
}

#[test]
fn the_helper_takes_over_what_a_waiter_leaves_pending() {
    model([Poll, Auto], |sender, receiver| {
        let first = receiver.start(ONE_FRAME);
        let second_ended = receiver.abandon(ONE_FRAME);
        let sending = sender.spawn_calls(1, ONE_FRAME);
        receiver.wait(first).unwrap();
        sending.join().unwrap();
        sender.wait(sender.start(ONE_FRAME)).unwrap();
        second_ended.wait();
    });
}

#[test]
fn steps_that_a_start_leaves_ready_wake_a_sleeping_helper() {
    model([Poll, Auto], |_, receiver| {
        // The helper sleeps on this call, for which nothing is ever sent.
        receiver.start(ONE_FRAME);
        receiver.alone().abandon(THREE_LOCAL_PIECES).wait();
    });
}

#[test]
fn a_frame_that_is_left_for_the_helper_to_flush_wakes_its_receiver() {
    model([Auto, Poll], |sender, receiver| {
        let receiving = receiver.spawn_calls(1, ONE_FRAME);
        // This calls the helper, so the send after it may leave without a flush.
        sender.alone().abandon(THREE_LOCAL_PIECES);
        sender.wait(sender.start(ONE_FRAME)).unwrap();
        receiving.join().unwrap();
    });
}
