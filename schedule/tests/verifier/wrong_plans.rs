//! Mistakes that a compiler makes. These plans are wired here, so they depend on no pass.

use std::sync::Arc;

use rondel_schedule::Collective::{self, *};
use rondel_schedule::Wait::{self, Stream, Whole};
use rondel_schedule::{
    Buffer, Builder, Defect, Edge, Operands, Placement, Plan, PlanStep, Region, Schedule, Step,
    verify,
};

use crate::samples::*;
use crate::{apart, assert_rejected, compile_all, schedules};

/// An earlier step, a later one, and how the later waits.
pub type Link = (u32, u32, Wait);

/// Replaces the edges of `plan`.
pub fn wire(plan: &mut Plan, links: &[Link]) {
    plan.edges.clear();
    for (index, step) in (0..).zip(&mut plan.steps) {
        let start = plan.edges.len() as u32;
        let inward = links.iter().filter(|link| link.1 == index);
        plan.edges.extend(inward.map(|&(step, _, wait)| Edge { step, wait }));
        let middle = plan.edges.len() as u32;
        let outward = links.iter().filter(|link| link.0 == index);
        plan.edges.extend(outward.map(|&(_, step, wait)| Edge { step, wait }));
        (step.predecessors, step.successors) = (start..middle, middle..plan.edges.len() as u32);
    }
}

/// Each rank's steps just as they are written, all with the same edges.
fn wired(
    collective: Collective,
    ranks: usize,
    links: &[Link],
    algorithm: impl Fn(&mut Builder),
) -> Vec<Plan> {
    let lower = |Schedule { shape, buffers, rounds, .. }| {
        let (steps, edges) = Default::default();
        let mut plan = Plan { shape, placement: Placement::Apart, buffers, steps, edges };
        for (round, steps) in (0..).zip(rounds) {
            for step in steps {
                let route = |step: &Step| (step.peer(), step.writes().is_some());
                let ordinal = plan.steps.iter().filter(|s| route(&s.step) == route(&step)).count();
                let ordinal = ordinal as u32;
                let (predecessors, successors, fused_with) = (0..0, 0..0, None);
                plan.steps.push(PlanStep {
                    step,
                    round,
                    ordinal,
                    fused_with,
                    shares_write_with: None,
                    folded: None,
                    predecessors,
                    successors,
                });
            }
        }
        wire(&mut plan, links);
        plan
    };
    schedules(collective, ranks, algorithm).into_iter().map(lower).collect()
}

fn in_place(mut plans: Vec<Plan>) -> Vec<Plan> {
    for plan in plans.iter_mut().filter(|plan| plan.shape.aliasing().is_some()) {
        plan.placement = Placement::InPlace;
    }
    plans
}

#[track_caller]
fn assert_accepted(plans: &[Plan]) {
    verify(plans, Operands::InRankOrder).unwrap();
}

/// An allreduce of two ranks: a send, a recv and a reduce.
fn exchange(s: &mut Builder) {
    let (peer, theirs) = (1 - s.rank(), s.scratch_like(s.input()));
    s.send(peer, s.input());
    s.recv(peer, theirs);
    let (left, right) = if s.rank() == 0 { (s.input(), theirs) } else { (theirs, s.input()) };
    s.reduce(s.output(), left, right);
}

#[test]
fn a_removed_edge_is_a_race() {
    assert_accepted(&wired(Allreduce, 2, &[(1, 2, Stream)], exchange));
    let phrase = "rank 0, round 0, `reduce out = in ∘ tmp0`: race: it reads tmp0, \
                  `recv tmp0 from 1` of round 0 writes that block, and no edges order the two";
    assert_rejected(&wired(Allreduce, 2, &[], exchange), Defect::Race, &[phrase]);
}

#[test]
fn a_write_must_wait_for_every_earlier_reader() {
    let fan_out = |s: &mut Builder| {
        let [held, spare] = [(); 2].map(|()| s.scratch_like(s.input()));
        s.copy(held, s.input());
        s.copy(spare, held);
        s.copy(s.output(), held);
        s.copy(held, s.input());
    };
    let links = [(0, 1, Stream), (0, 2, Stream), (2, 3, Stream), (1, 3, Stream)];
    assert_accepted(&wired(Scan, 1, &links, fan_out));
    let phrases = ["it writes tmp0, `copy tmp1 = tmp0` of round 0 reads"];
    assert_rejected(&wired(Scan, 1, &links[..3], fan_out), Defect::Race, &phrases);
}

#[test]
fn a_stream_orders_only_blocks_in_the_same_position_unless_the_path_has_a_whole_edge() {
    // Step 2 reads back to front what step 0 has written. Step 1 only lies on the path.
    let reverse = |s: &mut Builder| {
        let peer = 1 - s.rank();
        let [held, spare] = [(); 2].map(|()| s.scratch_like(s.input()));
        s.copy(held, s.input());
        s.copy(spare, s.input());
        s.copy(s.output().wrapping(1, 2), held.wrapping(1, 2));
        s.send(peer, s.input().block(peer));
        s.recv(peer, s.output().block(peer));
    };
    let plans = |first, second| {
        wired(Alltoall, 2, &[(0, 1, first), (1, 2, second), (2, 4, Whole)], reverse)
    };
    assert_accepted(&plans(Whole, Stream));
    assert_accepted(&plans(Stream, Whole));
    let phrases = ["rank 0, round 0, `copy out[1..2, 0..1] = ", "only streams behind"];
    assert_rejected(&plans(Stream, Stream), Defect::Race, &phrases);
}

