//! Dumping, proving and simulating with no job.

use std::fs;
use std::time::Duration;

use rondel::Collective::{Allreduce, Alltoall, Bcast};
use rondel::{Algorithm, Builder, DumpFormat, ErrorKind};

use crate::harness::*;
use crate::{everyone, scratch_folder};

fn windowed(s: &mut Builder, window: usize) {
    s.cut(2);
    for distance in 0..s.ranks() {
        let (to, from) = (s.rank_ahead(distance), s.rank_behind(distance));
        s.sliding_fence(window);
        for chunk in 0..2 {
            s.send(to, s.input().block(to).chunk(chunk));
            s.recv(from, s.output().block(from).chunk(chunk));
        }
    }
}

fn with_window(window: usize) -> Algorithm {
    Algorithm::with_parameter(Alltoall, "windowed", 1..=64, windowed).default_parameter(window)
}

#[test]
fn every_format_shows_fences_and_chunks() {
    let dump = with_window(2).dump(3).unwrap();
    for (format, words) in [
        (DumpFormat::Text, &["windowed:2: 3 ranks, 2 chunks to a block", "sliding fence of 2"][..]),
        (DumpFormat::Svg, &["sliding fence of 2", "send in[1].chunk[0] to 1"]),
        (DumpFormat::Dot, &["send in[1].chunk[0] to 1", "r0s0 -> r0s8;", "r0s8 -> r0s9;"]),
    ] {
        let text = dump.render(format).unwrap();
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn a_wrong_algorithm_can_be_dumped_and_is_found_out_on_its_number_of_ranks() {
    let write = |s: &mut Builder| if s.ranks() == 21 { s.round() } else { everyone(s) };
    let algorithm = Algorithm::new(Allreduce, "unlucky", write).only_on(|ranks| ranks != 5);
    algorithm.prove(20).unwrap();
    assert_fails(algorithm.prove(21), ErrorKind::Algorithm, "\"unlucky\" is wrong on 21 ranks");
    assert!(algorithm.dump(21).unwrap().render(DumpFormat::Text).unwrap().contains("no steps"));
    for (ranks, cause) in [(5, "does not serve 5 ranks"), (0, "not 0"), (usize::MAX, "1 to 262144")]
    {
        assert_fails(algorithm.dump(ranks), ErrorKind::Algorithm, cause);
    }
    assert_fails(algorithm.simulate(10_000, 8), ErrorKind::Algorithm, "more than 12000000 steps");
    assert!(!Algorithm::names(Allreduce).contains(&"unlucky"));
    Algorithm::dump_named(Bcast, "knomial:4", 200).unwrap().prove().unwrap();
}

#[test]
fn a_prediction_follows_the_window_and_the_machine() {
    let times = [1, 2, 64].map(|window| with_window(window).simulate(16, 8).unwrap());
    assert!(times[0] > times[1] && times[1] > times[2], "{times:?}");

    // 15 hops in turn, each with two chunks of 500 bytes through one port.
    let machine = scratch_folder("machine").join("slow.ron");
    let link = r#"between: (latency: "1ms", bandwidth: "1MB/s")"#;
    fs::write(&machine, format!(r#"(version: 1, {link}, copy: "inf")"#)).unwrap();
    let dump = with_window(1).dump(16).unwrap();
    let time = dump.simulate_on(&machine, 1000).unwrap();
    assert!(time.abs_diff(Duration::from_millis(30)) < Duration::from_micros(10), "{time:?}");
    assert_fails(
        dump.simulate_on(machine.with_extension("lost"), 8),
        ErrorKind::Setting,
        "slow.lost",
    );
}
