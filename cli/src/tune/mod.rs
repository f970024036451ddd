//! `rondel tune`: races the algorithms, and writes rules or checks those in force.

mod watch;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use rondel::raw::{self, TuningFiles};
use rondel::{Collective, Comm, Max, Tuner, Tuning};
use rondel_schedule::file::Size;

use crate::run::{OwnRanks, relaunch};
use watch::Watch;

/// Time every algorithm over message sizes and numbers of ranks, and write rules and a plot
///
/// Ctrl-C keeps what has been measured. To use the rules, name their file in RONDEL_TUNING.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    ranks: OwnRanks,
    /// The rules file to write. The plot goes beside it, as FILE.svg
    #[arg(short, long, value_name = "FILE.ron", required_unless_present = "check")]
    output: Option<PathBuf>,
    /// Print how much longer the choices in force take than the best algorithm
    #[arg(long)]
    check: bool,
    /// Collectives, separated by commas [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    collectives: Vec<Collective>,
    /// The smallest size
    #[arg(long, value_name = "B", default_value = "8")]
    min_bytes: Size,
    /// The largest size
    #[arg(long, value_name = "B", default_value = "4M")]
    max_bytes: Size,
    /// Stop after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = humantime::parse_duration)]
    budget: Duration,
    /// Draw the progress bar even though a launcher stands between it and the terminal
    #[arg(long)]
    bar: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut tuner = Tuner::new().bytes(args.min_bytes.0..=args.max_bytes.0).budget(args.budget);
    if !args.collectives.is_empty() {
        tuner = tuner.collectives(args.collectives.iter().copied());
    }
    raw::validate(&tuner)?;
    let settings = rondel::Settings::from_env()?;
    let has_bar = args.bar || io::stderr().is_terminal();
    let open_files = || args.output.as_ref().map(TuningFiles::new).transpose();
    let too_few = "tuning needs at least 2 ranks: give -n N, or use a launcher";
    if let Some(ranks) = args.ranks.to_start() {
        ensure!(ranks > 1, too_few);
        open_files()?;
        return relaunch(ranks, (has_bar && !args.bar).then_some("--bar"));
    }
    let comm = settings.init()?;
    ensure!(comm.ranks() > 1, too_few);
    let is_first = comm.rank() == 0;
    let files = if is_first { open_files() } else { Ok(None) };
    if has_failed_anywhere(&comm, &files)? {
        return Ok(files.map(|_| ExitCode::from(2))?);
    }
    let files = files?;

    let mut watch = Watch::start(files.as_ref(), is_first, has_bar)?;
    let tuning = tuner.run(&comm, |tuning| watch.update(tuning))?;
    let signal = watch.finish();
    let concluded = if is_first { conclude(&tuning, files.as_ref(), args.check) } else { Ok(()) };
    // A launcher may kill all ranks once one has exited, so they wait for the files.
    let has_failed = has_failed_anywhere(&comm, &concluded);
    concluded?;
    Ok(match signal {
        Some(signal) => ExitCode::from(128 + signal),
        None if has_failed? => ExitCode::from(2),
        None => ExitCode::SUCCESS,
    })
}

fn has_failed_anywhere<T, E>(comm: &Comm, own: &Result<T, E>) -> rondel::Result<bool> {
    let mut failed = [u8::from(own.is_err())];
    comm.allreduce(&mut failed, Max)?;
    Ok(failed != [0])
}

fn conclude(tuning: &Tuning, files: Option<&TuningFiles>, check: bool) -> anyhow::Result<()> {
    let (measured, planned) = tuning.cases();
    ensure!(planned > 0, "nothing to tune: at these sizes and ranks, no two algorithms differ");
    ensure!(measured > 0, "stopped before anything was measured, so nothing is written");
    let mut text = if check { tuning.report() } else { String::new() };
    text += &format!("measured {measured} of {planned} cases");
    if let Some(files) = files {
        files.save(tuning)?;
        text += &format!("; wrote {} and {}", files.rules().display(), files.plot().display());
    }
    Ok(writeln!(io::stdout(), "{text}")?)
}
