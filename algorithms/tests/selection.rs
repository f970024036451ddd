//! Naming algorithms, and choosing among them.

use std::collections::HashSet;

use proptest::prelude::*;
use rondel_algorithms::{Choice, Facts, Rules, Selector};
use rondel_schedule::Collective::{self, Allgather, Allreduce, Barrier, Reduce, Scan};

fn chosen(selector: &str, collective: Collective, ranks: usize, bytes: usize) -> String {
    let facts = Facts::new(collective, ranks, bytes);
    selector.parse::<Selector>().unwrap().choose(&facts).unwrap().to_string()
}

fn refusal(selector: &str) -> String {
    selector.parse::<Selector>().unwrap_err().to_string()
}

proptest! {
    #[test]
    fn the_rules_always_find_an_algorithm_that_applies(
        ranks in prop_oneof![1..10usize, 1..100usize, 1..usize::MAX],
        bytes in (any::<usize>(), 0..usize::BITS).prop_map(|(bits, shift)| bits >> shift),
        commutes: bool,
    ) {
        for &collective in Collective::ALL {
            let facts = Facts { commutes, ..Facts::new(collective, ranks, bytes) };
            let choice = Selector::default().choose(&facts).unwrap();
            let algorithm = choice.algorithm();
            prop_assert_eq!(choice.collective(), collective);
            prop_assert!(commutes || !algorithm.requirements.commutative);
        }
    }

    #[test]
    fn an_id_is_read_back_as_itself_or_not_at_all(id in prop_oneof![0..1u32 << 15, any::<u32>()]) {
        for &collective in Collective::ALL {
            prop_assert!(Choice::from_id(collective, id).is_none_or(|choice| choice.id() == id));
        }
    }
}

#[test]
fn two_ranks_halve_only_a_long_allreduce() {
    for bytes in [0, 8, 16 << 10] {
        assert_eq!(chosen("", Allreduce, 2, bytes), "recursive_doubling");
    }
    for bytes in [32 << 10, 4 << 20, usize::MAX] {
        assert_eq!(chosen("", Allreduce, 2, bytes), "rabenseifner");
    }
}

#[test]
fn longer_vectors_get_algorithms_that_send_fewer_bytes() {
    let by_size = |collective| [8, 64 << 10, 4 << 20].map(|bytes| chosen("", collective, 8, bytes));
    assert_eq!(by_size(Allreduce), ["flat", "sliced", "sliced"]);
    assert_eq!(by_size(Reduce), ["shallow:4", "sliced", "sliced"]);
    assert_eq!(by_size(Scan), ["shallow:8", "sliced", "chain"]);
}

#[test]
fn a_forced_algorithm_serves_its_collective_and_no_other() {
    assert_eq!(chosen("allreduce=ring", Allreduce, 2, 8), "ring");
    assert_eq!(chosen("allreduce=ring", Scan, 8, 8), chosen("", Scan, 8, 8));
    assert_eq!(chosen("barrier=dissemination", Barrier, 2, 0), "dissemination:2");
}

#[test]
fn an_algorithm_forced_on_the_wrong_number_of_ranks_says_why() {
    let forced = "allgather=neighbor_exchange";
    assert_eq!(chosen(forced, Allgather, 6, 8), "neighbor_exchange");
    let facts = Facts::new(Allgather, 5, 8);
    assert_eq!(
        forced.parse::<Selector>().unwrap().choose(&facts).unwrap_err().to_string(),
        "allgather=neighbor_exchange is forced, but it needs an even number of ranks and this call \
         has 5"
    );
}

#[test]
fn a_forced_algorithm_that_cannot_apply_says_why() {
    let selector: Selector = "allreduce=ring".parse().unwrap();
    let facts = Facts { commutes: false, ..Facts::new(Allreduce, 4, 8) };
    assert_eq!(
        selector.choose(&facts).unwrap_err().to_string(),
        "allreduce=ring is forced, but it reduces out of rank order and this call's operator does \
         not commute"
    );
}

#[test]
fn every_collective_ends_its_rules_with_one_that_always_applies() {
    for &collective in Collective::ALL {
        let last = Rules::defaults().of(collective).last().map(ToString::to_string);
        assert_eq!(last.as_deref(), Some("any call"), "{collective}");
    }
}

#[test]
fn spaces_letter_case_and_dashes_are_forgiven() {
    let typed: Selector =
        " Scan = Recursive-Doubling , BARRIER=dissemination: 4,\n".parse().unwrap();
    assert_eq!(typed.to_string(), "barrier=dissemination:4,scan=recursive_doubling");
    assert_eq!(typed.to_string().parse(), Ok(typed));
    assert_eq!(" ".parse(), Ok(Selector::default()));
}

