//! An algorithm that is a set of schedule files, each for one number of ranks.

use std::collections::BTreeMap;
use std::fmt;

use rondel_schedule::dump::ScheduleFile;
use rondel_schedule::words::counted;
use rondel_schedule::{Collective, Schedule, Shape, Stage, Step};

use super::register::{add, is_built_in, usable_name};
use super::{Body, Custom, RegisterError, digest, entry};
use crate::choice::tidy;
use crate::{Choice, prove};

/// Every rank proves every file at start-up, which beyond this would take seconds.
const FILES_PROVED_UP_TO: usize = 128;

/// The calls that the files of one name describe.
pub struct Files {
    collective: Collective,
    /// By ranks and root, each with the name of its first file.
    calls: BTreeMap<(usize, usize), (String, ScheduleFile)>,
}

/// What is wrong, and in which file.
type Mistake = (String, String);

impl Files {
    /// Proves and registers the algorithms in `files`, each of which comes with its path and its
    /// stem. A dump of a built-in algorithm is called after the stem.
    pub fn register_all(
        files: impl IntoIterator<Item = (String, String, ScheduleFile)>,
    ) -> Result<Vec<Choice>, String> {
        let mut algorithms: BTreeMap<_, (String, Self)> = BTreeMap::new();
        for (path, stem, mut file) in files {
            let collective = file.schedules[0].shape.collective;
            if is_built_in(collective, file.algorithm.split(':').next().unwrap_or_default()) {
                file.algorithm = stem;
            }
            let key = (collective, tidy(&file.algorithm).to_lowercase());
            let new = || (file.algorithm.clone(), Self { collective, calls: BTreeMap::new() });
            let (_, files) = algorithms.entry(key).or_insert_with(new);
            files.add(&path, file).map_err(|cause| format!("{path}: {cause}"))?;
        }
        let registered = algorithms.into_values().map(|(name, files)| files.register(&name));
        registered.collect::<Result<_, _>>().map_err(|(path, cause)| format!("{path}: {cause}"))
    }

    fn add(&mut self, path: &str, file: ScheduleFile) -> Result<(), String> {
        let Shape { collective, ranks, root, stage, .. } = file.schedules[0].shape;
        if collective.has_neighbors() {
            return Err(format!("a file holds one topology, so it cannot serve {collective}"));
        }
        if stage != Stage::Only {
            return Err("a call of two plans cannot be loaded".to_owned());
        }
        match self.calls.get_mut(&(ranks, root)) {
            Some((first, known)) => known.absorb(file).map_err(|it| format!("{it} in {first}")),
            None => {
                self.calls.insert((ranks, root), (path.to_owned(), file));
                Ok(())
            }
        }
    }

    fn register(self, name: &str) -> Result<Choice, Mistake> {
        let first_path = self.calls.values().next().expect("it came from a file").0.clone();
        let blame = |error: RegisterError| (first_path.clone(), error.to_string());
        let name = usable_name(self.collective, name).map_err(blame)?;
        let needs_commutative = self.calls.values().any(|(_, file)| file.needs_commutative);
        let algorithm = entry(self.collective, name, needs_commutative, "loaded from a file");
        for (&(ranks, _), (path, file)) in &self.calls {
            file.check_complete().map_err(|cause| (path.clone(), cause))?;
            if ranks <= FILES_PROVED_UP_TO {
                prove(&file.schedules, algorithm.requirements.operands(None)).map_err(|error| {
                    let error = RegisterError::new(self.collective, name, error.verdict(ranks));
                    (path.clone(), error.to_string())
                })?;
            }
        }
        let digest = digest(name, self.calls.values().flat_map(|it| it.1.schedules.clone()));
        let body = Body::Files(self);
        add(Custom { algorithm, body, proved_up_to: FILES_PROVED_UP_TO, digest }, |_| Ok(()))
            .map_err(blame)
    }

    /// Whether renumbering the ranks round a ring gives the schedules for any other root.
    fn rotates(&self, file: &ScheduleFile) -> bool {
        self.collective == Collective::Bcast
            || (self.collective == Collective::Reduce && file.needs_commutative)
    }

    /// The file for `root`, or with none for any root.
    pub(super) fn serving(&self, ranks: usize, root: Option<usize>) -> Option<&ScheduleFile> {
        let own = root.and_then(|root| self.calls.get(&(ranks, root)));
        let mut all = self.calls.range((ranks, 0)..=(ranks, usize::MAX)).map(|(_, call)| call);
        own.or_else(|| all.find(|(_, file)| root.is_none() || self.rotates(file))).map(|it| &it.1)
    }

    pub(super) fn schedule(&self, shape: Shape) -> Schedule {
        let Shape { ranks, rank, root, .. } = shape;
        let schedules = &self.serving(ranks, Some(root)).expect("it serves the call").schedules;
        let shift = (root + ranks - schedules[0].shape.root) % ranks;
        let mut schedule = Schedule { shape, ..schedules[(rank + ranks - shift) % ranks].clone() };
        for step in schedule.rounds.iter_mut().flatten() {
            if let Step::Send { peer, .. } | Step::Recv { peer, .. } = step {
                *peer = (*peer + shift) % ranks;
            }
        }
        schedule
    }
}

/// The calls that it serves.
impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = self.calls.iter().map(|((ranks, root), (_, file))| {
            let is_fixed = self.collective.has_root() && !self.rotates(file);
            let root = if is_fixed { format!(" with root {root}") } else { String::new() };
            counted(*ranks, "rank") + &root
        });
        let mut calls: Vec<_> = calls.collect();
        calls.dedup();
        f.pad(&calls.join(" or "))
    }
}
