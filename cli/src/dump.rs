//! `rondel dump`: builds an algorithm's schedules, or reads them from files, and shows them.
//!
//! A dump is built in memory, so its size is checked rank by rank, before anything is printed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::builder::RangedU64ValueParser;
use rondel_algorithms::{Choice, Facts};
use rondel_inspect::show;
use rondel_schedule::dump::{self, ScheduleFile};
use rondel_schedule::outline::OutlineFile;
use rondel_schedule::{Collective, Nodes, Placement, Schedule, Stage};

use crate::ranks;
use crate::schedule_files::{self, Contents};

/// Block numbers stay below 2³¹, and a vector may be cut into a block per rank.
const MAX_RANKS: u64 = 1 << 30;

/// Few enough that a RON dump can be read back.
const MAX_STEPS: usize = 250_000;

/// A picture of more is too much for a browser.
const MAX_STEPS_DRAWN: usize = 20_000;

/// Show an algorithm's schedule as text, a file to edit, a graph or a picture
///
/// A neighbor collective is shown on a periodic ring.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(override_usage = "rondel dump [OPTIONS] COLLECTIVE --ranks N\n       \
                            rondel dump [OPTIONS] --from FILE.ron...")]
pub struct Args {
    /// The collective, such as allreduce
    #[arg(required_unless_present = "from")]
    collective: Option<Collective>,
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", required_unless_present = "from")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RANKS))]
    ranks: Option<usize>,
    /// Show these files of one call or composition, instead of an algorithm
    #[arg(long, value_name = "FILE.ron", num_args = 1..)]
    #[arg(conflicts_with_all = ["collective", "ranks", "algorithm", "root", "nodes", "sizes"])]
    from: Vec<PathBuf>,
    /// A name from `rondel list`, or NAME:PARAMETER [default: the choice for short vectors]
    #[arg(long, value_name = "A")]
    algorithm: Option<String>,
    /// Only this rank's part [default: every rank's]
    #[arg(long, value_name = "R")]
    rank: Option<usize>,
    /// The root, for a collective that has one [default: 0]
    #[arg(long, value_name = "R")]
    root: Option<usize>,
    /// A number of nodes that share the ranks in order, or the node of each rank, such as 0,0,1,0
    /// [default: 1]
    #[arg(long, value_name = "NODES")]
    nodes: Option<String>,
    /// Show the plan that passes the sizes, in a two-level gatherv or scatterv
    #[arg(long)]
    sizes: bool,
    /// How to show it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
    /// What to show [default: rounds, or in dot the dag]
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
    /// With --view dag or passes: compile for a call in place
    #[arg(long)]
    in_place: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Rounds of steps, to read
    Text,
    /// A file to edit, and to give to `rondel verify`
    Ron,
    /// The compiled plans as a graph, for Graphviz
    Dot,
    /// A picture with a lane per rank, for a browser
    Svg,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum View {
    /// The steps as they were written, round by round
    Rounds,
    /// The compiled plans, with what each step waits for (svg or dot)
    Dag,
    /// What each pass of the compiler changed (text or svg)
    Passes,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let contents = match args.collective.zip(args.ranks) {
        Some((collective, ranks)) => Contents::Schedules(of_algorithm(collective, ranks, &args)?),
        None => of_files(&args)?,
    };
    let shown = match &contents {
        Contents::Schedules(file) => show(file, &args)?,
        Contents::Composition(file) => show_composition(file, &args)?,
    };
    io::stdout().write_all(shown.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn show(file: &ScheduleFile, args: &Args) -> anyhow::Result<String> {
    let ScheduleFile { algorithm, schedules, .. } = file;
    let view =
        args.view.unwrap_or(if args.format == Format::Dot { View::Dag } else { View::Rounds });
    ensure!(
        !args.in_place || view != View::Rounds,
        "the rounds are the same in place; --view dag or --view passes shows the difference"
    );
    let placement = if args.in_place { Placement::InPlace } else { Placement::Apart };
    Ok(match (args.format, view) {
        (Format::Text, View::Rounds) => show::text(algorithm, schedules),
        (Format::Text, View::Passes) => show::passes(algorithm, schedules, placement)?,
        (Format::Ron, View::Rounds) => dump::ron_for(algorithm, file.operands(), schedules)?,
        (Format::Dot, View::Dag) => show::dot(algorithm, &show::plans(schedules, placement)?),
        (Format::Svg, _) => {
            check_drawable(schedules.iter().map(Schedule::step_count).sum())?;
            let view = match view {
                View::Rounds => show::View::Rounds,
                View::Dag => show::View::Dag(placement),
                View::Passes => show::View::Passes(placement),
            };
            show::svg(algorithm, schedules, view)?
        }
        (_, View::Rounds) => bail!("--view rounds needs --format text, ron or svg"),
        (_, View::Dag) => bail!("--view dag needs --format svg or dot"),
        (_, View::Passes) => bail!("--view passes needs --format text or svg"),
    })
}

fn show_composition(file: &OutlineFile, args: &Args) -> anyhow::Result<String> {
    let is_dag = args.view.is_none_or(|view| view == View::Dag) && !args.in_place;
    ensure!(is_dag, "a composition is compiled already, and has only the view dag");
    Ok(match args.format {
        Format::Text => show::composition::text(file),
        Format::Ron => file.ron(),
        Format::Dot => show::composition::dot(file),
        Format::Svg => {
            check_drawable(file.outlines.iter().map(|it| it.ops.len()).sum())?;
            show::composition::svg(file)
        }
    })
}

fn check_drawable(steps: usize) -> anyhow::Result<()> {
    let limit = MAX_STEPS_DRAWN;
    ensure!(steps <= limit, "a picture is limited to {limit} steps, and this has {steps}");
    Ok(())
}

fn of_files(args: &Args) -> anyhow::Result<Contents> {
    let mut contents = schedule_files::read(&args.from)?;
    if let Some(rank) = args.rank {
        let is_there = match &mut contents {
            Contents::Schedules(ScheduleFile { schedules, .. }) => {
                schedules.retain(|schedule| schedule.shape.rank == rank);
                !schedules.is_empty()
            }
            Contents::Composition(OutlineFile { outlines, .. }) => {
                outlines.retain(|outline| outline.rank == rank);
                !outlines.is_empty()
            }
        };
        let name = schedule_files::name(&args.from);
        ensure!(is_there, "{name}: there is no schedule of rank {rank}");
    }
    Ok(contents)
}

fn of_algorithm(collective: Collective, ranks: usize, args: &Args) -> anyhow::Result<ScheduleFile> {
    let Args { rank, root, .. } = *args;
    ensure!(root.is_none() || collective.has_root(), "{collective} has no root");
    ranks::check("rank", rank.unwrap_or(0), ranks)?;
    ranks::check("root", root.unwrap_or(0), ranks)?;
    let nodes = ranks::read_nodes(args.nodes.as_deref(), ranks)?;
    let (settings, root) = (rondel::Settings::from_env()?, root.unwrap_or(0));
    let facts = Facts { root, ..Facts::new(collective, ranks, 0).on(nodes.as_deref()) };
    let choice = match &args.algorithm {
        Some(name) => Choice::parse(collective, name)?,
        None => rondel::raw::selector(&settings).choose_to_show(&facts)?,
    };
    ensure!(!choice.is_opaque(), "{choice} is opaque, so it has no schedule");
    let requirements = choice.algorithm().requirements;
    ensure!(
        choice.serves_root(ranks, root),
        "{choice} cannot run this call; it requires: {}",
        choice.needs()
    );
    ensure!(
        choice.serves_nodes(nodes.as_deref()),
        "{choice} needs each node to hold consecutive ranks"
    );
    let stages = choice.stages(nodes.as_deref());
    let stage = stages.iter().find(|&&stage| (stage == Stage::Sizes) == args.sizes);
    let stage =
        *stage.context("only a two-level gatherv or scatterv on several nodes passes sizes")?;
    let reorders = requirements.reorders(nodes.as_deref().is_some_and(Nodes::is_interleaved));

    let too_long =
        format!("a dump is limited to {MAX_STEPS} steps, and {choice} on {ranks} ranks has more");
    ensure!(choice.algorithm().logarithmic || ranks <= MAX_STEPS, too_long);
    let mut steps = 0;
    let build_part = |rank| {
        let schedule = choice.sample_on((nodes.as_ref(), None), stage, ranks, rank, root);
        let own = schedule.step_count();
        ensure!(own <= MAX_STEPS, "{too_long}");
        steps += own;
        ensure!(steps <= MAX_STEPS, "{too_long}; --rank shows one rank's part");
        Ok(schedule)
    };
    let wanted = rank.map_or(0..ranks, |rank| rank..rank + 1);
    let schedules = wanted.map(build_part).collect::<Result<_, _>>()?;
    let (algorithm, exact_only) = (choice.to_string(), requirements.exact);
    Ok(ScheduleFile { algorithm, needs_commutative: reorders, exact_only, schedules })
}
