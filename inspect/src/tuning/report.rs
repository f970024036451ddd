//! How far the choices in force are from the best candidates.

use rondel_schedule::file::Size;

use super::standings::{Case, Contest, geometric_mean, typical};

/// One case.
struct Gap<'a> {
    contest: &'a Contest,
    case: &'a Case,
    in_force: usize,
    best: usize,
    ratio: f64,
}

fn gaps(contest: &Contest) -> impl Iterator<Item = Gap<'_>> {
    contest.measured().filter_map(move |case| {
        let (in_force, times) = (contest.candidate_of(case.in_force?)?, typical(&case.rounds));
        let best = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b]))?;
        Some(Gap { contest, case, in_force, best, ratio: times[in_force] / times[best] })
    })
}

/// A table with a row for each collective.
pub fn report(contests: &[Contest]) -> String {
    let gaps: Vec<_> = contests.iter().flat_map(gaps).collect();
    let mut text =
        format!("{:<21}{:>6}{:>7}{:>7}  worst case\n", "collective", "cases", "mean", "worst");
    for gaps in gaps.chunk_by(|a, b| a.contest.collective == b.contest.collective) {
        text += &row(gaps[0].contest.collective.name(), gaps);
    }
    text + &row("all", &gaps)
}

fn row(name: &str, gaps: &[Gap<'_>]) -> String {
    let Some(worst) = gaps.iter().max_by(|a, b| a.ratio.total_cmp(&b.ratio)) else {
        return format!("{name:<21}{:>6}\n", 0);
    };
    let mean = geometric_mean(gaps.iter().map(|gap| gap.ratio));
    let Gap { contest, case, in_force, best, ratio } = *worst;
    let place = match case.in_force.filter(|_| in_force != best) {
        Some(choice) => {
            let best = contest.candidates[best][0];
            format!("  {}, size {}: {choice} against {best}", contest.title(), Size(case.bytes))
        }
        None => String::new(),
    };
    format!("{name:<21}{:>6}{mean:>7.2}{ratio:>7.2}{place}\n", gaps.len())
}
