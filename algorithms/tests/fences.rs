//! The algorithms that promise a window keep to it, and a fence makes no right schedule wrong.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use rondel_algorithms::{Choice, Facts, Selector, prove};
use rondel_schedule::Collective::{self, Alltoall, Alltoallv, Alltoallw};
use rondel_schedule::{Placement, Plan, Step, Wait, compile};

/// A bound on the steps of one kind that are under way together: when the last of them starts, only
/// those can be that it has not waited for.
fn most_under_way(plan: &Plan, is_counted: fn(&Step) -> bool) -> usize {
    let (mut finished, mut counted, mut most) = (Vec::<BTreeSet<usize>>::new(), Vec::new(), 0);
    for (index, planned) in plan.steps.iter().enumerate() {
        let edges = plan.predecessors(index).iter().filter(|edge| edge.wait == Wait::Whole);
        let awaited = BTreeSet::from_iter(edges.flat_map(|it| finished[it.step as usize].clone()));
        if is_counted(&planned.step) {
            counted.push(index);
            most = most.max(counted.iter().filter(|step| !awaited.contains(step)).count());
        }
        finished.push(awaited.into_iter().chain([index]).collect());
    }
    most
}

/// The most sends, and the most recvs, of any rank.
fn in_flight(choice: Choice, ranks: usize, placement: Placement) -> [usize; 2] {
    let plan = |rank| compile(&choice.sample(ranks, rank, 0), placement).unwrap();
    let plans = [0, ranks / 2, ranks - 1].map(plan);
    let kinds: [fn(&Step) -> bool; 2] =
        [|it| matches!(it, Step::Send { .. }), |it| matches!(it, Step::Recv { .. })];
    kinds.map(|kind| plans.iter().map(|plan| most_under_way(plan, kind)).max().unwrap())
}

#[test]
fn an_alltoall_has_no_more_messages_in_flight_than_its_window() {
    for collective in [Alltoall, Alltoallv, Alltoallw] {
        for (name, limit) in [("pairwise", 1), ("linear:1", 2), ("linear:3", 6), ("linear", 16)] {
            for (ranks, placement) in [(40, Placement::Apart), (41, Placement::InPlace)] {
                let choice = Choice::parse(collective, name).unwrap();
                assert_eq!(in_flight(choice, ranks, placement), [limit; 2], "{collective} {name}");
            }
        }
    }
}

#[test]
fn no_default_rule_chooses_an_algorithm_with_fences() {
    for &collective in Collective::ALL {
        for (ranks, bytes) in
            [2, 3, 40].into_iter().flat_map(|it| [8, 4096, 1 << 20].map(|bytes| (it, bytes)))
        {
            let choice = Selector::default().choose(&Facts::new(collective, ranks, bytes)).unwrap();
            assert!(choice.sample(ranks, 0, 0).fences.is_empty(), "{collective} {choice}");
        }
    }
}

#[test]
fn every_algorithm_stays_right_with_a_fence_before_each_round() {
    for choice in Choice::all_listed() {
        for (ranks, window) in [(6, 1), (7, 2)].into_iter().filter(|it| choice.serves(it.0)) {
            let mut parts = Vec::from_iter((0..ranks).map(|rank| choice.sample(ranks, rank, 0)));
            for part in &mut parts {
                let window = NonZeroUsize::new(window).unwrap();
                part.fences.extend((0..part.rounds.len()).map(|round| (round, window)));
            }
            let proof = prove(&parts, choice.algorithm().requirements.operands(None));
            assert_eq!(proof, Ok(()), "{} {choice} on {ranks}", choice.collective());
        }
    }
}
