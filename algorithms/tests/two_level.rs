//! Two-level algorithms are right on every small layout, and keep their traffic within nodes.

use std::sync::Arc;

use rondel_algorithms::{Choice, Facts, Selector, prove};
use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Nodes, Operands, Placement, Schedule, Stage, Step, compile, dump};

/// Every way to put `ranks` ranks on two or more nodes.
fn layouts(ranks: usize) -> Vec<Arc<Nodes>> {
    let extend = |labels: Vec<usize>| {
        let nodes = labels.iter().max().map_or(0, |last| last + 1);
        (0..=nodes).map(move |node| [&labels[..], &[node]].concat())
    };
    let all = (0..ranks).fold(vec![vec![]], |all, _| all.into_iter().flat_map(extend).collect());
    all.into_iter().filter_map(Nodes::of).collect()
}

fn two_level() -> impl Iterator<Item = Choice> {
    Choice::all().filter(|choice| choice.algorithm().is_two_level)
}

fn parts(choice: Choice, nodes: &Arc<Nodes>, stage: Stage, root: usize) -> Vec<Schedule> {
    let ranks = nodes.ranks();
    (0..ranks).map(|rank| choice.sample_on((Some(nodes), None), stage, ranks, rank, root)).collect()
}

fn named(collective: Collective, name: &str) -> Choice {
    Choice::parse(collective, name).unwrap()
}

#[test]
fn every_layout_of_up_to_five_ranks_is_right_with_every_root() {
    for nodes in (2..=5).flat_map(layouts) {
        for choice in two_level().filter(|choice| choice.serves_nodes(Some(&nodes))) {
            for root in 0..if choice.collective().has_root() { nodes.ranks() } else { 1 } {
                for &stage in choice.stages(Some(&nodes)) {
                    let parts = parts(choice, &nodes, stage, root);
                    let proof = prove(
                        &parts,
                        choice.algorithm().requirements.operands(Some(&parts[0].shape)),
                    );
                    assert_eq!(proof, Ok(()), "{choice:?} on {nodes}, root {root}, {stage:?}");
                }
            }
        }
    }
}

/// The source node, the target node and the blocks of each message between nodes.
fn crossings(
    parts: &[Schedule],
    node_of: impl Fn(usize) -> usize,
) -> Vec<(usize, usize, Vec<usize>)> {
    let mut crossings = Vec::new();
    for plan in parts.iter().map(|part| compile(part, Placement::Apart).unwrap()) {
        let source = node_of(plan.shape.rank);
        for step in &plan.steps {
            if let Step::Send { peer, from } = step.step
                && node_of(peer) != source
            {
                crossings.push((
                    source,
                    node_of(peer),
                    plan.buffers.runs(&from).flatten().collect(),
                ));
            }
        }
    }
    crossings.sort();
    crossings
}

#[test]
fn an_allreduce_sends_between_nodes_only_what_one_rank_per_node_would() {
    let mut random = fastrand::Rng::with_seed(1);
    for nodes in (0..40).filter_map(|n| Nodes::of((0..30).map(|_| random.usize(..2 + n / 3)))) {
        for (name, flat) in [
            ("two_level", "recursive_doubling"),
            ("two_level_rabenseifner", "rabenseifner"),
            ("two_level_circulant", "circulant"),
        ] {
            let (m, ours) = (nodes.count(), parts(named(Allreduce, name), &nodes, Stage::Only, 0));
            let alone: Vec<_> = (0..m).map(|r| named(Allreduce, flat).sample(m, r, 0)).collect();
            assert_eq!(ours[0].buffers.cut, alone[0].buffers.cut);
            let expected = crossings(&alone, |rank| rank);
            assert_eq!(crossings(&ours, |rank| nodes.node_of(rank)), expected, "{name} on {nodes}");
        }
    }
}

#[test]
fn the_rules_keep_rank_order_for_an_operator_that_does_not_commute() {
    for nodes in layouts(5) {
        for collective in [Reduce, Allreduce, Scan] {
            for bytes in [8, 1 << 20] {
                let facts = Facts { commutes: false, ..Facts::new(collective, 5, bytes) };
                let choice = Selector::default().choose(&facts.on(Some(&nodes))).unwrap();
                let proof = prove(&parts(choice, &nodes, Stage::Only, 3), Operands::InRankOrder);
                assert_eq!(proof, Ok(()), "{collective} {choice} on {nodes}");
            }
        }
    }
}

#[test]
fn the_rules_choose_two_levels_only_where_there_are_two() {
    let chosen = |collective, labels: &[usize], commutes| {
        let facts = Facts { commutes, ..Facts::new(collective, labels.len(), 8) };
        let choice = Selector::default().choose(&facts.on(Nodes::of(labels).as_deref()));
        choice.unwrap().algorithm().is_two_level
    };
    for collective in
        [Barrier, Bcast, Reduce, Allreduce, Scan, Gather, Scatter, Allgather, Allgatherv]
    {
        assert!(chosen(collective, &[0, 1, 1], !collective.reduces()), "{collective}");
        assert!(!chosen(collective, &[0, 0, 0], true) && !chosen(collective, &[0, 1, 2], true));
        assert_eq!(chosen(collective, &[0, 1, 0], true), collective != Scan, "{collective}");
    }
    for collective in [Gatherv, Scatterv] {
        assert!(
            chosen(collective, &[0, 1].repeat(8), true) && !chosen(collective, &[0, 1, 1], true)
        );
    }
}

#[test]
fn the_verifier_lets_a_leader_hold_blocks_only_once_it_has_their_sizes() {
    let nodes = Nodes::of([0, 1, 1]).unwrap();
    for choice in [Gatherv, Scatterv].map(|collective| named(collective, "two_level")) {
        let mut data = parts(choice, &nodes, Stage::Data, 0);
        data.iter_mut().for_each(|part| part.shape.stage = Stage::Only);
        let error = prove(&data, Operands::InRankOrder).unwrap_err().to_string();
        assert!(error.contains("rank 2's count, which this rank is not told"), "{error}");

        let mut sizes = parts(choice, &nodes, Stage::Sizes, 0);
        sizes.iter_mut().for_each(|part| part.rounds.clear());
        assert!(prove(&sizes, Operands::InRankOrder).is_err());
    }
}

#[test]
fn a_schedule_file_keeps_the_nodes_and_the_stage() {
    let nodes = Nodes::of([0, 1, 0, 1, 2]).unwrap();
    for choice in two_level().filter(|choice| choice.serves_nodes(Some(&nodes))) {
        for &stage in choice.stages(Some(&nodes)) {
            let parts = parts(choice, &nodes, stage, 2);
            let text = dump::ron("two_level", true, &parts).unwrap();
            assert_eq!(dump::read_ron(&text).unwrap().schedules, parts);
            let error = dump::read_ron(&text.replace("[0, 1, 0, 1, 2]", "[0, 1]")).unwrap_err();
            assert_eq!(error.cause, "there are 5 ranks, but nodes are given for 2");
        }
    }
}
