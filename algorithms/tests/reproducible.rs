//! The algorithms that `RONDEL_REPRODUCIBLE` allows share one expression tree.

use std::collections::BTreeSet;

use rondel_algorithms::{Choice, Facts, Selector};
use rondel_schedule::Collective::{self, Allreduce, Exscan, Scan};
use rondel_schedule::{Nodes, Operands, Placement, Stage, compile, expression_trees};

/// The trees of each rank's results.
fn trees(choice: Choice, ranks: usize, root: usize, is_varied: bool) -> Vec<BTreeSet<String>> {
    let nodes = Nodes::of((0..ranks).map(|rank| is_varied && rank % 2 == 1));
    let plan = |rank| {
        let schedule = choice.sample_on((nodes.as_ref(), None), Stage::Only, ranks, rank, root);
        let is_in_place = is_varied && schedule.shape.aliasing().is_some();
        compile(&schedule, if is_in_place { Placement::InPlace } else { Placement::Apart }).unwrap()
    };
    expression_trees(&(0..ranks).map(plan).collect::<Vec<_>>(), Operands::AnyOrder).unwrap()
}

#[test]
fn the_allowed_algorithms_share_one_tree_for_every_block_root_placement_and_layout() {
    let model = Choice::parse(Allreduce, "recursive_doubling").unwrap();
    for ranks in (1..=33).chain([48, 63, 64]) {
        let total = trees(model, ranks, 0, false).remove(0);
        assert_eq!(total.len(), 1);
        for &collective in Collective::ALL.iter().filter(|it| it.reduces()) {
            let roots = if collective.has_root() { ranks } else { 1 };
            let forms: Vec<_> = Choice::all()
                .filter(|it| it.collective() == collective && it.is_reproducible(ranks))
                .flat_map(|choice| (0..roots).map(move |root| (choice, root)))
                .flat_map(|(choice, root)| [false, true].map(|it| trees(choice, ranks, root, it)))
                .collect();
            let is_shared = |form: &Vec<BTreeSet<_>>| match collective {
                Scan | Exscan => *form == forms[0] && form.iter().all(|own| own.len() <= 1),
                _ => form.iter().flatten().cloned().collect::<BTreeSet<_>>() == total,
            };
            assert!(!forms.is_empty() && forms.iter().all(is_shared), "{collective} on {ranks}");
        }
    }
}

#[test]
fn the_verifier_tells_trees_apart() {
    let of = |name| {
        Vec::from_iter(trees(Choice::parse(Allreduce, name).unwrap(), 5, 0, false).remove(0))
    };
    assert_eq!(of("rabenseifner"), ["(((0 1) 2) (3 4))"]);
    assert_eq!(of("ring").len(), 5, "each block starts at another rank");
}

#[test]
fn only_allowed_algorithms_are_chosen_or_can_be_forced() {
    let mut selector = Selector::default();
    selector.is_reproducible = true;
    for &collective in Collective::ALL {
        for (ranks, nodes) in [(1, 1), (2, 2), (3, 1), (8, 2), (100, 7)] {
            for bytes in (0..32).map(|exponent| 1 << exponent) {
                let facts = Facts { nodes, ..Facts::new(collective, ranks, bytes) };
                let choice = selector.choose(&facts).unwrap();
                assert!(choice.is_reproducible(ranks), "{choice} for {facts:?}");
                assert!(collective.reduces() || Selector::default().choose(&facts) == Ok(choice));
            }
        }
    }
    let forced = selector.forcing("allreduce=ring").unwrap().choose(&Facts::new(Allreduce, 4, 8));
    assert_eq!(
        forced.unwrap_err().to_string(),
        "allreduce=ring is forced, but RONDEL_REPRODUCIBLE allows only recursive_doubling and \
         rabenseifner"
    );
}