#[test]
fn an_unknown_name_lists_those_that_exist() {
    assert_eq!(
        refusal("scan=ring"),
        "no scan algorithm is called \"ring\"; there are chain, recursive_doubling, doubling, \
         pipelined_tree, two_level, shallow, sliced"
    );
    assert!(refusal("alreduce=ring").contains("\"alreduce\"; there are barrier, bcast"));
}

#[test]
fn a_malformed_setting_is_explained() {
    assert_eq!(
        refusal("ring"),
        "\"ring\" is not of the form COLLECTIVE=ALGORITHM, such as allreduce=ring"
    );
    assert_eq!(refusal("allreduce=ring:2"), "ring takes no parameter, but is given \"2\"");
    assert_eq!(
        refusal("scan=chain,scan=doubling"),
        "scan is given two algorithms, chain and doubling"
    );
    for radix in ["1", "65", "70000", "-2", "two", ""] {
        assert_eq!(
            refusal(&format!("barrier=dissemination:{radix}")),
            format!("the radix of dissemination is a number from 2 to 64, not {radix:?}")
        );
    }
}

#[test]
fn every_choice_has_a_name_and_a_short_id_of_its_own() {
    let mut seen = HashSet::new();
    for listed in Choice::all_listed() {
        let algorithm = listed.algorithm();
        let (collective, name) = (listed.collective(), algorithm.name);
        let names = match &algorithm.parameter {
            Some(parameter) => parameter.range.clone().map(|v| format!("{name}:{v}")).collect(),
            None => vec![name.to_owned()],
        };
        for name in names {
            let choice = Choice::parse(collective, &name).unwrap();
            assert_eq!(choice.to_string(), name);
            assert_eq!(Choice::from_id(collective, choice.id()), Some(choice));
            assert!(choice.id() < 1 << 17 && seen.insert((collective, choice.id())), "{name}");
        }
    }
}

#[test]
fn every_default_is_among_the_choices_that_are_verified() {
    for default in Choice::all_listed() {
        assert!(Choice::all().any(|choice| choice == default), "{default}");
    }
    let declared = Choice::all_listed()
        .map(|it| it.algorithm().parameter.as_ref().map_or(1, |p| p.verified.len()));
    assert_eq!(Choice::all().count(), declared.sum(), "a value to verify is out of range");
}

#[test]
fn only_operators_that_never_round_are_exact() {
    use rondel_schedule::Basic::{self, ComplexF32, ExactSum, F16, F64, I8, IndexedF32, U128};
    use rondel_schedule::Builtin::{BitXor, Max, Mean, MinLoc, Product, Sum};
    let exact = [
        (Sum, I8),
        (Product, U128),
        (Max, F16),
        (MinLoc, IndexedF32),
        (BitXor, I8),
        (Sum, ExactSum),
    ];
    let rounding = [(Sum, F64), (Product, F16), (Sum, ComplexF32), (Mean, F64), (Mean, I8)];
    assert!(exact.iter().all(|it| Facts::is_exact(Some(it.0), Some(it.1))));
    assert!(!rounding.iter().any(|it| Facts::is_exact(Some(it.0), Some(it.1))));
    assert!(!Basic::ALL.iter().any(|&basic| Facts::is_exact(None, Some(basic))));
    assert!(!Facts::is_exact(Some(Max), None) && !Facts::new(Allreduce, 4, 8).is_exact);
}

#[test]
fn every_algorithm_of_an_inter_communicator_is_chosen_somewhere_and_keeps_the_order_that_it_must() {
    let mut unchosen = Vec::from_iter(Choice::all_inter());
    let collectives = Collective::ALL.iter().copied();
    for (collective, case) in collectives.flat_map(|it| (0..64).map(move |case| (it, case))) {
        let [is_large, is_long, spans, commutes, is_reproducible, has_halves] =
            [1, 2, 4, 8, 16, 32].map(|it| case & it != 0);
        let mut selector = Selector::default();
        selector.is_reproducible = is_reproducible;
        let plain = Facts::new(
            collective,
            if is_large { 40 } else { 4 },
            if is_long { 1 << 20 } else { 8 },
        );
        let facts =
            Facts { nodes: 1 + usize::from(spans), is_interleaved: spans, commutes, ..plain };
        let facts = Facts { is_sum_of_halves: has_halves && collective.reduces(), ..facts };
        let chosen = selector.choose_between_groups(&facts, 2);
        assert_eq!(chosen.is_ok(), collective.works_between_groups());
        let Ok((choice, sizes)) = chosen else { continue };
        assert!(sizes.contains(&facts.bytes));
        assert!(commutes || !choice.algorithm().requirements.reorders(spans), "{facts:?}");
        assert!(!(is_reproducible && collective.reduces()) || choice.to_string() == "in_order");
        assert_eq!(Choice::from_id(collective, choice.id()), Some(choice));
        unchosen.retain(|&it| it != choice);
    }
    assert_eq!(unchosen, []);
    assert!(Choice::all().all(|it| !Choice::is_inter_id(it.id())));
}
