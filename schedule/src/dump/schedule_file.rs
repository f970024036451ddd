//! The schedules of one call, whose ranks may be spread over several files.

use crate::{Builder, Operands, Schedule, Shape};

/// No proof has more ranks, and a file may claim any number.
const MOST_BYSTANDERS: usize = 1 << 16;

/// What a schedule file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleFile {
    /// The name of the algorithm.
    pub algorithm: String,
    /// Whether it may combine operands out of rank order.
    pub needs_commutative: bool,
    /// Whether it is only for operators that give the same bits in any order and grouping.
    pub exact_only: bool,
    /// One or more ranks' schedules of one call, by rising rank. Ranks may be missing.
    pub schedules: Vec<Schedule>,
}

impl ScheduleFile {
    /// What it has declared of its operator.
    pub fn operands(&self) -> Operands {
        Operands::given(self.needs_commutative, self.exact_only)
    }

    /// Takes in the ranks of another file of the same call.
    pub fn absorb(&mut self, other: Self) -> Result<(), String> {
        if self.call() != other.call() {
            return Err("this is another call than that".to_owned());
        }
        let rank_of = |schedule: &Schedule| schedule.shape.rank;
        let is_known = |rank: &usize| self.schedules.binary_search_by_key(rank, rank_of).is_ok();
        if let Some(rank) = other.schedules.iter().map(rank_of).find(is_known) {
            return Err(format!("rank {rank} has a schedule already"));
        }
        self.schedules.extend(other.schedules);
        self.schedules.sort_by_key(rank_of);
        Ok(())
    }

    /// What all the files of one call share.
    fn call(&self) -> impl PartialEq + use<> {
        let Schedule { shape, buffers, .. } = &self.schedules[0];
        let algorithm = (self.algorithm.to_lowercase(), self.operands(), buffers.cut);
        let ranks = (shape.ranks, shape.boundary);
        (algorithm, shape.collective, ranks, shape.root, shape.stage, shape.nodes.clone())
    }

    /// Gives an empty schedule to each rank that is missing and only [stands by](crate::Inter::stands_by).
    /// Those are not told the root, and so dump nothing.
    pub fn add_bystanders(&mut self) {
        let (call, cut) = (self.schedules[0].shape.clone(), self.schedules[0].buffers.cut);
        let Some(inter) = call.inter().filter(|_| call.collective.has_root()) else { return };
        let present = Vec::from_iter(self.schedules.iter().map(|it| it.shape.rank));
        let beside_root = inter.opposite(inter.opposite(call.root).start).take(MOST_BYSTANDERS);
        let missing =
            beside_root.filter(|it| *it != call.root && present.binary_search(it).is_err());
        let idle = |rank| {
            let mut schedule = Builder::build(Shape { rank, ..call.clone() }, |_| {});
            schedule.buffers.cut = cut;
            schedule
        };
        self.schedules.extend(missing.map(idle));
        self.schedules.sort_by_key(|it| it.shape.rank);
    }

    /// Checks that no rank is missing.
    pub fn check_complete(&self) -> Result<(), String> {
        let (present, ranks) = (self.schedules.len(), self.schedules[0].shape.ranks);
        if present == ranks {
            return Ok(());
        }
        let gap = self.schedules.iter().enumerate().position(|(rank, it)| it.shape.rank != rank);
        let gap = gap.unwrap_or(present);
        Err(format!("a proof needs all {ranks} ranks, but this has {present} and lacks rank {gap}"))
    }
}
