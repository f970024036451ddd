//! A call that goes wrong on one rank ends on all, and the stream goes on.
//!
//! A rank that does not need the culprit may succeed; the world then checks its result.

use std::panic::resume_unwind;

use rondel_progress::{Cause, Operator};
use rondel_schedule::Collective::{Allreduce, Barrier, Scan};

use crate::call::{Spec, choices, ranks_for};
use crate::elements::Element;
use crate::world::{CallId, Manner, World, failed_on, seeds};

struct Trial {
    world: World,
    ranks: usize,
    spec: Spec,
    call: CallId,
    culprit: usize,
}

/// Worlds with a call of each algorithm, and a rank to spoil it.
fn trials(rounds: u64) -> impl Iterator<Item = Trial> {
    let cases = seeds(rounds).flat_map(|round| (round << 32..).zip(choices()));
    cases.map(|(seed, choice)| {
        let mut random = fastrand::Rng::with_seed(!seed);
        let ranks = ranks_for(choice, random.usize(2..=6));
        let bytes = random.choice([1, 90, 3000, 20_000]).unwrap();
        let (mut world, spec) =
            (World::new(ranks, seed), Spec::random(choice, ranks, bytes, &mut random));
        Trial { call: world.call(0, spec), world, ranks, spec, culprit: random.usize(..ranks) }
    })
}

impl Trial {
    /// The call has ended on all other ranks, and with `text` on those that need the culprit.
    #[track_caller]
    fn assert_others_heard(&self, text: &str) {
        for rank in (0..self.ranks).filter(|&rank| rank != self.culprit) {
            let who = format!("rank {rank}, with culprit {}", self.culprit);
            match self.world.outcome(self.call, rank) {
                None => panic!("{who}, still waits"),
                Some(Ok(())) => assert!(!self.world.needs(self.call, rank, self.culprit), "{who}"),
                Some(Err(cause)) => assert!(cause.to_string().contains(text), "{who}: {cause}"),
            }
        }
    }

    #[track_caller]
    fn assert_the_stream_goes_on(&mut self) {
        let calls = [(); 2].map(|()| self.world.call(0, self.spec));
        self.world.run(&calls);
    }
}

#[test]
fn a_refusal_reaches_every_rank_that_needs_the_call() {
    for mut trial in trials(15) {
        let Trial { call, culprit, spec, .. } = trial;
        let next = trial.world.call(0, spec);
        trial.world.run_with(&[call, next], |world, id, rank| {
            match (id, rank) == (call, culprit) {
                true => world.refuse(id, rank, Cause::Invalid("too short".to_owned())),
                false => world.start(id, rank),
            }
        });
        trial.assert_others_heard(&format!("it failed on rank {culprit}: too short"));
        trial.world.assert_succeeded(next);
    }
}

#[test]
fn a_cause_too_long_for_a_frame_is_cut_short() {
    let mut world = World::new(2, 0);
    let call = world.call(0, Spec::words(Allreduce, "ring", 4));
    world.refuse(call, 0, Cause::Invalid("→".repeat(10_000)));
    world.start(call, 1);
    world.settle();
    let Some(Err(Cause::PeerFailed { peer: 0, cause, .. })) = world.outcome(call, 1) else {
        panic!()
    };
    assert!(cause.text.starts_with("→→") && cause.text.len() < 2000);
}

#[test]
fn a_rank_with_another_size_type_or_operator_is_an_error_and_never_a_wrong_result() {
    for mut trial in trials(25).filter(|trial| trial.spec.collective() != Barrier) {
        let Trial { call, culprit, spec, .. } = trial;
        let (what, odd) = match (spec.element, trial.world.random.bool()) {
            (Element::Word, true) => {
                ("element type", Spec { element: Element::Byte, count: 8 * spec.count, ..spec })
            }
            (Element::Matrix, true) if spec.collective().reduces() => {
                ("operator", Spec { element: Element::Triple, ..spec })
            }
            (_, true) => ("size", Spec { count: 0, ..spec }),
            (_, false) => ("size", Spec { count: spec.count + 1, ..spec }),
        };
        let odd = trial.world.call(0, odd);
        trial.world.run_with(&[call], |world, _, rank| {
            world.start(if rank == culprit { odd } else { call }, rank);
        });
        trial.assert_others_heard(&format!("ranks disagree on the {what}"));
        assert!(trial.world.outcome(odd, culprit).is_some(), "the culprit still waits");
        trial.assert_the_stream_goes_on();
    }
}

#[test]
fn a_rank_with_another_algorithm_or_collective_is_an_error() {
    let allreduce = Spec::words(Allreduce, "ring", 10);
    let others = [
        ("algorithm", Spec::words(Allreduce, "circulant", 10)),
        ("algorithm", Spec::words(Allreduce, "recursive_doubling", 10)),
        ("collective", Spec::words(Scan, "chain", 10)),
        ("collective", Spec::words(Barrier, "dissemination", 0)),
    ];
    for seed in seeds(60) {
        let (ranks, (what, odd)) = (2 + seed as usize % 5, others[seed as usize % others.len()]);
        let mut world = World::new(ranks, seed);
        let (call, odd) = (world.call(0, allreduce), world.call(0, odd));
        let culprit = world.random.usize(..ranks);
        world.run_with(&[call], |world, _, rank| {
            world.start(if rank == culprit { odd } else { call }, rank);
        });
        assert!(world.outcome(odd, culprit).is_some(), "the culprit still waits");
        let trial = Trial { world, ranks, spec: allreduce, call, culprit };
        trial.assert_others_heard(&format!("ranks disagree on the {what}"));
    }
}

