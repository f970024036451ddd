//! `RONDEL_TRACE` in jobs of processes, some of which end badly.

#[path = "run/harness.rs"]
#[expect(dead_code, reason = "the launcher's own tests use the rest")]
mod harness;

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use harness::{Finished, RONDEL, finish, piped};
use rustix::process::{Signal, getpid, kill_process};
use serde_json::Value;

/// Runs the current test as three ranks, the last on a node of its own.
fn run(ending: &str, culprit: usize) -> (Finished, PathBuf) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("trace-{ending}-{culprit}"));
    _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    // The launcher must not end the others, however slow they are.
    let script = r#"RONDEL_NODE=$((RONDEL_RANK / 2)) "$0" --exact "$1"; true"#;
    let mut command = piped(RONDEL, &["run", "-n", "3", "sh", "-c", script]);
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    command.current_dir(&folder);
    command.envs([("RONDEL_TRACE", "trace.json"), ("RONDEL_IFACE", "lo"), ("ENDING", ending)]);
    (finish(command.env("CULPRIT", culprit.to_string())), folder)
}

fn be_a_rank(ending: &str) {
    let comm = rondel::init().unwrap();
    let culprit = env::var("CULPRIT").unwrap().parse().unwrap();
    comm.barrier().unwrap();
    if comm.rank() != culprit {
        comm.send([0_u8], culprit, 0).unwrap();
        return drop(comm.recv(&mut [0_u8], culprit, 0).unwrap_err());
    }
    for other in (0..3).filter(|&other| other != culprit) {
        comm.recv(&mut [0_u8], other, 0).unwrap();
    }
    match ending {
        "killed" => kill_process(getpid(), Signal::KILL).unwrap(),
        "panics" => panic!("as planned"),
        _ => {}
    }
}

/// The names of the calls and marks of `rank`, up to any algorithm.
fn names(file: &Path, rank: usize) -> Vec<String> {
    let events: Vec<Value> = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let shown = |it: &&Value| it["pid"] == rank + 1 && (it["cat"] == "call" || it["ph"] == "i");
    let name = |it: &Value| it["name"].as_str().unwrap().split(" (").next().unwrap().to_owned();
    events.iter().filter(shown).map(name).collect()
}

fn of_a_survivor(culprit: usize) -> [String; 3] {
    ["barrier".to_owned(), format!("send to {culprit}"), format!("recv from {culprit} FAILED")]
}

#[test]
fn a_rank_that_leaves_panics_or_is_killed_costs_the_others_nothing() {
    if let Ok(ending) = env::var("ENDING") {
        return be_a_rank(&ending);
    }
    for (ending, culprit) in [("leaves", 0), ("panics", 0), ("panics", 2), ("killed", 1)] {
        let (finished, folder) = run(ending, culprit);
        let file = folder.join("trace.json");
        for rank in (0..3).filter(|&rank| rank != culprit) {
            assert_eq!(names(&file, rank), of_a_survivor(culprit), "{finished:?}");
        }
        let first = if ending == "killed" { "missing" } else { "barrier" };
        assert_eq!(names(&file, culprit)[0], first, "{finished:?}");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    }
}

#[test]
fn with_rank_0_killed_each_rank_writes_its_own_file() {
    if let Ok(ending) = env::var("ENDING") {
        return be_a_rank(&ending);
    }
    let (finished, folder) = run("killed", 0);
    for rank in [1, 2] {
        let file = folder.join(format!("trace.rank-{rank}.json"));
        assert_eq!(names(&file, rank), of_a_survivor(0), "{finished:?}");
    }
}
