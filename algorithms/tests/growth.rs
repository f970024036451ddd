//! Algorithms marked logarithmic have plans that grow as log p.

use rondel_algorithms::{Choice, Facts, Selector};
use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Edge, Nodes, Placement, Schedule, Shape, Step, Wait, compile};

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

/// The part of `rank` in a call on `bytes` between two groups, whose ranks are eight to a node.
fn inter_part(collective: Collective, groups: [usize; 2], rank: usize, bytes: usize) -> Schedule {
    let (boundary, ranks) = (groups[0], groups[0] + groups[1]);
    let nodes = Nodes::of((0..ranks).map(|rank| rank / 8));
    let facts = Facts::new(collective, ranks, bytes).on(nodes.as_deref());
    let (choice, _) = Selector::default().choose_between_groups(&facts, boundary).unwrap();
    choice.schedule(Shape { boundary, nodes, ..Shape::new(collective, ranks, rank) })
}

#[test]
fn short_calls_between_groups_take_logarithmically_many_steps() {
    let collectives =
        [Barrier, Bcast, Reduce, Allreduce, Gather, Scatter, Allgather, ReduceScatter];
    for collective in collectives {
        for groups @ [boundary, _] in [[4000, 4096], [1, 4096], [4096, 3]] {
            for rank in [0, boundary - 1, boundary, boundary + 2] {
                let steps = inter_part(collective, groups, rank, 8).step_count();
                assert!(
                    steps <= STEPS_PER_DOUBLING * 12,
                    "{collective}, {groups:?}, {rank}: {steps}"
                );
            }
        }
    }
}

#[test]
fn long_vectors_stream_between_groups_and_both_ways_at_once() {
    for collective in [Bcast, Reduce, Allreduce] {
        for rank in 0..70 {
            let plan = compile(&inter_part(collective, [30, 40], rank, 1 << 20), Placement::Apart)
                .unwrap();
            for (index, planned) in plan.steps.iter().enumerate() {
                let Step::Send { from, .. } = planned.step else { continue };
                let mut edges = plan.predecessors(index).iter();
                let brings_data =
                    |edge: &Edge| plan.steps[edge.step as usize].step.writes() == Some(from);
                assert!(
                    edges.all(|it| it.wait == Wait::Stream && brings_data(it)),
                    "{collective}, {rank}"
                );
            }
        }
    }
}
