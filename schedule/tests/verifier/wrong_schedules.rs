//! Mistakes that an author makes, and that compile.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Builder, Defect, Operands, Plan, Step, verify};

use crate::samples::*;
use crate::{apart, assert_rejected, assert_says, compile_all, schedules};

/// The plans of `algorithm` on four ranks, with one round of one rank edited.
fn mutated(
    collective: Collective,
    algorithm: fn(&mut Builder),
    (rank, round): (usize, usize),
    edit: impl FnOnce(&mut Vec<Step>),
) -> Vec<Plan> {
    let mut schedules = schedules(collective, 4, algorithm);
    edit(&mut schedules[rank].rounds[round]);
    compile_all(&schedules, |_| false)
}

#[test]
fn a_dropped_send_is_blamed_on_the_recv_that_waits_for_it() {
    let plans = mutated(Bcast, binomial_bcast, (1, 1), Vec::clear);
    let error = assert_rejected(&plans, Defect::Unmatched, &[]);
    assert_eq!(
        error.to_string(),
        "rank 3, round 1, `recv out from 1`: no send meets it: rank 1 has no send to rank 3
  hint: each send needs one recv that names its sender; a send to `rank_ahead(d)` meets a recv \
  from `rank_behind(d)`"
    );
    assert_eq!((error.rank, error.step), (Some(3), Some(0)));
}

#[test]
fn a_dropped_recv_is_blamed_on_its_send() {
    let plans = mutated(Bcast, binomial_bcast, (3, 1), Vec::clear);
    assert_rejected(&plans, Defect::Unmatched, &["rank 1, round 1, `send out to 3`: no recv"]);
}

#[test]
fn swapped_operands_are_blamed_on_their_reduce_and_not_on_later_ones() {
    let plans = mutated(Scan, doubling_scan, (2, 0), |steps| {
        let Step::Reduce { left, right, .. } = &mut steps[2] else { panic!("no reduce") };
        std::mem::swap(left, right);
    });
    let phrases = [
        "rank 2, round 0, `reduce out = in ∘ tmp0`: its operands are swapped",
        "on rank 2, out ends with block 0 of ranks 0, 2, 1, but should hold block 0 of ranks 0..=2",
        "the last to write that block is rank 2, round 1, `reduce",
    ];
    assert_rejected(&plans, Defect::WrongResult, &phrases);
    verify(&plans, Operands::AnyOrder).unwrap();
}

#[test]
fn a_ring_allreduce_needs_a_commutative_operator() {
    assert_rejected(&apart(Allreduce, 3, ring_allreduce), Defect::WrongResult, &["`reduce "]);
}

#[test]
fn an_input_counted_twice_is_wrong_in_any_order() {
    let plans = mutated(Scan, doubling_scan, (3, 1), |steps| steps.insert(2, steps[1]));
    for operands in [Operands::InRankOrder, Operands::AnyOrder] {
        let error = verify(&plans, operands).unwrap_err();
        assert_says(&error, Defect::WrongResult, &["rank 3, round 1, `reduce", "operands overlap"]);
    }
}

#[test]
fn an_input_left_out_is_wrong_in_any_order() {
    let plans = mutated(Scan, doubling_scan, (2, 0), |steps| {
        let Step::Reduce { to, right, .. } = steps[2] else { panic!("no reduce") };
        steps[2] = Step::Copy { to, from: right };
    });
    assert_rejected(&plans, Defect::WrongResult, &["leave out the ranks between"]);
    let error = verify(&plans, Operands::AnyOrder).unwrap_err();
    assert_says(&error, Defect::WrongResult, &["ends with block 0 of ranks 0, 2, but"]);
}

#[test]
fn a_wrong_block_is_blamed_where_it_first_arrives() {
    let plans = mutated(Allgather, ring_allgather, (2, 2), |steps| {
        let Step::Send { from, .. } = &mut steps[0] else { panic!("no send") };
        from.blocks.first = 2;
    });
    let phrases = [
        "rank 3, round 2, `recv out[1] from 2`",
        "ends with block 0 of rank 2, but should hold block 0 of rank 1",
        "came from rank 2, round 2, `send ",
    ];
    assert_rejected(&plans, Defect::WrongResult, &phrases);
}

#[test]
fn blocks_of_one_size_still_cannot_be_mixed_in_a_reduce() {
    let plans = apart(ReduceScatterBlock, 2, |s| {
        let (peer, part) = (1 - s.rank(), s.scratch_like(s.output()));
        s.send(peer, s.input().block(s.rank()));
        s.recv(peer, part);
        s.reduce(s.output(), part, s.input().block(s.rank()));
    });
    assert_rejected(&plans, Defect::WrongResult, &["`reduce ", "operands are different blocks"]);
}

#[test]
fn an_output_that_no_step_writes_is_named() {
    let phrase = "rank 0: no step writes out, which ends with nothing";
    assert_rejected(&apart(Allreduce, 2, |_| {}), Defect::WrongResult, &[phrase]);
}

