//! `rondel simulate`: the cost model against known formulas, and machine files.

mod command;

use command::save;
use rondel_algorithms::Choice;
use rondel_inspect::simulate::{Machine, Program, ProgramError, predict};
use rondel_schedule::{Builder, Collective, Placement, Shape, compile};

const SAMPLE: &str = include_str!("machines/version-1.ron");

/// The textbooks' machine, whose costs follow in microseconds.
const TEXTBOOK: &str =
    "--latency 3us --overhead 0 --gap 0 --bandwidth 1GB/s --reduce 4GB/s --copy inf";
const ALPHA: f64 = 3.0;
const BETA: f64 = 1e-3;
const GAMMA: f64 = 0.25e-3;

#[track_caller]
fn output_of(args: &str) -> String {
    command::output_of(&format!("simulate {args}"))
}

#[track_caller]
fn assert_refused(args: &str, phrases: &[&str]) {
    command::assert_fails(&format!("simulate {args}"), 2, phrases);
}

/// Each algorithm with its microseconds.
#[track_caller]
fn ranking(args: &str) -> Vec<(String, f64)> {
    let text = output_of(&format!("{args} --format tsv"));
    let rows = text.lines().map(|line| line.split_once('\t').unwrap());
    rows.map(|(name, micros)| (name.to_owned(), micros.parse().unwrap())).collect()
}

#[track_caller]
fn assert_takes(args: &str, expected: f64) {
    let micros = ranking(args)[0].1;
    assert!((micros - expected).abs() < 1e-5, "{args}: {micros} µs, not {expected}");
}

#[test]
fn whole_messages_cost_what_the_textbook_formulas_say() {
    for (p, n) in [(2.0_f64, 64.0), (16.0, 65_536.0), (64.0, 8192.0)] {
        let (log, others) = (p.log2(), p - 1.0);
        let halving = others / p * n * (2.0 * BETA + GAMMA);
        for (collective, algorithm, formula) in [
            ("barrier", "dissemination:2", log * ALPHA),
            ("bcast", "knomial:2", log * (ALPHA + n * BETA)),
            ("bcast", "linear", ALPHA + others * n * BETA),
            ("bcast", "chain", others * (ALPHA + n * BETA)),
            ("reduce", "knomial:2", log * (ALPHA + n * (BETA + GAMMA))),
            ("allreduce", "recursive_doubling", log * (ALPHA + n * (BETA + GAMMA))),
            ("allreduce", "rabenseifner", 2.0 * log * ALPHA + halving),
            ("allreduce", "ring", 2.0 * others * ALPHA + halving),
            ("gather", "knomial:2", log * ALPHA + others * n * BETA),
            ("gather", "linear", ALPHA + others * n * BETA),
            ("scatter", "knomial:2", log * ALPHA + others * n * BETA),
            ("allgather", "ring", others * (ALPHA + n * BETA)),
            ("allgather", "recursive_doubling", log * ALPHA + others * n * BETA),
            ("allgather", "bruck", log * ALPHA + others * n * BETA),
            ("allgatherv", "ring", others * (ALPHA + n / p * BETA)),
            ("alltoall", "bruck:2", log * (ALPHA + p / 2.0 * n * BETA)),
            ("reduce_scatter_block", "ring", others * (ALPHA + n * (BETA + GAMMA))),
        ] {
            let call = format!("{collective} --ranks {p} --bytes {n} --algorithm {algorithm}");
            assert_takes(&format!("{call} {TEXTBOOK} --piece 1G"), formula);
        }
    }
}

#[test]
fn pieces_fill_a_pipeline_once() {
    let call = format!("bcast --ranks 10 --bytes 1M --algorithm chain {TEXTBOOK}");
    assert_takes(&call, 9.0 * ALPHA + (8.0 + 64.0) * 16_384.0 * BETA);
}

