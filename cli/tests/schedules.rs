//! `rondel list`, `dump` and `verify`, through the real binary.

mod command;

use std::process::Stdio;

use command::{assert_fails, output_of, rondel, save};
use rondel_algorithms::{Choice, Rules};
use rondel_schedule::Collective;

/// Saves a RON dump, with the first `old` of each edit replaced by its `new`.
#[track_caller]
fn save_dump(name: &str, dump: &str, edits: &[(&str, &str)]) {
    let mut text = output_of(&format!("dump {dump} --format ron"));
    for (old, new) in edits {
        assert!(text.contains(old), "no {old} in {text}");
        text = text.replacen(old, new, 1);
    }
    save(name, text);
}

#[test]
fn list_has_a_line_per_algorithm() {
    let list = output_of("list");
    assert_eq!(list.lines().count(), 1 + Choice::all_listed().count());
    for (line, choice) in list.lines().skip(1).zip(Choice::all_listed()) {
        let algorithm = choice.algorithm();
        let words: Vec<_> = line.split_whitespace().collect();
        assert_eq!(words[..2], [choice.collective().name(), algorithm.name]);
        assert_eq!(line.contains("commutative"), algorithm.requirements.reorders(true));
    }
}

#[test]
fn list_narrows_to_one_collective() {
    let list = output_of("list Scan");
    assert!(list.contains("doubling") && list.lines().skip(1).all(|l| l.starts_with("scan ")));
    assert_eq!(output_of("list reduce-scatter"), output_of("list reduce_scatter"));
    assert_fails("list sacn", 2, &["\"sacn\"", "scan, exscan"]);
}

#[test]
fn a_text_dump_shows_every_rank_or_the_one_asked_for() {
    let both = output_of("dump scan --ranks 2");
    assert!(both.contains("send in to 1") && both.contains("recv tmp0 from 0"), "{both}");
    let one = output_of("dump scan -n 2 --rank 1");
    assert!(!one.contains("send") && one.contains("recv tmp0 from 0"), "{one}");
}

#[test]
fn one_rank_of_a_billion_can_be_dumped() {
    let dump = output_of("dump allreduce --algorithm circulant --ranks 1000000000 --rank 7");
    assert_eq!(dump.matches("send ").count(), 60);
}

#[test]
fn a_dot_dump_is_a_graph() {
    let dump = output_of("dump barrier --algorithm dissemination:3 --ranks 4 --format dot");
    assert!(dump.starts_with("digraph") && dump.contains("dissemination:3"), "{dump}");
}

#[test]
fn every_collective_is_listed_and_dumped_with_any_root() {
    for &collective in Collective::ALL {
        assert!(output_of(&format!("list {collective}")).lines().count() > 1, "{collective}");
        let root = if collective.has_root() { "--root 2" } else { "" };
        for format in ["text", "ron", "dot", "svg", "svg --view passes --in-place"] {
            let dump = output_of(&format!("dump {collective} --ranks 3 {root} --format {format}"));
            assert!(dump.to_lowercase().contains("send"), "{dump}");
        }
    }
    assert!(output_of("dump bcast --ranks 3 --root 2 --rank 0").contains("recv out from 2"));
}

#[test]
fn a_neighbor_collective_is_dumped_on_a_ring() {
    let dump = output_of("dump neighbor_alltoall --ranks 5 --rank 0");
    assert!(dump.contains("send in[0] to 4") && dump.contains("send in[1] to 1"), "{dump}");
}

#[test]
fn a_dump_that_makes_no_sense_is_refused() {
    for (args, phrase) in [
        ("--ranks 0", "0 is not in 1.."),
        ("--ranks -1", "invalid value '-1' for '--ranks"),
        ("--ranks 99999999999", "is not in 1.."),
        ("--ranks 4 --rank 4", "rondel: there is no rank 4: the ranks are 0 to 3"),
        ("--ranks 4 --root 1", "allreduce has no root"),
        ("--ranks 4 --algorithm tree", "there are recursive_doubling, rabenseifner, ring"),
        ("--ranks 4 --format png", "text, ron, dot"),
        ("--ranks 4 --view dag", "needs --format svg or dot"),
        ("--ranks 4 --in-place", "the rounds are the same in place"),
        ("--ranks 100 --algorithm ring --format svg", "limited to 20000 steps"),
        ("--ranks 1000000000", "--rank shows one rank's part"),
        ("--ranks 1000000000 --rank 0 --algorithm ring", "limited to 250000 steps"),
    ] {
        assert_fails(&format!("dump allreduce {args}"), 2, &[phrase]);
    }
    assert_fails("dump allgather --ranks 3 --algorithm neighbor_exchange", 2, &["even number"]);
}

