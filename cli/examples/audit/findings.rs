//! The regret and the cliffs of one collective's rules, over all layouts.

use rondel_algorithms::Selector;
use rondel_inspect::simulate::Machine;
use rondel_schedule::Collective;

use crate::grid::{Call, Grid, Layout, Sheet};
use crate::race::{self, Race};

/// A cliff above this is counted. Extrapolation can fake one, so it is first played again.
pub const STEEP: f64 = 1.3;

/// A factor, of which 1 is ideal, and where it was found.
pub struct Finding {
    pub factor: f64,
    pub place: String,
}

/// Both lists have the worst first.
#[derive(Default)]
pub struct Findings {
    /// One for each call of the grid.
    pub regrets: Vec<Finding>,
    /// One for each pair of neighbours.
    pub cliffs: Vec<Finding>,
    /// Calls of the grid whose choice has too many steps to play.
    pub left_out: usize,
}

impl Findings {
    pub fn of(selector: &Selector, collective: Collective, machine: &Machine, grid: &Grid) -> Self {
        let mut findings = Self::default();
        for layout in Layout::ALL {
            findings.add(Sheet { selector, collective, layout }, machine, grid);
        }
        for list in [&mut findings.regrets, &mut findings.cliffs] {
            list.sort_by(|a, b| b.factor.total_cmp(&a.factor));
        }
        findings
    }

    fn add(&mut self, sheet: Sheet, machine: &Machine, grid: &Grid) {
        let (calls, pairs) = (sheet.calls(grid), sheet.neighbours(grid));
        let wanted = calls.iter().chain(pairs.iter().flatten()).copied().collect();
        let races = race::rough(sheet, machine, wanted);
        let Sheet { collective, layout, .. } = sheet;
        for call in calls {
            let Some(race) = races.get(&call) else {
                self.left_out += 1;
                continue;
            };
            let field =
                race.field.iter().map(|(it, seconds)| format!(" {it}={:.3}", seconds * 1e6));
            let (choice, field) = (describe(call, race), field.collect::<String>());
            let place = format!("{collective}, {layout}, {choice}; of{field}");
            self.regrets.push(Finding { factor: race.regret(), place });
        }
        for [a, b] in pairs {
            let (Some(from), Some(to)) = (races.get(&a), races.get(&b)) else { continue };
            let cliff = |from: &Race, to: &Race| {
                let (before, after) = (describe(a, from), describe(b, to));
                let place = format!("{collective}, {layout}, {before}; to {after}");
                Finding { factor: from.cliff_to(to), place }
            };
            let again = |call| race::fine(sheet, machine, call, vec![from.best().0, to.best().0]);
            let fine = (from.cliff_to(to) > STEEP).then(|| again(a).zip(again(b))).flatten();
            self.cliffs.push(fine.map_or_else(|| cliff(from, to), |(from, to)| cliff(&from, &to)));
        }
    }

    /// The geometric mean.
    pub fn mean_regret(&self) -> f64 {
        let logarithms = self.regrets.iter().map(|regret| regret.factor.ln());
        (logarithms.sum::<f64>() / self.regrets.len() as f64).exp()
    }
}

/// The factor of the first of `findings`.
pub fn worst(findings: &[Finding]) -> f64 {
    findings.first().map_or(1.0, |finding| finding.factor)
}

fn describe(Call { ranks, bytes, commutes }: Call, race: &Race) -> String {
    let (choice, seconds) = race.chosen;
    let operator = if commutes { "" } else { ", noncommutative" };
    format!("{ranks} ranks, {bytes} bytes{operator}: {choice}={:.3}", seconds * 1e6)
}
