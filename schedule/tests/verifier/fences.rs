//! A plan must keep the fences of its schedule.

use rondel_schedule::Collective::{Allgather, ReduceScatterBlock};
use rondel_schedule::{Builder, Defect, Operands, Plan, Schedule, Wait, verify, verify_compiled};

use crate::samples::chunked_reduce_scatter;
use crate::wrong_plans::{Link, wire};
use crate::{assert_says, compile_all, schedules};

fn one_at_a_time(s: &mut Builder) {
    for distance in 0..s.ranks() {
        s.fence();
        s.send(s.rank_ahead(distance), s.input());
        s.recv(s.rank_behind(distance), s.output().block(s.rank_behind(distance)));
    }
}

fn links(plan: &Plan) -> Vec<Link> {
    let of_step =
        |later| plan.predecessors(later).iter().map(move |it| (it.step, later as u32, it.wait));
    (0..plan.steps.len()).flat_map(of_step).collect()
}

#[test]
fn a_plan_that_drops_or_weakens_any_edge_of_a_fence_is_rejected() {
    let schedules = schedules(Allgather, 3, one_at_a_time);
    let mut plans = compile_all(&schedules, |_| false);
    assert_eq!(verify_compiled(&schedules, &plans, Operands::InRankOrder), Ok(()));
    let all = links(&plans[1]);
    assert_eq!(all.len(), 8);
    for at in 0..all.len() {
        let (mut dropped, mut weakened) = (all.clone(), all.clone());
        dropped.remove(at);
        weakened[at].2 = Wait::Stream;
        for damaged in [dropped, weakened] {
            wire(&mut plans[1], &damaged);
            assert_eq!(verify(&plans, Operands::InRankOrder), Ok(()));
            let error = verify_compiled(&schedules, &plans, Operands::InRankOrder).unwrap_err();
            assert_says(&error, Defect::Unfenced, &["rank 1, round ", "it can start before `"]);
        }
    }
}

#[test]
fn a_plan_with_a_wider_window_than_its_schedule_is_rejected() {
    let schedules = schedules(ReduceScatterBlock, 3, chunked_reduce_scatter);
    let widen = |mut schedule: Schedule| {
        schedule.fences.values_mut().for_each(|window| *window = window.saturating_add(1));
        schedule
    };
    let wider = Vec::from_iter(schedules.iter().cloned().map(widen));
    let plans = compile_all(&wider, |_| true);
    let error = verify_compiled(&schedules, &plans, Operands::InRankOrder).unwrap_err();
    let quotes = ["round 2, `send in[0].chunk[2] to 0`", "`send in[0].chunk[0] to 0` of round 0"];
    assert_says(&error, Defect::Unfenced, &quotes);
}