#[test]
fn a_closed_pipe_ends_a_dump_quietly() {
    let mut command = rondel("dump allreduce --ranks 1000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn every_algorithm_verifies_from_its_own_dump() {
    for choice in Choice::all() {
        let collective = choice.collective();
        for ranks in [1, 6, 7].into_iter().filter(|&ranks| choice.serves(ranks)) {
            let dump = format!("{collective} --algorithm {choice} --ranks {ranks}");
            save_dump("unedited.ron", &dump, &[]);
            let claim = format!("unedited.ron: {collective} {choice} is right on {ranks} rank");
            assert!(output_of("verify unedited.ron").starts_with(&claim));
        }
    }
}

#[test]
fn a_two_level_dump_keeps_its_nodes_and_verifies() {
    let heading = |args| output_of(args).lines().next().unwrap().to_owned();
    assert_eq!(
        heading("dump scan --ranks 5 --nodes 2"),
        "scan two_level: 5 ranks on nodes 0,0,0,1,1"
    );
    for (dump, claim) in [
        ("allreduce", "allreduce two_level is right on 4 ranks, if the operator commutes"),
        ("gatherv --root 2 --sizes", "the first plan of gatherv two_level is right"),
        ("scatterv --root 2", "the second plan of scatterv two_level is right"),
    ] {
        save_dump(
            "nodes.ron",
            &format!("{dump} --algorithm two_level --ranks 4 --nodes 7,7,3,7"),
            &[],
        );
        assert!(output_of("verify nodes.ron").contains(claim), "{dump}");
    }
}

#[test]
fn nodes_that_do_not_fit_a_dump_are_refused() {
    for (args, cause) in [
        ("--nodes 4", "3 ranks cannot be on 4 nodes"),
        ("--nodes 0,1", "nodes are given for 2"),
        ("--nodes a", "--nodes takes a count"),
        ("--nodes 0,1,0 --algorithm two_level", "consecutive ranks"),
        ("--nodes 2 --sizes", "only a two-level gatherv or scatterv"),
    ] {
        assert_fails(&format!("dump scan --ranks 3 {args}"), 2, &[cause]);
    }
}

#[test]
fn verify_all_reports_on_every_algorithm_and_parameter() {
    let report = output_of("verify --all --max-ranks 5");
    assert_eq!(report.matches("is right on 1 to 5 ranks").count(), Choice::all().count());
    assert_eq!(report.matches("is right on 2 to 5 ranks").count(), Choice::all_inter().count());
}

#[test]
fn a_dropped_send_is_found_at_the_recv_that_misses_it() {
    save_dump("dropped.ron", "scan --ranks 2", &[(r#"Send(peer: 1, from: "in"),"#, "")]);
    let phrases = ["dropped.ron is wrong", "rank 1, round 0, `recv tmp0 from 0`"];
    assert_fails("verify dropped.ron", 1, &phrases);
}

#[test]
fn swapped_operands_are_found_at_their_reduce() {
    let swap = (r#"left: "tmp0", right: "in""#, r#"left: "in", right: "tmp0""#);
    save_dump("swapped.ron", "scan --ranks 2", &[swap]);
    assert_fails("verify swapped.ron", 1, &["rank 1, round 0, `reduce out = in ∘ tmp0`"]);
}

#[test]
fn a_ring_is_wrong_unless_it_asks_for_a_commutative_operator() {
    let edit = ("needs_commutative: true,", "");
    save_dump("undeclared.ron", "allreduce --algorithm ring --ranks 3", &[edit]);
    assert_fails("verify undeclared.ron", 1, &["`reduce ", "should hold"]);
}

#[test]
fn a_wrong_block_is_found_at_its_step() {
    let edit = (r#"Send(peer: 1, from: "in[2]")"#, r#"Send(peer: 1, from: "in[0]")"#);
    save_dump("block.ron", "allreduce --algorithm ring --ranks 3", &[edit]);
    assert_fails("verify block.ron", 1, &["rank 0, round 0, `send in[0] to 1`"]);
}

#[test]
fn a_cycle_is_shown_with_its_steps() {
    // Each rank now sends only what it has received.
    let edits = [
        (r#"Send(peer: 1, from: "in"),"#, ""),
        (r#"Send(peer: 0, from: "in"),"#, ""),
        (r#"right: "tmp0"),"#, r#"right: "tmp0"), Send(peer: 1, from: "out"),"#),
        (r#"right: "in"),"#, r#"right: "in"), Send(peer: 0, from: "out"),"#),
    ];
    save_dump("cycle.ron", "allreduce --ranks 2", &edits);
    assert_fails("verify cycle.ron", 1, &["deadlock", "`send out to 1`", "`recv tmp0 from 0`"]);
}

#[test]
fn a_file_that_deadlocks_round_by_round_is_wrong_although_its_plans_would_run() {
    let edits = [
        (r#"Send(peer: 1, from: "in"),"#, r#"Send(peer: 1, from: "in")], ["#),
        (r#"Send(peer: 0, from: "in"),"#, r#"Send(peer: 0, from: "in")], ["#),
    ];
    save_dump("send-first.ron", "allreduce --ranks 2", &edits);
    let steps = ["rank 0, round 0, `send in to 1`", "rank 1, round 1, `recv tmp0 from 0`"];
    assert_fails("verify send-first.ron", 1, &["as written", "deadlock", steps[0], steps[1]]);
}

#[test]
fn a_file_with_only_some_ranks_is_not_judged() {
    save_dump("partial.ron", "allreduce --ranks 4 --rank 0", &[]);
    assert_fails("verify partial.ron", 2, &["partial.ron", "all 4 ranks", "lacks rank 1"]);
}

#[test]
fn the_ranks_of_a_call_may_be_spread_over_files() {
    for rank in 0..3 {
        save_dump(&format!("part{rank}.ron"), &format!("scan --ranks 3 --rank {rank}"), &[]);
    }
    let parts = "part2.ron part0.ron part1.ron";
    assert!(output_of(&format!("verify {parts}")).contains("is right on 3 ranks"));
    assert_eq!(
        output_of(&format!("dump --from {parts} --format svg")),
        output_of("dump scan --ranks 3 --format svg")
    );
    save_dump("foreign.ron", "exscan --ranks 3 --rank 2", &[]);
    assert_fails("verify part0.ron part1.ron foreign.ron", 2, &["foreign.ron", "another call"]);
    assert_fails("verify part0.ron part0.ron", 2, &["rank 0 has a schedule already"]);
    assert_fails("verify part0.ron part1.ron part1.ron", 2, &["already in part0.ron and 1 more"]);
    assert_fails("dump --from part0.ron --rank 1", 2, &["no schedule of rank 1"]);
}

#[test]
fn the_picture_in_the_docs_is_what_its_command_draws() {
    let picture = output_of("dump scan --ranks 4 --algorithm doubling --format svg");
    assert_eq!(picture, include_str!("../../docs/scan.svg"));
}

/// The first RON sample on a page of the manual.
fn sample_in(page: &str) -> &str {
    page.split_once("```ron\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_files_in_the_docs_are_read() {
    save("manual-schedule.ron", sample_in(include_str!("../../docs/command.md")));
    assert!(output_of("verify manual-schedule.ron").contains("exchange is right on 2 ranks"));

    save("manual-machine.ron", sample_in(include_str!("../../docs/simulating.md")));
    let times = output_of("simulate barrier --ranks 32 --machine manual-machine.ron");
    assert!(times.starts_with("barrier, 32 ranks on 2 nodes"), "{times}");

    let rules = Rules::parse("my.ron", sample_in(include_str!("../../docs/tuning.md"))).unwrap();
    assert_eq!(rules.of(Collective::Allreduce).len(), 2);
}

#[test]
fn a_file_too_large_to_prove_is_not_called_wrong() {
    let edit = ("ranks: 2,", "ranks: 2, cut: 1000000000,");
    save_dump("vast.ron", "allreduce --ranks 2", &[edit]);
    assert_fails("verify vast.ron", 2, &["vast.ron: too large to verify"]);
}

#[test]
fn an_unreadable_file_is_named_with_the_cause() {
    save("binary.ron", [0xff, 0xfe, 0x00]);
    save_dump("typo.ron", "scan --ranks 2", &[("ranks:", "rnaks:")]);
    assert_fails("verify absent.ron", 2, &["rondel: absent.ron: No such file"]);
    assert_fails("verify .", 2, &["directory"]);
    assert_fails("verify binary.ron", 2, &["binary.ron", "UTF-8"]);
    assert_fails("verify typo.ron", 2, &["typo.ron: line 5", "rnaks"]);
    assert_fails("verify /dev/zero", 2, &["larger than the limit"]);
}

#[test]
fn verify_takes_a_file_or_all_within_limits() {
    assert_fails("verify", 2, &["FILE.ron", "--all"]);
    assert_fails("verify some.ron --all", 2, &["cannot be used with"]);
    assert_fails("verify some.ron --max-ranks 4", 2, &["cannot be used with"]);
    assert_fails("verify --all --max-ranks 0", 2, &["0 is not in 1..=512"]);
    assert_fails("verify --all --max-ranks 1000000", 2, &["is not in 1..=512"]);
}

#[test]
fn a_file_keeps_its_fences_and_its_declaration_of_exact_operators() {
    save_dump("fenced.ron", "alltoall --ranks 4 --algorithm pairwise", &[]);
    assert_eq!(output_of("dump --from fenced.ron").matches("    fence\n").count(), 8);
    assert!(output_of("verify fenced.ron").contains("is right on 4 ranks"));

    let own_first = (r#"left: "tmp0", right: "in""#, r#"left: "in", right: "tmp0""#);
    let pair = "allreduce --ranks 2 --algorithm recursive_doubling";
    for (name, field) in [("uneven.ron", "needs_commutative"), ("exact.ron", "exact_only")] {
        save_dump(name, pair, &[own_first, ("ranks: 2,", &format!("ranks: 2, {field}: true,"))]);
    }
    assert_fails("verify uneven.ron", 1, &["different bits", "`exact_only`"]);
    assert!(output_of("verify exact.ron").contains("if the operator is exact"));
    let again = output_of("dump --from exact.ron --format ron");
    assert!(again.contains("version: 2") && again.contains("exact_only: true"), "{again}");
}
