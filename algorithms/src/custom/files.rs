//! An algorithm that is a set of schedule files, each for one number of ranks.

use std::collections::BTreeMap;
use std::fmt;

use rondel_schedule::dump::ScheduleFile;
use rondel_schedule::words::counted;
use rondel_schedule::{Collective, Operands, Schedule, Shape, Stage, Step};

/// The calls that the files of one name describe.
pub(crate) struct Files {
    pub collective: Collective,
    /// By ranks and root, each with the name of its first file.
    pub calls: BTreeMap<(usize, usize), (String, ScheduleFile)>,
}

impl Files {
    pub fn add(&mut self, path: &str, file: ScheduleFile) -> Result<(), String> {
        let Shape { collective, ranks, root, stage, boundary, .. } = file.schedules[0].shape;
        if collective.has_neighbors() {
            return Err(format!("a file holds one topology, so it cannot serve {collective}"));
        }
        if boundary != 0 {
            return Err("a call on an inter-communicator cannot be loaded".to_owned());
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

    /// Whether renumbering the ranks round a ring gives the schedules for any other root.
    fn rotates(&self, file: &ScheduleFile) -> bool {
        self.collective == Collective::Bcast
            || (self.collective == Collective::Reduce && file.operands() != Operands::InRankOrder)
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
