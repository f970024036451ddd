//! Ranks that have the variables of several launchers.

use std::process::Command;

use crate::harness::{Finished, Launcher, RONDEL, finish, piped};
use crate::ports::Ports;
use crate::{BENCH, mpi_launchers};

const POD: &str = "RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=1";

/// `words` start the benchmark. Among them, `rondel` is the command, and `forking` is a process that
/// stays the parent of what follows, as a launcher does.
fn chain(words: &str) -> Command {
    let mut command = piped("timeout", &["-k", "2s", "25s", "env"]);
    for word in words.split_whitespace() {
        match word {
            "rondel" => command.arg(RONDEL),
            "forking" => command.args(["sh", "-c", "env \"$@\"; exit", "sh"]),
            _ => command.arg(word),
        };
    }
    command.arg(RONDEL).args(BENCH);
    command
}

#[track_caller]
fn assert_jobs(words: &str, jobs: usize) {
    let finished = finish(&mut chain(words));
    let lines = finished.stdout.matches("allreduce\tblocking\t8\t").count();
    assert!(finished.status == Some(0) && lines == jobs, "{words}: {finished:?}");
}

#[track_caller]
fn assert_refused(finished: Finished, texts: &[&str]) {
    let is_named = texts.iter().all(|text| finished.stderr.contains(text));
    let has_failed = ![Some(0), Some(124)].contains(&finished.status);
    assert!(has_failed && is_named && !finished.stdout.contains("allreduce"), "{finished:?}");
}

#[test]
fn rondel_run_makes_its_own_job_whatever_it_inherits() {
    for outer in [POD, "SLURM_STEP_NUM_TASKS=4", "PMI_FD=99 PMI_RANK=1 PMI_SIZE=4", "WORLD_SIZE=4"]
    {
        assert_jobs(&format!("{outer} rondel run -n 1"), 1);
        assert_jobs(&format!("{outer} rondel run -n 2"), 1);
    }
    assert_jobs("rondel run -n 2 rondel run -n 1", 2);
}

#[test]
fn torchrun_may_make_a_job_of_one_in_each_of_sruns_tasks() {
    assert_jobs(&format!("SLURM_STEP_NUM_TASKS=4 forking {POD} TORCHELASTIC_RUN_ID=a"), 1);
}

#[test]
fn variables_for_one_rank_do_not_split_the_job_of_another_launcher() {
    for (words, texts) in [
        (format!("{POD} forking SLURM_STEP_NUM_TASKS=4"), ["WORLD_SIZE=1", "NUM_TASKS=4"]),
        (format!("SLURM_STEP_NUM_TASKS=4 forking {POD}"), ["WORLD_SIZE=1", "NUM_TASKS=4"]),
        ("rondel run -n 1 forking PMI_SIZE=2".to_owned(), ["RONDEL_RANKS=1", "PMI_SIZE=2"]),
    ] {
        assert_refused(finish(&mut chain(&words)), &texts);
    }
}

#[test]
fn a_launcher_that_rondel_run_has_started_makes_the_job() {
    let ports = Ports::reserve();
    let meeting = format!("WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT={}", ports.first);
    let start = |rank| format!("rondel run -n 1 forking {meeting} RANK={rank}");
    let [first, second] = [0, 1].map(|rank| Launcher::start(&mut chain(&start(rank))));
    crate::assert_one_job(&first.finish(), "MASTER_ADDR");
    let Finished { status, stdout, .. } = second.finish();
    assert_eq!((status, &*stdout), (Some(0), ""));
}

#[test]
fn processes_that_have_inherited_one_rank_are_told_so_at_once() {
    for rank in [0, 1] {
        let ports = Ports::reserve();
        let words = format!("{POD} RANK={rank} WORLD_SIZE=2 MASTER_PORT={}", ports.first);
        for twin in [(); 2].map(|()| Launcher::start(&mut chain(&words))) {
            let claim = format!("two processes claim to be rank {rank}");
            assert_refused(twin.finish(), &[&claim, &format!("RANK={rank}")]);
        }
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn an_mpi_launcher_makes_one_job_whatever_job_of_one_it_inherits() {
    for launcher in mpi_launchers() {
        let torchrun = format!("{POD} TORCHELASTIC_RUN_ID=a");
        for outer in [POD, &torchrun, "RANK=0 WORLD_SIZE=1", "rondel run -n 1"] {
            assert_jobs(&format!("{outer} {launcher}"), 1);
        }
        assert_refused(finish(&mut chain(&format!("{launcher} env {POD}"))), &["WORLD_SIZE=1"]);
    }
}

#[test]
#[ignore = "needs the MPIs that .ci/mpis installs"]
fn launchers_that_start_each_other_make_the_jobs_of_the_inner_one() {
    let launchers = mpi_launchers();
    for launcher in &launchers {
        assert_jobs(&format!("{launcher} rondel run -n 1"), 3);
    }
    let named = |name| launchers.iter().find(|it| it.contains(name)).unwrap();
    let (mpich, by_port, open_mpi) = (named("/mpich/"), named("-pmi-port"), named("/ompi/"));
    assert_jobs(&format!("{mpich} rondel run -n 2"), 3);
    assert_jobs(&format!("rondel run -n 2 {mpich}"), 2);
    let pairs = [(mpich, by_port), (by_port, mpich), (by_port, open_mpi), (open_mpi, mpich)];
    for (outer, inner) in pairs {
        assert_jobs(&format!("{} {inner}", outer.replace("-n 3", "-n 1")), 1);
    }
}
