//! What holds for the plan of any schedule.

use std::collections::BTreeSet;

use fastrand::Rng;
use rondel_schedule::{
    Edge, Placement, Plan, Region, Schedule, Staged, Step, Wait, compile, compile_staged, dump,
};

use crate::generate::{self, blocks};
use crate::interpret::{in_any_order, in_order};

const CASES: u64 = 3000;

fn for_each_plan(mut holds: impl FnMut(&Schedule, &Plan) -> bool) {
    for seed in 0..CASES {
        let schedule = generate::valid(seed);
        let in_place = schedule.shape.aliasing().map(|_| Placement::InPlace);
        for placement in in_place.into_iter().chain([Placement::Apart]) {
            let plan = compile(&schedule, placement).unwrap_or_else(|e| panic!("seed {seed}: {e}"));
            assert!(
                holds(&schedule, &plan),
                "seed {seed}, {placement:?}\n{}\n{:#?}",
                dump::ron("random", false, &[schedule]).unwrap(),
                crate::passes::listing(&plan),
            );
        }
    }
}

#[test]
fn any_order_that_the_edges_allow_gives_the_result_of_written_order() {
    let mut rng = Rng::with_seed(1);
    for_each_plan(|schedule, plan| {
        let expected = in_order(schedule, plan.placement);
        (0..3).all(|_| in_any_order(plan, &mut rng) == expected)
    });
}

#[test]
fn no_recv_waits_for_a_send_of_its_own_or_a_later_round() {
    for_each_plan(|_, plan| {
        let mut last_send_round = Vec::new();
        plan.steps.iter().enumerate().all(|(index, step)| {
            let earlier = plan.predecessors(index).iter();
            let awaited = earlier.filter_map(|edge| last_send_round[edge.step as usize]).max();
            let own = matches!(step.step, Step::Send { .. }).then_some(step.round);
            last_send_round.push(awaited.max(own));
            !matches!(step.step, Step::Recv { .. }) || awaited < Some(step.round)
        })
    });
}

#[test]
fn edges_point_forward_once_and_stream_only_on_the_very_same_region() {
    for_each_plan(|_, plan| {
        let askew = |a: Region, b: Region| {
            let others = blocks(&plan.buffers, b);
            a != b && blocks(&plan.buffers, a).iter().any(|block| others.contains(block))
        };
        let in_step = |writer: &Step, other: &Step| {
            let mut regions = other.reads().chain(other.writes());
            writer.writes().is_none_or(|to| regions.all(|r| r.len() == to.len() && !askew(to, r)))
        };
        plan.steps.iter().enumerate().all(|(index, later)| {
            let edges = plan.predecessors(index);
            let is_sound = |&Edge { step, wait }: &Edge| {
                let (a, b) = (&plan.steps[step as usize].step, &later.step);
                (step as usize) < index
                    && plan.successors(step as usize).contains(&Edge { step: index as u32, wait })
                    && (wait == Wait::Whole || in_step(a, b) && in_step(b, a))
            };
            in_step(&later.step, &later.step)
                && edges.is_sorted_by(|a, b| a.step < b.step)
                && edges.iter().all(is_sound)
        })
    });
}

/// Whether each message starts only after those that a fence has it wait for. No pass reorders them.
fn keeps_its_fences(schedule: &Schedule, plan: &Plan) -> bool {
    let is_message = |step: &Step| step.peer().is_some();
    let rounds = schedule.rounds.iter().enumerate();
    let rounds = rounds
        .flat_map(|(round, steps)| steps.iter().filter(|it| is_message(it)).map(move |_| round));
    let indices = (0..plan.steps.len()).filter(|&index| is_message(&plan.steps[index].step));
    let messages = Vec::from_iter(rounds.zip(indices));
    // For each step, those that have finished when it starts, and when it finishes.
    let (mut at_start, mut at_end) = (Vec::new(), Vec::<BTreeSet<usize>>::new());
    for index in 0..plan.steps.len() {
        let edges = plan.predecessors(index).iter();
        let finished = |edge: &Edge| at_end[edge.step as usize].clone();
        at_start.push(BTreeSet::from_iter(
            edges.clone().filter(|it| it.wait == Wait::Whole).flat_map(finished),
        ));
        at_end.push(edges.flat_map(finished).chain([index]).collect());
    }
    schedule.fences.iter().all(|(&fenced, window)| {
        let (earlier, later) = messages.split_at(messages.partition_point(|it| it.0 < fenced));
        let mut awaited =
            earlier.chunk_by(|a, b| a.0 == b.0).rev().skip(window.get() - 1).flatten();
        awaited.all(|awaited| later.iter().all(|later| at_start[later.1].contains(&awaited.1)))
    })
}

#[test]
fn messages_keep_to_their_fences_also_when_staged() {
    let mut would_not_have = 0;
    for_each_plan(|schedule, plan| {
        if schedule.fences.is_empty() {
            return true;
        }
        let staged = compile_staged(schedule, plan.placement, Staged::new(true, true)).unwrap();
        let unfenced = Schedule { fences: Default::default(), ..schedule.clone() };
        would_not_have +=
            u64::from(!keeps_its_fences(schedule, &compile(&unfenced, plan.placement).unwrap()));
        keeps_its_fences(schedule, plan) && keeps_its_fences(schedule, &staged)
    });
    assert!(would_not_have > CASES / 10, "only {would_not_have} plans needed their fences");
}

#[test]
fn nothing_but_its_reduce_waits_for_a_fused_recv() {
    for_each_plan(|_, plan| {
        let waiting = |recv| Vec::from_iter(plan.successors(recv).iter().map(|it| it.step));
        (0..plan.steps.len())
            .all(|at| plan.steps[at].fused_with.is_none_or(|it| waiting(at) == [it]))
    });
}

#[test]
fn a_damaged_schedule_compiles_or_is_refused_but_never_panics() {
    let mut refused = 0;
    for seed in 0..4 * CASES {
        let schedule = generate::damaged(seed);
        for placement in [Placement::Apart, Placement::InPlace] {
            if let Err(error) = compile(&schedule, placement) {
                assert!(error.to_string().starts_with("rank "));
                refused += u64::from(placement == Placement::Apart);
            }
        }
    }
    assert!((CASES..4 * CASES).contains(&refused), "{refused} were refused");
}
