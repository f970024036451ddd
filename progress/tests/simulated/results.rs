//! Calls that nothing goes wrong with give the reference's results.

use rondel_schedule::Collective;

use crate::call::{Spec, choices, elements_for, ranks_for};
use crate::elements::Element;
use crate::world::{World, seeds};

#[test]
fn every_algorithm_is_right_on_any_ranks_elements_and_counts() {
    for round in seeds(1) {
        let mut seed = round << 32;
        for choice in choices() {
            for ranks in (1..=9).chain([12, 16, 17]).filter(|&ranks| choice.serves(ranks)) {
                seed += 1;
                let mut world = World::new(ranks, seed);
                let mut calls = Vec::new();
                for element in elements_for(choice).into_iter().filter(|&it| it != Element::Slab) {
                    for count in [0, 1, ranks - 1, ranks, 2 * ranks + 1, 101] {
                        let spec = Spec::random(choice, ranks, 0, &mut world.random);
                        calls.push(world.call(0, Spec { element, count, ..spec }));
                    }
                }
                world.run(&calls);
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_beyond_the_credit_budget() {
    for round in seeds(2) {
        for (seed, choice) in (round << 32..).zip(choices()) {
            let ranks = ranks_for(choice, 2 + (seed + round) as usize % 3);
            let mut world = World::new(ranks, seed);
            let spec = Spec::random(choice, ranks, 700_001, &mut world.random);
            let call = world.call(0, spec);
            world.run(&[call]);
        }
    }
}

#[test]
fn calls_on_several_streams_and_groups_may_start_in_any_order() {
    for seed in seeds(60) {
        let ranks = 2 + seed as usize % 6;
        let mut world = World::new(ranks, seed);
        let mut calls = Vec::new();
        for _ in 0..4 {
            let mut members = Vec::from_iter(0..ranks);
            world.random.shuffle(&mut members);
            members.truncate(world.random.usize(ranks / 2..=ranks));
            let stream = world.open_stream(&members);
            let serving: Vec<_> = choices().filter(|it| it.serves(members.len())).collect();
            let choice = world.random.choice(serving).unwrap();
            for _ in 0..4 {
                let bytes = world.random.choice([0, 5, 300, 300, 2000, 40_000]).unwrap();
                let spec = Spec::random(choice, members.len(), bytes, &mut world.random);
                calls.push(world.call(stream, spec));
            }
        }
        world.run(&calls);
    }
}

#[test]
fn a_call_that_reuses_a_program_keeps_nothing_of_the_last() {
    for round in seeds(2) {
        for (seed, choice) in (round << 32..).zip(choices()) {
            let ranks = ranks_for(choice, 5);
            let mut world = World::new(ranks, seed);
            let spec = Spec::random(choice, ranks, 1000, &mut world.random);
            for _ in 0..6 {
                let call = world.call(0, spec);
                world.run(&[call]);
            }
            for count in [0, 1, 3 * spec.count, 4, 0, spec.count + 1, 1] {
                let call = world.call(0, Spec { count, ..spec });
                world.run(&[call]);
            }
        }
    }
}

#[test]
fn hundreds_of_calls_may_be_pending_at_once() {
    for seed in seeds(3) {
        let mut world = World::new(3, seed);
        let spec = |count: usize| Spec::words(Collective::Allreduce, "ring", count % 7);
        let calls: Vec<_> = (0..300).map(|count| world.call(0, spec(count))).collect();
        for rank in 0..3 {
            calls.iter().for_each(|&call| world.start(call, rank));
            world.stir();
        }
        world.settle();
        calls.iter().for_each(|&call| world.assert_succeeded(call));
    }
}
