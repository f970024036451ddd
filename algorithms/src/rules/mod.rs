//! Rules that choose an algorithm by the facts of a call.
//!
//! The first rule that covers a call, and whose algorithm can apply to it, wins. The defaults are
//! `defaults.ron`, where each collective ends with a rule that covers every call and requires nothing.

mod limits;
mod read;

use std::fmt;
use std::sync::{Arc, LazyLock};

use rondel_schedule::Collective;

use self::limits::Limits;
use crate::{Choice, Interleaving, Requirements};

/// The rules of one file.
#[derive(Default, PartialEq, derive_more::Debug)]
// Brief, since it is part of every printed setting.
#[debug("Rules {{ file: {file:?}, .. }}")]
pub struct Rules {
    file: Arc<str>,
    /// Indexed by collective.
    lists: [Vec<Rule>; Collective::ALL.len()],
    /// Whether some rule names an opaque algorithm. Every new communicator asks.
    pub(crate) names_opaque: bool,
}

/// A choice for the calls within some limits.
#[derive(Debug, PartialEq)]
pub struct Rule {
    pub(crate) limits: Limits,
    /// What is chosen, unless the call fails its requirements.
    pub choice: Choice,
    /// What the rule rests on.
    pub source: Source,
    file: Arc<str>,
    line: usize,
}

/// What a rule rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, derive_more::Display)]
#[display(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Timings of real runs.
    Measured,
    /// Times that a model predicts.
    Simulated,
    /// Counts of the bytes copied and of the cache lines moved, with no timing.
    Counted,
    /// Reasoning from the algorithms' costs.
    Formula,
    /// The file does not say.
    #[default]
    Unstated,
}

impl Rules {
    /// The rules that are compiled in.
    pub fn defaults() -> &'static Self {
        static DEFAULTS: LazyLock<Rules> = LazyLock::new(|| {
            Rules::parse_among("built-in defaults.ron", include_str!("defaults.ron"), false)
                .expect("the default rules are valid")
        });
        &DEFAULTS
    }

    /// The name of their file.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// Those of `collective`, in the order in which they are tried.
    #[inline]
    pub fn of(&self, collective: Collective) -> &[Rule] {
        &self.lists[collective as usize]
    }

    /// All that decides their choices, and nothing of how or where they were written.
    pub fn content(&self) -> String {
        let content = |Rule { limits, choice, .. }: &Rule| {
            let conditions: Vec<_> = limits.conditions().collect();
            format!("{}={choice} [{}]", choice.collective(), conditions.join(", "))
        };
        self.lists.iter().flatten().map(content).collect::<Vec<_>>().join("; ")
    }
}

impl Rule {
    /// Its file and line.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

/// The calls that the rule fits.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Requirements { commutative, exact, even_ranks, interleaving } =
            self.choice.algorithm().requirements;
        let is_open = self.limits.commutes != Some(true);
        let needs = [
            even_ranks.then_some("an even number of ranks"),
            exact.then_some("the operator is exact"),
            (is_open && commutative).then_some("the operator commutes"),
            (is_open && interleaving == Interleaving::Reorders)
                .then_some("the operator commutes or nodes are consecutive"),
            (interleaving == Interleaving::Refused).then_some("nodes are consecutive"),
        ];
        let needs = needs.into_iter().flatten().map(String::from);
        let conditions: Vec<_> = self.limits.conditions().chain(needs).collect();
        if conditions.is_empty() { f.pad("any call") } else { f.pad(&conditions.join(", ")) }
    }
}
