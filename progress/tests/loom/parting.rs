//! Ranks that leave together.

use rondel_progress::Progress::{Auto, Poll};
use rondel_progress::{ErrorKind, Linger};

use crate::rank::{FOR_EVER, Rank};
use crate::{ONE_FRAME, model, model_within};

/// Leaves with the other rank, and gives the kind of error that no call has reported.
fn part(rank: &Rank) -> Option<ErrorKind> {
    let farewell = rank.engine.close(FOR_EVER, Linger::ForAll);
    let complaint = farewell.complaint.map(|it| it.kind);
    farewell.unheard.map(|it| it.cause.kind()).or(complaint)
}

#[test]
fn a_rank_that_had_finished_hears_of_a_disagreement_as_it_parts() {
    model_within(2, [Poll, Poll], |sender, receiver| {
        let sending = sender.spawn(|sender| {
            sender.wait(sender.start(ONE_FRAME)).unwrap();
            part(sender)
        });
        receiver.wait(receiver.start(2 * ONE_FRAME)).unwrap_err();
        assert_eq!(part(receiver), None);
        assert_eq!(sending.join().unwrap(), Some(ErrorKind::Disagreement));
    });
}

#[test]
fn both_ranks_hear_of_a_call_that_one_has_skipped() {
    model_within(1, [Poll, Poll], |sender, receiver| {
        let sending = sender.spawn(|sender| {
            // It may hear in the call, if the receiver is leaving by then.
            _ = sender.wait(sender.start(ONE_FRAME));
            part(sender)
        });
        assert_eq!(part(receiver), Some(ErrorKind::Disagreement));
        assert_eq!(sending.join().unwrap(), Some(ErrorKind::Disagreement));
    });
}

#[test]
fn parting_ends_with_no_error_when_the_peer_leaves_without_it() {
    model([Poll, Auto], |sender, receiver| {
        let leaving = sender.spawn(|sender| sender.close(FOR_EVER));
        assert_eq!(part(receiver), None);
        leaving.join().unwrap();
    });
}
