//! Failures that race with the end of a call.

use std::time::Duration;

use rondel_progress::Progress::{Auto, Poll};
use rondel_progress::{CallKind, Cause, ErrorKind, Linger, Summary};
use rondel_schedule::Collective;

use crate::rank::FOR_EVER;
use crate::{FIVE_LOCAL_PIECES, ONE_FRAME, OVER_A_WINDOW, model};

#[test]
fn a_refusal_reaches_a_waiter_or_its_helper() {
    model([Poll, Auto], |sender, receiver| {
        let refusing = sender.spawn(|sender| {
            let (scan, no) = (CallKind::Collective(Collective::Scan), Cause::Invalid("no".into()));
            sender.engine.with(|it| it.refuse(sender.stream, scan, no)).unwrap();
        });
        let refused = Cause::PeerFailed {
            peer: 0,
            cause: Summary::new(ErrorKind::PeerFailed, vec![0], "no"),
        };
        assert_eq!(receiver.wait(receiver.start(ONE_FRAME)), Err(refused));
        refusing.join().unwrap();
    });
}

#[test]
fn a_death_spares_the_call_whose_last_frame_came_before_it() {
    model([Poll, Poll], |sender, receiver| {
        // So that the sender is watched already, which would multiply the orders to try.
        [sender, receiver].into_iter().for_each(|rank| rank.wait(rank.start(ONE_FRAME)).unwrap());
        let [sent, unsent] = [(); 2].map(|()| receiver.start(ONE_FRAME));
        let waiting = receiver.spawn(move |receiver| receiver.wait(unsent));
        let dying = sender.spawn(|sender| {
            sender.wait(sender.start(ONE_FRAME)).unwrap();
            sender.close(Duration::ZERO);
        });
        assert_eq!(receiver.wait(sent), Ok(()));
        assert_eq!(waiting.join().unwrap(), Err(Cause::PeerLeft(0)));
        dying.join().unwrap();
    });
}

#[test]
fn a_task_is_woken_whether_the_last_frame_or_a_death_comes_first() {
    model([Poll, Auto], |sender, receiver| {
        let ticket = receiver.start(OVER_A_WINDOW);
        // The last piece goes only if the receiver has made room by then.
        let dying = sender.spawn(|sender| {
            let ticket = sender.start(OVER_A_WINDOW);
            sender.engine.progress();
            sender.close(Duration::ZERO);
            sender.wait(ticket)
        });
        let received = receiver.await_call(ticket);
        assert_eq!(received.is_ok(), dying.join().unwrap().is_ok(), "{received:?}");
    });
}

#[test]
fn a_late_disagreement_is_reported_once_whenever_its_call_is_collected() {
    model([Poll, Poll], |sender, receiver| {
        let ticket = sender.start(ONE_FRAME);
        let collecting = sender.spawn(move |sender| sender.wait(ticket));
        let cause = receiver.wait(receiver.start(2 * ONE_FRAME)).unwrap_err();
        assert_eq!(cause.kind(), ErrorKind::Disagreement);
        // Frames are taken only while a call is pending, so the next one lasts for some turns.
        let alone = sender.alone();
        let next = alone.wait(alone.start(FIVE_LOCAL_PIECES)).err();
        let collected = collecting.join().unwrap().err();
        let unheard = sender.engine.close(FOR_EVER, Linger::Never).unheard.map(|error| error.cause);
        let reports: Vec<_> =
            [collected, next, unheard].iter().flatten().map(Cause::kind).collect();
        assert_eq!(reports, [ErrorKind::Disagreement]);
    });
}