#[test]
fn a_cycle_is_shown_step_by_step() {
    let pass_on = |s: &mut Builder| {
        s.recv(s.rank_behind(1), s.nothing());
        s.round();
        s.send(s.rank_ahead(1), s.nothing());
    };
    let error = assert_rejected(&apart(Barrier, 2, pass_on), Defect::Deadlock, &[]);
    assert_eq!(
        error.to_string(),
        "rank 0, round 0, `recv nothing from 1`: deadlock when no send is buffered: it waits for
  rank 1, round 1, `send nothing to 0`, which waits for
  rank 1, round 0, `recv nothing from 0`, which waits for
  rank 0, round 1, `send nothing to 1`, which waits for
  rank 0, round 0, `recv nothing from 1`
  hint: a rank finishes a round before it begins the next, so put both halves of an exchange in \
  one round"
    );
    assert_rejected(&apart(Barrier, 20, pass_on), Defect::Deadlock, &["23 more in turn"]);
}

#[test]
fn a_read_of_unwritten_scratch_is_blamed_on_the_reader() {
    let plans = apart(Bcast, 2, |s| {
        if s.rank() == 0 {
            let blank = s.scratch_like(s.output());
            s.send(1, blank);
        } else {
            s.recv(0, s.output());
        }
    });
    let phrase = "rank 0, round 0, `send tmp0 to 1`: it reads tmp0, which nothing has written";
    assert_rejected(&plans, Defect::UnwrittenRead, &[phrase]);
}

#[test]
fn an_allreduce_whose_ranks_bracket_differently_is_rejected() {
    let plans = apart(Allreduce, 3, |s| {
        let [a, b, c] = [0, 1, 2].map(|peer| {
            let part = s.scratch_like(s.input());
            s.send(peer, s.input());
            s.recv(peer, part)
        });
        let (left, right) =
            if s.rank() == 2 { (a, s.reduce(b, b, c)) } else { (s.reduce(b, a, b), c) };
        s.reduce(s.output(), left, right);
    });
    let phrases = [
        "rank 2, round 0, `reduce out = ",
        "(block 0 of rank 0) with (block 0 of ranks 1..=2)",
        "(block 0 of ranks 0..=1) with (block 0 of rank 2)",
    ];
    assert_rejected(&plans, Defect::DifferentTrees, &phrases);
}

#[test]
fn a_message_must_have_one_size_for_every_count() {
    let plans = mutated(Allgatherv, ring_allgather, (2, 2), |steps| {
        let Step::Send { from, .. } = &mut steps[0] else { panic!("no send") };
        from.blocks.first = 2;
    });
    let phrases = [
        "rank 2, round 2, `send ",
        "meets rank 3, round 2, `recv out[1] from 2`",
        "rank 2's count, but out[1] has rank 1's count",
    ];
    assert_rejected(&plans, Defect::SizeMismatch, &phrases);
}

#[test]
fn an_alltoallv_is_symmetric_only_in_place() {
    let schedules = schedules(Alltoallv, 2, |s| {
        let peer = 1 - s.rank();
        let arrived = s.scratch_like(s.input().block(peer));
        s.copy(s.output().block(s.rank()), s.input().block(s.rank()));
        s.send(peer, s.input().block(peer));
        s.recv(peer, arrived);
    });
    let phrase = "the count from rank 0 to rank 1, but tmp0 has the count from rank 1 to rank 0";
    assert_rejected(&compile_all(&schedules, |_| false), Defect::SizeMismatch, &[phrase]);
    assert_rejected(&compile_all(&schedules, |_| true), Defect::WrongResult, &["no step writes"]);
}

#[test]
fn a_rank_may_relay_in_a_gather_but_lacks_the_size_in_a_gatherv() {
    let relay = |s: &mut Builder| {
        if s.rank() == 1 {
            let relayed = s.scratch_like(s.output().block(2));
            s.recv(2, relayed);
            s.round();
            s.send(0, s.input());
            s.send(0, relayed);
        } else if s.rank() == 2 {
            s.send(1, s.input());
        } else {
            s.copy(s.output().block(0), s.input());
            s.recv(1, s.output().block(1));
            s.recv(1, s.output().block(2));
        }
    };
    let mut plans = apart(Gather, 3, relay);
    verify(&plans, Operands::InRankOrder).unwrap();
    plans.iter_mut().for_each(|plan| plan.shape.collective = Gatherv);
    assert_rejected(&plans, Defect::Malformed, &["rank 1: ", "rank 2's count, which this rank"]);
}

#[test]
fn a_barrier_that_skips_a_round_lets_a_rank_out_early() {
    let mut schedules = schedules(Barrier, 100, dissemination);
    schedules.iter_mut().for_each(|schedule| schedule.rounds.truncate(6));
    let phrase = "rank 0: it can leave the barrier before rank 1 has entered";
    assert_rejected(&compile_all(&schedules, |_| false), Defect::EarlyExit, &[phrase]);
}
