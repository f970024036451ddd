//! From times to winners, with no clock and no communication.
//!
//! A time is compared only with those of its own round, and rounds go forwards and backwards in
//! turn. A machine that slows down or speeds up thus favours no candidate.

use rondel_algorithms::{Choice, Facts};
use rondel_schedule::Collective;

/// A challenger must be this many times as fast as the default …
const MARGIN: f64 = 1.05;
/// … and faster in this share of the rounds.
const CONSISTENCY: f64 = 0.75;

/// One collective on one communicator.
#[derive(Clone, Debug)]
pub struct Contest {
    /// What is timed.
    pub collective: Collective,
    /// How many ranks take part.
    pub ranks: usize,
    /// How many nodes they are on.
    pub nodes: usize,
    /// Each is the choices that have one schedule here, of which the first is timed.
    pub candidates: Vec<Vec<Choice>>,
    /// By rising size.
    pub cases: Vec<Case>,
}

/// One size of a contest.
#[derive(Clone, Debug)]
pub struct Case {
    /// The size that rules choose by or, where the ranks share none, that of a block.
    pub bytes: usize,
    /// What the default rules choose.
    pub default: Choice,
    /// What the communicator that is tuned chooses, if anything.
    pub in_force: Option<Choice>,
    /// For each round, each candidate's seconds per call on the slowest rank.
    pub rounds: Vec<Vec<f64>>,
}

/// How many cases have been measured, and how many there are.
pub fn cases(contests: &[Contest]) -> (usize, usize) {
    let measured = contests.iter().flat_map(Contest::measured).count();
    (measured, contests.iter().map(|contest| contest.cases.len()).sum())
}

/// The contest and the case of each visit of a pass: first the smallest size of every contest, and
/// then ever finer steps up to the largest.
pub fn coarse_to_fine(contests: &[Contest]) -> Vec<(usize, usize)> {
    let mut visits = Vec::new();
    for (index, contest) in contests.iter().enumerate() {
        let last = contest.cases.len() - 1;
        let fineness = |case: usize| match case {
            0 => 0,
            _ if case == last => usize::BITS - last.ilog2() + 1,
            _ => usize::BITS - case.trailing_zeros(),
        };
        let mut cases: Vec<_> = (0..=last).collect();
        cases.sort_by_key(|&case| fineness(case));
        visits.extend(cases.into_iter().enumerate().map(|(turn, case)| (turn, index, case)));
    }
    visits.sort_unstable();
    visits.into_iter().map(|(_, contest, case)| (contest, case)).collect()
}

/// The order in which a round times its candidates. Each pair of rounds begins with another.
pub fn order(round: usize, candidates: usize) -> impl Iterator<Item = usize> {
    (0..candidates).map(move |turn| {
        let turn = if round.is_multiple_of(2) { turn } else { candidates - 1 - turn };
        (turn + round / 2) % candidates
    })
}

pub(super) fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, n), it| (sum + it.ln(), n + 1.0));
    (sum / count).exp()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] * values[values.len() / 2]).sqrt()
}

/// Each candidate's time in a typical one of `rounds`.
pub(super) fn typical(rounds: &[Vec<f64>]) -> Vec<f64> {
    let paces: Vec<_> = rounds.iter().map(|round| geometric_mean(round.iter().copied())).collect();
    let pace = median(paces.iter().copied());
    let time = |it| median(rounds.iter().zip(&paces).map(|(round, pace)| round[it] / pace)) * pace;
    (0..rounds[0].len()).map(time).collect()
}

/// The default unless it is clearly beaten. Among those that beat it, the winner at the size
/// before is kept while it is about as fast as any, so that noise does not cut ranges up.
fn winner(rounds: &[Vec<f64>], default: usize, before: Option<usize>) -> usize {
    let times = typical(rounds);
    let beats_default = |&it: &usize| {
        let wins = rounds.iter().filter(|round| round[it] < round[default]).count();
        times[it] * MARGIN < times[default] && wins as f64 >= CONSISTENCY * rounds.len() as f64
    };
    let best =
        (0..times.len()).filter(beats_default).min_by(|&a, &b| times[a].total_cmp(&times[b]));
    let Some(best) = best else { return default };
    before.filter(|it| beats_default(it) && times[*it] < times[best] * MARGIN).unwrap_or(best)
}

/// What is chosen for a case.
pub(super) struct Verdict<'a> {
    pub case: &'a Case,
    pub choice: Choice,
    pub seconds: f64,
    /// The default's time divided by this one's.
    pub speedup: f64,
}

impl Contest {
    pub(super) fn measured(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| !case.rounds.is_empty())
    }

    pub(super) fn candidate_of(&self, choice: Choice) -> Option<usize> {
        self.candidates.iter().position(|alike| alike.contains(&choice))
    }

    /// One for each case that was measured.
    pub(super) fn verdicts(&self) -> Vec<Verdict<'_>> {
        let overall = self.overall_rounds();
        let mut before = None;
        let verdicts = self.measured().map(|case| {
            let default = self.candidate_of(case.default).expect("every default is a candidate");
            let won = winner(overall.as_ref().unwrap_or(&case.rounds), default, before);
            before = Some(won);
            let choice = if won == default { case.default } else { self.candidates[won][0] };
            let times = typical(&case.rounds);
            Verdict { case, choice, seconds: times[won], speedup: times[default] / times[won] }
        });
        verdicts.collect()
    }

    /// Where rules cannot tell sizes apart, the rounds averaged over all sizes.
    fn overall_rounds(&self) -> Option<Vec<Vec<f64>>> {
        let rounds = self.measured().map(|case| case.rounds.len()).min();
        let rounds = rounds.filter(|_| !Facts::has_bytes(self.collective))?;
        let time = |round: usize, it: usize| {
            geometric_mean(self.measured().map(|case| case.rounds[round][it]))
        };
        let round = |round| (0..self.candidates.len()).map(|it| time(round, it)).collect();
        Some((0..rounds).map(round).collect())
    }

    /// For example `allreduce, 8 ranks on 2 nodes`.
    pub(super) fn title(&self) -> String {
        let Self { collective, ranks, nodes, .. } = self;
        let nodes = if *nodes == 1 { String::new() } else { format!(" on {nodes} nodes") };
        format!("{collective}, {ranks} ranks{nodes}")
    }
}
