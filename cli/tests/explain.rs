//! `rondel explain`, and the log of what a real job chose.

use std::process::{Command, Output};

const SAMPLE: (&str, &str) = ("RONDEL_TUNING", "rules-v1.ron");

fn rondel(args: &str, variables: &[(&str, &str)]) -> Output {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../algorithms/tests/samples");
    let mut command = Command::new("timeout");
    command.args(["60", env!("CARGO_BIN_EXE_rondel")]).args(args.split_whitespace());
    command.envs(variables.iter().copied()).current_dir(samples).output().unwrap()
}

/// Checks that the phrases come in this order, whatever the spaces between words.
#[track_caller]
fn assert_says(text: &[u8], phrases: &[&str]) {
    let text = String::from_utf8_lossy(text);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = words.as_str();
    for phrase in phrases {
        rest = rest.split_once(phrase).unwrap_or_else(|| panic!("no {phrase:?} in\n{text}")).1;
    }
}

#[test]
fn it_names_the_rule_and_why_each_other_algorithm_loses() {
    let output = rondel("explain allreduce --ranks 8 --bytes 1K --noncommutative", &[SAMPLE]);
    let phrases = [
        "8 ranks on 1 node, 1024 bytes",
        "algorithm reduce_bcast:4",
        "rule rules-v1.ron:5 (up to 8191 bytes) source measured",
        "recursive_multiplying:8 runner-up: built-in defaults.ron:",
        "rabenseifner runner-up",
        "dual_root rules-v1.ron:7 (at least 4 GiB, the operator commutes) does not fit",
        "ring cannot apply: it reduces out of rank order",
    ];
    assert_says(&output.stdout, &phrases);
}

#[test]
fn it_accounts_for_every_algorithm() {
    for choice in rondel_algorithms::Choice::all_listed() {
        let algorithm = choice.algorithm();
        let args = format!("explain {} --ranks 5 --bytes 8 --nodes 2", choice.collective());
        let text = String::from_utf8(rondel(&args, &[]).stdout).unwrap().replace("algorithm  ", "");
        let mut names = text.lines().filter_map(|line| line.split([' ', ':']).next());
        assert!(names.any(|name| name == algorithm.name), "{}: {text}", algorithm.name);
    }
}

#[test]
fn it_follows_the_nodes_and_the_settings() {
    let scan = |nodes, variables: &[_]| {
        rondel(&format!("explain scan --ranks 4 --bytes 8 --nodes {nodes}"), variables).stdout
    };
    assert_says(&scan("2", &[]), &["algorithm two_level", "simulated", "no rule names it"]);
    assert_says(&scan("0,1,0,1", &[]), &["algorithm shallow", "two_level cannot apply"]);
    assert_says(&scan("2", &[("RONDEL_ALGORITHM", "scan=chain")]), &["chain", "forces it"]);
    let reproducible = scan("2", &[("RONDEL_REPRODUCIBLE", "1")]);
    assert_says(&reproducible, &["algorithm doubling", "RONDEL_REPRODUCIBLE allows only"]);
}

#[test]
fn a_call_that_cannot_be_made_is_an_error() {
    for (args, cause) in [
        ("scan --ranks 4", "needs --bytes"),
        ("scan --ranks 0 --bytes 8", "--ranks"),
        ("scan --ranks 4 --bytes lots", "a size such as"),
        ("scan --ranks 4 --bytes 8 --nodes 5", "5 nodes"),
        ("bcast --ranks 4 --bytes 8 --noncommutative", "no operator"),
        ("allreduce --ranks 4 --bytes 8 --noncommutative", "allreduce=ring is forced"),
    ] {
        let output = rondel(&format!("explain {args}"), &[("RONDEL_ALGORITHM", "allreduce=ring")]);
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert_says(&output.stderr, &[cause]);
    }
}

#[test]
fn a_job_logs_the_algorithm_and_the_rule_that_chose_it() {
    let log = ("RONDEL_LOG", "rondel::planner=debug");
    let output = rondel("bench -n 2 allreduce blocking 8K", &[SAMPLE, log]);
    assert!(output.status.success(), "{output:?}");
    assert_says(&output.stderr, &["bytes=8192 algorithm=ring rule=rules-v1.ron:6"]);
}

#[test]
fn every_command_knows_a_loaded_schedule() {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/loaded");
    std::fs::create_dir_all(folder).unwrap();
    for ranks in [3, 129] {
        let dump = format!("dump scan --ranks {ranks} --algorithm chain --format ron");
        let text = String::from_utf8(rondel(&dump, &[]).stdout).unwrap();
        std::fs::write(format!("{folder}/{ranks}.ron"), text.replace("chain", "mine")).unwrap();
    }
    let variables = [("RONDEL_ALGORITHM", "scan=mine"), ("RONDEL_SCHEDULES", folder)];
    for (args, phrase) in [
        ("list scan", "scan mine 3 ranks or 129 ranks"),
        ("dump scan --ranks 3", "scan mine: 3 ranks"),
        ("explain scan --ranks 3 --bytes 8", "proof verified"),
        ("explain scan --ranks 129 --bytes 8", "proof unproved"),
        ("simulate scan --ranks 3 --bytes 8", "mine"),
        ("verify --all --max-ranks 3", "scan mine is right"),
        ("bench -n 3 scan blocking 8", "scan"),
    ] {
        let output = rondel(args, &variables);
        assert!(output.status.success(), "{args}: {output:?}");
        assert_says(&output.stdout, &[phrase]);
    }
    let unserved = rondel("explain scan --ranks 4 --bytes 8", &variables);
    assert_says(&unserved.stderr, &["does not serve this call of 4 ranks"]);
}
