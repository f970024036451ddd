//! `rondel bench`: times collectives on doubles, and checks every result.
//!
//! The arguments, the method and the first four columns are those of `benches/yardstick/collbench.c`.

mod case;
mod pages;
mod timing;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::ValueEnum;
use rondel::Collective;
use rondel_schedule::file::Size;

use crate::run::{OwnRanks, relaunch};
use case::{Case, OPS, Op};

/// Time collectives: microseconds per call on the slowest rank, as the median of seven batches
///
/// For the form `overlap`, the figure is the percentage of a call's time that is hidden when the
/// caller sleeps between start and wait. With ISOLATED=1 each call is timed alone, on buffers that
/// were just used.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    ranks: OwnRanks,
    /// Collectives, separated by commas, or `all`
    ///
    /// `all` leaves out two more: `strided`, a bcast of 4 MiB in runs of the given size with equal
    /// gaps, and `varying`, an allreduce whose count differs on every call, up to the given size.
    ops: String,
    /// Forms, separated by commas
    #[arg(value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set, required = true, ignore_case = true)]
    forms: Vec<Form>,
    /// Bytes in one rank's block, separated by commas
    #[arg(value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set, required = true, value_parser = parse_bytes)]
    sizes: Vec<usize>,
    /// Use buffers from `Comm::alloc`
    #[arg(long)]
    shared: bool,
    /// `tsv` has no heading
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Blocking,
    /// Start, then wait
    Nonblocking,
    Persistent,
    /// Start, sleep, then wait
    Overlap,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Tsv,
}

/// The most that one buffer of one rank may take.
const MOST_BYTES: usize = 4 << 30;

fn parse_bytes(text: &str) -> anyhow::Result<usize> {
    let Size(bytes) = text.parse()?;
    ensure!(bytes <= MOST_BYTES, "the limit is {MOST_BYTES} bytes");
    Ok(bytes)
}

/// The ops that `list` names, in the order of the grid.
fn parse_ops(list: &str) -> anyhow::Result<Vec<Op>> {
    let names: Vec<&str> = list.split(',').map(str::trim).collect();
    let is_named = |op: Op, name: &str| {
        op.name().eq_ignore_ascii_case(name) || name == "all" && matches!(op, Op::Grid(_))
    };
    if let Some(unknown) = names.iter().find(|name| !OPS.iter().any(|&op| is_named(op, name))) {
        bail!("cannot time {unknown:?}; there are {} and all", OPS.map(Op::name).join(", "));
    }
    Ok(OPS.into_iter().filter(|&op| names.iter().any(|name| is_named(op, name))).collect())
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let ops = parse_ops(&args.ops)?;
    let settings = rondel::Settings::from_env()?;
    if let Some(ranks) = args.ranks.to_start() {
        return relaunch(ranks, None);
    }
    let comm = settings.init()?;
    let is_isolated = std::env::var_os("ISOLATED").is_some();
    let mut out = io::stdout().lock();
    if comm.rank() == 0 && args.format == Format::Table {
        writeln!(out, "{:<21}{:<12}{:>10}{:>24}", "op", "form", "bytes", "µs (overlap: % hidden)")?;
    }
    for op in ops {
        for &form in Form::value_variants().iter().filter(|form| args.forms.contains(form)) {
            for &bytes in if op == Op::Grid(Collective::Barrier) { &[0][..] } else { &args.sizes } {
                let case = Case::new(&comm, op, form, bytes, args.shared)?;
                let figure = timing::measure(&comm, case, form, is_isolated)?;
                let form = form.to_possible_value().expect("no form is hidden");
                let (op, form) = (op.name(), form.get_name());
                match args.format {
                    _ if comm.rank() != 0 => {}
                    Format::Table => writeln!(out, "{op:<21}{form:<12}{bytes:>10}{figure:>24.3}")?,
                    Format::Tsv => writeln!(out, "{op}\t{form}\t{bytes}\t{figure:.3}")?,
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