#[test]
fn short_messages_follow_the_larger_of_overhead_and_gap() {
    for (overhead, gap) in [(2.0_f64, 5.0), (5.0, 2.0)] {
        let machine = format!("--latency 7us --overhead {overhead}us --gap {gap}us");
        let one = 7.0 + 2.0 * overhead;
        let linear = format!("bcast --ranks 9 --bytes 0 --algorithm linear {machine}");
        assert_takes(&linear, one + 7.0 * overhead.max(gap));
        let barrier = format!("barrier --ranks 11 --algorithm dissemination:2 {machine}");
        assert_takes(&barrier, 4.0 * one);
    }
}

#[test]
fn a_piece_is_copied_at_both_ends_unless_it_is_reduced_as_it_arrives() {
    let rest = "--ranks 2 --bytes 1000 --algorithm linear --nodes 1 --within-latency 0 \
                --within-overhead 0 --within-bandwidth inf --copy 1GB/s --reduce 2GB/s";
    assert_takes(&format!("bcast {rest}"), 1.0 + 1.0);
    assert_takes(&format!("reduce {rest}"), 1.0 + 0.5);
}

#[test]
fn the_ranks_of_a_node_share_its_port() {
    let call = "allgather --ranks 8 --nodes 2 --bytes 8000 --algorithm linear";
    assert_takes(&format!("{call} {TEXTBOOK} --within-overhead 0"), ALPHA + 16.0 * 8000.0 * BETA);
}

#[test]
fn a_slow_network_favours_two_levels() {
    let call = "allreduce --ranks 64 --ranks-per-node 16 --bytes 4K --bandwidth 1Gbit/s --gap 20us";
    assert!(ranking(call)[0].0.starts_with("two_level"));
}

#[test]
fn every_algorithm_of_every_collective_is_ranked() {
    for &collective in Collective::ALL {
        for layout in ["--ranks 1", "--ranks 6 --nodes 1", "--ranks 14 --ranks-per-node 4"] {
            if layout == "--ranks 1" && collective.name().starts_with("allgather") {
                continue; // One of its algorithms needs an even number.
            }
            let ranked = ranking(&format!("{collective} {layout} --bytes 40K --variants"));
            assert!(ranked.is_sorted_by_key(|row| row.1), "{collective}: {ranked:?}");
            for algorithm in Choice::listed(collective).map(|it| it.algorithm()) {
                let is_named = |name: &str| name.split(':').next() == Some(algorithm.name);
                assert!(ranked.iter().any(|row| is_named(&row.0)), "{}", algorithm.name);
            }
        }
    }
}

#[test]
fn what_cannot_apply_or_would_take_too_long_is_skipped_with_a_reason() {
    let text = output_of("allreduce --ranks 65536 --bytes 8 --algorithm ring,reduce_bcast:2");
    assert!(text.contains("ring is skipped: its plans have more than"), "{text}");
    assert!(text.contains(" 131070 "), "{text}");
    let text = output_of("allreduce --ranks 6 --bytes 8 --noncommutative");
    assert!(text.contains("ring is skipped: it does not apply") && text.contains("default"));
    let text = output_of("bcast --ranks 64 --bytes 8 --time-limit 1ns");
    assert!(text.contains("linear is skipped: its plans would take"), "{text}");
}

#[test]
fn batches_of_pieces_extrapolate_to_the_time_of_single_pieces() {
    let machine = Machine::default();
    let nodes = machine.place(64).unwrap();
    for (collective, name, tolerance) in [
        (Collective::Bcast, "chain", 0.01),
        (Collective::Bcast, "double_binary_tree", 0.1),
        (Collective::Allreduce, "recursive_doubling", 0.1),
        (Collective::Allreduce, "rabenseifner", 0.15),
    ] {
        let choice = Choice::parse(collective, name).unwrap();
        let part = |rank| choice.sample_on((nodes.as_ref(), None), Default::default(), 64, rank, 0);
        let plans = (0..64).map(|rank| compile(&part(rank), Placement::Apart));
        let stages = [Program::load(plans, 4 << 20).unwrap()];
        let [exact, batched] = [usize::MAX, 8000].map(|it| predict(&machine, &stages, it).unwrap());
        assert!(batched.is_extrapolated && !exact.is_extrapolated);
        let error = (batched.seconds / exact.seconds - 1.0).abs();
        assert!(error < tolerance, "{name}: {batched:?} against {exact:?}");
    }
}

