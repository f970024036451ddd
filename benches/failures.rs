//! How long it takes until the last process has its error, and until it has recovered from a death.
//!
//! It runs itself as the ranks, which print the times at which they did the harm and were done.
//! Recovery is timed beside Open MPI's, in `yardstick/recovery.c`. The argument `errors`,
//! `recovery` or `agreement` chooses one table.

use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use rondel::{Comm, ErrorKind, Result, Sum};
use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/yardstick/peer");
const RECOVERY_IN_C: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/yardstick/recovery.c");

/// Seconds on a clock that all processes share.
fn now() -> f64 {
    let time: Duration = clock_gettime(ClockId::Monotonic).try_into().expect("it is positive");
    time.as_secs_f64()
}

/// The last rank is killed while all repeat an allreduce.
fn kill(comm: &Comm) -> Result<()> {
    if comm.rank() == comm.ranks() - 1 {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            println!("{}", now());
            kill_process(getpid(), Signal::KILL)
        });
    }
    loop {
        comm.allreduce(&mut [0.0], Sum)?;
    }
}

/// Each rank takes the next for the root of a bcast, so none sends.
fn mismatch(comm: &Comm) -> Result<()> {
    println!("{}", now());
    comm.bcast(&mut [0.0], (comm.rank() + 1) % comm.ranks())
}

/// The survivors finish an allreduce without the dead rank.
fn recover(comm: &Comm) -> Result<Comm> {
    comm.revoke();
    let (shrunk, mut count) = (comm.shrink()?, [1.0]);
    shrunk.allreduce(&mut count, Sum)?;
    assert_eq!(count, [(comm.ranks() - 1) as f64]);
    Ok(shrunk)
}

fn be_a_rank(task: &str) -> Result<()> {
    let comm = rondel::init()?;
    comm.barrier()?;
    let result = if task == "mismatch" { mismatch(&comm) } else { kill(&comm) };
    let error = result.expect_err("the call fails");
    let _shrunk = (task == "recover").then(|| recover(&comm)).transpose()?;
    let done = now();
    let expected = [ErrorKind::PeerLeft, ErrorKind::Revoked, ErrorKind::Disagreement];
    assert!(expected.contains(&error.kind()), "{error}");
    // A rank that left at once would hasten the others' errors.
    std::thread::sleep(Duration::from_millis(if task == "recover" { 200 } else { 600 }));
    println!("{done}");
    Ok(())
}

fn times_in(output: &Output) -> Vec<f64> {
    let lines = String::from_utf8_lossy(&output.stdout);
    lines.lines().filter_map(|line| line.parse().ok()).collect()
}

/// Milliseconds from the first of `times` to the last.
fn span(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    1e3 * (times[times.len() - 1] - times[0])
}

fn time_a_job(transport: &str, ranks: usize, task: &str) -> f64 {
    let mut command = Command::new(std::env::current_exe().expect("it has a path"));
    command.arg(task).stdout(Stdio::piped()).envs([
        ("RONDEL_JOB", format!("failures-{}-{}", std::process::id(), now())),
        ("RONDEL_RANKS", ranks.to_string()),
        ("RONDEL_TRANSPORT", transport.to_owned()),
        ("RONDEL_TIMEOUT", "10s".to_owned()),
    ]);
    let start = |rank: usize| command.env("RONDEL_RANK", rank.to_string()).spawn();
    let mut times = Vec::new();
    for rank in Vec::from_iter((0..ranks).map(start)) {
        let output = rank.and_then(|it| it.wait_with_output()).expect("a rank runs");
        assert!(output.status.code().is_none_or(|code| code == 0), "a rank failed");
        times.extend(times_in(&output));
    }
    assert_eq!(
        times.len(),
        if task == "mismatch" { 2 * ranks } else { ranks },
        "a time is missing"
    );
    span(times)
}

/// Nothing unless all survivors recover. Open MPI looks for news of a death once in each `tick`, in µs.
fn time_open_mpi(program: &str, transport: &str, ranks: usize, tick: &str) -> Option<f64> {
    let mut command = Command::new("timeout");
    command.args(["10", PEER, "run", "ulfm", &ranks.to_string(), program]);
    command.env("PEER_NET", transport).env("OMPI_MCA_mpi_event_tick_rate", tick);
    let times = times_in(&command.output().expect("`timeout` runs"));
    (times.len() == ranks).then(|| span(times))
}

