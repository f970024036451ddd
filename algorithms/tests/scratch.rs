//! How much scratch compiled plans take.

use rondel_algorithms::{Choice, Cores, Facts, Selector};
use rondel_schedule::Collective::{self, Exscan, Scan};
use rondel_schedule::Placement::{self, Apart, InPlace};
use rondel_schedule::{Buffer, Plan, PlanStep, Wait, compile};

const LARGE_BYTES: usize = 130 << 20;

fn plans(choice: Choice, ranks: usize, placement: Placement) -> impl Iterator<Item = Plan> {
    (0..ranks)
        .map(move |rank| choice.sample(ranks, rank, ranks / 3))
        .filter(move |schedule| placement == Apart || schedule.shape.aliasing().is_some())
        .map(move |schedule| compile(&schedule, placement).unwrap())
}

/// Every plan that the default rules give for large vectors, with a name for it.
fn large_plans(collective: Collective, mut check: impl FnMut(&Plan, &str)) {
    for (ranks, commutes) in (2..=20).chain([33, 64]).flat_map(|it| [(it, true), (it, false)]) {
        let bytes = if Facts::has_bytes(collective) { LARGE_BYTES } else { 0 };
        let facts = Facts { commutes, ..Facts::new(collective, ranks, bytes) };
        let choices = [Some(Cores::Own), Some(Cores::Shared)]
            .map(|cores| Selector::default().choose(&Facts { cores, ..facts }).unwrap());
        for (choice, placement) in choices.into_iter().flat_map(|it| [(it, Apart), (it, InPlace)]) {
            for plan in plans(choice, ranks, placement) {
                let rank = plan.shape.rank;
                check(
                    &plan,
                    &format!("{collective} {choice}, rank {rank} of {ranks}, {placement:?}"),
                );
            }
        }
    }
}

/// The blocks of the larger of the caller's buffers.
fn message(Plan { shape, buffers, .. }: &Plan) -> usize {
    shape.input_blocks(buffers.cut).max(shape.output_blocks(buffers.cut))
}

fn all_scratch(plan: &Plan) -> usize {
    plan.buffers.scratch.iter().map(|model| model.len()).sum()
}

/// Without the buffers that only fused recvs write, which are needed only if their reduce is late.
fn stored_scratch(plan: &Plan) -> usize {
    let stores = |step: &PlanStep, index| {
        step.fused_with.is_none()
            && step.step.writes().is_some_and(|to| to.buffer == Buffer::Scratch(index))
    };
    let buffers = (0..).zip(&plan.buffers.scratch);
    let stored = buffers.filter(|&(index, _)| plan.steps.iter().any(|step| stores(step, index)));
    stored.map(|(_, model)| model.len()).sum()
}

#[test]
fn a_large_call_stores_at_most_its_message_in_scratch() {
    for &collective in Collective::ALL {
        large_plans(collective, |plan, name| {
            assert!(stored_scratch(plan) <= message(plan), "{name}");
        });
    }
}

#[test]
fn a_large_scan_streams_through_scratch_of_at_most_its_message() {
    for collective in [Scan, Exscan] {
        large_plans(collective, |plan, name| {
            assert!(all_scratch(plan) <= message(plan), "{name}");
            assert!(plan.edges.iter().all(|edge| edge.wait == Wait::Stream), "{name}");
        });
    }
}

#[test]
fn a_scan_in_place_stores_one_message_or_no_more_than_it_does_apart() {
    for choice in Choice::all().filter(|it| matches!(it.collective(), Scan | Exscan)) {
        for ranks in 2..=33 {
            let [apart, in_place] = [Apart, InPlace]
                .map(|it| plans(choice, ranks, it).map(|plan| stored_scratch(&plan)).max());
            let message = plans(choice, ranks, Apart).next().map(|plan| message(&plan));
            assert!(in_place <= apart.max(message), "{choice} on {ranks} ranks");
        }
    }
}
