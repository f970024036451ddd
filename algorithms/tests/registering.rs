//! Algorithms that a program registers. They last for the process, so these tests have a binary of
//! their own.

use rondel_algorithms::{Choice, Rules, Selector, Written, register_opaque};
use rondel_schedule::Collective::{Bcast, Gatherv};
use rondel_schedule::{Builder, Nodes, Stage};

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
    let (write, serves) = (Box::new(straight_to_the_root), Box::new(serves));
    Written { write, serves, needs_commutative: false, proved_up_to: 4 }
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
