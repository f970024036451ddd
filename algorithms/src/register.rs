//! Checking a new algorithm, and adding it to those of the process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;

use rondel_schedule::dump::ScheduleFile;
use rondel_schedule::{Collective, Operands};

use crate::custom::{
    Body, Custom, Files, MAX_NAME_CHARS, REGISTERED, contain, digest, entry, is_same_name, tidy,
};
use crate::{Algorithm, Choice, HOST, Parameter, RegisterError, Written, prove};

/// Every rank proves every file at start-up, which beyond this would take seconds.
const FILES_PROVED_UP_TO: usize = 128;

/// The most ranks whose schedules go into the digest of a written algorithm.
const DIGESTED_RANKS: usize = 8;

/// Everyday words, which are free for a program's own algorithms. Such a one hides the built-in one.
const FREE_NAMES: [&str; 4] = ["flat", "grouped", "shallow", "sliced"];

/// An id has twelve bits for a parameter.
const MOST_VALUE: usize = 4095;

impl Written {
    /// Proves it on every number of ranks that it serves, up to its limit, and registers it.
    pub fn register(self, collective: Collective, name: &str) -> Result<Choice, RegisterError> {
        let algorithm = self.entry(collective, name)?;
        let (name, proved_up_to) = (algorithm.name, self.proved_up_to);
        let refuse = |cause: String| RegisterError::new(collective, name, cause);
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
        let values = algorithm.parameter.as_ref().map(|it| it.verified);
        let with = |value: u16, cause: String| match values {
            Some(_) => format!("with parameter {value} {cause}"),
            None => cause,
        };
        let cases = || {
            served
                .iter()
                .flat_map(|&ranks| values.unwrap_or(&[0]).iter().map(move |&it| (ranks, it)))
        };
        let mut schedules = Vec::new();
        for (ranks, value) in cases().filter(|it| it.0 <= DIGESTED_RANKS.max(served[0])) {
            for rank in 0..ranks {
                let shape = crate::sample::shape(collective, ranks, rank, 0);
                let schedule = contain(ranks, || self.schedule(shape, value));
                schedules.push(schedule.map_err(|cause| refuse(with(value, cause)))?);
            }
        }
        let parameter = algorithm.parameter.as_ref().map(|it| (&it.range, it.default));
        let digest = digest((name, parameter, self.operands), schedules);
        let body = Body::Written(self);
        add(Custom { collective, algorithm, body, proved_up_to, digest }, |choice| {
            cases().try_for_each(|(ranks, value)| {
                let choice = choice.with(value).expect("the values to verify are in range");
                let proof = contain(ranks, || choice.prove(ranks).map_err(|it| it.verdict(ranks)));
                proof.and_then(|proof| proof).map_err(|cause| with(value, cause))
            })
        })
    }

    /// A choice to look at, which is unproved and which no name leads to. It takes a few hundred bytes
    /// for the rest of the process.
    pub fn unregistered(self, collective: Collective, name: &str) -> Result<Choice, RegisterError> {
        let (algorithm, body) = (self.entry(collective, name)?, Body::Written(self));
        let custom =
            Custom { collective, algorithm, body, proved_up_to: 0, digest: digest(name, []) };
        Ok(Choice::of(Box::leak(Box::new(custom))))
    }

    fn entry(&self, collective: Collective, name: &str) -> Result<Algorithm, RegisterError> {
        let name = usable_name(collective, name)?;
        let parameter = self.parameter().map_err(|it| RegisterError::new(collective, name, it))?;
        Ok(Algorithm {
            parameter,
            ..entry(collective, name, self.operands, "registered by the program")
        })
    }

    /// Registering proves a few small values, whose schedules tend to be short. Calls prove the others.
    fn parameter(&self) -> Result<Option<Parameter>, String> {
        let Some(values) = &self.values else {
            return self
                .default_value
                .map_or(Ok(None), |_| Err("takes no parameter, so it has no default".to_owned()));
        };
        let (least, most) = (*values.start(), *values.end());
        if least > most || most > MOST_VALUE {
            return Err(format!(
                "needs values for its parameter from 0 to {MOST_VALUE}, not {values:?}"
            ));
        }
        let default = self.default_value.unwrap_or(least);
        if !values.contains(&default) {
            return Err(format!("takes a parameter from {least} to {most}, not {default}"));
        }
        let usual = BTreeSet::from([least, least + 1, least + 2, 4, 8, default]);
        let verified = Vec::from_iter(usual.range(values.clone()).map(|&it| it as u16)).leak();
        let (default, range) = (default as u16, least as u16..=most as u16);
        Ok(Some(Parameter { name: "parameter", default, range, verified }))
    }
}

