//! What the compiler merges in the algorithms for one node.

use rondel_algorithms::{Choice, Cores, Facts, Selector};
use rondel_schedule::{
    Collective, Nodes, Placement, Plan, Shape, Staged, Step, compile, compile_staged,
};

fn count(plan: &Plan, is_meant: impl Fn(&Step) -> bool) -> usize {
    plan.steps.iter().filter(|it| is_meant(&it.step)).count()
}

/// Ranks that differ in these must still get the same bits.
fn forms(choice: Choice, ranks: usize, rank: usize) -> Vec<Plan> {
    let schedule = choice.sample(ranks, rank, ranks / 2);
    let apart = [(false, false), (true, false), (false, true), (true, true)]
        .map(|it| (Placement::Apart, it));
    let in_place =
        schedule.shape.aliasing().map(|_| [false, true].map(|it| (Placement::InPlace, (it, it))));
    let forms = apart.into_iter().chain(in_place.into_iter().flatten());
    forms
        .map(|(placement, on)| {
            compile_staged(&schedule, placement, Staged::new(on.0, on.1)).unwrap()
        })
        .collect()
}

#[test]
fn an_algorithm_that_rounds_once_has_all_of_a_ranks_reduces_in_one_fold() {
    for ranks in [3, 4, 5, 9, 17] {
        for choice in Choice::all().filter(|it| it.collective().reduces() && it.rounds_once(ranks))
        {
            for plan in (0..ranks).flat_map(|rank| forms(choice, ranks, rank)) {
                let reduces = count(&plan, |it| matches!(it, Step::Reduce { .. }));
                let folded = plan.folds().first().map_or(reduces.min(1), Vec::len);
                assert_eq!(folded, reduces, "{choice:?}, rank {} of {ranks}", plan.shape.rank);
            }
        }
    }
}

#[test]
fn a_sum_of_halves_on_one_node_rounds_once_by_default() {
    for &collective in Collective::ALL.iter().filter(|it| it.reduces()) {
        for cores in [None, Some(Cores::Own), Some(Cores::Shared)] {
            for ranks in (1..70).chain([200, 1024]) {
                for bytes in (0..31).map(|bits| 1 << bits) {
                    let facts = Facts {
                        cores,
                        is_sum_of_halves: true,
                        ..Facts::new(collective, ranks, bytes)
                    };
                    let choice = Selector::default().choose(&facts).unwrap();
                    assert!(choice.rounds_once(ranks), "{choice} for {facts:?}");
                }
            }
        }
    }
}

#[test]
fn a_root_writes_once_for_its_node_and_apart_for_each_other() {
    let linear = Choice::parse(Collective::Bcast, "linear").unwrap();
    let shape =
        Shape { nodes: Nodes::of([0, 0, 1, 0, 1, 0]), ..Shape::new(Collective::Bcast, 6, 0) };
    let plan = compile(&linear.schedule(shape), Placement::Apart).unwrap();
    let shared = Vec::from_iter(plan.steps.iter().map(|it| it.shares_write_with));
    assert_eq!(shared, [Some(0), None, Some(0), None, Some(0)]);
}

#[test]
fn what_comes_through_a_network_is_not_folded() {
    let linear = Choice::parse(Collective::Reduce, "linear").unwrap();
    let folds = |nodes| {
        let shape = Shape { nodes, ..Shape::new(Collective::Reduce, 4, 0) };
        compile(&linear.schedule(shape), Placement::Apart).unwrap().folds().len()
    };
    assert_eq!([folds(None), folds(Nodes::of([0, 0, 0, 1]))], [1, 0]);
}
