//! The watchdog on a communicator with persistent calls, each of which has a stream of its own.

use std::time::Duration;

use rondel_progress::ErrorKind;
use rondel_schedule::Collective::{Allreduce, Bcast};

use crate::call::Spec;
use crate::world::{CallId, Manner, World, seeds};

fn allreduce() -> Spec {
    Spec::words(Allreduce, "ring", 10)
}

/// A world of 2 to 4 ranks, and a start of each of `count` persistent calls.
fn persistent_calls(seed: u64, count: usize) -> (World, usize, Vec<CallId>) {
    let ranks = 2 + seed as usize % 3;
    let mut world = World::new(ranks, seed);
    let call = |_| {
        let stream = world.open_persistent(0);
        world.call(stream, allreduce())
    };
    let calls = (0..count).map(call).collect();
    (world, ranks, calls)
}

#[track_caller]
fn assert_failed(world: &World, call: CallId, rank: usize, kind: ErrorKind, text: &str) {
    let cause = world.outcome(call, rank).expect("the call has ended").unwrap_err();
    assert!(cause.kind() == kind && cause.to_string().contains(text), "rank {rank}: {cause}");
}

#[test]
fn calls_that_ranks_start_slowly_and_in_different_orders_are_never_blamed() {
    for seed in seeds(30) {
        let (mut world, _, calls) = persistent_calls(seed, 6);
        world.run_with(&calls, |world, id, rank| {
            world.start(id, rank);
            let tenths = world.random.choice([0, 0, 8]).unwrap();
            world.wait(tenths);
        });
        calls.iter().for_each(|&call| world.assert_succeeded(call));
        world.hear_the_rest();
        assert_eq!(world.late, []);
    }
}

#[test]
fn all_calls_that_one_rank_holds_up_time_out_together_and_name_it() {
    for seed in seeds(12) {
        let (mut world, ranks, calls) = persistent_calls(seed, 100);
        world.limit_calls(Some(Duration::from_millis(500)));
        world.run_with(&calls, |world, id, rank| {
            if rank > 0 {
                world.start(id, rank);
            }
        });
        world.wait(8);
        for (&call, rank) in calls.iter().flat_map(|it| (1..ranks).map(move |rank| (it, rank))) {
            assert_failed(&world, call, rank, ErrorKind::TimedOut, "rank 0 has not entered it");
        }
    }
}

#[test]
fn a_call_with_a_limit_of_its_own_times_out_alone_behind_older_calls() {
    for seed in seeds(30) {
        let (mut world, ranks, calls) = persistent_calls(seed, 5);
        let hasty = world.random.choice(calls.clone()).unwrap();
        for (&call, rank) in calls.iter().flat_map(|it| (1..ranks).map(move |rank| (it, rank))) {
            let timeout_ms = if call == hasty { 500 } else { 0 };
            let manner = Manner { timeout_ms, ..world.manner(call, rank) };
            world.start_as(call, rank, manner);
        }
        world.wait(8);
        assert_failed(&world, hasty, 1, ErrorKind::TimedOut, "rank 0 has not entered it");
        calls.iter().for_each(|&call| world.start(call, 0));
        world.settle();
        assert_failed(&world, hasty, 0, ErrorKind::TimedOut, "rank 0 has not entered it");
        calls.iter().filter(|&&it| it != hasty).for_each(|&call| world.assert_succeeded(call));
    }
}

#[test]
fn ranks_that_disagree_and_send_nothing_are_found_behind_any_number_of_stalled_calls() {
    for seed in seeds(24) {
        let count = [1, 10, 127, 200][seed as usize / 3 % 4];
        let (mut world, _, stalled) = persistent_calls(3 * seed, count);
        // Each rank also starts calls that the other does not, so the odd one is nobody's oldest.
        let (ours, theirs) = stalled.split_at(count / 2);
        let extra = world.open_persistent(0);
        let extra = world.call(extra, allreduce());
        let starts = [[ours, &[extra]].concat(), theirs.to_vec()];
        let stream = world.open_persistent(0);
        // Each takes the other for the root, and only waits.
        let odd =
            [1, 0].map(|root| world.call(stream, Spec { root, ..Spec::words(Bcast, "linear", 1) }));
        for (rank, calls) in starts.iter().enumerate() {
            let place = world.random.usize(1..=calls.len());
            calls[..place].iter().for_each(|&call| world.start(call, rank));
            world.start(odd[rank], rank);
            calls[place..].iter().for_each(|&call| world.start(call, rank));
        }
        world.wait(20);
        for (rank, calls) in starts.iter().enumerate() {
            assert_failed(&world, odd[rank], rank, ErrorKind::Disagreement, "disagree on the root");
            calls.iter().for_each(|&call| world.start(call, 1 - rank));
        }
        world.settle();
        starts.concat().into_iter().for_each(|call| world.assert_succeeded(call));
    }
}

#[test]
fn a_death_fails_the_calls_on_all_streams_even_those_that_wait_for_the_living() {
    for seed in seeds(20) {
        let mut world = World::new(3, seed);
        let mut call = |_| {
            let stream = world.open_persistent(0);
            world.call(stream, Spec::words(Bcast, "linear", 1))
        };
        let calls = Vec::from_iter((0..70).map(&mut call));
        calls.iter().for_each(|&call| world.start(call, 1));
        world.stir();
        world.kill(2);
        world.wait(8);
        for call in calls {
            assert_failed(&world, call, 1, ErrorKind::PeerLeft, "rank 2 has left");
        }
    }
}

#[test]
fn a_rank_that_parts_without_starting_the_calls_fails_them_all() {
    for seed in seeds(20) {
        let mut world = World::new(2, seed);
        let mut call = |_| {
            let stream = world.open_persistent(0);
            world.call(stream, Spec::words(Bcast, "linear", 1))
        };
        let calls = Vec::from_iter((0..100).map(&mut call));
        calls.iter().for_each(|&call| world.start(call, 1));
        world.begin_parting(0);
        // A tick asks about only two calls where a link holds one frame.
        world.wait(55);
        for call in calls {
            assert_failed(&world, call, 1, ErrorKind::PeerLeft, "rank 0 has left");
        }
    }
}

#[test]
fn a_late_disagreement_in_a_persistent_call_is_reported_by_the_next_call_of_its_communicator() {
    for seed in seeds(20) {
        let mut world = World::new(2, seed);
        let (persistent, other) = (world.open_persistent(0), world.open_stream(&[0, 1]));
        let odd = [1, 2].map(|count| world.call(persistent, Spec::words(Bcast, "linear", count)));
        let manner = Manner { may_refer: false, ..world.manner(odd[0], 0) };
        world.start_as(odd[0], 0, manner);
        world.settle();
        assert_eq!(world.outcome(odd[0], 0), Some(Ok(())));
        world.start(odd[1], 1);
        world.settle();
        for (stream, reports) in [(other, 0), (0, 1), (0, 1)] {
            let call = world.call(stream, allreduce());
            world.run(&[call]);
            assert_eq!(world.late.len(), reports);
        }
    }
}
