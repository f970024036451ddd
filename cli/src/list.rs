//! `rondel list`: a line per registered algorithm.

use std::io::{self, Write};
use std::process::ExitCode;

use rondel_algorithms::{Algorithm, Choice, Parameter};
use rondel_schedule::Collective;

/// List the algorithms, with their requirements and their cost for p ranks, m nodes and n bytes
#[derive(clap::Args)]
pub struct Args {
    /// Only those of this collective
    collective: Option<Collective>,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::schedule_files::load_folder()?;
    let mut rows = vec![["COLLECTIVE", "ALGORITHM", "REQUIRES", "COST"].map(String::from)];
    let is_wanted = |it: &Choice| args.collective.is_none_or(|only| only == it.collective());
    rows.extend(Choice::all_listed().filter(is_wanted).map(row));
    let [a, b, c] = [0, 1, 2].map(|i| rows.iter().map(|row| row[i].len()).max().unwrap_or(0));
    let mut out = io::stdout().lock();
    for [collective, name, requirements, cost] in rows {
        writeln!(out, "{collective:a$}  {name:b$}  {requirements:c$}  {cost}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(choice: Choice) -> [String; 4] {
    let Algorithm { name, cost, parameter, .. } = choice.algorithm();
    let cost = match parameter {
        Some(Parameter { name: parameter, default, range, .. }) => {
            let (min, max) = (range.start(), range.end());
            format!("{cost}; {parameter} from {min} to {max} (default {name}:{default})")
        }
        None => cost.to_string(),
    };
    [choice.collective().to_string(), name.to_string(), choice.needs(), cost]
}
