//! Algorithms that a program registers. They last for the process, so these tests have a binary of
//! their own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rondel_algorithms::{Choice, Facts, Rules, Selector, Written, register_files, register_opaque};
use rondel_schedule::Collective::{Allreduce, Bcast, Gatherv};
use rondel_schedule::dump::ScheduleFile;
use rondel_schedule::{Builder, Nodes, Shape, Stage};

fn straight_to_the_root(s: &mut Builder) {
    if s.rank() != s.root() {
        return s.send(s.root(), s.input());
    }
    s.copy(s.output().block(s.root()), s.input());
    for distance in 1..s.ranks() {
        s.recv(s.rank_ahead(distance), s.output().block(s.rank_ahead(distance)));
    }
}

fn gatherv(serves: fn(usize) -> bool) -> Written {
    Written { serves: Arc::new(serves), ..Written::new(|s, _| straight_to_the_root(s), 4) }
}

#[test]
fn a_name_does_not_make_an_algorithm_a_chain() {
    let nodes = Nodes::of([0, 0, 1, 1]);
    let own = gatherv(|_| true).register(Gatherv, "two_level_of_mine").unwrap();
    assert_eq!(own.stages(nodes.as_deref()), [Stage::Only]);
    let built_in = Choice::parse(Gatherv, "two_level").unwrap();
    assert_eq!(built_in.stages(nodes.as_deref()), [Stage::Sizes, Stage::Data]);
}

#[test]
fn an_algorithm_that_panics_over_its_ranks_is_refused() {
    let error = gatherv(|_| panic!("unsure")).register(Gatherv, "unsure").unwrap_err();
    assert_eq!(error.to_string(), "gatherv \"unsure\" panics on 1 rank: unsure");
    assert!(Choice::parse(Gatherv, "unsure").is_err());
}

#[test]
fn a_selector_knows_whether_it_names_an_opaque_algorithm() {
    register_opaque(Bcast, "vendor").unwrap();
    for (name, is_opaque) in [("vendor", true), ("chain", false)] {
        let mut ruled = Selector::default();
        let rules = format!(r#"(version: 1, rules: [(collective: "bcast", algorithm: "{name}")])"#);
        ruled.tuning = Rules::parse("my.ron", &rules).unwrap().into();
        let forced: Selector = format!("bcast={name}").parse().unwrap();
        assert_eq!([ruled.names_opaque(), forced.names_opaque()], [is_opaque; 2], "{name}");
    }
}

#[test]
fn a_call_is_proved_for_its_own_ranks_root_and_nodes() {
    let write = |s: &mut Builder, _| {
        let is_odd_layout = s.nodes() == Nodes::of([0, 1, 1, 1, 0, 2, 2, 0]);
        if s.root() != 17 && !is_odd_layout {
            straight_to_the_root(s);
        }
    };
    let written = Written::new(write, 8);
    let own = written.register(Gatherv, "picky").unwrap();
    let call = |ranks, root, nodes| {
        let proof = own.prove_call(&Shape { root, nodes, ..Shape::new(Gatherv, ranks, 1) });
        proof.map_err(|error| error.to_string())
    };
    for _ in 0..2 {
        assert_eq!(call(20, 16, None), Ok(()));
        let error = call(20, 17, None).unwrap_err();
        assert!(error.contains("\"picky\" is wrong on 20 ranks: with root 17"), "{error}");
        assert_eq!(call(8, 0, Nodes::of([0, 0, 0, 0, 1, 1, 1, 1])), Ok(()));
        let error = call(8, 0, Nodes::of([0, 1, 1, 1, 0, 2, 2, 0])).unwrap_err();
        assert!(error.contains("on nodes 0,1,1,1,0,2,2,0"), "{error}");
    }
}

#[test]
fn a_call_is_proved_once_and_a_huge_one_is_given_up_early() {
    static PARTS: AtomicUsize = AtomicUsize::new(0);
    let write = |s: &mut Builder, _| {
        PARTS.fetch_add(1, Relaxed);
        straight_to_the_root(s);
    };
    let own = Written::new(write, 4);
    let own = own.register(Gatherv, "counted").unwrap();
    let parts_written = |ranks| {
        PARTS.store(0, Relaxed);
        own.prove_call(&Shape::new(Gatherv, ranks, 0)).unwrap();
        PARTS.load(Relaxed)
    };
    assert_eq!([4, 30, 30].map(parts_written), [0, 30, 0]);
    assert!((1..100).contains(&parts_written(20_000)));
}

#[test]
fn a_file_of_too_many_ranks_to_prove_at_start_up_is_proved_for_its_call() {
    let chain = Choice::parse(Bcast, "chain").unwrap();
    let mut schedules: Vec<_> = (0..200).map(|rank| chain.sample(200, rank, 0)).collect();
    schedules[199].rounds.clear();
    let file = ScheduleFile {
        algorithm: "short".into(),
        needs_commutative: false,
        exact_only: false,
        schedules,
    };
    let own = register_files(vec![("short.ron".into(), "short".into(), file)]).unwrap()[0];
    let error = own.prove_call(&Shape::new(Bcast, 200, 0)).unwrap_err().to_string();
    assert!(error.contains("is wrong on 200 ranks: with root 0: rank 198"), "{error}");
}

#[test]
fn rules_choose_an_algorithm_for_exact_operators_only_for_those() {
    let ring = Choice::parse(Allreduce, "ring").unwrap();
    let schedules = Vec::from_iter((0..3).map(|rank| ring.sample(3, rank, 0)));
    let algorithm = "whole".to_owned();
    let file = ScheduleFile { algorithm, needs_commutative: false, exact_only: true, schedules };
    let own = register_files(vec![("whole.ron".into(), "whole".into(), file)]).unwrap()[0];
    let mut selector = Selector::default();
    let rules = r#"(version: 1, rules: [(collective: "allreduce", algorithm: "whole")])"#;
    selector.tuning = Rules::parse("my.ron", rules).unwrap().into();
    for (is_exact, is_reproducible) in [(false, false), (true, false), (false, true), (true, true)]
    {
        selector.is_reproducible = is_reproducible;
        let chosen = selector.choose(&Facts { is_exact, ..Facts::new(Allreduce, 3, 8) });
        assert_eq!(chosen == Ok(own), is_exact);
    }
}
