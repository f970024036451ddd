//! Algorithms marked logarithmic have plans that grow as log p.

use rondel_algorithms::Choice;
use rondel_schedule::Collective::{Allgather, Allreduce, Barrier, Bcast, Exscan, Reduce, Scan};
use rondel_schedule::{Placement, Schedule, compile};

/// A radix of 8 takes 21 steps for three doublings, and its last round may be partly filled.
const STEPS_PER_DOUBLING: usize = 8;

#[test]
fn allgather_and_every_collective_on_a_vector_have_a_logarithmic_algorithm() {
    for collective in [Barrier, Bcast, Reduce, Allreduce, Scan, Exscan, Allgather] {
        assert!(Choice::listed(collective).any(|it| it.algorithm().logarithmic), "{collective}");
    }
}

/// Builds the parts of ranks at the ends and in the middle, and checks their size.
fn small_parts(ranks: usize) -> Vec<Schedule> {
    let doublings = ranks.next_power_of_two().ilog2() as usize;
    let mut parts = Vec::new();
    // A radix of all the ranks of a node makes one flat level.
    let is_flat = |choice: &Choice| choice.to_string() == "shallow:1024";
    for choice in Choice::all().filter(|it| it.algorithm().logarithmic && !is_flat(it)) {
        for rank in [0, 1, ranks / 3, ranks / 2, ranks - 1] {
            for root in [0, ranks / 3] {
                let part = choice.sample(ranks, rank, root);
                let name = format!("{} {choice}, rank {rank} of {ranks}", part.shape.collective);
                let steps = part.rounds.iter().flatten().count();
                assert!(steps <= STEPS_PER_DOUBLING * doublings, "{name}: {steps} steps");
                assert!(part.rounds.len() <= 2 * doublings + 2, "{name}");
                assert!(part.buffers.lists.is_empty(), "{name}");
                parts.push(part);
            }
        }
    }
    parts
}

#[test]
fn logarithmic_algorithms_compile_to_small_plans_on_a_million_ranks() {
    for part in [1 << 20, 1_000_003].into_iter().flat_map(small_parts) {
        let steps = compile(&part, Placement::Apart).unwrap().steps.len();
        assert!(steps <= STEPS_PER_DOUBLING * 20, "{:?}: {steps} steps", part.shape);
    }
}

#[test]
fn logarithmic_algorithms_stay_small_on_a_billion_ranks() {
    small_parts(1 << 30);
    small_parts(1_000_000_007);
}