fn compare_errors() {
    const JOBS: usize = 9;
    println!("{:<10}{:<11}{:>10}{:>10}", "after a", "transport", "median ms", "worst ms");
    for harm in ["kill", "mismatch"] {
        for transport in ["shm", "tcp"] {
            let mut times = [(); JOBS].map(|()| time_a_job(transport, 4, harm));
            times.sort_by(f64::total_cmp);
            println!("{harm:<10}{transport:<11}{:>10.1}{:>10.1}", times[JOBS / 2], times[JOBS - 1]);
        }
    }
}

fn compare_recoveries() {
    const JOBS: usize = 21;
    let mut compile = Command::new(PEER);
    let built = compile.args(["cc", "ulfm", RECOVERY_IN_C]).stderr(Stdio::inherit()).output();
    let built = built.ok().filter(|it| it.status.success()).expect("Open MPI can be installed");
    let program = String::from_utf8_lossy(&built.stdout);
    println!(
        "ms from a kill to the end of an allreduce on the shrunk communicator, in {JOBS} jobs"
    );
    println!("{:<34}{:>8}{:>8}{:>8}{:>8}{:>8}", "", "best", "median", "90%", "worst", "failed");
    for (transport, ranks) in [("shm", 8), ("shm", 4), ("tcp", 8), ("tcp", 4)] {
        // They take turns, so that a busy spell slows all alike.
        let jobs = [(); JOBS].map(|()| {
            let [usual, eager] =
                ["-1", "100"].map(|tick| time_open_mpi(program.trim(), transport, ranks, tick));
            [Some(time_a_job(transport, ranks, "recover")), usual, eager]
        });
        for (index, name) in ["rondel", "Open MPI", "Open MPI, 100 µs tick"].iter().enumerate() {
            let mut times = Vec::from_iter(jobs.iter().filter_map(|job| job[index]));
            times.sort_by(f64::total_cmp);
            print!("{ranks} on {transport:<6} {name:<22}");
            for percent in [0, 50, 90, 100] {
                let time = times.get(times.len().saturating_sub(1) * percent / 100);
                print!("{:>8.2}", time.unwrap_or(&f64::NAN));
            }
            println!("{:>8}", JOBS - times.len());
        }
    }
}

/// The median of some batches, in µs for each call.
fn time_calls(call: impl Fn() -> Result<()>) -> f64 {
    const CALLS: u32 = 1000;
    let mut times = [(); 11].map(|()| {
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call()).expect("no rank dies");
        start.elapsed() / CALLS
    });
    times.sort();
    1e6 * times[times.len() / 2].as_secs_f64()
}

/// What the calls that recover cost while no rank dies. Ranks are threads.
fn compare_agreements() {
    println!("{:<6}{:>12}{:>12}{:>12}", "ranks", "barrier µs", "agree µs", "shrink µs");
    for ranks in [2, 8] {
        let times = rondel::spawn(ranks, |comm| {
            let barrier = time_calls(|| comm.barrier());
            let agree = time_calls(|| comm.agree(true).map(drop));
            [barrier, agree, time_calls(|| comm.shrink().map(drop))]
        });
        let [barrier, agree, shrink] = times.expect("the job runs")[0];
        println!("{ranks:<6}{barrier:>12.2}{agree:>12.2}{shrink:>12.2}");
    }
}

fn main() -> Result<()> {
    let argument = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    match argument.as_deref() {
        Some(task) if std::env::var_os("RONDEL_JOB").is_some() => be_a_rank(task)?,
        Some("errors") => compare_errors(),
        Some("recovery") => compare_recoveries(),
        Some("agreement") => compare_agreements(),
        Some(other) => panic!("there is no table {other:?}: name errors, recovery or agreement"),
        None => [compare_errors, compare_recoveries, compare_agreements].iter().for_each(|it| it()),
    }
    Ok(())
}
