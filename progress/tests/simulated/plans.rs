//! Memory safety rests on the checks at bind, so plans that no compiler made are refused there.

use rondel_progress::Cause;
use rondel_schedule::Collective::{Allreduce, Exscan, Scan, Scatter};
use rondel_schedule::{Blocks, Buffer, Placement, Plan, Region, Step};

use crate::call::Spec;
use crate::world::{Manner, World, seeds};

fn whole(buffer: Buffer, blocks: usize) -> Region {
    Region::new(buffer, Blocks::all(blocks))
}

/// Rank 0 of 3 starts `spec` with a plan that `tamper` has changed, which must be refused for
/// `reason` and heard of by rank 2.
#[track_caller]
fn assert_refused(spec: Spec, reason: &str, tamper: impl Fn(&mut Plan)) {
    assert_refused_as(Placement::Apart, spec, reason, tamper);
}

#[track_caller]
fn assert_refused_as(placement: Placement, spec: Spec, reason: &str, tamper: impl Fn(&mut Plan)) {
    let mut world = World::new(3, 0);
    let call = world.call(0, spec);
    let manner = Manner { placement, tamper: Some(&tamper), ..world.manner(call, 0) };
    world.start_as(call, 0, manner);
    let outcome = world.outcome(call, 0);
    assert!(
        matches!(&outcome, Some(Err(Cause::Unplanned(why))) if why.contains(reason)),
        "{outcome:?}"
    );
    (1..3).for_each(|rank| world.start(call, rank));
    world.settle();
    assert!(matches!(world.outcome(call, 2), Some(Err(Cause::PeerFailed { peer: 0, .. }))));
    let next = world.call(0, spec);
    world.run(&[next]);
}

/// Cuts its vector into three blocks.
fn ring() -> Spec {
    Spec::words(Allreduce, "ring", 10)
}

#[test]
fn a_region_that_leaves_its_buffer_is_refused() {
    let regions = [
        whole(Buffer::Input, 4),
        whole(Buffer::Output, 4).block(3),
        whole(Buffer::Output, 1 << 30).block((1 << 30) - 1),
        whole(Buffer::Scratch(1000), 1),
        whole(Buffer::Scratch(u32::MAX), 1),
        whole(Buffer::Scratch(0), 100).block(99),
    ];
    for region in regions {
        for step in [Step::Send { peer: 1, from: region }, Step::Recv { peer: 1, to: region }] {
            assert_refused(ring(), "leaves its buffer", |plan| plan.steps[0].step = step);
        }
    }
}

#[test]
fn a_list_or_a_scratch_model_that_leaves_the_buffer_is_refused() {
    assert_refused(ring(), "leaves its buffer", |plan| {
        let blocks = Blocks { list: Some(plan.buffers.lists.len() as u32), ..Blocks::all(2) };
        plan.buffers.lists.push(vec![0, 3]);
        plan.steps[0].step = Step::Recv { peer: 1, to: Region::new(Buffer::Output, blocks) };
    });
    for model in [whole(Buffer::Input, 4), whole(Buffer::Scratch(0), 1)] {
        assert_refused(ring(), "leaves its buffer", |plan| plan.buffers.scratch.push(model));
    }
}

#[test]
fn a_step_whose_regions_differ_in_size_is_refused() {
    let (long, short) = (whole(Buffer::Input, 3).block(0), whole(Buffer::Output, 3).block(2));
    let steps = [
        Step::Copy { to: short, from: long },
        Step::Reduce { to: short, left: short, right: long },
    ];
    for step in steps {
        assert_refused(ring(), "differ in size", |plan| plan.steps[0].step = step);
    }
}

#[test]
fn a_write_to_a_buffer_that_the_caller_did_not_offer_is_refused() {
    let receive_into = |buffer| Step::Recv { peer: 1, to: whole(buffer, 1) };
    let (scan, exscan) = (Spec::words(Scan, "chain", 10), Spec::words(Exscan, "chain", 10));
    assert_refused(scan, "may not", |plan| plan.steps[0].step = receive_into(Buffer::Input));
    assert_refused(exscan, "may not", |plan| plan.steps[0].step = receive_into(Buffer::Output));
}

#[test]
fn in_place_a_step_on_the_buffer_that_lies_inside_the_other_is_refused() {
    let cases = [
        (ring(), Step::Send { peer: 1, from: whole(Buffer::Input, 3) }),
        (Spec::words(Scatter, "linear", 10), Step::Recv { peer: 1, to: whole(Buffer::Output, 1) }),
    ];
    for (spec, step) in cases {
        assert_refused_as(Placement::InPlace, spec, "may not", |plan| plan.steps[0].step = step);
    }
}

#[test]
fn a_peer_outside_the_group_is_refused() {
    let step = Step::Send { peer: 3, from: whole(Buffer::Input, 3) };
    assert_refused(ring(), "outside the communicator", |plan| plan.steps[0].step = step);
}

#[test]
fn a_plan_for_another_call_is_refused() {
    let changes: [fn(&mut Plan); 4] = [
        |plan| plan.placement = Placement::InPlace,
        |plan| plan.shape.rank = 1,
        |plan| plan.shape.root = 1,
        |plan| plan.shape.collective = Scan,
    ];
    changes.into_iter().for_each(|change| assert_refused(ring(), "compiled for another", change));
}

#[test]
fn a_message_of_another_size_than_its_recv_is_an_error() {
    for seed in seeds(40) {
        let mut world = World::new(2, seed);
        let call = world.call(0, Spec::words(Exscan, "chain", 1001));
        // One rank's message is the first half of the vector, the other's all of it.
        let halve = |plan: &mut Plan| plan.buffers.cut = 2;
        world.run_with(&[call], |world, _, rank| {
            let manner = world.manner(call, rank);
            let is_halved = rank == seed as usize % 2;
            let tamper = is_halved.then_some(&halve as _);
            world.start_as(call, rank, Manner { tamper, ..manner });
        });
        assert!(world.outcome(call, 0).is_some(), "the sender still waits");
        assert!(matches!(world.outcome(call, 1), Some(Err(Cause::Disagreement(_)))));
    }
}
