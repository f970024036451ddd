//! The audit on a small grid, as a guard on the default rules.

use std::sync::Arc;

use rondel_algorithms::{Rules, Selector};
use rondel_inspect::simulate::Machine;
use rondel_schedule::Collective;

use crate::contested;
use crate::findings::{Findings, worst};
use crate::grid::Grid;

fn audit(selector: &Selector, collective: Collective) -> Findings {
    let grid =
        Grid { ranks: vec![3, 4, 5, 8, 9, 17], sizes: vec![8, 2 << 10, 32 << 10, 256 << 10] };
    Findings::of(selector, collective, &Machine::default(), &grid)
}

#[test]
fn the_defaults_are_near_the_best_and_have_no_steep_cliff() {
    for collective in contested() {
        let found = audit(&Selector::default(), collective);
        assert_eq!(found.left_out, 0);
        assert!(found.mean_regret() < 1.1, "{collective}: {}", found.mean_regret());
        assert!(worst(&found.cliffs) < 1.6, "{}: {}", worst(&found.cliffs), found.cliffs[0].place);
    }
}

#[test]
fn a_misplaced_limit_is_found_between_the_points_of_the_grid() {
    for (limit, place) in [("min_bytes: 101", "101 bytes: chain"), ("min_ranks: 14", "14 ranks")] {
        let rule = format!(r#"(collective: "bcast", {limit}, algorithm: "chain")"#);
        let rules = Rules::parse("test", &format!("(version: 1, rules: [{rule}])")).unwrap();
        let mut selector = Selector::default();
        selector.tuning = Arc::new(rules);
        let found = audit(&selector, Collective::Bcast);
        assert!(found.mean_regret() > 1.1 && worst(&found.cliffs) > 3.0, "{limit}");
        assert!(found.cliffs[0].place.contains(place), "{}", found.cliffs[0].place);
    }
}
