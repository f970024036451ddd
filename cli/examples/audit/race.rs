//! Predicts every algorithm's time for some calls, and sets the rules' choice against the best.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rondel_algorithms::Choice;
use rondel_inspect::simulate::{Machine, Program, predict};
use rondel_schedule::{Nodes, Placement, Plan, compile};

use crate::grid::{Call, Sheet};

/// An algorithm with more steps on all ranks together stays out of the race, which keeps the audit
/// short. Those in which every rank has p steps leave it at about 100 ranks.
const MAX_STEPS: usize = 52_000;
const MAX_LOGARITHMIC_STEPS: usize = 160_000;
/// The pieces that are played. The time of longer messages is extrapolated.
const ROUGH_PIECES: usize = 1 << 13;
const FINE_PIECES: usize = 1 << 19;

/// The seconds that an algorithm takes.
pub type Entry = (Choice, f64);

/// How one call went.
pub struct Race {
    pub chosen: Entry,
    /// All that ran, fastest first.
    pub field: Vec<Entry>,
}

impl Race {
    pub fn best(&self) -> Entry {
        self.field[0]
    }

    /// How many times slower than the best the choice is.
    pub fn regret(&self) -> f64 {
        self.chosen.1 / self.best().1
    }

    /// By what factor the choice's time jumps further, up or down, than the best time does.
    pub fn cliff_to(&self, neighbour: &Self) -> f64 {
        let jump = |a: Entry, b: Entry| (a.1 / b.1).max(b.1 / a.1);
        jump(self.chosen, neighbour.chosen) / jump(self.best(), neighbour.best())
    }
}

/// Races every algorithm that applies, with few pieces.
pub fn rough(sheet: Sheet, machine: &Machine, calls: BTreeSet<Call>) -> BTreeMap<Call, Race> {
    let own = Choice::all().filter(|it| it.collective() == sheet.collective);
    let heat = Heat { sheet, machine, rivals: own.collect(), budget: ROUGH_PIECES };
    Vec::from_iter(calls).chunk_by(|a, b| a.ranks == b.ranks).flat_map(|it| heat.run(it)).collect()
}

/// Races the choice for `call` against `rivals` alone, with many pieces.
pub fn fine(sheet: Sheet, machine: &Machine, call: Call, rivals: Vec<Choice>) -> Option<Race> {
    let heat = Heat { sheet, machine, rivals, budget: FINE_PIECES };
    heat.run(&[call]).pop().map(|(_, race)| race)
}

struct Heat<'a> {
    sheet: Sheet<'a>,
    machine: &'a Machine,
    rivals: Vec<Choice>,
    budget: usize,
}

impl Heat<'_> {
    /// `calls` have the same ranks. Those whose choice has too many steps are left out.
    fn run(&self, calls: &[Call]) -> Vec<(Call, Race)> {
        let fields = self.fields(calls);
        let race = |&call: &Call| {
            let mut field = fields[&call.bytes].clone();
            field.retain(|(it, _)| call.commutes || !it.algorithm().requirements.commutative);
            field.sort_by(|a, b| a.1.total_cmp(&b.1));
            let choice = self.sheet.choose(call);
            let chosen = *field.iter().find(|(it, _)| *it == choice)?;
            Some((call, Race { chosen, field }))
        };
        calls.iter().filter_map(race).collect()
    }

    /// The times for each size of `calls`. One set of plans serves all sizes.
    fn fields(&self, calls: &[Call]) -> BTreeMap<usize, Vec<Entry>> {
        let ranks = calls[0].ranks;
        let nodes = self.sheet.layout.nodes(ranks);
        let has_two_levels = nodes.as_ref().is_some_and(|nodes| nodes.count() < ranks);
        let mut entrants = self.rivals.clone();
        entrants.retain(|it| it.serves(ranks) && (has_two_levels || !it.algorithm().is_two_level));
        entrants.extend(calls.iter().map(|&call| self.sheet.choose(call)));
        entrants.sort_by_key(Choice::id);
        entrants.dedup();

        let mut fields: BTreeMap<_, _> = calls.iter().map(|call| (call.bytes, vec![])).collect();
        for choice in entrants {
            let Some(stages) = plans(choice, ranks, nodes.as_ref()) else { continue };
            for (&bytes, field) in &mut fields {
                let load = |plans: &Vec<Plan>| Program::load(plans.iter().map(Ok), bytes);
                let programs = stages.iter().map(load).collect::<Result<Vec<_>, _>>();
                let prediction = programs.and_then(|it| predict(self.machine, &it, self.budget));
                field.push((choice, prediction.expect("built-in algorithms finish").seconds));
            }
        }
        fields
    }
}

/// Every rank's plan of each stage, unless they have too many steps.
fn plans(choice: Choice, ranks: usize, nodes: Option<&Arc<Nodes>>) -> Option<Vec<Vec<Plan>>> {
    let limit = if choice.algorithm().logarithmic { MAX_LOGARITHMIC_STEPS } else { MAX_STEPS };
    let plans_of = |&stage| {
        let part = |rank| choice.sample_on((nodes, None), stage, ranks, rank, 0);
        let steps = part(ranks - 1).step_count();
        let plan = |rank| compile(&part(rank), Placement::Apart).expect("built-ins compile");
        (steps * ranks <= limit).then(|| (0..ranks).map(plan).collect())
    };
    choice.stages(nodes.map(Arc::as_ref)).iter().map(plans_of).collect()
}
