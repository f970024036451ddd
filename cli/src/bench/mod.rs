//! `rondel bench`: times collectives on doubles, and checks every result.
//!
//! The arguments, the method and the first four columns are those of `benches/yardstick/collbench.c`.

mod case;
mod pages;
mod shapes;
mod timing;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use rondel::Collective;

use case::Case;
use pages::Pages;
use shapes::{Shape, ShapedCase};

/// Time collectives: microseconds per call on the slowest rank, as the median of seven batches
///
/// For the form `overlap`, the figure is the percentage of a call's time that is hidden when the
/// caller sleeps between start and wait. With ISOLATED=1 each call is timed alone, on buffers that
/// were just used.
#[derive(clap::Args)]
pub struct Args {
    /// Start this many ranks, instead of running under a launcher
    #[arg(short = 'n', long = "ranks", value_name = "N")]
    ranks: Option<usize>,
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
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim())?;
    ensure!(bytes <= MOST_BYTES as u64, "the limit is {MOST_BYTES} bytes");
    Ok(bytes as usize)
}

fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Op {
    Grid(Collective),
    Shape(Shape),
}

impl Op {
    fn all() -> impl Iterator<Item = Self> {
        case::OPS.iter().copied().map(Self::Grid).chain(Shape::ALL.map(Self::Shape))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Grid(collective) => collective.name(),
            Self::Shape(shape) => shape.name(),
        }
    }

    fn is_named(self, name: &str) -> bool {
        self.name().eq_ignore_ascii_case(name) || name == "all" && matches!(self, Self::Grid(_))
    }
}

/// The ops that `list` names, in the order of the grid.
fn parse_ops(list: &str) -> anyhow::Result<Vec<Op>> {
    let names: Vec<&str> = list.split(',').map(str::trim).collect();
    if let Some(unknown) = names.iter().find(|name| !Op::all().any(|op| op.is_named(name))) {
        let known: Vec<_> = Op::all().map(Op::name).collect();
        bail!("cannot time {unknown:?}; there are {} and all", known.join(", "));
    }
    Ok(Op::all().filter(|op| names.iter().any(|name| op.is_named(name))).collect())
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let ops = parse_ops(&args.ops)?;
    let settings = rondel::Settings::from_env()?;
    if let Some(ranks) = args.ranks {
        return launch(ranks, &args);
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
                let pages = Pages::new(args.shared);
                let figure = match op {
                    Op::Grid(op) => timing::measure(
                        &comm,
                        Case::new(&comm, op, form, bytes, pages)?,
                        form,
                        is_isolated,
                    )?,
                    Op::Shape(shape) => {
                        let case = ShapedCase::new(&comm, shape, form, bytes, pages)?;
                        timing::measure(&comm, case, form, is_isolated)?
                    }
                };
                let (op, form) = (op.name(), name_of(form));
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

/// Runs the same command on `ranks` ranks.
fn launch(ranks: usize, args: &Args) -> anyhow::Result<ExitCode> {
    let forms: Vec<_> = args.forms.iter().copied().map(name_of).collect();
    let sizes: Vec<_> = args.sizes.iter().map(usize::to_string).collect();
    let words =
        ["bench", &args.ops, &forms.join(","), &sizes.join(","), "--format", &name_of(args.format)];
    let program = std::env::current_exe().context("cannot find this program")?;
    let words = words.into_iter().chain(args.shared.then_some("--shared"));
    crate::run::launch(ranks, program.as_os_str(), &Vec::from_iter(words.map(Into::into)))
}
