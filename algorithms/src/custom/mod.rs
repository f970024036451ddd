//! Algorithms that users add while a program runs: written in Rust, read from files, or opaque.
//!
//! They belong to the process and are never removed, so a [`Choice`](crate::Choice) can refer to one for ever.
//! Ranks may register them in any order, since an id comes from what the algorithm does.

mod files;
mod panics;

use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use rondel_schedule::{Builder, Collective, Operands, Schedule, Shape};

pub(crate) use self::files::Files;
pub use self::panics::contain;
use crate::algorithm::Writer;
use crate::{Algorithm, Requirements};

pub(crate) static REGISTERED: RwLock<Vec<&'static Custom>> = RwLock::new(Vec::new());

/// The MPI under the preloaded library. Every program knows the name, so that all can read the
/// rules that the library writes.
pub const HOST: &str = "host";

static HOSTS: LazyLock<Vec<Custom>> =
    LazyLock::new(|| Collective::ALL.iter().map(|&it| Custom::opaque(it, HOST)).collect());

pub(crate) const MAX_NAME_CHARS: usize = 64;

#[derive(derive_more::Debug)]
#[debug("{}", algorithm.name)]
pub(crate) struct Custom {
    pub collective: Collective,
    pub algorithm: Algorithm,
    pub body: Body,
    /// The most ranks that the verifier has seen it on.
    pub proved_up_to: usize,
    /// Of its name and its schedules.
    pub digest: u64,
}

pub(crate) enum Body {
    Written(Written),
    Files(Files),
    Opaque,
}

/// Writes one rank's part, given the value of its parameter or else 0.
type Write = dyn Fn(&mut Builder, usize) + Send + Sync;

/// An algorithm as a function.
#[derive(Clone)]
pub struct Written {
    /// Writes one rank's part.
    pub write: Arc<Write>,
    /// Whether it can run on this many ranks.
    pub serves: Arc<dyn Fn(usize) -> bool + Send + Sync>,
    /// The values of its parameter, if it has one.
    pub values: Option<RangeInclusive<usize>>,
    /// The one that its bare name stands for, unless that is the least.
    pub default_value: Option<usize>,
    /// What it needs of an operator.
    pub operands: Operands,
    /// The most ranks to prove it on.
    pub proved_up_to: usize,
}

impl Written {
    /// One that has no parameter and serves any call.
    pub fn new(
        write: impl Fn(&mut Builder, usize) + Send + Sync + 'static,
        proved_up_to: usize,
    ) -> Self {
        let (write, serves, operands) =
            (Arc::new(write), Arc::new(|_| true), Operands::InRankOrder);
        Self { write, serves, values: None, default_value: None, operands, proved_up_to }
    }

    pub(crate) fn schedule(&self, shape: Shape, value: u16) -> Schedule {
        panics::build(shape, |s| (self.write)(s, value.into()))
    }
}

/// Why an algorithm is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{collective} {name:?} {cause}")]
pub struct RegisterError {
    collective: Collective,
    name: String,
    cause: String,
}

impl RegisterError {
    pub(crate) fn new(collective: Collective, name: &str, cause: impl ToString) -> Self {
        let name = name.chars().take(MAX_NAME_CHARS).collect();
        Self { collective, name, cause: cause.to_string() }
    }
}

impl Custom {
    pub(crate) fn opaque(collective: Collective, name: &'static str) -> Self {
        let (algorithm, digest) =
            (entry(collective, name, Operands::InRankOrder, "opaque"), digest(name, []));
        Self { collective, algorithm, body: Body::Opaque, proved_up_to: 0, digest }
    }

    pub(crate) fn all_of(collective: Collective) -> Vec<&'static Self> {
        let all = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
        all.iter().copied().filter(|it| it.collective == collective).collect()
    }

    pub(crate) fn named(collective: Collective, name: &str) -> Option<&'static Self> {
        let known = Self::all_of(collective).into_iter().chain([&HOSTS[collective as usize]]);
        known.into_iter().find(|it| is_same_name(it.algorithm.name, name))
    }

    pub(crate) fn serves(&self, ranks: usize, root: Option<usize>) -> bool {
        match &self.body {
            Body::Written(written) => (written.serves)(ranks),
            Body::Files(files) => files.serving(ranks, root).is_some(),
            Body::Opaque => true,
        }
    }

    pub(crate) fn schedule(&self, shape: Shape, value: u16) -> Schedule {
        match &self.body {
            Body::Written(written) => written.schedule(shape, value),
            Body::Files(files) => files.schedule(shape),
            Body::Opaque => panic!("{} has no schedule", self.algorithm.name),
        }
    }
}

pub(crate) fn entry(
    collective: Collective,
    name: &'static str,
    operands: Operands,
    cost: &'static str,
) -> Algorithm {
    let exact = operands == Operands::Exact && collective.reduces();
    let commutative = operands == Operands::AnyOrder;
    let requirements = Requirements { commutative, exact, ..Requirements::NONE };
    Algorithm::written_by(name, Writer::Custom).costing(cost).needing(requirements)
}

/// A typed name as the registry spells it, apart from letter case.
pub(crate) fn tidy(name: &str) -> String {
    name.trim().replace(['-', ' '], "_")
}

pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    tidy(one).to_lowercase() == tidy(other).to_lowercase()
}

pub(crate) fn digest(identity: impl Hash, schedules: impl IntoIterator<Item = Schedule>) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    identity.hash(&mut hasher);
    for Schedule { buffers, rounds, fences, .. } in schedules {
        (buffers, rounds, fences).hash(&mut hasher);
    }
    hasher.finish()
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
