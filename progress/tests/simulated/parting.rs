//! Ranks that leave together, while others leave early, die or skip a call.

use rondel_progress::ErrorKind;
use rondel_schedule::Collective;

use crate::call::{Spec, choices, ranks_for};
use crate::world::{World, seeds};

/// Enough for a tree of three levels.
const MOST_RANKS: usize = 20;

fn shuffled(ranks: usize, world: &mut World) -> Vec<usize> {
    let mut order = Vec::from_iter(0..ranks);
    world.random.shuffle(&mut order);
    order
}

#[test]
fn no_rank_is_released_before_all_have_come_or_gone_and_none_complains() {
    for seed in seeds(60) {
        let ranks = 1 + seed as usize % MOST_RANKS;
        let mut world = World::new(ranks, seed);
        let call = world.call(0, Spec::words(Collective::Allreduce, "recursive_doubling", 3));
        world.run(&[call]);
        let (order, mut staying) = (shuffled(ranks, &mut world), Vec::new());
        for (position, &rank) in order.iter().enumerate() {
            world.begin_parting(rank);
            staying.push(rank);
            world.stir();
            if world.random.usize(..3) == 0 {
                let hasty = staying.swap_remove(world.random.usize(..staying.len()));
                world.give_up_parting(hasty);
            }
            let is_last = position + 1 == ranks;
            assert!(is_last || staying.iter().all(|&it| !world.has_left(it)));
        }
        world.settle();
        assert!((0..ranks).all(|rank| world.has_left(rank) && world.verdict(rank).is_none()));
    }
}

#[test]
fn every_rank_hears_of_a_call_that_one_has_skipped_in_any_algorithm() {
    for (choice, seed) in choices().flat_map(|it| seeds(2).map(move |seed| (it, seed))) {
        let ranks = ranks_for(choice, [3, 10][seed as usize % 2]);
        let mut world = World::new(ranks, seed << 32 | u64::from(choice.id()));
        let spec = Spec::random(choice, ranks, 8, &mut world.random);
        let (call, skipper) = (world.call(0, spec), world.random.usize(..ranks));
        for rank in shuffled(ranks, &mut world) {
            if rank != skipper {
                world.start(call, rank);
            }
            world.begin_parting(rank);
            world.stir();
        }
        world.wait(5);
        for rank in 0..ranks {
            let verdict = world.verdict(rank);
            let has_heard = matches!(verdict, Some(ErrorKind::Disagreement | ErrorKind::PeerLeft));
            assert!(world.has_left(rank) && has_heard, "rank {rank} has {verdict:?}");
        }
    }
}

#[test]
fn a_rank_that_dies_keeps_nobody_waiting_and_its_senders_complain() {
    for seed in seeds(40) {
        let ranks = 2 + seed as usize % MOST_RANKS;
        let mut world = World::new(ranks, seed);
        let victim = world.random.usize(1..ranks);
        let call = world.call(0, Spec::words(Collective::Bcast, "linear", 1));
        world.run(&[call]);
        let moment = world.random.usize(..ranks);
        for (position, rank) in shuffled(ranks, &mut world).into_iter().enumerate() {
            if position == moment {
                world.kill(victim);
            }
            if rank != victim {
                world.begin_parting(rank);
            }
            world.stir();
        }
        world.settle();
        assert!((0..ranks).all(|rank| world.has_left(rank)));
        assert_eq!(world.verdict(0), Some(ErrorKind::PeerLeft));
    }
}
