//! Who holds up a call. What matters most is written first, since an MPI keeps only so much text.

use std::fmt;
use std::time::Duration;

use rondel_schedule::words::plural;

const RUNS_SHOWN: usize = 12;

/// What a rank has found out about a call that takes long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// The limit that has passed or, if the call goes on, its age.
    pub(crate) waited: Duration,
    pub(crate) has_timed_out: bool,
    /// The call that this is about, if not the one that fails.
    pub(crate) ahead: Option<String>,
    /// The ranks that have not made the call, that do not answer, and that are gone.
    pub(crate) culprits: [Vec<usize>; 3],
    /// This rank, and a step of the call that has yet to return there.
    pub(crate) step: Option<(usize, &'static str)>,
    pub(crate) awaited: Option<Awaited>,
    /// How many ranks were not asked.
    pub(crate) unasked: usize,
    /// Of an absent rank and of this one, as each has put them.
    pub(crate) last_calls: Vec<(usize, String)>,
}

/// A message that waits for nothing but its peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    pub ranks: [usize; 2],
    pub round: u32,
    /// The part of a composition that it belongs to.
    pub part: Option<String>,
    pub is_recv: bool,
    pub is_lent: bool,
    /// How many bytes are done, and of how many.
    pub bytes: [usize; 2],
}

impl Stall {
    /// The culprits or, if all ranks are in the call, the one that is busy or waited for.
    pub(super) fn ranks(&self) -> Vec<usize> {
        let culprits = self.culprits.concat();
        if culprits.is_empty() {
            let awaited = self.awaited.as_ref().map(|it| it.ranks[1]);
            self.step.map(|it| it.0).or(awaited).into_iter().collect()
        } else {
            culprits
        }
    }
}

/// `rank 3`, or `ranks 1, 4-7`.
fn ranks_in_words(ranks: &[usize]) -> String {
    let mut runs: Vec<_> = ranks
        .chunk_by(|a, b| a + 1 == *b)
        .flat_map(|run| match run {
            [first, _, .., last] => vec![format!("{first}-{last}")],
            few => few.iter().map(usize::to_string).collect(),
        })
        .collect();
    if runs.len() > RUNS_SHOWN {
        runs.splice(RUNS_SHOWN.., [format!("… ({} in all)", ranks.len())]);
    }
    format!("rank{} {}", plural(ranks.len()), runs.join(", "))
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verbs = [
            ["has not entered it", "have not entered it"],
            ["is silent (stopped, or in poll mode)", "are silent (stopped, or in poll mode)"],
            ["has left the job", "have left the job"],
        ];
        let culprits = self.culprits.iter().zip(verbs).filter(|it| !it.0.is_empty());
        let mut parts: Vec<_> = culprits
            .map(|(ranks, verbs)| {
                format!("{} {}", ranks_in_words(ranks), verbs[usize::from(ranks.len() > 1)])
            })
            .collect();
        parts.extend(self.step.map(|(rank, name)| format!("rank {rank} is in the step {name:?}")));
        parts.extend(self.awaited.as_ref().map(Awaited::to_string));
        parts.extend((self.unasked > 0).then(|| format!("{} ranks were not asked", self.unasked)));
        let last_calls = self.last_calls.iter();
        parts.extend(last_calls.map(|(rank, it)| format!("the last calls of rank {rank}: {it}")));
        if let Some(call) = &self.ahead {
            write!(f, "it timed out with {call}, of which: ")?;
        }
        match self.has_timed_out {
            true => write!(f, "timed out after {:?}: {}", self.waited, parts.join("; ")),
            false => write!(f, "still pending after {:.1?}: {}", self.waited, parts.join("; ")),
        }
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ranks: [rank, peer], round, bytes: [done, size], .. } = self;
        let what = match (self.is_recv, self.is_lent) {
            (true, _) => "a recv from",
            (_, true) => "a send that is read by",
            _ => "a send to",
        };
        write!(f, "rank {rank} waits in round {round} ")?;
        self.part.iter().try_for_each(|part| write!(f, "of {part} "))?;
        write!(f, "for {what} rank {peer} ({done} of {size} bytes)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs_and_cut_short() {
        assert_eq!(ranks_in_words(&[3]), "rank 3");
        assert_eq!(ranks_in_words(&[0, 1, 4, 5, 6, 9]), "ranks 0, 1, 4-6, 9");
        let many = ranks_in_words(&Vec::from_iter((0..200).step_by(2)));
        assert!(many.ends_with("20, 22, … (100 in all)"), "{many}");
    }
}
