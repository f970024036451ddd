//! `rondel run`: starts the ranks of a job on this machine, and sees the job to its end.
//!
//! The calling thread starts, signals and reaps every process, and blocks on nothing but its events.
//! Other threads do the reading and writing, so a stalled pipe never keeps a job from being ended.

mod binding;
mod children;
mod endings;
mod input;
mod lines;
mod output;
mod processes;
mod signals;
mod supervisor;

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use rondel_transport::process::naming_descriptor_limit;
use rondel_transport::shm::MOST_RANKS;
use rustix::process::Signal;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::CpuSet;

use output::Outputs;
use processes::Processes;
use supervisor::Policy;

pub enum Event {
    ChildChanged,
    /// A signal asks the job to end.
    Interrupt(Signal),
    /// A signal that is only passed on.
    Forward(Signal),
    /// Ctrl-Z.
    Suspend,
    StdoutFailed(io::Error),
    /// One thread of [`output::Forwarding`] has written all that it will.
    Forwarded,
}

/// Start the ranks of a job on this machine.
///
/// Each rank gets RONDEL_RANK, RONDEL_RANKS and RONDEL_JOB, and rank 0 gets standard input. The exit
/// status is that of the first rank to fail, or 128 plus the signal that ended the rank or the job.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many ranks to start, from 1 to 1024
    #[arg(short = 'n', long, value_name = "N", value_parser = read_ranks)]
    ranks: usize,

    /// Let every rank run on any CPU, even if there are enough to give each its own
    #[arg(long)]
    no_bind: bool,

    #[command(flatten)]
    policy: Policy,

    /// The program that each rank runs, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PROGRAM", "ARG"])]
    command: Vec<OsString>,
}

fn read_ranks(text: &str) -> Result<usize> {
    // This is how `-np 4` reads.
    ensure!(text != "p", "write -n N, where mpirun takes -np N");
    Ok(text.parse()?)
}

/// Runs the job that the command line describes.
pub fn main(args: Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let cpus = if args.no_bind { None } else { binding::cpus_by_rank(args.ranks) };
    run(args.ranks, program, arguments, cpus.as_deref(), args.policy)
}

// The flags of a subcommand that can start its own ranks. A doc comment would become its help.
#[derive(clap::Args)]
pub struct OwnRanks {
    /// Start this many ranks, instead of running under a launcher
    #[arg(short = 'n', long = "ranks", value_name = "N")]
    ranks: Option<usize>,
    /// This process is one of them
    #[arg(long, hide = true)]
    as_rank: bool,
}

impl OwnRanks {
    /// How many this process is to [start](relaunch).
    pub fn to_start(&self) -> Option<usize> {
        self.ranks.filter(|_| !self.as_rank)
    }
}

/// Runs this command line on `ranks` ranks, perhaps with one more `flag`.
///
/// This takes over the process's signals and children for good, so exit when it returns.
pub fn relaunch(ranks: usize, flag: Option<&str>) -> Result<ExitCode> {
    let program = std::env::current_exe().context("cannot find this program")?;
    let mut words: Vec<_> = std::env::args_os().skip(1).collect();
    words.splice(1..1, ["--as-rank"].into_iter().chain(flag).map(OsString::from));
    run(
        ranks,
        program.as_os_str(),
        &words,
        binding::cpus_by_rank(ranks).as_deref(),
        Policy::default(),
    )
}

fn run(
    ranks: usize,
    program: &OsStr,
    args: &[OsString],
    cpus: Option<&[CpuSet]>,
    policy: Policy,
) -> Result<ExitCode> {
    ensure!(
        (1..=MOST_RANKS).contains(&ranks),
        "cannot start {ranks} ranks: a job on one machine has from 1 to {MOST_RANKS}"
    );
    let name = random_name().context("cannot draw a name for the job")?;

    let (sender, events) = mpsc::channel();
    let explained = |cause| anyhow!(naming_descriptor_limit(&cause));
    let mut processes = Processes::new(ranks).context("cannot keep track of child processes")?;
    signals::listen(sender.clone()).map_err(explained).context("cannot listen for signals")?;
    let mut outputs = Outputs::new();
    for rank in 0..ranks {
        let mut start = || {
            let (stdout, stderr) = outputs.add_rank()?;
            let mut command = Command::new(program);
            command
                .args(args)
                .env("RONDEL_RANK", rank.to_string())
                .env("RONDEL_RANKS", ranks.to_string())
                .env("RONDEL_JOB", &name)
                .stdin(if rank == 0 { input::for_first_rank()? } else { Stdio::null() })
                .stdout(stdout)
                .stderr(stderr);
            processes.start_rank(command, cpus.map(|cpus| cpus[rank]))
        };
        start()
            .map_err(explained)
            .with_context(|| format!("cannot start `{}`", program.display()))?;
    }
    let forwarding =
        outputs.forward(&sender).map_err(explained).context("cannot forward the ranks' output")?;
    Ok(supervisor::supervise(processes, forwarding, &events, policy).into())
}

/// 32 hex digits that no other job has, and nobody can guess.
fn random_name() -> rustix::io::Result<String> {
    let mut bytes = [0; 16];
    // Requests this small are never cut short.
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
