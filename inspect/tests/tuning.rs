//! From made-up times to rules.

use std::sync::Arc;

use rondel_algorithms::{Choice, Facts, Reason, Rules, Selector, Source};
use rondel_inspect::tuning::{Case, Contest, cases, coarse_to_fine, order, report, rules};
use rondel_schedule::Collective::{self, *};

/// The first is the default.
const NAMES: [&str; 3] = ["recursive_doubling", "ring", "rabenseifner"];

/// Eight rounds at each power of two from 8 bytes to 4 MiB. `time` is called as the tuner would
/// time, with the candidate and the size.
fn contest(
    collective: Collective,
    names: &[&str],
    mut time: impl FnMut(usize, usize) -> f64,
) -> Contest {
    let choices: Vec<_> = names.iter().map(|it| Choice::parse(collective, it).unwrap()).collect();
    let case = |bytes| {
        let round = |round| {
            let mut times = vec![0.0; names.len()];
            order(round, names.len()).for_each(|it| times[it] = time(it, bytes));
            times
        };
        Case {
            bytes,
            default: choices[0],
            in_force: Some(choices[0]),
            rounds: (0..8).map(round).collect(),
        }
    };
    let cases = (3..=22).map(|bits| 1 << bits).map(case).collect();
    Contest {
        collective,
        ranks: 4,
        nodes: 1,
        candidates: choices.iter().map(|&it| vec![it]).collect(),
        cases,
    }
}

fn always(winner: usize, ranks: usize, nodes: usize) -> Contest {
    Contest {
        ranks,
        nodes,
        ..contest(Allreduce, &NAMES, |it, _| if it == winner { 1.0 } else { 2.0 })
    }
}

/// What the rules choose when they are read back, or `-` if none of them fits.
fn chosen(tuning: &[Contest], facts: Facts) -> String {
    let mut selector = Selector::default();
    selector.tuning = Arc::new(Rules::parse("tuned", &rules(tuning)).unwrap());
    match selector.decide(&facts).unwrap() {
        (choice, Reason::Rule(rule)) if rule.place().starts_with("tuned") => {
            assert_eq!(rule.source, Source::Measured);
            choice.to_string()
        }
        _ => "-".to_owned(),
    }
}

fn by_size<const N: usize>(tuning: &[Contest], sizes: [usize; N]) -> [String; N] {
    sizes.map(|bytes| chosen(tuning, Facts::new(Allreduce, 4, bytes)))
}

fn rule_count(tuning: &[Contest]) -> usize {
    rules(tuning).matches("source: measured").count()
}

#[test]
fn neighbouring_sizes_merge_and_limits_fall_between_them() {
    let time = |it: usize, bytes| [1.0, if bytes > 4096 { 0.5 } else { 2.0 }, 3.0][it];
    let tuning = [contest(Allreduce, &NAMES, time)];
    assert_eq!(rule_count(&tuning), 2);
    assert_eq!(by_size(&tuning, [0, 6144, 6145, 1 << 40]), [NAMES[0], NAMES[0], "ring", "ring"]);
    assert!(rules(&tuning).contains("2.00 times as fast as the default"));
}

#[test]
fn the_default_stays_unless_it_is_clearly_beaten() {
    let close = [contest(Allreduce, &NAMES, |it, _| [1.0, 0.97, 0.99][it])];
    assert_eq!((rule_count(&close), by_size(&close, [64])), (1, [NAMES[0].to_owned()]));
}

#[test]
fn drift_picks_no_winner_and_hides_none() {
    for drift in [0.7, 0.9, 1.1, 1.5] {
        for (costs, winner) in [([1.0, 1.0, 1.0], NAMES[0]), ([1.0, 1.0, 0.3], NAMES[2])] {
            let mut pace = 1.0;
            let tuning = [contest(Allreduce, &NAMES, |it, _| {
                pace *= drift;
                costs[it] * pace
            })];
            assert_eq!((rule_count(&tuning), &*by_size(&tuning, [64])[0]), (1, winner), "{drift}");
        }
    }
}

#[test]
fn stalls_and_near_ties_do_not_cut_a_range_up() {
    let (mut random, mut batches) = (fastrand::Rng::with_seed(1), 0);
    let tuning = [contest(Allreduce, &NAMES, |it, _| {
        batches += 1;
        let stall = if batches % 23 == 0 { 100.0 } else { 1.0 };
        [2.0, 1.0, 1.0][it] * stall * (1.0 + 0.03 * random.f64())
    })];
    assert_eq!(rule_count(&tuning), 1, "{}", rules(&tuning));
}

#[test]
fn rules_reach_between_measured_rank_counts_but_no_further() {
    let tuning = [always(1, 4, 1), always(2, 8, 1), always(1, 8, 2)];
    let on = |(ranks, nodes)| chosen(&tuning, Facts { nodes, ..Facts::new(Allreduce, ranks, 8) });
    let places = [(3, 1), (5, 1), (6, 1), (8, 1), (9, 1), (8, 2), (4, 2), (8, 3)];
    assert_eq!(places.map(on), ["-", "ring", NAMES[2], NAMES[2], "-", "ring", "-", "-"]);
}

#[test]
fn sizes_far_from_any_that_was_measured_are_left_to_the_defaults() {
    let mut contest = always(1, 4, 1);
    contest.cases.iter_mut().filter(|case| case.bytes != 4096).for_each(|case| case.rounds.clear());
    let tuning = [contest];
    assert_eq!(by_size(&tuning, [2048, 4000, 5000, 8192]), ["-", "ring", "ring", "-"]);
    assert_eq!(cases(&tuning), (1, 20));
    assert_eq!(by_size(&[], [8]), ["-"]);
}

#[test]
fn a_collective_with_no_shared_size_gets_the_best_over_all_sizes() {
    let time = |it: usize, bytes| [1.0, if bytes < 64 { 1.5 } else { 0.5 }][it];
    let tuning = [contest(Alltoallv, &["linear:8", "pairwise"], time)];
    assert_eq!(rule_count(&tuning), 1);
    assert_eq!(chosen(&tuning, Facts::new(Alltoallv, 4, 0)), "pairwise");
}

#[test]
fn the_report_has_the_mean_and_the_worst_ratio() {
    let time = |it: usize, bytes| [1.0, if bytes > 4096 { 0.25 } else { 2.0 }, 3.0][it];
    let report = report(&[contest(Allreduce, &NAMES, time)]);
    let last: Vec<_> = report.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last[..4], ["all", "20", "2.00", "4.00"]);
    assert!(report.contains("recursive_doubling against ring"), "{report}");
}

#[test]
fn every_contest_is_covered_coarsely_before_any_is_refined() {
    let visits = coarse_to_fine(&[always(0, 2, 1), always(0, 4, 1)]);
    assert_eq!(visits[..2], [(0, 0), (1, 0)]);
    let mut early: Vec<_> = visits[..8].iter().filter(|it| it.0 == 1).map(|it| it.1).collect();
    early.sort_unstable();
    assert_eq!((early, visits.len()), (vec![0, 8, 16, 19], 40));
}
