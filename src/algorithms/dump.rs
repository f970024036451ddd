//! Looking at schedules from a program: showing, proving and simulating them.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rondel_algorithms::{Choice, contain};
use rondel_inspect::show;
use rondel_inspect::simulate::{Machine, PIECE_BUDGET, Program, predict};
use rondel_progress::Context;
use rondel_schedule::words::counted;
use rondel_schedule::{Groups, Nodes, Placement, Schedule, dump};

use crate::{Collective, Comm, Error, ErrorKind, Result};

/// The `--max-ranks` of `rondel verify --all` in `.ci/run`.
const BUILT_INS_PROVED_UP_TO: usize = 64;

/// As in `rondel simulate`.
const MOST_RANKS: usize = 1 << 18;

/// Of all ranks together, which take about 1 GiB.
const MOST_STEPS: usize = 1 << 22;

/// On more ranks, a proof of every root would take long.
const ALL_ROOTS_UP_TO: usize = 64;

/// How a schedule is written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DumpFormat {
    /// Rounds that a person can read.
    Text,
    /// A file that `rondel verify` reads.
    Ron,
    /// The compiled DAG, for Graphviz.
    Dot,
    /// A picture with a lane per rank, rounds in order and messages as arrows.
    Svg,
}

/// An algorithm on some number of ranks; see [`Comm::dump`] and
/// [`Algorithm::dump`](crate::Algorithm::dump).
#[derive(Clone, Debug)]
pub struct Dump {
    choice: Choice,
    ranks: usize,
    nodes: Option<Arc<Nodes>>,
    groups: Option<Arc<Groups>>,
}

impl Comm {
    /// What this communicator would run for `collective` on `bytes` with a built-in operator. It
    /// sends nothing.
    pub fn dump(&self, collective: Collective, bytes: usize) -> Result<Dump> {
        Dump::new(self.context(), collective, bytes)
    }
}

impl Dump {
    pub(crate) fn new(context: &Context, collective: Collective, bytes: usize) -> Result<Self> {
        let choice = context.selector().choose_to_show(&context.usual_facts(collective, bytes));
        let choice = choice.map_err(Error::of_algorithm)?;
        let groups = context.groups().filter(|_| choice.algorithm().follows_groups).cloned();
        Ok(Self { choice, ranks: context.group().ranks(), nodes: context.nodes().cloned(), groups })
    }

    pub(crate) fn on_one_node(choice: Choice, ranks: usize) -> Result<Self> {
        let dump = Self { choice, ranks, nodes: None, groups: None };
        dump.attempt(|| match ranks {
            _ if choice.is_opaque() => Err("is opaque, so it has no schedule".to_owned()),
            _ if !(1..=MOST_RANKS).contains(&ranks) => {
                Err(format!("can be dumped on 1 to {MOST_RANKS} ranks, not {ranks}"))
            }
            _ if choice.serves_root(ranks, 0) => Ok(()),
            _ => Err(format!(
                "does not serve {}; it requires: {}",
                counted(ranks, "rank"),
                choice.needs()
            )),
        })?;
        Ok(dump)
    }

    /// Runs `work`, which may call its author's functions. An error ends a sentence about the algorithm.
    fn attempt<R>(&self, work: impl FnOnce() -> Result<R, String>) -> Result<R> {
        contain(self.ranks, work).and_then(|result| result).map_err(|cause| {
            Error::of_algorithm(format_args!(
                "{} {:?} {cause}",
                self.choice.collective(),
                self.algorithm()
            ))
        })
    }

    /// The end of a sentence that says why it cannot be `done`.
    fn cannot_be(&self, done: &str, cause: impl Display) -> String {
        format!("cannot be {done} on {}: {cause}", counted(self.ranks, "rank"))
    }

    /// Every rank's, to be `done` with.
    fn schedules(&self, done: &str) -> Result<Vec<Schedule>, String> {
        let stage = *self.choice.stages(self.nodes.as_deref()).last().expect("a call has a plan");
        let (places, mut steps) = ((self.nodes.as_ref(), self.groups.as_ref()), 0);
        let part = |rank| {
            let schedule = self.choice.sample_on(places, stage, self.ranks, rank, 0);
            steps += schedule.step_count();
            let too_many = || self.cannot_be(done, format_args!("it has over {MOST_STEPS} steps"));
            (steps <= MOST_STEPS).then_some(schedule).ok_or_else(too_many)
        };
        (0..self.ranks).map(part).collect()
    }

