//! Every registered algorithm is proved right.

use rondel_algorithms::{Algorithm, Choice, prove};
use rondel_schedule::{Collective, Nodes, Operands, Shape};

/// Up to here every number of ranks is proved, with every root. `rondel verify --all` goes further.
const FEW_RANKS: usize = 20;

/// Around powers of the radices, where patterns change, and one between them.
const MANY_RANKS: [usize; 8] = [27, 28, 31, 32, 33, 46, 63, 64];

#[test]
fn every_algorithm_is_right_for_every_root_on_few_ranks() {
    for choice in Choice::all() {
        for ranks in 1..=FEW_RANKS {
            if let Err(error) = choice.prove(ranks) {
                panic!("{} {choice} on {ranks} ranks: {error}", choice.collective());
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_for_some_roots_on_many_ranks() {
    for choice in Choice::all() {
        let collective = choice.collective();
        let Algorithm { requirements, .. } = choice.algorithm();
        for ranks in MANY_RANKS.into_iter().filter(|&ranks| choice.serves(ranks)) {
            let roots = [[0, ranks / 3, ranks - 1][ranks % 3], ranks / 2];
            for root in roots.into_iter().take(if collective.has_root() { 2 } else { 1 }) {
                let parts: Vec<_> = (0..ranks).map(|r| choice.sample(ranks, r, root)).collect();
                if let Err(error) = prove(&parts, requirements.operands(None)) {
                    panic!("{collective} {choice} on {ranks} ranks with root {root}: {error}");
                }
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_with_parameters_beyond_the_usual_ones() {
    for first in Choice::all_listed() {
        let Algorithm { name, parameter: Some(parameter), .. } = first.algorithm() else {
            continue;
        };
        let collective = first.collective();
        let values = parameter.range.clone().take(12).chain([*parameter.range.end()]);
        for value in values.filter(|value| !parameter.verified.contains(value)) {
            let choice = Choice::parse(collective, &format!("{name}:{value}")).unwrap();
            for ranks in [2, 7, 13].into_iter().filter(|&ranks| value < 100 || ranks < 13) {
                assert_eq!(choice.prove(ranks), Ok(()), "{collective} {choice} on {ranks} ranks");
            }
        }
    }
}

#[test]
fn a_circulant_broadcast_is_right_far_beyond_the_usual_proofs() {
    let choice = Choice::parse(Collective::Bcast, "circulant:14").unwrap();
    for ranks in (65..300).step_by(7).chain([513, 1025, 3001]) {
        let parts: Vec<_> = (0..ranks).map(|rank| choice.sample(ranks, rank, ranks / 3)).collect();
        assert_eq!(prove(&parts, Operands::InRankOrder), Ok(()), "{ranks} ranks");
    }
}

#[test]
fn no_algorithm_asks_for_a_commutative_operator_without_need() {
    for choice in Choice::all().filter(|choice| choice.algorithm().requirements.commutative) {
        let shape =
            |rank| Shape { nodes: Nodes::of(0..5), ..Shape::new(choice.collective(), 5, rank) };
        let schedules: Vec<_> = (0..5).map(|rank| choice.schedule(shape(rank))).collect();
        assert!(prove(&schedules, Operands::InRankOrder).is_err(), "{choice}");
    }
}

#[test]
fn every_algorithm_of_an_inter_communicator_is_right_for_all_small_groups_and_roots() {
    for choice in Choice::all_inter() {
        for ranks in (2..=12).chain([21, 28, 75]) {
            if let Err(error) = choice.prove(ranks) {
                panic!("{} {choice} on {ranks} ranks: {error}", choice.collective());
            }
        }
    }
}
