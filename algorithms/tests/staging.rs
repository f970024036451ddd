//! The plans of calls on device memory are proved as the others are.

use rondel_algorithms::Choice;
use rondel_schedule::{Buffer, Placement, Plan, Shape, Staged, Step, compile_staged, verify};

/// Whether only copies to and from scratch name a byte of the staged buffers.
fn keeps_off(plan: &Plan, staged: Staged) -> bool {
    plan.steps.iter().all(|it| {
        let regions = || it.step.reads().chain(it.step.writes()).filter(|it| !it.is_empty());
        regions().all(|it| !staged.has(it.buffer))
            || (matches!(it.step, Step::Copy { .. })
                && regions().any(|it| matches!(it.buffer, Buffer::Scratch(_))))
    })
}

#[test]
fn every_algorithm_is_right_whichever_buffers_of_whichever_ranks_are_staged() {
    let mut random = fastrand::Rng::with_seed(0);
    for choice in Choice::all().chain(Choice::all_inter()) {
        for ranks in [1, 2, 3, 4, 5, 6, 7, 8, 12, 13].into_iter().filter(|&it| choice.serves(it)) {
            let root = if choice.collective().has_root() { random.usize(..ranks) } else { 0 };
            let plan = |rank| {
                let plain = Shape::new(choice.collective(), ranks, rank);
                let schedule = match choice.is_inter() {
                    true => choice.schedule(Shape { root, boundary: ranks.div_ceil(3), ..plain }),
                    false => choice.sample(ranks, rank, root),
                };
                let (input, output) = (random.u8(..4) > 0, random.u8(..4) > 0);
                let (placement, staged) = match schedule.shape.aliasing().filter(|_| random.bool())
                {
                    Some(_) => (Placement::InPlace, Staged::new(input, input)),
                    None => (Placement::Apart, Staged::new(input, output)),
                };
                let plan = compile_staged(&schedule, placement, staged).unwrap();
                assert!(keeps_off(&plan, staged), "{choice:?}");
                plan
            };
            let plans: Vec<_> = (0..ranks).map(plan).collect();
            let proof = verify(&plans, choice.algorithm().requirements.operands(None));
            proof.unwrap_or_else(|error| panic!("{choice:?} on {ranks} ranks: {error}"));
        }
    }
}
