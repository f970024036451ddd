//! Schedules that are right only once they are compiled, and some near them that are right.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Builder, Defect, Operands, Region, verify, verify_as_written};

use crate::samples::samples;
use crate::{assert_says, compile_all, schedules};

#[track_caller]
fn assert_wrong_as_written(
    (collective, ranks): (Collective, usize),
    algorithm: impl Fn(&mut Builder),
    defect: Defect,
    phrases: &[&str],
) {
    let schedules = schedules(collective, ranks, algorithm);
    assert_eq!(verify(&compile_all(&schedules, |_| false), Operands::InRankOrder), Ok(()));
    assert_says(
        &verify_as_written(&schedules, Operands::InRankOrder).unwrap_err(),
        defect,
        phrases,
    );
}

#[track_caller]
fn assert_right((collective, ranks): (Collective, usize), algorithm: impl Fn(&mut Builder)) {
    let schedules = schedules(collective, ranks, algorithm);
    assert_eq!(verify_as_written(&schedules, Operands::InRankOrder), Ok(()));
}

/// An allgather in which `order` spells a rank's sends, its recvs and where its rounds end.
fn allgather(s: &mut Builder, order: &str) {
    s.copy(s.output().block(s.rank()), s.input());
    for distance in 1..s.ranks() {
        let (to, from) = (s.rank_ahead(distance), s.rank_behind(distance));
        for step in order.chars() {
            match step {
                's' => s.send(to, s.input()),
                'r' => _ = s.recv(from, s.output().block(from)),
                _ => s.round(),
            }
        }
        s.round();
    }
}

/// Both ranks add `theirs` to `mine`.
fn add(s: &mut Builder, mine: Region, theirs: Region) {
    let (left, right) = if s.rank() == 0 { (mine, theirs) } else { (theirs, mine) };
    s.reduce(s.output(), left, right);
}

#[test]
fn every_sample_is_right_as_written() {
    for &collective in Collective::ALL {
        for ranks in 1..=6 {
            for sample in samples(collective, ranks, ranks / 2) {
                let proof = verify_as_written(&sample.schedules, sample.operands);
                assert_eq!(proof, Ok(()), "{collective} on {ranks} ranks");
            }
        }
    }
}

#[test]
fn two_ranks_that_both_receive_first_deadlock() {
    let cycle = "rank 0, round 0, `recv out[1] from 1`: deadlock when each rank finishes a round \
                 before its next and no send is buffered: it waits for\n  \
                 rank 1, round 1, `send in to 0`, which waits for\n  \
                 rank 1, round 0, `recv out[0] from 0`, which waits for\n  \
                 rank 0, round 1, `send in to 1`, which waits for\n  \
                 rank 0, round 0, `recv out[1] from 1`";
    assert_wrong_as_written((Allgather, 2), |s| allgather(s, "r|s"), Defect::Deadlock, &[cycle]);
}

#[test]
fn two_ranks_that_both_send_first_deadlock_and_empty_rounds_count() {
    let steps = ["rank 0, round 0, `send in to 1`", "rank 1, round 3, `recv out[0] from 0`"];
    assert_wrong_as_written((Allgather, 2), |s| allgather(s, "s|||r"), Defect::Deadlock, &steps);
}

#[test]
fn a_ring_deadlocks_unless_one_rank_breaks_it() {
    for order in ["s|r", "r|s"] {
        let ranks = ["rank 0, round 0", "rank 1, round 1", "rank 2, round 0"];
        assert_wrong_as_written((Allgather, 3), |s| allgather(s, order), Defect::Deadlock, &ranks);
        let long = ["more in turn"];
        assert_wrong_as_written((Allgather, 23), |s| allgather(s, order), Defect::Deadlock, &long);
    }
    assert_right((Allgather, 5), |s| allgather(s, if s.rank() == 3 { "r|s" } else { "s|r" }));
}

