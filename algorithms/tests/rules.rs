//! Rules files: what they choose, what is forgiven in them, and what is not.

use std::sync::Arc;

use rondel_algorithms::{Facts, Reason, Rules, Selector, Source};
use rondel_schedule::Collective::{self, Allgather, Allreduce, Barrier, Bcast, Scan};

const SAMPLE: &str = include_str!("samples/rules-v1.ron");

fn tuned(text: &str) -> Selector {
    let mut selector = Selector::default();
    selector.tuning = Arc::new(Rules::parse("my.ron", text).unwrap());
    selector
}

/// The sample's choice and its line, or nothing where a default rule decides.
fn by_sample(facts: Facts) -> Option<String> {
    let selector = tuned(SAMPLE);
    let (choice, Reason::Rule(rule)) = selector.decide(&facts).unwrap() else { panic!("no rule") };
    let own = rule.place().strip_prefix("my.ron:").map(|line| format!("{choice} by line {line}"));
    assert!(own.is_some() || Selector::default().choose(&facts) == Ok(choice));
    own
}

/// ompi#12589, ompi#8186
#[test]
fn rules_switch_exactly_at_8192_and_at_2_to_the_32_bytes() {
    let at = |bytes| by_sample(Facts::new(Allreduce, 4, bytes)).unwrap();
    assert_eq!([0, 8191].map(at), ["reduce_bcast:4 by line 5"; 2]);
    assert_eq!([8192, (1 << 32) - 1].map(at), ["ring by line 6"; 2]);
    assert_eq!([1 << 32, (1 << 32) + 8, usize::MAX].map(at), ["dual_root by line 7"; 3]);
}

#[test]
fn rules_switch_exactly_at_their_ranks_and_nodes() {
    let barrier = |ranks| by_sample(Facts::new(Barrier, ranks, 0)).is_some();
    assert_eq!([99, 100, 127, 128].map(barrier), [false, true, true, false]);
    let bcast = |ranks, nodes, bytes| by_sample(Facts { nodes, ..Facts::new(Bcast, ranks, bytes) });
    assert_eq!(bcast(8, 4, 8192).unwrap(), "circulant:32 by line 11");
    assert!(bcast(16, 8, 1 << 20).is_some());
    let outside = [bcast(8, 4, 8191), bcast(7, 4, 8192), bcast(8, 3, 8192), bcast(18, 9, 1 << 20)];
    assert_eq!(outside, [None, None, None, None]);
}

#[test]
fn a_rule_is_passed_over_if_it_or_its_algorithm_wants_another_operator() {
    let ordered = |collective, bytes| Facts { commutes: false, ..Facts::new(collective, 4, bytes) };
    assert_eq!(by_sample(ordered(Scan, 8)).unwrap(), "recursive_doubling by line 8");
    for facts in [Facts::new(Scan, 4, 8), ordered(Allreduce, 8192), ordered(Allreduce, 1 << 32)] {
        assert_eq!(by_sample(facts), None, "{facts:?}");
    }
}

/// ompi#12589, ompi#8186
#[test]
fn the_defaults_treat_127_128_and_129_ranks_alike() {
    // Limits per rank fall on powers of two, so these sizes lie between them.
    for bytes in (0..40).map(|exponent| 3 << exponent) {
        for &collective in Collective::ALL {
            let on = |ranks| Selector::default().choose(&Facts::new(collective, ranks, bytes));
            assert_eq!([on(127), on(129)], [on(128); 2], "{collective}, {bytes} bytes");
        }
    }
}

#[test]
fn every_default_rule_says_where_it_comes_from() {
    for rule in Collective::ALL.iter().flat_map(|&it| Rules::defaults().of(it)) {
        assert_ne!(rule.source, Source::Unstated, "{}", rule.place());
    }
}

#[test]
fn line_ends_a_byte_order_mark_comments_and_letter_case_change_nothing() {
    let clean = Rules::parse("my.ron", SAMPLE).unwrap();
    for text in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        SAMPLE.to_uppercase(),
        SAMPLE.replace(": ", ": /* ( \" */ ").replace('\n', " // ),\n"),
        SAMPLE.replace("8KiB", "8192").replace("4G", "\"4096 MiB\"").replace("dual_", "Dual-"),
    ] {
        assert_eq!(Rules::parse("my.ron", &text).unwrap(), clean, "{text}");
    }
}