/// Unwinds with no message on the test's output.
unsafe fn explode(_: *const (), _: *mut u8, _: *const u8, _: *const u8, _: usize) {
    resume_unwind(Box::new("boom"));
}

#[test]
fn an_operator_that_panics_ends_its_call_everywhere() {
    let mut explosions = 0;
    for mut trial in trials(15).filter(|trial| trial.spec.collective().reduces()) {
        let Trial { call, culprit, .. } = trial;
        trial.world.run_with(&[call], |world, _, rank| {
            let manner = world.manner(call, rank);
            let bomb = Manner { operator: Operator::Closure(explode, std::ptr::null()), ..manner };
            world.start_as(call, rank, if rank == culprit { bomb } else { manner });
        });
        let own = Cause::OperatorPanicked("boom".to_owned());
        let heard = failed_on(culprit, &own);
        for rank in 0..trial.ranks {
            // The culprit may have nothing to reduce, or have sent all that others need before.
            if let Err(cause) = trial.world.outcome(call, rank).expect("the call has ended") {
                assert_eq!(&cause, if rank == culprit { &own } else { &heard });
                explosions += 1;
            }
        }
        trial.assert_the_stream_goes_on();
    }
    assert!(explosions > 50);
}

#[test]
fn a_rank_that_leaves_instead_of_calling_is_named() {
    for mut trial in trials(15) {
        let Trial { call, culprit, .. } = trial;
        trial.world.run_with(&[call], |world, _, rank| match rank == culprit {
            true => world.leave(rank),
            false => world.start(call, rank),
        });
        trial.assert_others_heard(&format!("rank {culprit} has left"));
    }
}

#[test]
fn a_rank_that_leaves_in_mid_call_strands_nobody() {
    for Trial { mut world, ranks, call, culprit, .. } in trials(40) {
        world.run_with(&[call], |world, _, rank| {
            world.start(call, rank);
            if rank == culprit {
                world.stir();
                world.leave(rank);
            }
        });
        let survivors: Vec<_> = (0..ranks).filter(|&rank| rank != culprit).collect();
        for &rank in &survivors {
            let outcome = world.outcome(call, rank);
            let outcome = outcome.unwrap_or_else(|| panic!("rank {rank} waits for {culprit}"));
            if let Err(cause) = outcome {
                assert!(cause.to_string().contains(&format!("rank {culprit}")), "{cause}");
            }
        }
        let stream = world.open_stream(&survivors);
        let among_survivors = world.call(stream, Spec::words(Allreduce, "circulant", 50));
        world.run(&[among_survivors]);
    }
}

#[test]
fn a_refusal_spreads_even_if_its_rank_leaves_before_it_has_told_all() {
    for seed in seeds(30) {
        let mut world = World::new(3, seed);
        // In some networks this fills the way from rank 0 to rank 2.
        let bypass = world.open_stream(&[0, 2]);
        let filler = world.call(bypass, Spec::words(Scan, "chain", 10));
        world.start(filler, 0);
        let call = world.call(0, Spec::words(Scan, "chain", 10));
        world.refuse(call, 0, Cause::Invalid("no".to_owned()));
        world.leave(0);
        (1..3).for_each(|rank| world.start(call, rank));
        world.settle();
        let cause = failed_on(0, "no");
        (1..3).for_each(|rank| assert_eq!(world.outcome(call, rank), Some(Err(cause.clone()))));
    }
}

#[test]
fn a_rank_that_leaves_once_it_has_finished_fails_nobody() {
    for seed in seeds(30) {
        let mut world = World::new(3, seed);
        let call = world.call(0, Spec::words(Scan, "chain", 500));
        for rank in 0..3 {
            world.start(call, rank);
            world.settle();
            // A send by reference ends only once it has been read.
            (0..=rank).for_each(|earlier| {
                if world.outcome(call, earlier).is_some() {
                    world.leave(earlier);
                }
            });
        }
        world.assert_succeeded(call);
    }
}

#[test]
fn a_rank_that_has_left_refuses_calls() {
    let mut world = World::new(2, 0);
    let call = world.call(0, Spec::words(Allreduce, "ring", 4));
    world.leave(0);
    world.start(call, 0);
    assert_eq!(world.outcome(call, 0), Some(Err(Cause::ShutDown)));
}

#[test]
fn a_call_that_one_rank_runs_elsewhere_never_meets_its_next() {
    for seed in seeds(30) {
        let mut world = World::new(2, seed);
        let spec = |count| Spec::words(rondel_schedule::Collective::Bcast, "linear", count);
        let [small, large, next] = [2, 100, 100].map(|count| world.call(0, spec(count)));
        let skipper = seed as usize % 2;
        world.run_with(&[large, next], |world, id, rank| match (id, rank) == (large, skipper) {
            true => world.skip(small, rank),
            false => world.start(id, rank),
        });
        world.wait(4);
        world.hear_the_rest();
        world.assert_succeeded(next);
        let in_call = world.outcome(large, 1 - skipper).expect("it has ended").err();
        let causes: Vec<_> = world.late.iter().map(|it| &it.1).chain(&in_call).collect();
        let is_right = |it: &&Cause| it.to_string().contains("disagree on the size");
        assert!(causes.len() == 2 && causes.iter().all(is_right), "{causes:?}");
    }
}
