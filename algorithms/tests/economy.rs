//! Schedules do no more than they must.

use std::collections::HashSet;

use rondel_algorithms::{Choice, Facts, Selector};
use rondel_schedule::Collective::*;
use rondel_schedule::{Buffer, Region, Schedule, Step};

fn part(choice: Choice, ranks: usize, rank: usize) -> Schedule {
    choice.sample(ranks, rank, ranks / 3)
}

fn kinds(schedule: &Schedule) -> Vec<&'static str> {
    let kind = |step: &Step| match step {
        Step::Send { .. } => "send",
        Step::Recv { .. } => "recv",
        Step::Reduce { .. } => "reduce",
        Step::Copy { .. } => "copy",
    };
    schedule.rounds.iter().flatten().map(kind).collect()
}

#[test]
fn two_ranks_take_the_fewest_steps_possible() {
    let both = |choice| [0, 1].map(|rank| kinds(&part(choice, 2, rank)));
    let allreduce = Choice::parse(Allreduce, "recursive_doubling").unwrap();
    assert_eq!(both(allreduce), [["send", "recv", "reduce"]; 2]);
    for choice in Choice::all() {
        match choice.collective() {
            Scan => assert_eq!(both(choice), [["send", "copy"], ["recv", "reduce"]], "{choice}"),
            Exscan => assert_eq!(both(choice), [["send"], ["recv"]], "{choice}"),
            _ => {}
        }
    }
}

#[test]
fn two_ranks_broadcast_and_reduce_in_one_message_at_every_size() {
    for bytes in (0..usize::BITS).map(|exponent| 1 << exponent).chain([0]) {
        for root in [0, 1] {
            let root_and_other = |collective| {
                let facts = Facts::new(collective, 2, bytes);
                let choice = Selector::default().choose(&facts).unwrap();
                [root, 1 - root].map(|rank| kinds(&choice.sample(2, rank, root)))
            };
            assert_eq!(root_and_other(Bcast), [["send"], ["recv"]]);
            assert_eq!(root_and_other(Reduce), [&["recv", "reduce"][..], &["send"]]);
        }
    }
}

#[test]
fn two_ranks_swap_their_blocks_straight_from_the_input_at_every_size() {
    let moves = [Allgather, Allgatherv, Alltoall, Alltoallv, Alltoallw];
    for collective in moves.into_iter().chain([ReduceScatter, ReduceScatterBlock]) {
        let reduces = collective.reduces();
        let fewest = if reduces { ["send", "recv", "reduce"] } else { ["send", "copy", "recv"] };
        for bytes in (0..usize::BITS).map(|exponent| 1 << exponent).chain([0]) {
            let facts = Facts { commutes: bytes % 3 == 1, ..Facts::new(collective, 2, bytes) };
            let choice = Selector::default().choose(&facts).unwrap();
            for schedule in [0, 1].map(|rank| part(choice, 2, rank)) {
                assert_eq!(kinds(&schedule), fewest, "{collective} {choice}");
                assert!(schedule.rounds[0][0].reads().all(|from| from.buffer == Buffer::Input));
            }
        }
    }
}

/// The last step that writes a block which is neither read afterwards nor left in the output.
fn wasted_step(schedule: &Schedule) -> Option<&Step> {
    let blocks = |region: Region| {
        schedule.buffers.runs(&region).flatten().map(move |block| (region.buffer, block))
    };
    let output = 0..schedule.shape.output_blocks(schedule.buffers.cut);
    let mut wanted: HashSet<_> = output.map(|block| (Buffer::Output, block)).collect();
    schedule.rounds.iter().flatten().rev().find(|step| {
        let useful = step.writes().into_iter().flat_map(blocks).all(|block| wanted.remove(&block));
        wanted.extend(step.reads().flat_map(blocks));
        !useful
    })
}

#[test]
fn nothing_is_received_or_computed_in_vain() {
    for choice in Choice::all() {
        for ranks in (1..=33).filter(|&ranks| choice.serves(ranks)) {
            for rank in 0..ranks {
                let schedule = part(choice, ranks, rank);
                assert_eq!(wasted_step(&schedule), None, "{choice}, rank {rank} of {ranks}");
            }
        }
    }
}
