//! Flow is bounded, and a call that is held up holds up no other.

use rondel_progress::Cause;
use rondel_schedule::Collective::{Allreduce, Bcast, Scan};
use rondel_schedule::{Builder, Plan, compile};

use crate::call::{Spec, choices};
use crate::world::{CallId, Manner, World, seeds};

const BUDGET: usize = 512 << 10;

/// Starts a call whose sends are all copied, and so cost credit.
fn start_copying(world: &mut World, call: CallId, rank: usize) {
    let manner = Manner { may_refer: false, ..world.manner(call, rank) };
    world.start_as(call, rank, manner);
}

/// How many of `calls` scans of `count` words rank 0 gets rid of before rank 1 makes any. Rank 0
/// only sends, so rank 1 holds the data of each of those.
fn scans_ahead(world: &mut World, calls: usize, count: usize) -> usize {
    let calls: Vec<_> =
        (0..calls).map(|_| world.call(0, Spec::words(Scan, "chain", count))).collect();
    let mut started = 0;
    // Few at a time, or tiny pieces could spend all credit before any call has finished.
    for batch in calls.chunks(10) {
        batch.iter().for_each(|&call| start_copying(world, call, 0));
        world.settle();
        started += batch.len();
        if world.outcome(batch[0], 0).is_none() {
            break;
        }
    }
    let ahead = calls.iter().filter(|&&call| world.outcome(call, 0).is_some()).count();
    for &call in &calls[..started] {
        world.start(call, 1);
        world.settle();
        world.assert_succeeded(call);
    }
    ahead
}

#[test]
fn a_large_message_waits_at_its_sender_for_a_rank_that_has_not_called() {
    for seed in seeds(6) {
        assert_eq!(scans_ahead(&mut World::new(2, seed), 1, BUDGET / 8 + 1), 0, "seed {seed}");
    }
}

#[test]
fn small_messages_run_ahead_only_as_far_as_the_budget_and_credit_comes_back() {
    for seed in seeds(4) {
        let mut world = World::new(2, seed);
        for _ in 0..3 {
            let ahead = scans_ahead(&mut world, 700, 128);
            assert!((10..=BUDGET / 1024).contains(&ahead), "{ahead} calls ran ahead");
        }
    }
}

#[test]
fn empty_messages_are_bounded_too() {
    let ahead = scans_ahead(&mut World::new(2, 0), 10_000, 0);
    assert!((10..=BUDGET / 64).contains(&ahead), "{ahead} calls ran ahead");
}

#[test]
fn a_stalled_call_that_has_spent_all_credit_blocks_no_other() {
    for seed in seeds(3) {
        let mut world = World::new(3, seed);
        let stalled = world.call(0, Spec::words(Allreduce, "ring", 4 * BUDGET / 8));
        (0..2).for_each(|rank| start_copying(&mut world, stalled, rank));
        world.settle();

        let mut others = Vec::new();
        for choice in choices().filter(|choice| choice.serves(3)) {
            let stream = world.open_stream(&[0, 1, 2]);
            let spec = Spec::random(choice, 3, 3000, &mut world.random);
            others.push(world.call(stream, spec));
        }
        world.run(&others);
        assert_eq!(world.outcome(stalled, 0), None);

        world.start(stalled, 2);
        world.settle();
        world.assert_succeeded(stalled);
    }
}

/// A chain in which rank 1 must get rid of its old data before it can take rank 0's.
fn chain_behind_old_data(s: &mut Builder) {
    let (rank, data) = (s.rank(), s.output());
    s.round();
    match rank {
        0 => s.send(1, data),
        1 => s.send(2, data),
        _ => _ = s.recv(1, data),
    }
    if rank > 0 {
        s.round();
        s.recv(rank - 1, data);
    }
    if rank == 1 {
        s.round();
        s.send(2, data);
    }
}

#[test]
fn a_loan_that_a_stalled_receiver_cannot_read_waits_at_its_sender() {
    let tamper = &|plan: &mut Plan| {
        let schedule = Builder::build(plan.shape.clone(), chain_behind_old_data);
        *plan = compile(&schedule, plan.placement).unwrap();
    };
    for seed in seeds(16) {
        let mut world = World::new(3, seed);
        let call = world.call(0, Spec::words(Bcast, "chain", 3 * BUDGET / 8));
        for rank in 0..3 {
            assert_eq!(world.outcome(call, 0), None, "rank 1 holds more than its budget");
            let manner =
                Manner { may_refer: rank == 0, tamper: Some(tamper), ..world.manner(call, rank) };
            world.start_as(call, rank, manner);
            world.settle();
        }
        world.assert_succeeded(call);
    }
}

#[test]
fn data_sent_to_a_refused_call_gives_its_credit_back_even_if_the_stream_has_closed() {
    for seed in seeds(12) {
        let mut world = World::new(2, seed);
        for _ in 0..80 {
            let stream = world.open_stream(&[0, 1]);
            let call = world.call(stream, Spec::words(Scan, "chain", 2048));
            world.start(call, 0);
            world.stir();
            world.refuse(call, 1, Cause::Invalid("no".to_owned()));
            world.close_stream(stream, 1);
            world.settle();
            assert!(world.outcome(call, 0).is_some(), "the sender still waits");
        }
        assert_eq!(scans_ahead(&mut world, 20, 128), 20);
    }
}