#[test]
fn the_content_of_rules_is_what_decides_and_nothing_else() {
    let content = |text: &str| Rules::parse("other.ron", text).unwrap().content();
    let clean = tuned(SAMPLE).tuning.content();
    assert_eq!(content(&format!("\n{}", SAMPLE.replace("measured", "formula"))), clean);
    for (old, new) in [
        ("8191", "8190"),
        ("8KiB", "8193"),
        (":32", ":33"),
        ("100", "101"),
        ("127", "126"),
        ("nodes: 4", "nodes: 5"),
        ("nodes: 8", "nodes: 9"),
        ("node: 2", "node: 3"),
        ("1K", "2K"),
        ("true", "false"),
        ("noncommutative", "commutative"),
        ("noncommutative", "any"),
    ] {
        assert_ne!(content(&SAMPLE.replace(old, new)), clean, "{new}");
    }
}

/// ompi#12589, ompi#8186
#[test]
fn a_mistake_names_the_file_the_line_and_the_cause() {
    for (old, new, line, cause) in [
        ("version: 1,", "version: 2, novelty: 1,", 3, "version 2"),
        ("max_bytes: 8191", "max_byts: 8191", 5, "max_byts"),
        ("max_bytes: 8191", "max_bytes: 8191, max_bytes: 1", 5, "max_bytes"),
        ("8191", "-1", 5, "a size such as"),
        ("8KiB", "8Q", 6, "a size such as"),
        ("4G", "99999999999999G", 7, "too large"),
        ("bcast:4", "bcast:99", 5, "from 2 to 64"),
        ("measured", "guessed", 5, "guessed"),
        (", algorithm: \"ring\"", "", 6, "algorithm"),
        ("\"ring\"", "\"ring\", operator: noncommutative", 6, "ring needs a commutative"),
        ("\"scan\"", "\"scam\"", 8, "no collective is called \"scam\""),
        ("min_ranks: 100,", "min_ranks: 100", 9, "comma"),
        ("min_ranks: 100", "min_ranks: 128", 9, "max_ranks is 127, which is below"),
        ("min_ranks: 100", "min_bytes: 1", 9, "share no size"),
        ("min_ranks: 100", "operator: commutative", 9, "barrier has no operator"),
        ("min_ranks: 100", "min_nodes: 128", 9, "no call is within"),
        ("min_nodes: 4", "max_bytes: 2K", 11, "no call is within"),
        ("max_nodes", "most_nodes", 14, "most_nodes"),
        ("circulant:32", "ring", 17, "no bcast algorithm is called \"ring\"; there are knomial"),
    ] {
        let error = Rules::parse("my.ron", &SAMPLE.replace(old, new)).unwrap_err().to_string();
        let is_placed = error.starts_with(&format!("my.ron: line {line}: "));
        assert!(is_placed && error.contains(cause), "{new}: {error}");
    }
    for text in ["", "(rules: [])", &"(".repeat(100_000)] {
        assert!(Rules::parse("my.ron", text).is_err());
    }
}

#[test]
fn a_forced_algorithm_goes_before_the_rules_and_leaves_them_in_place() {
    let selector = tuned(SAMPLE).forcing("allreduce=circulant").unwrap();
    let chosen = |it: &Selector| it.choose(&Facts::new(Allreduce, 4, 8192)).unwrap().to_string();
    assert_eq!([chosen(&selector), chosen(&selector.unforced())], ["circulant", "ring"]);
}

#[test]
fn long_messages_on_interleaved_nodes_go_by_two_levels() {
    for collective in [Bcast, Allgather] {
        let chosen = |is_interleaved| {
            let facts =
                Facts { nodes: 128, is_interleaved, ..Facts::new(collective, 512, 64 << 20) };
            Selector::default().choose(&facts).unwrap().algorithm().is_two_level
        };
        assert_eq!([chosen(false), chosen(true)], [false, true]);
    }
}
