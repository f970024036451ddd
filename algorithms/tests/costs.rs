//! Algorithms keep the promises of their costs.

use rondel_algorithms::Choice;
use rondel_schedule::Collective::{self, *};
use rondel_schedule::Placement::{self, Apart, InPlace};
use rondel_schedule::{Schedule, Step, compile};

fn parts(collective: Collective, name: &str, ranks: usize) -> impl Iterator<Item = Schedule> {
    let choice = Choice::parse(collective, name).unwrap();
    (0..ranks).map(move |rank| choice.sample(ranks, rank, ranks / 3))
}

/// The most blocks of scratch that a rank needs.
fn scratch(collective: Collective, name: &str, ranks: usize, placement: Placement) -> usize {
    let blocks = |part: Schedule| {
        compile(&part, placement).unwrap().buffers.scratch.iter().map(|model| model.len()).sum()
    };
    parts(collective, name, ranks).map(blocks).max().unwrap()
}

fn blocks_sent<'a>(steps: impl IntoIterator<Item = &'a Step>) -> usize {
    let sends = steps.into_iter().filter(|step| matches!(step, Step::Send { .. }));
    sends.flat_map(Step::reads).map(|from| from.len()).sum()
}

#[test]
fn a_rank_sends_one_block_for_each_other_rank() {
    for (collective, names) in [
        (Allgather, &["linear", "ring", "bruck", "sparbit"][..]),
        (Alltoall, &["linear:2", "pairwise"]),
        (ReduceScatter, &["pairwise", "ring", "circulant"]),
    ] {
        for name in names {
            for part in (1..=20).flat_map(|ranks| parts(collective, name, ranks)) {
                let sent = blocks_sent(part.rounds.iter().flatten());
                assert_eq!(sent, part.shape.ranks - 1, "{collective} {name}");
            }
        }
    }
}

#[test]
fn no_allgatherv_needs_scratch_even_in_place() {
    for choice in Choice::all().filter(|choice| choice.collective() == Allgatherv) {
        for placement in [Apart, InPlace] {
            assert_eq!(scratch(Allgatherv, &choice.to_string(), 14, placement), 0, "{choice}");
        }
    }
}

#[test]
fn an_alltoall_in_place_holds_two_rounds_of_blocks_in_scratch() {
    for ranks in [40, 41] {
        assert_eq!(scratch(Alltoall, "pairwise", ranks, InPlace), 2);
        assert_eq!(scratch(Alltoall, "linear:3", ranks, InPlace), 2 * 6);
    }
}

#[test]
fn reducing_a_block_a_round_takes_the_same_scratch_on_any_number_of_ranks() {
    for name in ["pairwise", "ring"] {
        for placement in [Apart, InPlace] {
            let [few, many] = [12, 60].map(|p| scratch(ReduceScatterBlock, name, p, placement));
            assert_eq!(few, many, "{name}");
        }
    }
}

#[test]
fn a_rank_that_is_its_own_neighbour_sends_no_message() {
    for part in
        [NeighborAllgather, NeighborAlltoallw].into_iter().flat_map(|c| parts(c, "linear", 1))
    {
        assert!(part.rounds.iter().flatten().all(|step| matches!(step, Step::Copy { .. })));
    }
}

#[test]
fn no_rank_of_a_double_binary_tree_sends_more_than_the_vector() {
    for part in (1..=100).flat_map(|ranks| parts(Bcast, "double_binary_tree", ranks)) {
        assert!(blocks_sent(part.rounds.iter().flatten()) <= part.buffers.cut, "{:?}", part.shape);
    }
}

#[test]
fn a_circulant_broadcast_sends_a_block_a_round_and_meets_the_lower_bound() {
    for ranks in 2..=100usize {
        let q = ranks.next_power_of_two().ilog2() as usize;
        for blocks in [1, 2, 7, 20] {
            for part in parts(Bcast, &format!("circulant:{blocks}"), ranks) {
                assert_eq!(part.rounds.len(), blocks - 1 + q);
                assert!(part.rounds.iter().all(|round| blocks_sent(round) <= 1));
            }
        }
    }
}
