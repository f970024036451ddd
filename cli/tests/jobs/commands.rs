//! What `rondel bench` and `rondel info` print, and what they refuse.

use crate::harness::{finish, stdout_of};
use crate::{assert_error, cases, rondel};

#[test]
fn bench_times_every_collective_in_every_form() {
    let forms = ["blocking", "nonblocking", "persistent", "overlap"];
    let mut expected = Vec::new();
    let ops = "allreduce scan exscan reduce bcast allgather alltoall reduce_scatter_block barrier";
    for op in ops.split(' ') {
        let bytes = if op == "barrier" { 0 } else { 65536 };
        expected.extend(forms.map(|form| format!("{op} {form} {bytes}")));
    }
    let words = format!("bench -n 2 all {} 64KiB --format tsv", forms.join(","));
    assert_eq!(cases(&stdout_of(&mut rondel(&words))), expected);
}

#[test]
fn bench_times_a_strided_bcast_and_a_varying_count_by_name() {
    let tsv = stdout_of(&mut rondel("bench -n 2 strided,varying nonblocking 1K --format tsv"));
    assert_eq!(cases(&tsv), ["strided nonblocking 1024", "varying nonblocking 1024"]);
}

#[test]
fn bench_prints_one_table_whatever_the_ranks_and_the_mode() {
    for (ranks, mode) in [("", "auto"), (" -n 1", "thread"), (" -n 3", "poll")] {
        let mut command = rondel(&format!("bench{ranks} allreduce nonblocking 0,1000"));
        let table = stdout_of(command.env("RONDEL_PROGRESS", mode));
        let rows: Vec<Vec<_>> =
            table.lines().map(|line| line.split_whitespace().take(3).collect()).collect();
        let row = |bytes| ["allreduce", "nonblocking", bytes];
        assert_eq!(rows, [["op", "form", "bytes"], row("0"), row("1000")]);
    }
}

#[test]
fn bad_arguments_to_bench_say_what_is_wrong() {
    for (words, text) in [
        ("-n 2 allreduce,gossip blocking 8", "\"gossip\"; there are allreduce, scan"),
        ("-n 2 allreduce eager 8", "blocking, nonblocking, persistent, overlap"),
        ("-n 2 allreduce blocking 8,lots", "'lots'"),
        ("-n 2 allreduce blocking 5GiB", "the limit is"),
        ("-n 2 allreduce blocking", "<SIZES>"),
        ("-n 2 allreduce blocking 8 --format xml", "table, tsv"),
        ("-n 0 allreduce blocking 8", "from 1 to 1024"),
        ("-n 1025 allreduce blocking 8", "from 1 to 1024"),
    ] {
        assert_error(finish(&mut rondel(&format!("bench {words}"))), text);
    }
}

#[test]
fn a_bad_variable_is_reported_once_and_before_any_rank_starts() {
    for (name, value, text) in [
        ("RONDEL_PROGRES", "poll", "there are RONDEL_PROGRESS"),
        ("RONDEL_PROGRESS", "eager", "auto, poll and thread"),
        ("RONDEL_ALGORITHM", "allreduce=rign", "ring"),
        ("RONDEL_LOG", "rondel=loud", "RONDEL_LOG"),
    ] {
        for words in ["info", "bench -n 2 allreduce blocking 8"] {
            let finished = finish(rondel(words).env(name, value));
            assert_eq!((&*finished.stdout, finished.stderr.lines().count()), ("", 1));
            assert!(finished.stderr.contains(name), "{finished:?}");
            assert_error(finished, text);
        }
    }
}

#[test]
fn info_shows_the_machine_and_the_settings_in_force() {
    let variables = [("RONDEL_PROGRESS", "Poll"), ("RONDEL_ALGORITHM", "scan = chain")];
    let info = stdout_of(rondel("info").envs(variables).env("RONDEL_TIMEOUT", ""));
    for text in ["\nsockets  ", "\nNUMA nodes  ", "\ncache groups  "] {
        assert!(info.contains(text), "{info}");
    }
    for text in ["shm", "vector level", "RONDEL_PROGRESS=poll\n", "RONDEL_ALGORITHM=scan=chain\n"] {
        assert!(info.contains(text), "no {text:?} in {info}");
    }
}
