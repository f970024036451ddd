//! Callers that wait, with no helper thread.

use std::time::Duration;

use rondel_progress::Cause;
use rondel_progress::Progress::Poll;

use crate::{ONE_FRAME, OVER_A_WINDOW, model};

#[test]
fn a_waiter_wakes_for_the_frame_that_ends_its_call() {
    model([Poll, Poll], |sender, receiver| {
        let sending = sender.spawn_calls(1, ONE_FRAME);
        receiver.wait(receiver.start(ONE_FRAME)).unwrap();
        sending.join().unwrap();
    });
}

#[test]
fn two_ranks_wake_each_other_through_a_message_longer_than_a_window() {
    model([Poll, Poll], |sender, receiver| {
        let sending = sender.spawn_calls(1, OVER_A_WINDOW);
        receiver.wait(receiver.start(OVER_A_WINDOW)).unwrap();
        sending.join().unwrap();
    });
}

#[test]
fn a_sleeper_and_its_follower_both_see_their_calls_end() {
    model([Poll, Poll], |sender, receiver| {
        let [first, second] = [(); 2].map(|()| receiver.start(ONE_FRAME));
        let waiting = receiver.spawn(move |receiver| receiver.wait(second));
        let sending = sender.spawn_calls(2, ONE_FRAME);
        receiver.wait(first).unwrap();
        waiting.join().unwrap().unwrap();
        sending.join().unwrap();
    });
}

#[test]
fn a_waiter_sees_a_call_that_another_thread_has_ended() {
    model([Poll, Poll], |sender, receiver| {
        let tickets = [(); 2].map(|()| receiver.start(ONE_FRAME));
        let sending = sender.spawn_calls(1, ONE_FRAME);
        let testing = receiver.spawn(|receiver| receiver.engine.progress());
        assert_eq!(receiver.engine.wait_any(tickets.into_iter()), 0);
        assert!(testing.join().unwrap(), "the second call is pending");
        sending.join().unwrap();
    });
}

#[test]
fn a_waiter_fails_when_its_peer_leaves() {
    model([Poll, Poll], |sender, receiver| {
        let leaving = sender.spawn(|sender| sender.close(Duration::ZERO));
        assert_eq!(receiver.wait(receiver.start(ONE_FRAME)), Err(Cause::PeerLeft(0)));
        leaving.join().unwrap();
    });
}
