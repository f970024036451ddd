//! From winners to a rules file, which claims little more than was measured.

use rondel_algorithms::Facts;
use rondel_schedule::file::Size;

use super::standings::{Contest, Verdict, cases, geometric_mean};

/// A size this small stands for all below it: latency is all that matters there.
const SMALL_BYTES: usize = 64;
/// A size this large stands for all above it: bandwidth is all that matters there.
const LARGE_BYTES: usize = 3 << 20;

/// The text of a rules file. `contests` are by collective, then nodes, then ranks.
pub fn rules(contests: &[Contest]) -> String {
    let (measured, planned) = cases(contests);
    let mut text = format!(
        "// Rules measured by rondel's tuner, in {measured} of {planned} cases. Name this file in RONDEL_TUNING.\n\
         // Calls that no rule here fits get the default rules.\n(\n    version: 1,\n    rules: [\n"
    );
    let contests: Vec<_> = contests.iter().filter(|it| it.measured().count() > 0).collect();
    let mut sections = Vec::new();
    for family in contests.chunk_by(|a, b| (a.collective, a.nodes) == (b.collective, b.nodes)) {
        // A count between two that were measured goes with the nearer, or else the larger.
        let top = |at: usize| (family[at].ranks + family[at + 1].ranks - 1) / 2;
        for (at, contest) in family.iter().enumerate() {
            let least = if at == 0 { contest.ranks } else { top(at - 1) + 1 };
            let most = if at + 1 == family.len() { contest.ranks } else { top(at) };
            sections.push(section(contest, least, most));
        }
    }
    text += &sections.join("\n");
    text + "    ],\n)\n"
}

fn section(contest: &Contest, min_ranks: usize, max_ranks: usize) -> String {
    let Contest { collective, nodes, .. } = *contest;
    let min_nodes = if nodes > 1 { format!("min_nodes: {nodes}, ") } else { String::new() };
    let verdicts = contest.verdicts();
    let runs: Vec<_> = verdicts.chunk_by(|a, b| a.choice == b.choice).collect();
    let ends = |at: usize| (runs[at][0].case.bytes, runs[at][runs[at].len() - 1].case.bytes);
    let mut text = format!("        // {}\n", contest.title());
    for (at, run) in runs.iter().enumerate() {
        let (first, last) = ends(at);
        let least = match at.checked_sub(1) {
            Some(before) => Some(between(ends(before).1, first) + 1),
            None => (first > SMALL_BYTES).then(|| between(first / 2, first) + 1),
        };
        let most = match runs.get(at + 1) {
            Some(_) => Some(between(last, ends(at + 1).0)),
            None => (last < LARGE_BYTES).then(|| between(last, 2 * last)),
        };
        // Where a rule follows another, that one has taken the smaller sizes, unless the call
        // fails its requirements. So both limits are written.
        let limits = [("min", least), ("max", most)].map(|(end, bytes)| match bytes {
            Some(bytes) if Facts::has_bytes(collective) => {
                format!("{end}_bytes: {}, ", Size(bytes))
            }
            _ => String::new(),
        });
        text += &format!(
            "        (collective: \"{collective}\", min_ranks: {min_ranks}, max_ranks: {max_ranks}, \
             {min_nodes}max_nodes: {nodes}, {}algorithm: {:?}, source: measured), // {}\n",
            limits.concat(),
            run[0].choice.to_string(),
            gain(run)
        );
    }
    text
}

/// A round size near the geometric middle, at least `low` and below `high`.
fn between(low: usize, high: usize) -> usize {
    let middle = (low as f64 * high as f64).sqrt().max(1.0);
    let step = (1usize << (middle as usize).ilog2()).div_ceil(2);
    ((middle / step as f64).round() as usize * step).min(high.saturating_sub(1)).max(low)
}

fn gain(run: &[Verdict<'_>]) -> String {
    if run.iter().all(|verdict| verdict.choice == verdict.case.default) {
        return "the default".to_owned();
    }
    format!("{:.2} times as fast as the default", geometric_mean(run.iter().map(|it| it.speedup)))
}
