//! Looking at schedules from a program.

use std::sync::Arc;

use rondel_algorithms::Choice;
use rondel_inspect::show;
use rondel_progress::Context;
use rondel_schedule::{Groups, Nodes, Placement, dump};

use crate::{Collective, Comm, Error, Result};

/// The `--max-ranks` of `rondel verify --all` in `.ci/run`.
const BUILT_INS_PROVED_UP_TO: usize = 64;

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

/// The algorithm that a call would use, and its schedule; see [`Comm::dump`].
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
        let choice = context.selector().choose(&context.usual_facts(collective, bytes));
        let choice = choice.map_err(Error::of_algorithm)?;
        let groups = context.groups().filter(|_| choice.algorithm().follows_groups).cloned();
        Ok(Self { choice, ranks: context.group().ranks(), nodes: context.nodes().cloned(), groups })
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
        let (name, algorithm) = (self.algorithm(), self.choice.algorithm());
        let nodes = self.nodes.as_deref();
        let stage = *self.choice.stages(nodes).last().expect("a call has a plan");
        let places = (self.nodes.as_ref(), self.groups.as_ref());
        let schedules: Vec<_> = (0..self.ranks)
            .map(|rank| self.choice.sample_on(places, stage, self.ranks, rank, 0))
            .collect();
        let reorders = algorithm.requirements.reorders(schedules[0].shape.is_interleaved());
        match format {
            DumpFormat::Text => Ok(show::text(&name, &schedules)),
            DumpFormat::Ron => dump::ron(&name, reorders, &schedules).map_err(Error::of_algorithm),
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
}
