//! Jobs that need more descriptors than `ulimit -n` allows.

use std::process::Command;

use rondel::Sum;

use crate::harness::{RONDEL, finish, piped, stdout_of};
use crate::ranks::{ThisTest, is_rank};

/// Runs what follows under `ulimit OPTIONS`.
fn under_limit(options: &str) -> Command {
    piped("sh", &["-c", &format!("ulimit {options} && exec \"$@\""), "sh"])
}

fn job_under_limit(options: &str, ranks: usize, transport: &str) -> Command {
    let mut command = under_limit(options);
    command.args([RONDEL, "run", "-n", &ranks.to_string()]).args(ThisTest::new().0);
    command.env("RONDEL_TRANSPORT", transport);
    command
}

/// Has every rank send to every other.
fn meet_everyone(comm: &rondel::Comm) -> rondel::Result<()> {
    let mut ranks = vec![comm.rank(); comm.ranks()];
    comm.alltoall(&mut ranks)?;
    assert!(ranks.into_iter().eq(0..comm.ranks()));
    Ok(())
}

const PAIRWISE: (&str, &str) = ("RONDEL_ALGORITHM", "alltoall=pairwise");

#[test]
#[ignore = "starts 256 processes"]
fn a_node_of_256_ranks_runs_under_a_soft_limit_of_1024() {
    if is_rank() {
        let comm = rondel::init().unwrap();
        return assert_eq!(comm.iallreduce([1], Sum).unwrap().wait().unwrap(), [256]);
    }
    let job = finish(&mut job_under_limit("-Sn 1024", 256, "shm"));
    assert_eq!(job.status, Some(0), "{:.2000}", job.stderr);
}

#[test]
fn processes_raise_a_soft_limit_that_is_too_low() {
    if is_rank() {
        return meet_everyone(&rondel::init().unwrap()).unwrap();
    }
    for transport in ["shm", "tcp"] {
        let job = finish(job_under_limit("-Sn 16", 12, transport).envs([PAIRWISE]));
        assert_eq!(job.status, Some(0), "{transport}: {job:?}");
    }
}

#[test]
fn threads_raise_a_soft_limit_that_is_too_low() {
    if std::env::var_os("AMONG_THREADS").is_some() {
        return drop(rondel::spawn(24, |comm| meet_everyone(&comm).unwrap()).unwrap());
    }
    for transport in ["shm", "tcp"] {
        let mut command = under_limit("-Sn 32");
        command.args(ThisTest::new().0).env("AMONG_THREADS", "1").envs([PAIRWISE]);
        let job = finish(command.env("RONDEL_TRANSPORT", transport));
        assert_eq!(job.status, Some(0), "{transport}: {job:?}");
    }
}

#[test]
fn the_launcher_keeps_its_raised_limit_to_itself_and_names_a_hard_one() {
    let args = [RONDEL, "run", "-n", "20", "sh", "-c", "ulimit -Sn"];
    assert_eq!(stdout_of(under_limit("-Sn 16").args(args)), "16\n".repeat(20));
    let job = finish(under_limit("-n 16").args(args));
    assert!(job.status == Some(2) && job.stderr.contains("`ulimit -n`"), "{job:?}");
}

#[test]
fn a_hard_limit_that_is_too_low_is_named_wherever_it_is_met() {
    if is_rank() {
        let most = std::env::var("DESCRIPTORS").unwrap().parse().ok();
        let limit = rustix::process::Rlimit { current: most, maximum: most };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let outcome = rondel::init().and_then(|comm| meet_everyone(&comm));
        return println!("said: {}", outcome.map_or_else(|it| it.to_string(), |()| "ran".into()));
    }
    for transport in ["shm", "tcp"] {
        let start = |most: usize| {
            let most = most.to_string();
            let limits = [("RONDEL_JOIN_TIMEOUT", "5s"), ("RONDEL_LINK_TIMEOUT", "2s")];
            let own = [("DESCRIPTORS", &*most), ("RONDEL_TRANSPORT", transport), PAIRWISE];
            ThisTest::new().start(4, &[&own[..], &limits].concat())
        };
        let jobs = Vec::from_iter((4..20).map(start));
        let said = Vec::from_iter(jobs.into_iter().map(|it| crate::ranks::pass(it).join("\n")));
        let (ran, failed): (Vec<_>, Vec<_>) =
            said.iter().partition(|it| **it == ["ran"; 4].join("\n"));
        assert!(!failed.is_empty() && (transport == "shm" || !ran.is_empty()), "{said:?}");
        for said in failed {
            assert!(said.contains("`ulimit -n`") && !said.contains("RONDEL_IFACE"), "{said}");
        }
    }
}
