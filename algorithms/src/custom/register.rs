//! Checking a new algorithm, and adding it to those of the process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;

use rondel_schedule::words::{counted, panic_message};
use rondel_schedule::{Builder, Collective};

use super::{Body, Custom, HOST, REGISTERED, digest, entry, is_same_name};
use crate::Choice;
use crate::choice::tidy;

const MAX_NAME_CHARS: usize = 64;

/// The most ranks whose schedules go into the digest of a written algorithm.
const DIGESTED_RANKS: usize = 8;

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

/// An algorithm as a function.
pub struct Written {
    /// Writes one rank's part.
    pub write: Box<dyn Fn(&mut Builder) + Send + Sync>,
    /// Whether it can run on this many ranks.
    pub serves: Box<dyn Fn(usize) -> bool + Send + Sync>,
    /// Whether it reduces out of rank order.
    pub needs_commutative: bool,
    /// The most ranks to prove it on.
    pub proved_up_to: usize,
}

impl Written {
    /// Proves it on every number of ranks that it serves, up to its limit, and registers it.
    pub fn register(self, collective: Collective, name: &str) -> Result<Choice, RegisterError> {
        let name = usable_name(collective, name)?;
        let refuse = |cause: String| RegisterError::new(collective, name, cause);
        let Self { needs_commutative, proved_up_to, .. } = self;
        let mut served = Vec::new();
        for ranks in 1..=proved_up_to {
            if contain(ranks, || (self.serves)(ranks)).map_err(refuse)? {
                served.push(ranks);
            }
        }
        if served.is_empty() {
            return Err(refuse(format!(
                "serves no number of ranks up to {proved_up_to}, so nothing can be proved"
            )));
        }
        let schedules_of = |ranks| (0..ranks).map(move |rank| (ranks, rank));
        let digested = served.iter().filter(|&&ranks| ranks <= DIGESTED_RANKS.max(served[0]));
        let mut schedules = Vec::new();
        for (ranks, rank) in digested.copied().flat_map(schedules_of) {
            let shape = crate::sample::shape(collective, ranks, rank, 0);
            schedules.push(contain(ranks, || Builder::build(shape, &self.write)).map_err(refuse)?);
        }
        let algorithm = entry(collective, name, needs_commutative, "registered by the program");
        let digest = digest(name, schedules);
        add(Custom { algorithm, body: Body::Written(self), proved_up_to, digest }, |choice| {
            served.iter().try_for_each(|&ranks| {
                contain(ranks, || choice.prove(ranks))?.map_err(|error| error.verdict(ranks))
            })
        })
    }
}

/// Registers the name of an implementation that the caller runs.
pub fn register_opaque(collective: Collective, name: &str) -> Result<Choice, RegisterError> {
    if is_same_name(name, HOST) {
        return Ok(Choice::of(Custom::named(collective, HOST).expect("it is always known")));
    }
    add(Custom::opaque(collective, usable_name(collective, name)?), |_| Ok(()))
}

fn contain<R>(ranks: usize, users_code: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(users_code)).map_err(|panic| {
        format!("panics on {}: {}", counted(ranks, "rank"), panic_message(&*panic))
    })
}

pub(super) fn is_built_in(collective: Collective, name: &str) -> bool {
    Choice::named(collective, &tidy(name)).is_some() || is_same_name(name, HOST)
}

/// The name in lower case, if settings and rules can tell it from all others.
pub(super) fn usable_name(
    collective: Collective,
    name: &str,
) -> Result<&'static str, RegisterError> {
    let lower = name.trim().to_lowercase();
    let cause = if !(1..=MAX_NAME_CHARS).contains(&lower.chars().count()) {
        format!("needs a name of 1 to {MAX_NAME_CHARS} characters")
    } else if lower.contains(|c: char| c.is_control() || ",=:".contains(c)) {
        "needs a name on one line, without a comma, a colon or an equals sign".to_owned()
    } else if is_built_in(collective, &lower) {
        "has the name of a built-in algorithm".to_owned()
    } else {
        let known = Custom::named(collective, &lower).map(|it| it.algorithm.name);
        return Ok(known.filter(|&known| known == lower).unwrap_or_else(|| lower.leak()));
    };
    Err(RegisterError::new(collective, name, cause))
}

/// Adds `custom` if it passes `prove`. Adding the same one again changes nothing, so that ranks
/// which are threads can each do it.
pub(super) fn add(
    custom: Custom,
    prove: impl FnOnce(Choice) -> Result<(), String>,
) -> Result<Choice, RegisterError> {
    let (collective, name) = (custom.algorithm.collective, custom.algorithm.name);
    let is_namesake = |it: &&Custom| {
        it.algorithm.collective == collective && is_same_name(it.algorithm.name, name)
    };
    let claims = |it: &Custom| (it.digest, it.algorithm.requirements, it.proved_up_to);
    let own_claims = claims(&custom);
    let reuse = |known| {
        let cause = "is registered already, as another algorithm";
        (claims(known) == own_claims)
            .then(|| Choice::of(known))
            .ok_or_else(|| RegisterError::new(collective, name, cause))
    };
    if let Some(known) = Custom::all_of(collective).into_iter().find(is_namesake) {
        return reuse(known);
    }
    let custom: &'static Custom = Box::leak(Box::new(custom));
    prove(Choice::of(custom)).map_err(|cause| RegisterError::new(collective, name, cause))?;
    let mut all = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = all.iter().copied().find(is_namesake) {
        return reuse(known);
    }
    all.push(custom);
    Ok(Choice::of(custom))
}
