//! `rondel verify`: proves a schedule file, or every registered algorithm.
//!
//! Exit status 1 means that a schedule is wrong. A file that cannot be judged, because it is
//! unreadable, incomplete or too large, is an error like any other.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::builder::RangedU64ValueParser;
use rayon::prelude::*;
use rondel_algorithms::{Choice, ProofError, prove};
use rondel_schedule::dump::ScheduleFile;
use rondel_schedule::outline::OutlineFile;
use rondel_schedule::words::counted;
use rondel_schedule::{Operands, Shape, Stage};

use crate::schedule_files::{self, Contents};

/// Proving every root for every number of ranks up to N takes time in N³ or more: hours at this
/// limit.
const MAX_RANKS: u64 = 512;

/// Prove a schedule right for every count, in place or not, or show why it is wrong (exit status 1)
#[derive(clap::Args)]
#[command(override_usage = "rondel verify FILE.ron...\n       rondel verify --all [--max-ranks N]")]
pub struct Args {
    /// Every rank's schedule or composition, as a RON dump has it: in one file, or several
    #[arg(value_name = "FILE.ron", required_unless_present = "all")]
    #[arg(conflicts_with_all = ["all", "max_ranks"])]
    files: Vec<PathBuf>,
    /// Prove every algorithm of `rondel list` instead, and those of inter-communicators
    #[arg(long)]
    all: bool,
    /// With --all: for every number of ranks from 1 to N
    #[arg(long, value_name = "N", default_value_t = 64, allow_negative_numbers = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RANKS))]
    max_ranks: usize,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    if args.all { verify_all(args.max_ranks) } else { verify_files(&args.files) }
}

fn verify_files(paths: &[PathBuf]) -> anyhow::Result<ExitCode> {
    let name = schedule_files::name(paths);
    let mut file = match schedule_files::read(paths)? {
        Contents::Schedules(file) => file,
        Contents::Composition(file) => return verify_composition(&name, &file),
    };
    file.add_bystanders();
    file.check_complete().map_err(|cause| anyhow!("{name}: {cause}"))?;
    let (operands, ScheduleFile { algorithm, schedules, .. }) = (file.operands(), file);
    if let Err(error) = prove(&schedules, operands) {
        return reject(name, error);
    }
    let Shape { collective, ranks, stage, boundary, .. } = schedules[0].shape;
    let ranks = match boundary {
        0 => counted(ranks, "rank"),
        _ => format!("groups of {boundary} and {} ranks", ranks - boundary),
    };
    let condition = match operands {
        Operands::InRankOrder => "",
        Operands::AnyOrder => ", if the operator commutes",
        Operands::Exact => ", if the operator is exact",
    };
    let part = match stage {
        Stage::Only => "",
        Stage::Sizes => "the first plan of ",
        Stage::Data => "the second plan of ",
    };
    let claim = format!("{part}{collective} {algorithm} is right on {ranks}{condition}");
    writeln!(io::stdout(), "{name}: {claim}")?;
    Ok(ExitCode::SUCCESS)
}

fn verify_composition(name: &str, file: &OutlineFile) -> anyhow::Result<ExitCode> {
    if let Some(rank) = file.missing_rank() {
        bail!("{name}: the outline of rank {rank} is missing; give the files of all ranks");
    }
    if let Err(cause) = file.check() {
        eprintln!("rondel: {name} is wrong: {cause}");
        return Ok(ExitCode::FAILURE);
    }
    let (composition, ranks) = (&file.name, counted(file.ranks, "rank"));
    writeln!(
        io::stdout(),
        "{name}: composition {composition:?} has no race or deadlock on {ranks}"
    )?;
    Ok(ExitCode::SUCCESS)
}

fn verify_all(max_ranks: usize) -> anyhow::Result<ExitCode> {
    schedule_files::load_folder()?;
    for choice in Choice::all().chain(Choice::all_inter().filter(|it| it.serves(max_ranks))) {
        let (kind, least) = if choice.is_inter() { ("inter-communicator ", 2) } else { ("", 1) };
        let name = format!("{kind}{} {choice}", choice.collective());
        if let Some((ranks, error)) = smallest_failure(choice, max_ranks) {
            return reject(format_args!("{name} on {}", counted(ranks, "rank")), error);
        }
        let condition = if choice.algorithm().requirements.even_ranks {
            ", if their number is even".to_owned()
        } else if choice.digest().is_some() {
            format!(", of which it requires: {}", choice.needs())
        } else {
            String::new()
        };
        writeln!(io::stdout(), "{name} is right on {least} to {max_ranks} ranks{condition}")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Proves `choice` on all cores. Few ranks come first, so that a failure there is soon reported.
fn smallest_failure(choice: Choice, max_ranks: usize) -> Option<(usize, ProofError)> {
    let counts = (1..max_ranks + 1).into_par_iter().with_max_len(1).by_exponential_blocks();
    counts.find_map_first(|ranks| Some((ranks, choice.prove(ranks).err()?)))
}

fn reject(subject: impl Display, error: ProofError) -> anyhow::Result<ExitCode> {
    if error.is_too_large {
        bail!("{subject}: {error}");
    }
    eprintln!("rondel: {subject} is wrong: {error}");
    Ok(ExitCode::FAILURE)
}