#[test]
fn plans_that_do_not_match_or_that_deadlock_get_no_time() {
    let load = |write: fn(&mut Builder)| {
        let part = |rank| Builder::build(Shape::new(Collective::Allreduce, 2, rank), write);
        Program::load((0..2).map(|rank| compile(&part(rank), Placement::Apart)), 8)
    };
    let unheard = load(|s| s.send(1 - s.rank(), s.input()));
    assert_eq!(unheard.err(), Some(ProgramError::Unmatched { from: 0, to: 1 }));
    let stuck = load(|s| {
        s.recv(1 - s.rank(), s.output());
        s.round();
        s.send(1 - s.rank(), s.output());
    });
    let outcome = predict(&Machine::default(), &[stuck.unwrap()], usize::MAX);
    assert_eq!(outcome, Err(ProgramError::Deadlock(0)));
}

#[test]
fn the_sample_of_version_1_means_what_its_flags_do_however_it_is_typed() {
    let call = "allreduce --ranks 40 --bytes 100K";
    let expected = output_of(&format!(
        "{call} --nodes 64 --ranks-per-node 16 --latency 1.2us --overhead 300ns --gap 20ns \
         --bandwidth 25GB/s --within-latency 150ns --within-overhead 40ns --within-gap 10ns \
         --within-bandwidth 30GB/s --reduce 12GB/s --copy 24GB/s --piece 32768"
    ));
    assert_ne!(expected, output_of(call));
    for text in [
        SAMPLE.to_owned(),
        format!("\u{feff}{}", SAMPLE.replace('\n', " /* note */\r\n")),
        SAMPLE.to_uppercase(),
        SAMPLE.replace("\"32KiB\"", "32K").replace("\"1.2us\"", "1.2us"),
        SAMPLE.replace("\"32KiB\"", "32768"),
    ] {
        save("machine.ron", &text);
        assert_eq!(output_of(&format!("{call} --machine machine.ron")), expected, "{text}");
    }
    let overridden = output_of(&format!("{call} --machine machine.ron --latency 9us"));
    assert!(overridden.contains("latency 9us, overhead 300ns"), "{overridden}");
}

#[test]
fn a_mistake_in_a_machine_file_has_its_file_line_and_cause() {
    for (old, new, line, cause) in [
        ("version: 1", "version: 2", 3, "version 2"),
        ("nodes: 64", "nodes: 0", 4, "nonzero"),
        ("ranks_per_node", "cores", 5, "cores"),
        ("gap: \"10ns\"", "gaps: \"10ns\"", 6, "gaps"),
        ("1.2us", "1.2", 7, "with its unit"),
        ("200Gbit/s", "200Gb/s", 7, "bits or bytes"),
        ("32KiB", "0", 10, "at least 1 byte"),
    ] {
        save("wrong-machine.ron", SAMPLE.replace(old, new));
        let place = format!("wrong-machine.ron: line {line}:");
        assert_refused("barrier --ranks 2 --machine wrong-machine.ron", &[&place, cause]);
    }
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    assert_refused("bcast --ranks 4", &["needs --bytes"]);
    assert_refused("bcast --ranks 0 --bytes 8", &["--ranks"]);
    assert_refused("bcast --ranks 9 --bytes 8 --nodes 2 --ranks-per-node 4", &["do not fit"]);
    assert_refused("bcast --ranks 4 --bytes 8 --algorithm ring", &["no bcast algorithm"]);
    assert_refused("bcast --ranks 4 --bytes 8 --bandwidth 0GB/s", &["not a rate"]);
    assert_refused("bcast --ranks 4 --bytes 8 --machine absent.ron", &["cannot read absent.ron"]);
    let odd = "allgather --ranks 3 --bytes 8 --algorithm neighbor_exchange --format tsv";
    assert_refused(odd, &["no algorithm could be simulated"]);
}