    /// The algorithm, as `RONDEL_ALGORITHM` names it.
    pub fn algorithm(&self) -> String {
        self.choice.to_string()
    }

    /// Whether the verifier has proved the algorithm on this many ranks: as it was registered or,
    /// for a built-in one on up to 64, in rondel's own checks.
    pub fn is_proved(&self) -> bool {
        self.ranks <= self.choice.proved_up_to().unwrap_or(BUILT_INS_PROVED_UP_TO)
    }

    /// The schedules of all ranks: with rank 0 as the root, and on a periodic ring for a neighbor
    /// collective. Of a gatherv or scatterv that first passes sizes, they are those for the data.
    pub fn render(&self, format: DumpFormat) -> Result<String> {
        let (name, schedules) = (self.algorithm(), self.attempt(|| self.schedules("shown"))?);
        let operands = self.choice.algorithm().requirements.operands(Some(&schedules[0].shape));
        match format {
            DumpFormat::Text => Ok(show::text(&name, &schedules)),
            DumpFormat::Ron => {
                dump::ron_for(&name, operands, &schedules).map_err(Error::of_algorithm)
            }
            DumpFormat::Svg => {
                show::svg(&name, &schedules, show::View::Rounds).map_err(Error::of_algorithm)
            }
            DumpFormat::Dot => {
                let plans =
                    show::plans(&schedules, Placement::Apart).map_err(Error::of_algorithm)?;
                Ok(show::dot(&name, &plans))
            }
        }
    }

    /// Proves the algorithm on this many ranks, as registering does: in place or not, and on samples of
    /// node layouts or topologies. It tries every root on up to 64 ranks, and three on more.
    ///
    /// The error says what is wrong, or that the schedules are too large to prove.
    pub fn prove(&self) -> Result<()> {
        let ranks = self.ranks;
        let is_tried =
            |root: &usize| ranks <= ALL_ROOTS_UP_TO || [0, ranks / 2, ranks - 1].contains(root);
        self.attempt(|| {
            self.schedules("proved")?;
            self.choice
                .prove_for_roots(ranks, (0..ranks).filter(is_tried))
                .map_err(|it| it.verdict(ranks))
        })
    }

    /// The time that `rondel simulate` predicts for a call on its default machine, which has a node for
    /// each rank. `bytes` is the vector or one block; in allgatherv and reduce_scatter, all blocks.
    pub fn simulate(&self, bytes: usize) -> Result<Duration> {
        self.predict(&Machine::default(), bytes)
    }

    /// The same on the machine that a machine file describes.
    pub fn simulate_on(&self, machine_file: impl AsRef<Path>, bytes: usize) -> Result<Duration> {
        let machine = Machine::load(machine_file.as_ref());
        self.predict(&machine.map_err(|cause| Error::new(ErrorKind::Setting, cause))?, bytes)
    }

    fn predict(&self, machine: &Machine, bytes: usize) -> Result<Duration> {
        let Self { choice, ranks, .. } = *self;
        let fail = |cause: &dyn Display| self.cannot_be("simulated", cause);
        self.attempt(|| {
            let nodes = machine.place(ranks).map_err(|it| fail(&it))?;
            let groups = machine.group(nodes.as_deref(), ranks);
            let load = |&stage| {
                let part = |rank| {
                    choice.sample_on((nodes.as_ref(), groups.as_ref()), stage, ranks, rank, 0)
                };
                Program::compile(part, ranks, bytes)
            };
            let stages = choice.stages(nodes.as_deref()).iter().map(load);
            let stages = stages.collect::<Result<Vec<_>, _>>().map_err(|it| fail(&it))?;
            let prediction = predict(machine, &stages, PIECE_BUDGET).map_err(|it| fail(&it))?;
            Duration::try_from_secs_f64(prediction.seconds).map_err(|it| fail(&it))
        })
    }
}
