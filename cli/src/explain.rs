//! `rondel explain`: which algorithm a call gets under the settings in force, and why.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use rondel_algorithms::{Cores, Explanation, Facts, Reason};
use rondel_schedule::Collective;
use rondel_schedule::file::Size;
use rondel_schedule::words::counted;

use crate::ranks;

/// Show which algorithm a call gets, by which rule, and why the others lose
///
/// It follows RONDEL_ALGORITHM, RONDEL_TUNING, RONDEL_SCHEDULES and RONDEL_REPRODUCIBLE.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The collective, such as allreduce
    collective: Collective,
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=u32::MAX.into()))]
    ranks: usize,
    /// The size that all ranks share, such as 64K: the vector, one block, or the sum of the counts
    #[arg(long, value_name = "B")]
    bytes: Option<Size>,
    /// A number of nodes that share the ranks in order, or the node of each rank, such as 0,0,1,0
    /// [default: 1]
    #[arg(long, value_name = "NODES")]
    nodes: Option<String>,
    /// The operator does not commute
    #[arg(long)]
    noncommutative: bool,
    /// The ranks outnumber the cores of their node
    #[arg(long)]
    shared_cores: bool,
    /// The call adds f16 or bf16
    #[arg(long, conflicts_with = "noncommutative")]
    halves: bool,
    /// The operator is exact, as a sum of integers or a maximum is
    #[arg(long, conflicts_with_all = ["noncommutative", "halves"])]
    exact: bool,
    /// The root, which matters only to schedule files
    #[arg(long, value_name = "R", default_value_t = 0)]
    root: usize,
    /// The call is an MPI program's, so rules may hand it to the host
    #[arg(long)]
    preloaded: bool,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let Args { collective, ranks, bytes, noncommutative, root, preloaded, .. } = args;
    ranks::check("root", root, ranks)?;
    ensure!(root == 0 || collective.has_root(), "{collective} has no root");
    let has_size = Facts::has_bytes(collective);
    ensure!(bytes.is_some() || !has_size, "the choice for {collective} needs --bytes");
    ensure!(
        !(noncommutative || args.halves || args.exact) || collective.reduces(),
        "{collective} has no operator"
    );
    let nodes = ranks::read_nodes(args.nodes.as_deref(), ranks)?;
    let bytes = bytes.filter(|_| has_size).map_or(0, |size| size.0);
    let cores = Some(if args.shared_cores { Cores::Shared } else { Cores::Own });
    let facts = Facts {
        commutes: !noncommutative,
        cores,
        is_sum_of_halves: args.halves,
        is_exact: args.exact,
        ..Facts::new(collective, ranks, bytes)
    };
    let facts = Facts { root, may_hand_over: preloaded, ..facts.on(nodes.as_deref()) };

    let settings = rondel::Settings::from_env()?;
    let Explanation { choice, reason, others } =
        rondel::raw::selector(&settings).explain(&facts)?;
    let mut out = io::stdout().lock();
    writeln!(out, "call       {}", call(&facts, has_size))?;
    writeln!(out, "algorithm  {choice}")?;
    writeln!(out, "cost       {}", choice.algorithm().cost)?;
    if let Some(proof) = choice.proof_on(ranks) {
        writeln!(out, "proof      {proof}")?;
    }
    match reason {
        Reason::Rule(rule) => writeln!(out, "rule       {reason}\nsource     {}", rule.source)?,
        Reason::Forced => writeln!(out, "rule       none: RONDEL_ALGORITHM forces it")?,
        Reason::Reproducible => {
            writeln!(out, "rule       none that fits is allowed by RONDEL_REPRODUCIBLE")?;
        }
    }
    if !others.is_empty() {
        writeln!(out)?;
    }
    let width = others.iter().map(|(other, _)| other.to_string().len()).max().unwrap_or(0);
    for (other, loss) in others {
        let why = loss.to_string().replace('\n', &format!("\n{:width$}  ", ""));
        let is_unproved = other.serves(ranks) && other.proved_up_to().is_some_and(|it| it < ranks);
        writeln!(out, "{other:width$}  {why}{}", if is_unproved { " (unproved)" } else { "" })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn call(facts: &Facts, has_size: bool) -> String {
    let Facts { collective, ranks, bytes, commutes, nodes, is_interleaved, .. } = *facts;
    let node = if is_interleaved { "interleaved node" } else { "node" };
    let size = if has_size { counted(bytes, "byte") } else { "no shared size".to_owned() };
    let cores = if facts.cores == Some(Cores::Shared) { " whose cores they share" } else { "" };
    let operator = match (collective.reduces(), commutes) {
        (false, _) => "",
        _ if facts.is_sum_of_halves => ", a sum of f16 or bf16",
        _ if facts.is_exact => ", an exact operator",
        (true, true) => ", an operator that commutes",
        (true, false) => ", an operator that does not commute",
    };
    format!(
        "{collective}, {} on {}{cores}, {size}{operator}",
        counted(ranks, "rank"),
        counted(nodes, node)
    )
}