/// Proves and registers the algorithms in `files`, each of which comes with its path and its stem. A
/// dump of a built-in algorithm is called after the stem.
pub fn register_files(files: Vec<(String, String, ScheduleFile)>) -> Result<Vec<Choice>, String> {
    let mut algorithms = BTreeMap::new();
    for (path, stem, mut file) in files {
        let collective = file.schedules[0].shape.collective;
        // A file holds one value of a parameter, so its name has none.
        let bare = file.algorithm.split(':').next().unwrap_or_default();
        file.algorithm = if is_built_in(collective, bare) { stem } else { bare.to_owned() };
        let key = (collective, tidy(&file.algorithm).to_lowercase());
        let new = || (file.algorithm.clone(), Files { collective, calls: BTreeMap::new() });
        let (_, files) = algorithms.entry(key).or_insert_with(new);
        files.add(&path, file).map_err(|cause| format!("{path}: {cause}"))?;
    }
    algorithms.into_values().map(|(name, files)| register_namesakes(&name, files)).collect()
}

/// An error begins with the path of the file to blame.
fn register_namesakes(name: &str, files: Files) -> Result<Choice, String> {
    let (collective, proved_up_to) = (files.collective, FILES_PROVED_UP_TO);
    let first_path = files.calls.values().next().expect("it came from a file").0.clone();
    let blame = |error| format!("{first_path}: {error}");
    let name = usable_name(collective, name).map_err(blame)?;
    let needs_commutative = files.calls.values().any(|(_, file)| file.needs_commutative);
    let exact_only = files.calls.values().any(|(_, file)| file.exact_only);
    let operands = Operands::given(needs_commutative, exact_only);
    let algorithm = entry(collective, name, operands, "loaded from a file");
    for (&(ranks, _), (path, file)) in &files.calls {
        file.check_complete().map_err(|cause| format!("{path}: {cause}"))?;
        if ranks <= proved_up_to {
            prove(&file.schedules, algorithm.requirements.operands(None)).map_err(|error| {
                format!("{path}: {}", RegisterError::new(collective, name, error.verdict(ranks)))
            })?;
        }
    }
    let digest =
        digest((name, operands), files.calls.values().flat_map(|it| it.1.schedules.clone()));
    let custom = Custom { collective, algorithm, body: Body::Files(files), proved_up_to, digest };
    add(custom, |_| Ok(())).map_err(blame)
}

/// Registers the name of an implementation that the caller runs.
pub fn register_opaque(collective: Collective, name: &str) -> Result<Choice, RegisterError> {
    if is_same_name(name, HOST) {
        return Ok(Choice::of(Custom::named(collective, HOST).expect("it is always known")));
    }
    add(Custom::opaque(collective, usable_name(collective, name)?), |_| Ok(()))
}

fn is_built_in(collective: Collective, name: &str) -> bool {
    Choice::named(collective, &tidy(name)).is_some() || is_same_name(name, HOST)
}

/// The name in lower case, if settings and rules can tell it from all others.
fn usable_name(collective: Collective, name: &str) -> Result<&'static str, RegisterError> {
    let lower = name.trim().to_lowercase();
    let cause = if !(1..=MAX_NAME_CHARS).contains(&lower.chars().count()) {
        format!("needs a name of 1 to {MAX_NAME_CHARS} characters")
    } else if lower.contains(|c: char| c.is_control() || ",=:".contains(c)) {
        "needs a name on one line, without a comma, a colon or an equals sign".to_owned()
    } else if is_built_in(collective, &lower) && !FREE_NAMES.contains(&&*lower) {
        "has the name of a built-in algorithm".to_owned()
    } else {
        let known = Custom::named(collective, &lower).map(|it| it.algorithm.name);
        return Ok(known.filter(|&known| known == lower).unwrap_or_else(|| lower.leak()));
    };
    Err(RegisterError::new(collective, name, cause))
}

/// Adds `custom` if it passes `prove`. Adding the same one again changes nothing, so that ranks
/// which are threads can each do it.
fn add(
    custom: Custom,
    prove: impl FnOnce(Choice) -> Result<(), String>,
) -> Result<Choice, RegisterError> {
    let (collective, name) = (custom.collective, custom.algorithm.name);
    let is_namesake =
        |it: &&Custom| it.collective == collective && is_same_name(it.algorithm.name, name);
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
