//! Algorithms that users add while a program runs: written in Rust, read from files, or opaque.
//!
//! They belong to the process and are never removed, so a [`Choice`] can refer to one for ever.
//! Ranks may register them in any order, since an id comes from what the algorithm does.

mod files;
mod register;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, PoisonError, RwLock};

use rondel_schedule::{Builder, Collective, Schedule, Shape};

pub use self::files::Files;
pub use self::register::{RegisterError, Written, register_opaque};
use crate::choice::tidy;
use crate::registry::Writer;
use crate::{Algorithm, Choice, Requirements};

static REGISTERED: RwLock<Vec<&'static Custom>> = RwLock::new(Vec::new());

/// The MPI under the preloaded library. Every program knows the name, so that all can read the
/// rules that the library writes.
pub const HOST: &str = "host";

static HOSTS: LazyLock<Vec<Custom>> =
    LazyLock::new(|| Collective::ALL.iter().map(|&it| Custom::opaque(it, HOST)).collect());

pub(crate) struct Custom {
    pub(crate) algorithm: Algorithm,
    body: Body,
    /// The most ranks that the verifier has seen it on.
    proved_up_to: usize,
    /// Of its name and its schedules.
    digest: u64,
}

enum Body {
    Written(Written),
    Files(Files),
    Opaque,
}

impl Custom {
    fn opaque(collective: Collective, name: &'static str) -> Self {
        let algorithm = entry(collective, name, false, "opaque");
        Self { algorithm, body: Body::Opaque, proved_up_to: 0, digest: digest(name, []) }
    }

    pub(crate) fn all_of(collective: Collective) -> Vec<&'static Self> {
        let all = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
        all.iter().copied().filter(|it| it.algorithm.collective == collective).collect()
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

    pub(crate) fn schedule(&self, shape: Shape) -> Schedule {
        match &self.body {
            Body::Written(written) => Builder::build(shape, &written.write),
            Body::Files(files) => files.schedule(shape),
            Body::Opaque => panic!("{} has no schedule", self.algorithm.name),
        }
    }
}

fn entry(
    collective: Collective,
    name: &'static str,
    commutative: bool,
    cost: &'static str,
) -> Algorithm {
    Algorithm {
        collective,
        name,
        requirements: Requirements { commutative, ..Requirements::NONE },
        cost,
        parameter: None,
        logarithmic: false,
        write: Writer::Custom,
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    tidy(one).to_lowercase() == tidy(other).to_lowercase()
}

fn digest(name: &str, schedules: impl IntoIterator<Item = Schedule>) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    name.hash(&mut hasher);
    for Schedule { buffers, rounds, .. } in schedules {
        (buffers, rounds).hash(&mut hasher);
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

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.name)
    }
}

impl Choice {
    /// Whether it is only a name, for an implementation that the caller runs.
    #[inline]
    pub fn is_opaque(&self) -> bool {
        self.custom.is_some_and(|it| matches!(it.body, Body::Opaque))
    }

    /// Whether a user's function writes its schedules.
    pub(crate) fn is_written_by_user(&self) -> bool {
        self.custom.is_some_and(|it| matches!(it.body, Body::Written(_)))
    }

    /// For a user's algorithm with schedules, the most ranks on which it has been proved.
    pub fn proved_up_to(&self) -> Option<usize> {
        self.custom.filter(|_| !self.is_opaque()).map(|it| it.proved_up_to)
    }

    /// For a user's algorithm with schedules, whether it is proved on `ranks`, in words.
    pub fn proof_on(&self, ranks: usize) -> Option<String> {
        self.proved_up_to().map(|limit| match ranks <= limit {
            true => "verified when it was registered".to_owned(),
            false => format!("unproved: registering verifies it only up to {limit} ranks"),
        })
    }

    /// For a user's algorithm, a number that differs if its name or its schedules do.
    pub fn digest(&self) -> Option<u64> {
        self.custom.map(|it| it.digest)
    }

    /// What it needs of a call, in words.
    pub fn needs(&self) -> String {
        let requirements = self.algorithm().requirements;
        match self.custom.map(|it| &it.body) {
            Some(Body::Files(files)) if requirements == Requirements::NONE => files.to_string(),
            Some(Body::Files(files)) => format!("{requirements}, {files}"),
            Some(Body::Written(written)) if !(1..=written.proved_up_to).all(&written.serves) => {
                let ranks = "a number of ranks that it accepts";
                if requirements.commutative {
                    format!("{requirements}, {ranks}")
                } else {
                    ranks.into()
                }
            }
            _ => requirements.to_string(),
        }
    }
}
