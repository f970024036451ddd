//! Audits the rules against the simulator: how much slower than the best algorithm their choice is
//! (regret), and how much further its time jumps between neighbouring calls than the best does (cliffs).
//!
//! `cargo run --release -p rondel-cli --example audit -- --help`

mod findings;
mod grid;
mod race;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use rondel_algorithms::{Choice, Rules, Selector};
use rondel_inspect::simulate::Machine;
use rondel_schedule::{Collective, file};

use findings::{Finding, Findings, STEEP, worst};
use grid::Grid;

const RANKS: &[usize] =
    &[2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 256, 257, 2000];

/// Set the rules' choices against the best algorithms, as the simulator predicts them
#[derive(Parser)]
struct Args {
    /// Only these [default: all that have several algorithms]
    collectives: Vec<Collective>,
    /// A rules file that goes before the defaults
    #[arg(long, value_name = "FILE.ron")]
    rules: Option<String>,
    /// A machine file, of which the nodes are not used [default: that of `rondel simulate`]
    #[arg(long, value_name = "FILE.ron")]
    machine: Option<String>,
    /// Stop the grid here
    #[arg(long, value_name = "N", default_value_t = 2000)]
    #[arg(value_parser = clap::value_parser!(u16).range(3..))]
    max_ranks: u16,
    /// List every regret and cliff above this factor, with times in microseconds
    #[arg(long, value_name = "FACTOR")]
    list: Option<f64>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut selector = Selector::default();
    if let Some(name) = &args.rules {
        selector.tuning = Arc::new(Rules::parse(name, &read(name)?)?);
    }
    let machine = match &args.machine {
        Some(name) => Machine::read(name, &read(name)?)?,
        None => Machine::default(),
    };
    let grid = Grid {
        ranks: RANKS.iter().copied().filter(|&ranks| ranks <= args.max_ranks.into()).collect(),
        sizes: [8].into_iter().chain((6..=24).step_by(2).map(|bits| 1 << bits)).collect(),
    };
    let collectives = if args.collectives.is_empty() { contested() } else { args.collectives };

    let mut out = io::stdout().lock();
    writeln!(
        out,
        "| Collective | Calls | Left out | Mean regret | Worst regret | Pairs | Cliffs over {STEEP} \
         | Worst cliff |\n|{}",
        " --- |".repeat(8)
    )?;
    for collective in collectives {
        let found = Findings::of(&selector, collective, &machine, &grid);
        let Findings { regrets, cliffs, left_out } = &found;
        writeln!(
            out,
            "| {collective} | {} | {left_out} | {:.2} | {:.2} | {} | {} | {:.2} |",
            regrets.len(),
            found.mean_regret(),
            worst(regrets),
            cliffs.len(),
            cliffs.iter().filter(|cliff| cliff.factor > STEEP).count(),
            worst(cliffs),
        )?;
        let Some(least) = args.list else { continue };
        for (kind, list) in [("regret", regrets), ("cliff", cliffs)] {
            for Finding { factor, place } in list.iter().filter(|it| it.factor > least) {
                writeln!(out, "{kind} {factor:.2}: {place}")?;
            }
        }
    }
    Ok(())
}

fn read(name: &str) -> anyhow::Result<String> {
    File::open(name).and_then(file::read_text).with_context(|| format!("cannot read {name}"))
}

/// The collectives that have several algorithms.
fn contested() -> Vec<Collective> {
    let has_choice = |&it: &Collective| Choice::listed(it).count() > 1;
    Collective::ALL.iter().copied().filter(has_choice).collect()
}
