//! Random programs, each with a random fault. No call hangs, none gives a wrong result, and every
//! error names its cause. A failure prints its seed.

use std::time::Duration;

use rondel_progress::{Cause, ErrorKind};

use crate::call::{Spec, choices};
use crate::world::{CallId, World, seeds};

/// Calls of any algorithms on all ranks, and the point at which one rank goes wrong.
struct Program {
    world: World,
    ranks: usize,
    calls: Vec<CallId>,
    culprit: usize,
    spoilt: usize,
}

pub fn random_spec(world: &mut World, ranks: usize) -> Spec {
    let serving: Vec<_> = choices().filter(|it| it.serves(ranks)).collect();
    let (choice, bytes) = (world.random.choice(serving), world.random.choice([0, 9, 200, 2500]));
    Spec::random(choice.unwrap(), ranks, bytes.unwrap(), &mut world.random)
}

fn programs(count: u64) -> impl Iterator<Item = Program> {
    seeds(count).map(|seed| {
        let ranks = 2 + seed as usize % 4;
        let mut world = World::new(ranks, seed);
        let length = world.random.usize(1..=4);
        let call = |_| {
            let spec = random_spec(&mut world, ranks);
            world.call(0, spec)
        };
        let calls = (0..length).map(call).collect();
        let (culprit, spoilt) = (world.random.usize(..ranks), world.random.usize(..length));
        Program { world, ranks, calls, culprit, spoilt }
    })
}

impl Program {
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let culprit = self.culprit;
        (0..self.ranks).filter(move |&rank| rank != culprit)
    }

    /// The faults of the other ranks, whose calls have all ended.
    #[track_caller]
    fn faults_of_others(&self) -> Vec<Cause> {
        let outcomes = self.calls.iter().flat_map(|&id| self.others().map(move |rank| (id, rank)));
        let outcome = |(id, rank)| {
            self.world.outcome(id, rank).unwrap_or_else(|| panic!("rank {rank} hangs in {id:?}"))
        };
        outcomes.map(outcome).filter_map(Result::err).collect()
    }

    /// Runs the program, in which the culprit makes no call after the spoilt one, and is `struck`
    /// just before or during that.
    fn run_until_struck(&mut self, strike: fn(&mut World, usize)) {
        let (culprit, spoilt, mut is_struck) = (self.culprit, self.calls[self.spoilt], false);
        self.world.run_with(&self.calls.clone(), |world, id, rank| {
            let is_now = (id, rank) == (spoilt, culprit);
            if (rank != culprit || !is_struck) && (!is_now || world.random.bool()) {
                world.start(id, rank);
            }
            if is_now {
                world.stir();
                strike(world, culprit);
                is_struck = true;
            }
        });
    }
}

#[test]
fn a_rank_that_makes_another_call_is_found_and_all_hear_once() {
    for mut program in programs(1000) {
        let Program { ranks, culprit, .. } = program;
        let (world, spoilt) = (&mut program.world, program.calls[program.spoilt]);
        let spec = random_spec(world, ranks);
        if spec.choice == world.spec(spoilt).choice {
            continue;
        }
        let odd = world.call(0, spec);
        let own = |id, rank| if (id, rank) == (spoilt, culprit) { odd } else { id };
        world.run_with(&program.calls, |world, id, rank| world.start(own(id, rank), rank));
        world.wait(6);
        world.hear_the_rest();
        for rank in 0..ranks {
            let outcome = |&id| world.outcome(own(id, rank), rank).expect("no call hangs");
            let late = world.late.iter().filter(|it| it.0 == rank).map(|it| it.1.clone());
            let faults: Vec<_> =
                program.calls.iter().map(outcome).filter_map(Result::err).chain(late).collect();
            let [fault] = &faults[..] else { panic!("rank {rank} has {faults:?}") };
            let names_culprit = fault.to_string().contains(&format!("rank {culprit} has "));
            assert!(fault.kind() == ErrorKind::Disagreement && names_culprit, "{fault}");
        }
    }
}

#[test]
fn a_rank_that_is_killed_is_named_and_the_others_go_on() {
    let mut failures = 0;
    for mut program in programs(1000) {
        program.run_until_struck(World::kill);
        program.world.wait(5);
        for fault in program.faults_of_others() {
            let names_culprit =
                fault.to_string().contains(&format!("rank {} has left", program.culprit));
            assert!(fault.kind() == ErrorKind::PeerLeft && names_culprit, "{fault}");
            failures += 1;
        }
        let survivors: Vec<_> = program.others().collect();
        let stream = program.world.open_stream(&survivors);
        let spec = random_spec(&mut program.world, survivors.len());
        let call = program.world.call(stream, spec);
        program.world.run(&[call]);
    }
    assert!(failures > 1000);
}

#[test]
fn a_rank_that_is_stopped_is_reported_as_silent() {
    let mut failures = 0;
    for mut program in programs(500) {
        program.world.limit_calls(Some(Duration::from_millis(500)));
        program.run_until_struck(|world, culprit| world.stop(culprit, true));
        program.world.wait(8);
        // It may be reading a failed call's buffers, which come back only when it has finished.
        program.world.kill(program.culprit);
        program.world.settle();
        for fault in program.faults_of_others() {
            let names_culprit =
                fault.to_string().contains(&format!("rank {} is silent", program.culprit));
            assert!(fault.kind() == ErrorKind::TimedOut && names_culprit, "{fault}");
            failures += 1;
        }
    }
    assert!(failures > 500);
}

#[test]
fn ranks_that_are_only_slow_are_never_blamed() {
    for mut program in programs(500) {
        let culprit = program.culprit;
        program.world.run_with(&program.calls, |world, id, rank| {
            if world.random.u8(..4) == 0 {
                let is_stopped = world.random.bool();
                world.stop(culprit, is_stopped);
                world.wait(4);
                world.stop(culprit, false);
            }
            world.start(id, rank);
        });
        program.calls.iter().for_each(|&id| program.world.assert_succeeded(id));
        program.world.hear_the_rest();
        assert_eq!(program.world.late, []);
    }
}
