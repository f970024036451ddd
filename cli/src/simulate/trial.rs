//! Compiles every rank's plan of each algorithm and has it played, unless that would take too long.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::ensure;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use rondel_algorithms::{Choice, Facts};
use rondel_inspect::simulate::{Counts, Machine, PIECE_BUDGET, Prediction, Program, Time, predict};
use rondel_schedule::{Groups, Nodes, Placement, Schedule, Stage, compile};

/// Each may take about 1 GiB.
const MAX_THREADS: usize = 3;

/// A call on a machine.
pub struct Trial {
    pub facts: Facts,
    pub nodes: Option<Arc<Nodes>>,
    pub groups: Option<Arc<Groups>>,
    pub machine: Machine,
    pub time_limit: Time,
}

pub struct Row {
    pub prediction: Prediction,
    pub messages: usize,
    pub bytes_between_nodes: f64,
    /// Unless each rank has a node to itself.
    pub counts: Option<Counts>,
}

/// An algorithm's prediction, or why it has none.
pub type Verdict = (Choice, anyhow::Result<Row>);

impl Trial {
    /// Judges several algorithms at a time, and keeps their order.
    pub fn judge_all(&self, choices: Vec<Choice>) -> anyhow::Result<Vec<Verdict>> {
        let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
        let verdicts = choices.into_par_iter().with_max_len(1).map(|it| (it, self.judge(it)));
        Ok(ThreadPoolBuilder::new().num_threads(threads).build()?.install(|| verdicts.collect()))
    }

    fn judge(&self, choice: Choice) -> anyhow::Result<Row> {
        let Facts { ranks, bytes, commutes, is_interleaved, .. } = self.facts;
        let requirements = choice.algorithm().requirements;
        ensure!(!choice.is_opaque(), "it is opaque, so it has no schedule");
        ensure!(
            choice.serves_root(ranks, 0) && (commutes || !requirements.reorders(is_interleaved)),
            "it does not apply; it requires: {}",
            choice.needs()
        );
        let mut stages = Vec::new();
        for &stage in choice.stages(self.nodes.as_deref()) {
            self.check_effort(choice, stage)?;
            stages.push(Program::compile(|rank| self.part(choice, stage, rank), ranks, bytes)?);
        }
        Ok(Row {
            counts: (self.facts.nodes < ranks).then(|| Counts::of(&self.machine, &stages)),
            prediction: predict(&self.machine, &stages, PIECE_BUDGET)?,
            messages: stages.iter().map(Program::messages).sum(),
            bytes_between_nodes: stages.iter().map(Program::bytes_between_nodes).sum(),
        })
    }

    fn part(&self, choice: Choice, stage: Stage, rank: usize) -> Schedule {
        choice.sample_on(
            (self.nodes.as_ref(), self.groups.as_ref()),
            stage,
            self.facts.ranks,
            rank,
            0,
        )
    }

    /// Fails at once if even the lightest of a few ranks shows that all would be too much. The
    /// lightest is taken because a root, a leader or a busy core would mislead.
    fn check_effort(&self, choice: Choice, stage: Stage) -> anyhow::Result<()> {
        let ranks = self.facts.ranks;
        Program::check_size(|rank| self.part(choice, stage, rank), ranks)?;
        if choice.algorithm().logarithmic {
            return Ok(());
        }
        let mut least = f64::INFINITY;
        for rank in Program::samples(ranks) {
            let began = Instant::now();
            compile(&self.part(choice, stage, rank), Placement::Apart)?;
            least = least.min(began.elapsed().as_secs_f64() * ranks as f64);
        }
        let limit = self.time_limit;
        ensure!(
            least <= limit.seconds(),
            "its plans would take about {least:.0} s to compile, and --time-limit is {limit}"
        );
        Ok(())
    }
}