#[test]
fn a_stream_joins_only_steps_of_one_size() {
    let halves = |s: &mut Builder| {
        s.cut(2);
        s.copy(s.output().block(0), s.input().block(0));
        s.copy(s.output().block(1), s.input().block(1));
    };
    assert_accepted(&wired(Scan, 1, &[(0, 1, Whole)], halves));
    let phrase = "`copy out[1] = in[1]`: it streams behind `copy out[0] = in[0]`";
    assert_rejected(&wired(Scan, 1, &[(0, 1, Stream)], halves), Defect::SizeMismatch, &[phrase]);
}

#[test]
fn sends_that_need_a_buffer_deadlock() {
    let plans = wired(Allreduce, 2, &[(0, 1, Stream), (1, 2, Stream)], exchange);
    assert_rejected(&plans, Defect::Deadlock, &["rank 0, round 0, `send in to 1`"]);
    let plans = wired(Gather, 1, &[(0, 1, Whole)], linear_gather);
    assert_rejected(&plans, Defect::Deadlock, &["`send in to 0`", "`recv out from 0`"]);
}

#[test]
fn a_signal_passes_on_only_what_it_wholly_waits_for() {
    assert_accepted(&wired(Barrier, 4, &[(1, 2, Whole)], dissemination));
    assert_rejected(&wired(Barrier, 4, &[(1, 2, Stream)], dissemination), Defect::EarlyExit, &[]);
}

#[test]
fn an_output_over_the_input_waits_wholly_for_all_who_read_the_input() {
    let staged = |s: &mut Builder| {
        let (peer, own) = (1 - s.rank(), s.input().block(s.rank()));
        let total = s.scratch_like(own);
        s.send(peer, s.input().block(peer));
        s.recv(peer, total);
        let (left, right) = if s.rank() == 0 { (own, total) } else { (total, own) };
        s.reduce(total, left, right);
        s.copy(s.output(), total);
    };
    let plans = |links: &[Link]| in_place(wired(ReduceScatter, 2, links, staged));
    assert_accepted(&plans(&[(1, 2, Stream), (0, 3, Whole), (2, 3, Whole)]));
    let phrases = ["`copy out = tmp0`", "through the output, write in[1], `send in[1] to 1`"];
    assert_rejected(&plans(&[(1, 2, Stream), (2, 3, Whole)]), Defect::Race, &phrases);
    let links = [(1, 2, Stream), (0, 3, Whole), (2, 3, Stream)];
    assert_rejected(&plans(&links), Defect::Race, &["only streams"]);
}

#[test]
fn an_output_over_the_input_destroys_it() {
    let direct = wired(ReduceScatter, 1, &[], |s| _ = s.copy(s.output(), s.input()));
    assert_rejected(&in_place(direct), Defect::Malformed, &["overlaps what it reads"]);
    let late_read = wired(ReduceScatter, 1, &[(0, 1, Whole), (1, 2, Whole)], |s| {
        let held = s.scratch_like(s.input());
        s.copy(held, s.input());
        s.copy(s.output(), held);
        s.copy(held, s.input());
    });
    assert_accepted(&late_read);
    assert_rejected(&in_place(late_read), Defect::UnwrittenRead, &["may have overwritten"]);
}

fn fused(mut plans: Vec<Plan>, recv: usize, reduce: u32) -> Vec<Plan> {
    plans[1].steps[recv].fused_with = Some(reduce);
    plans
}

#[test]
fn a_fused_recv_streams_into_a_reduce() {
    let plans = |wait| wired(Allreduce, 2, &[(1, 2, wait)], exchange);
    assert_accepted(&fused(plans(Stream), 1, 2));
    let phrases = ["rank 1, round 0, `recv tmp0 from 0`", "does not stream behind it"];
    assert_rejected(&fused(plans(Whole), 1, 2), Defect::IllegalFusion, &phrases);
    assert_rejected(&fused(plans(Stream), 1, 0), Defect::IllegalFusion, &["is not a reduce"]);
    assert_rejected(&fused(plans(Stream), 0, 2), Defect::IllegalFusion, &["is not a recv"]);
}

#[test]
fn a_fused_recv_has_no_second_reader() {
    let plans = wired(Allreduce, 2, &[(1, 2, Stream), (1, 3, Stream)], |s| {
        exchange(s);
        let spare = s.scratch_like(s.input());
        s.copy(spare, Region::new(Buffer::Scratch(0), spare.blocks));
    });
    assert_accepted(&plans);
    let phrase = "`copy tmp1 = tmp0` of round 0 also reads tmp0";
    assert_rejected(&fused(plans, 1, 2), Defect::IllegalFusion, &[phrase]);
}