#[test]
fn the_messages_of_a_round_may_come_in_any_order() {
    assert_right((Allgather, 4), |s| allgather(s, "rs"));
    assert_right((Allgather, 4), |s| allgather(s, "sr"));
}

#[test]
fn a_rank_cannot_send_to_a_later_round_of_its_own() {
    let late = |s: &mut Builder| {
        s.send(0, s.input());
        s.round();
        s.recv(0, s.output());
    };
    assert_wrong_as_written((Scan, 1), late, Defect::Deadlock, &["round 1, `recv out from 0`"]);
}

#[test]
fn signals_are_not_buffered_either() {
    let barrier = |s: &mut Builder| {
        s.send(s.rank() ^ 1, s.nothing());
        s.round();
        s.recv(s.rank() ^ 1, s.nothing());
    };
    assert_wrong_as_written((Barrier, 2), barrier, Defect::Deadlock, &["`send nothing to 1`"]);
}

#[test]
fn a_cycle_may_pass_through_the_data_of_a_round() {
    let relay = |s: &mut Builder| match s.rank() {
        0 => {
            s.send(2, s.output());
            s.round();
            s.send(1, s.output());
        }
        1 => {
            s.recv(0, s.output());
            s.send(2, s.output());
        }
        _ => {
            let spare = s.scratch_like(s.output());
            s.recv(1, spare);
            s.round();
            s.recv(0, s.output());
        }
    };
    let steps = ["rank 1, round 0, `send out to 2`", "rank 1, round 0, `recv out from 0`"];
    assert_wrong_as_written((Bcast, 3), relay, Defect::Deadlock, &steps);
}

#[test]
fn a_region_may_be_sent_and_replaced_in_one_round() {
    assert_right((Allreduce, 2), |s| {
        let swapped = s.copy(s.output(), s.input());
        s.send(s.rank() ^ 1, swapped);
        s.recv(s.rank() ^ 1, swapped);
        add(s, s.input(), swapped);
    });
}

#[test]
fn scratch_does_not_inherit_what_other_scratch_held() {
    let stale = |s: &mut Builder| {
        let [first, second] = [(); 2].map(|()| s.scratch_like(s.input()));
        s.send(s.rank() ^ 1, s.input());
        s.recv(s.rank() ^ 1, first);
        s.round();
        s.round();
        add(s, s.input(), second);
    };
    assert_wrong_as_written((Allreduce, 2), stale, Defect::UnwrittenRead, &["it reads tmp1"]);
}

#[test]
fn a_copy_that_the_compiler_removes_still_copies_every_block() {
    let partial = |s: &mut Builder| {
        let (other, all) = (s.rank() ^ 1, s.scratch_like(s.output()));
        s.copy(s.output().block(s.rank()), s.input());
        s.round();
        s.send(other, s.input());
        s.recv(other, all.block(other));
        s.copy(s.output(), all);
    };
    assert_wrong_as_written((Allgather, 2), partial, Defect::UnwrittenRead, &["`copy out = tmp0`"]);
}

#[test]
fn scratch_that_the_compiler_removes_must_still_fit() {
    let misfit = |s: &mut Builder| {
        let (other, like_mine) = (s.rank() ^ 1, s.scratch_like(s.input()));
        s.copy(s.output().block(s.rank()), s.input());
        s.send(other, s.input());
        s.recv(other, like_mine);
        s.copy(s.output().block(other), like_mine);
    };
    assert_wrong_as_written((Allgatherv, 2), misfit, Defect::SizeMismatch, &["tmp0"]);
}

#[test]
fn unused_scratch_and_a_copy_onto_itself_do_no_harm() {
    assert_right((Gatherv, 2), |s| {
        let all = s.scratch_like(s.output());
        if s.rank() == 1 {
            return s.send(0, s.input());
        }
        s.copy(all, all);
        s.copy(all.block(0), s.input());
        s.recv(1, all.block(1));
        s.copy(s.output(), all);
    });
}
