//! Real races, kept short. Who wins is never asserted. They keep to collectives for which no other
//! test registers algorithms, since that could happen between one rank's start and another's.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rondel::{
    Algorithm, Collective, ErrorKind, Rival, RivalError, Settings, Trial, Tuner, Tuning, raw,
};

use crate::harness::*;

fn until_covered(tuning: &Tuning) -> std::ops::ControlFlow<()> {
    let (measured, planned) = tuning.cases();
    if measured == planned { Break(()) } else { Continue(()) }
}

#[test]
fn all_ranks_get_the_same_rules_for_every_part_of_a_cluster() {
    let tuner = Tuner::new().bytes(64..=64).budget(DEADLINE);
    let collectives = [Collective::Barrier, Collective::Gatherv, Collective::Allgatherv];
    let tuner = tuner.collectives(collectives);
    let results = in_time(move || {
        let settings = |rank| Settings::default().node(format!("node{}", rank % 2));
        raw::spawn_each(4, settings, |comm| {
            let tuning = tuner.run(&comm, until_covered).unwrap();
            assert_usable(&comm.dup_with_tuning(&tuning).unwrap());
            (tuning.rules(), tuning.plot())
        })
    });
    let results = results.unwrap();
    assert!(results.iter().all(|result| *result == results[0]));
    for part in
        ["barrier, 3 ranks on 2 nodes", "gatherv, 4 ranks on 2 nodes", "allgatherv, 4 ranks"]
    {
        assert!(results[0].0.contains(part) && results[0].1.contains(part), "{}", results[0].0);
    }
}

#[test]
fn one_rank_stops_all_even_while_it_sits_out() {
    let cases = job(3, |comm| {
        let tuner = Tuner::new().collectives([Collective::Allgather]).budget(DEADLINE);
        let stops = |tuning: &Tuning| comm.rank() == 2 && tuning.cases().0 == 2;
        let tuning = tuner.run(&comm, |it| if stops(it) { Break(()) } else { Continue(()) })?;
        assert_usable(&comm);
        Ok(tuning.cases())
    });
    assert_eq!(cases, [(2, 40); 3]);
}

#[test]
fn a_budget_ends_the_run() {
    job(2, |comm| {
        let tuning = Tuner::new()
            .collectives([Collective::Barrier])
            .budget(Duration::from_nanos(1))
            .run(&comm, |_| Continue(()))?;
        assert_eq!((tuning.cases().0, tuning.fraction_done()), (0, 1.0));
        Ok(())
    });
}

#[test]
fn tuners_that_differ_or_make_no_sense_fail_on_every_rank() {
    job(2, |comm| {
        let run =
            |tuner: Tuner| tuner.collectives([Collective::Barrier]).run(&comm, |_| Continue(()));
        assert_fails(
            run(Tuner::new().bytes(8..=64 << comm.rank())),
            ErrorKind::Disagreement,
            "tuner",
        );
        assert_fails(run(Tuner::new().bytes(0..=4)), ErrorKind::Argument, "largest size");
        assert_fails(run(Tuner::new().budget(Duration::ZERO)), ErrorKind::Argument, "budget");
        assert_usable(&comm);
        Ok(())
    });
}

/// Checks its buffers and sends nothing, or fails.
struct Idle {
    groups: Vec<Vec<usize>>,
    fails: bool,
}

impl Rival for Idle {
    fn name(&self) -> &str {
        "idle"
    }

    fn add_group(&mut self, members: &[usize]) -> Result<(), RivalError> {
        self.groups.push(members.to_vec());
        Ok(())
    }

    fn run(&mut self, trial: &mut Trial<'_>) -> Result<(), RivalError> {
        let ranks = self.groups[trial.group].len();
        assert_eq!((trial.count, trial.input.len(), trial.output.len()), (2, 2 * ranks, 2));
        if self.fails { Err("out of order".into()) } else { Ok(()) }
    }
}

#[test]
fn a_rival_races_under_its_opaque_name_and_its_failure_reaches_all() {
    Algorithm::register_opaque(Collective::Scatter, "idle").unwrap();
    job(3, |comm| {
        let tuner = Tuner::new().collectives([Collective::Scatter]).bytes(16..=16);
        let mut idle = Idle { groups: Vec::new(), fails: false };
        let tuning = tuner.run_against(&comm, &mut [&mut idle], until_covered)?;
        assert_eq!(idle.groups, [&[0, 1][..], &[0, 1, 2]]);
        assert_eq!(tuning.plot().matches(">idle</text>").count(), 2);
        assert!(!tuner.run(&comm, until_covered)?.plot().contains("idle"));

        let mut idle = Idle { groups: Vec::new(), fails: comm.rank() == 1 };
        let failed = tuner.run_against(&comm, &mut [&mut idle], until_covered);
        match idle.fails {
            true => assert_fails(failed, ErrorKind::Algorithm, "cannot time idle: out of order"),
            false => assert_fails(failed, ErrorKind::PeerFailed, "failed on rank 1"),
        }
        assert_usable(&comm);
        Ok(())
    });
}