#[test]
fn a_fused_recv_is_no_result() {
    let mut plans = wired(Exscan, 2, &[], |s| {
        if s.rank() == 0 {
            return s.send(1, s.input());
        }
        let total = s.scratch_like(s.input());
        s.recv(0, s.output());
        s.reduce(total, s.output(), s.input());
    });
    wire(&mut plans[1], &[(0, 1, Stream)]);
    assert_accepted(&plans);
    assert_rejected(&fused(plans, 0, 1), Defect::IllegalFusion, &["out is a result"]);
}

#[test]
fn buffers_that_must_be_left_alone_are_not_written() {
    let into_output = |s: &mut Builder| _ = s.recv(0, s.output());
    let into_input = |s: &mut Builder| _ = s.recv(0, s.input());
    for (plans, phrase) in [
        (wired(Scan, 2, &[], into_input), "the input is only to be read"),
        (wired(Bcast, 2, &[], into_output), "rank 0, round 0, `recv out from 0`: it writes out"),
        (wired(Reduce, 2, &[], into_output), "rank 1, round 0, `recv out from 0`: it writes out"),
        (in_place(wired(Exscan, 2, &[], into_output)), "rank 0, round 0, `recv out from 0`"),
        (in_place(wired(Scatter, 2, &[], into_input)), "it writes in[0], but the root's blocks"),
        (in_place(wired(Scan, 2, &[], into_input)), "only the other buffer exists"),
    ] {
        assert_rejected(&plans, Defect::Malformed, &[phrase]);
    }
}

#[test]
fn a_topology_binds_both_ends_and_spares_missing_neighbours() {
    let line = || compile_all(&samples(NeighborAlltoall, 2, 0)[0].schedules, |_| false);
    let mut plans = line();
    let Step::Recv { to, .. } = &mut plans[0].steps[1].step else { panic!("no recv") };
    to.blocks.first = 0;
    assert_rejected(&plans, Defect::Malformed, &["missing neighbour"]);

    for (sources, phrase) in
        [([None, None], "has no such source"), ([None, Some(0)], "has no such edge")]
    {
        let mut plans = line();
        Arc::make_mut(plans[1].shape.neighbors.as_mut().unwrap()).sources = sources.to_vec();
        assert_rejected(&plans, Defect::Malformed, &[phrase]);
    }
}

#[test]
fn regions_stay_in_bounds_and_do_not_overlap_in_part() {
    let shift = |s: &mut Builder| {
        s.copy(s.output().range(0..2), s.output().range(1..3));
    };
    assert_rejected(&wired(Alltoall, 3, &[], shift), Defect::Malformed, &["overlaps", "at out[1]"]);
    let repeat = |s: &mut Builder| s.send(0, s.input().strided(0, 1, 2, 3));
    assert_rejected(&wired(Alltoall, 4, &[], repeat), Defect::Malformed, &["names in[0] twice"]);
    let mut plans = wired(Alltoall, 2, &[], |s| {
        let listed = s.pick(s.input(), [1]);
        s.send(0, listed);
    });
    plans[0].buffers.lists[0][0] = 2;
    assert_rejected(&plans, Defect::Malformed, &["names block 2 of a buffer that has 2"]);
}

#[test]
fn the_tables_of_a_plan_must_agree_with_its_steps() {
    type Edit = fn(&mut Plan);
    let edits: [(Edit, &str); 8] = [
        (|plan| plan.shape.rank = 0, "for rank 0 of 2, not 1 of 2"),
        (|plan| plan.shape.collective = Scan, "but rank 0's is for allreduce"),
        (|plan| plan.buffers.cut = 2, "into 2 blocks, but rank 0 into 1"),
        (|plan| plan.steps[0].ordinal = 1, "its ordinal is 1, and should be 0"),
        (|plan| plan.steps[1].successors = 0..0, "its successors are not"),
        (|plan| plan.edges.clear(), "its edges lie outside"),
        (|plan| wire(plan, &[(2, 1, Whole)]), "does not come before it"),
        (|plan| wire(plan, &[(1, 2, Whole), (1, 2, Stream)]), "it waits twice"),
    ];
    for (edit, phrase) in edits {
        let mut plans = wired(Allreduce, 2, &[(1, 2, Stream)], exchange);
        edit(&mut plans[1]);
        assert_eq!(assert_rejected(&plans, Defect::Malformed, &[phrase]).rank, Some(1));
    }
    assert_rejected(&[], Defect::Malformed, &["at least one rank"]);
}

#[test]
fn plans_beyond_the_limits_are_refused_before_they_are_expanded() {
    let mut plans = apart(Scan, 1, doubling_scan);
    plans[0].buffers.cut = usize::MAX;
    assert_rejected(&plans, Defect::TooLarge, &["too large to verify"]);
    let mut plans = apart(Scan, 1, doubling_scan);
    plans[0].steps = vec![plans[0].steps[0].clone(); 20_000];
    assert_rejected(&plans, Defect::TooLarge, &["20000 steps"]);
}
