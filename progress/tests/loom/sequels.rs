//! Sequels, which run outside the lock while other threads go on with the engine.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use loom::cell::UnsafeCell;
use rondel_progress::Progress::{Auto, Poll};
use rondel_progress::{Cause, Ticket};

use crate::rank::{FOR_EVER, Rank};
use crate::{Flag, ONE_FRAME, model, model_within};

/// Stands for a call's memory. loom reports a race if the sequel and the collector can both touch it.
#[derive(Default)]
struct Witness(UnsafeCell<bool>);

// SAFETY: loom checks every access.
unsafe impl Sync for Witness {}

impl Witness {
    /// Says whether it had been touched before.
    fn touch(&self) -> bool {
        // SAFETY: loom checks it.
        self.0.with_mut(|it| unsafe { it.replace(true) })
    }
}

/// Starts a call whose sequel raises the flag, and then touches the witness.
fn start(rank: &Rank) -> (Ticket, Arc<Flag>, Arc<Witness>) {
    let (has_begun, witness) = (Arc::new(Flag::default()), Arc::new(Witness::default()));
    let shared = (has_begun.clone(), witness.clone());
    let ticket = rank.start_with_sequel(ONE_FRAME, move || {
        shared.0.wake_by_ref();
        // Lets other threads in, as a slow sequel does.
        loom::thread::yield_now();
        assert!(!shared.1.touch(), "the call was collected before its sequel had run");
    });
    (ticket, has_begun, witness)
}

/// Makes the sender's part in that call.
fn send(sender: &Rank) {
    sender.wait(sender.start_with_sequel(ONE_FRAME, || ())).unwrap();
}

/// Makes the first stage of it, and dies while another thread is in the sequel.
fn die_between_the_stages(sender: &Rank) {
    let [has_begun, has_died] = [(); 2].map(|()| Arc::new(Flag::default()));
    let flags = (has_begun.clone(), has_died.clone());
    let sequel = move || {
        flags.0.wake_by_ref();
        flags.1.wait();
    };
    let sending = sender.spawn(|sender| sender.wait(sender.start_with_sequel(ONE_FRAME, sequel)));
    has_begun.wait();
    sender.close(Duration::ZERO);
    has_died.wake_by_ref();
    assert_eq!(sending.join().unwrap(), Err(Cause::ShutDown));
}

#[test]
fn a_waiter_sees_the_end_of_a_call_whose_sequel_another_thread_has_run() {
    model([Poll, Poll], |sender, receiver| {
        let (ticket, _, witness) = start(receiver);
        send(sender);
        let driving = receiver.spawn(|receiver| receiver.engine.progress());
        receiver.wait(ticket).unwrap();
        assert!(witness.touch());
        driving.join().unwrap();
    });
}

#[test]
fn the_helper_runs_a_sequel_with_its_caller_away() {
    model([Poll, Auto], |sender, receiver| {
        let (ticket, has_begun, _) = start(receiver);
        send(sender);
        has_begun.wait();
        receiver.await_call(ticket).unwrap();
    });
}

#[test]
fn closing_fails_a_call_only_once_its_sequel_has_returned() {
    model([Poll, Poll], |sender, receiver| {
        let (ticket, has_begun, witness) = start(receiver);
        send(sender);
        let driving = receiver.spawn(|receiver| receiver.engine.progress());
        has_begun.wait();
        receiver.close(Duration::ZERO);
        let outcome = receiver.wait(ticket);
        assert!(witness.touch() && matches!(outcome, Ok(()) | Err(Cause::ShutDown)));
        driving.join().unwrap();
    });
}

#[test]
fn a_patient_close_waits_for_a_sequel_and_the_stage_after_it() {
    model([Poll, Poll], |sender, receiver| {
        let (ticket, has_begun, _) = start(receiver);
        send(sender);
        let driving = receiver.spawn(|receiver| receiver.engine.progress());
        has_begun.wait();
        receiver.close(FOR_EVER);
        receiver.wait(ticket).unwrap();
        driving.join().unwrap();
    });
}

#[test]
fn a_death_between_the_stages_reaches_a_waiter_while_another_thread_runs_the_sequel() {
    model([Poll, Poll], |sender, receiver| {
        let (ticket, has_begun, witness) = start(receiver);
        die_between_the_stages(sender);
        let driving = receiver.spawn(|receiver| receiver.engine.progress());
        has_begun.wait();
        assert_eq!(receiver.wait(ticket), Err(Cause::PeerLeft(0)));
        assert!(witness.touch());
        driving.join().unwrap();
    });
}

#[test]
fn the_second_stage_gets_its_frame_whoever_runs_the_sequel_and_whenever_it_comes() {
    model_within(2, [Poll, Auto], |sender, receiver| {
        let ticket = receiver.start_with_sequel(ONE_FRAME, || ());
        let sending = sender.spawn(send);
        receiver.wait(ticket).unwrap();
        sending.join().unwrap();
    });
}
