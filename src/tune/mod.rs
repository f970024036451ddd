//! Tuning: races between the algorithms of each collective, and the rules that follow from them.
//!
//! Every rank, even one that sits a race out, takes part in the allreduce that ends each round.
//! All decisions are made from what that gives, so the ranks stay in step and get equal results.

mod contest;
mod files;
mod race;
mod trial;

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use rondel_algorithms::Rules;
use rondel_inspect::tuning::{self, Contest};
use rondel_schedule::file::Size;

pub use self::files::TuningFiles;
pub use self::trial::{Rival, RivalError, Trial};
use crate::{Collective, Comm, Error, ErrorKind, Result};

/// The largest size that can be asked for.
const MOST_BYTES: usize = 1 << 30;

/// Times every algorithm that applies, over message sizes and parts of a communicator.
///
/// ```
/// use std::{ops::ControlFlow, time::Duration};
/// use rondel::{Collective, Tuner};
///
/// let tuner = Tuner::new()
///     .collectives([Collective::Allreduce])
///     .bytes(8..=4096)
///     .budget(Duration::from_millis(200));
/// rondel::spawn(2, |comm| {
///     let tuning = tuner.run(&comm, |_| ControlFlow::Continue(()))?;
///     let _for_a_file: String = tuning.rules();
///     comm.dup_with_tuning(&tuning)?.allreduce(&mut [1.0], rondel::Sum)
/// })?;
/// # Ok::<_, rondel::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "it measures nothing until it is run"]
pub struct Tuner {
    collectives: Vec<Collective>,
    bytes: RangeInclusive<usize>,
    budget: Duration,
}

impl Default for Tuner {
    fn default() -> Self {
        let collectives = Collective::ALL.to_vec();
        Self { collectives, bytes: 8..=4 << 20, budget: Duration::from_secs(90) }
    }
}

impl Tuner {
    /// For every collective, from 8 bytes to 4 MiB, in at most 90 s.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tunes only these.
    pub fn collectives(self, collectives: impl IntoIterator<Item = Collective>) -> Self {
        let mut collectives: Vec<_> = collectives.into_iter().collect();
        collectives.sort();
        collectives.dedup();
        Self { collectives, ..self }
    }

    /// Measures the ends of this range, and the powers of two within it. They are the sizes that
    /// rules choose by or, where the ranks share none, those of a block.
    pub fn bytes(self, bytes: RangeInclusive<usize>) -> Self {
        Self { bytes, ..self }
    }

    /// Stops after this long. Everything is covered coarsely before any of it is refined.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Runs the races. Every rank of `comm` calls it with an equal tuner, and gets the same result.
    ///
    /// `on_progress` sees the results so far after each round. If it breaks on any rank, all ranks
    /// stop and return what they have. A range of sizes that is empty or ends outside 8 bytes to 1 GiB
    /// is an error, and so is a budget of zero.
    pub fn run(
        &self,
        comm: &Comm,
        on_progress: impl FnMut(&Tuning) -> ControlFlow<()>,
    ) -> Result<Tuning> {
        self.run_against(comm, &mut [], on_progress)
    }

    /// Like [`run`](Self::run), with outside implementations in the races.
    pub fn run_against(
        &self,
        comm: &Comm,
        rivals: &mut [&mut dyn Rival],
        mut on_progress: impl FnMut(&Tuning) -> ControlFlow<()>,
    ) -> Result<Tuning> {
        race::run(self, comm, rivals, &mut on_progress)
    }

    /// Whether the sizes and the budget make sense.
    pub(crate) fn validate(&self) -> Result<()> {
        let (least, most) = (Size(*self.bytes.start()), Size(*self.bytes.end()));
        let cause = if least > most {
            format!("the smallest size, {least}, is above the largest, {most}")
        } else if !(size_of::<f64>()..=MOST_BYTES).contains(&most.0) {
            format!("the largest size is {most}, and must be from 8 bytes to {}", Size(MOST_BYTES))
        } else if self.budget.is_zero() {
            "the budget is zero".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Argument, format_args!("cannot tune: {cause}")))
    }

    fn sizes(&self) -> Vec<usize> {
        let (least, most) = (size_of::<f64>().max(*self.bytes.start()), *self.bytes.end());
        let powers = (0..usize::BITS).map(|bits| 1 << bits).filter(|&it| least < it && it < most);
        [least].into_iter().chain(powers).chain([most]).collect()
    }
}

/// What a [`Tuner`] has measured.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// By collective, then nodes, then ranks.
    contests: Vec<Contest>,
    progress: f64,
}

impl Tuning {
    /// How far the run has come, from 0 to 1: through its work or its budget, whichever is further.
    pub fn fraction_done(&self) -> f64 {
        self.progress
    }

    /// How many cases have been measured, and how many were planned. A case is a collective at one
    /// size on one communicator, where two or more candidates differ.
    pub fn cases(&self) -> (usize, usize) {
        tuning::cases(&self.contests)
    }

    /// The text of a rules file, for [`Settings::tuning`](crate::Settings::tuning).
    pub fn rules(&self) -> String {
        tuning::rules(&self.contests)
    }

    /// An SVG picture of each candidate's time against size.
    pub fn plot(&self) -> String {
        tuning::plot(&self.contests)
    }

    /// A table of how much longer the choices in force took than the best candidates.
    pub fn report(&self) -> String {
        tuning::report(&self.contests)
    }
}

impl Comm {
    /// Like [`dup`](Self::dup), but its calls and those of communicators made from it follow the
    /// rules of `tuning`, in place of any from `RONDEL_TUNING`. Every rank gives the same.
    pub fn dup_with_tuning(&self, tuning: &Tuning) -> Result<Self> {
        let id = self.channel.next_id();
        let rules = Rules::parse("the rules that were tuned", &tuning.rules());
        let mut selector = (**self.context().selector()).clone();
        selector.tuning = Arc::new(rules.map_err(Error::of_algorithm)?);
        Ok(self.with_selector(id, selector))
    }
}
