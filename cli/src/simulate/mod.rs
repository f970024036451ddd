//! `rondel simulate`: predicts the time of each algorithm on a described machine, and ranks them.

mod machine;
mod table;
mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use rondel_algorithms::{Choice, Facts, Selector};
use rondel_inspect::simulate::Time;
use rondel_schedule::Collective;
use rondel_schedule::file::Size;

use machine::MachineArgs;
use trial::{Trial, Verdict};

/// One rank's part of a linear algorithm must be built to learn that all of them are too large.
const MAX_RANKS: u64 = 1 << 18;

/// Predict the time of each algorithm on a described machine, fastest first
///
/// The compiled plans of all ranks are played under a LogGP model. Times are typed as 1.5us, and
/// rates as 12.5GB/s, 100Gbit/s or inf. Flags override the machine file, which overrides round
/// figures for a cluster. The output begins with the machine that results.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The collective, such as allreduce
    collective: Collective,
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RANKS))]
    ranks: usize,
    /// The size, such as 64K: the vector, or one rank's block; in allgatherv and reduce_scatter, all
    /// blocks together
    #[arg(long, value_name = "B")]
    bytes: Option<Size>,
    /// Only these, as NAME or NAME:PARAMETER, separated by commas [default: all that apply]
    #[arg(long, value_name = "A", value_delimiter = ',')]
    algorithm: Vec<String>,
    /// Try several values of each parameter, not only its default
    #[arg(long, conflicts_with = "algorithm")]
    variants: bool,
    /// The operator does not commute
    #[arg(long)]
    noncommutative: bool,
    /// Skip an algorithm that is not logarithmic if its plans would take longer to compile
    #[arg(long, value_name = "TIME", default_value = "15s")]
    time_limit: Time,
    /// How to show the times
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    #[command(flatten)]
    machine: MachineArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// With the machine, the messages, the bytes between nodes, and the counts within nodes
    Table,
    /// Only each algorithm and its microseconds
    Tsv,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::schedule_files::load_folder()?;
    let Args { collective, ranks, time_limit, .. } = args;
    let bytes = match collective {
        Collective::Barrier => 0,
        _ => args.bytes.with_context(|| format!("{collective} needs --bytes"))?.0,
    };
    ensure!(collective.reduces() || !args.noncommutative, "{collective} has no operator");
    let machine = args.machine.describe()?;
    let nodes = machine.place(ranks)?;
    let mut facts = Facts::new(collective, ranks, bytes).on(nodes.as_deref());
    facts.commutes = !args.noncommutative;
    let default = Selector::default().choose(&facts)?;
    let trial =
        Trial { facts, groups: machine.group(nodes.as_deref(), ranks), nodes, machine, time_limit };
    let mut verdicts = trial.judge_all(candidates(&args, default)?)?;
    let seconds =
        |(_, row): &Verdict| row.as_ref().map_or(f64::INFINITY, |row| row.prediction.seconds);
    verdicts.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));

    let mut out = io::stdout().lock();
    if args.format == Format::Table {
        table::write_heading(&mut out, &trial)?;
        table::write_rows(&mut out, &verdicts, default)?;
        table::write_counts(&mut out, &verdicts)?;
    }
    for (choice, row) in &verdicts {
        match (row, args.format) {
            (Ok(_), Format::Table) => {}
            (Ok(row), Format::Tsv) => {
                writeln!(out, "{choice}\t{:.6}", row.prediction.seconds * 1e6)?;
            }
            (Err(why), Format::Table) => writeln!(out, "{choice} is skipped: {why}")?,
            (Err(why), Format::Tsv) => eprintln!("rondel: {choice} is skipped: {why}"),
        }
    }
    ensure!(verdicts.iter().any(|(_, row)| row.is_ok()), "no algorithm could be simulated");
    Ok(ExitCode::SUCCESS)
}

/// Those that were named, or else each algorithm and the rules' `default`.
fn candidates(args: &Args, default: Choice) -> anyhow::Result<Vec<Choice>> {
    let parse = |name: &str| Choice::parse(args.collective, name);
    let mut listed = args.algorithm.iter().map(|it| parse(it)).collect::<Result<Vec<_>, _>>()?;
    if listed.is_empty() {
        listed.extend(Choice::listed(args.collective).filter(|it| !it.is_opaque()));
        let is_wanted = |it: &Choice| args.variants && it.collective() == args.collective;
        listed.extend(Choice::all().filter(is_wanted).chain([default]));
    }
    let first_mentions = (0..listed.len()).filter(|&at| !listed[..at].contains(&listed[at]));
    Ok(first_mentions.map(|at| listed[at]).collect())
}
