//! Putting a stall into words. What matters most comes first, since an MPI keeps only so much.

use rondel_schedule::Step;
use rondel_schedule::words::plural;
use rondel_transport::Transport;

use super::Executor;
use super::call::{Action, Flow};
use super::history::Entry;
use super::questions::Standing;
use super::watch::Case;
use super::wire::CallKey;
use crate::Pair;
use crate::fingerprint::Fingerprint;

const CALLS_SHOWN: usize = 4;
const RUNS_SHOWN: usize = 12;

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

impl<T: Transport> Executor<T> {
    /// Who holds up the call in `slot`, by the answers in `case`.
    pub(super) fn report(&self, slot: u32, case: &Case) -> String {
        let group = &self.calls[slot].bound().group;
        let is_gone = |peer: usize| self.workshop.links.peers[peer].is_gone;
        let answers: Vec<_> = (0..group.ranks())
            .filter_map(|rank| Some((rank, group.member(rank)?)))
            .filter_map(|(rank, peer)| Some((rank, is_gone(peer), case.peers.get(&peer)?)))
            .collect();
        let mut parts = Vec::new();
        for (wanted, [one, many]) in [
            (Some(Standing::Absent), ["has not entered it", "have not entered it"]),
            (
                Some(Standing::Silent),
                ["is silent (stopped, or in poll mode)", "are silent (stopped, or in poll mode)"],
            ),
            (None, ["has left the job", "have left the job"]),
        ] {
            let those =
                answers.iter().filter(|(_, is_gone, it)| (!is_gone).then_some(it.0) == wanted);
            let ranks: Vec<_> = those.map(|it| it.0).collect();
            if !ranks.is_empty() {
                let verb = if ranks.len() == 1 { one } else { many };
                parts.push(format!("{} {verb}", ranks_in_words(&ranks)));
            }
        }
        parts.extend(self.awaited_step(slot));
        let unasked = group.others().filter(|peer| !case.peers.contains_key(peer)).count();
        parts.extend((unasked > 0).then(|| format!("{unasked} ranks were not asked")));
        let stream = self.calls[slot].key.stream;
        let absent = answers.iter().find(|it| it.2.0 == Standing::Absent);
        parts
            .extend(absent.map(|(rank, _, it)| format!("the last calls of rank {rank}: {}", it.1)));
        parts.push(format!("the last calls of rank {}: {}", group.rank(), self.last_calls(stream)));
        parts.join("; ")
    }

    /// The first message that waits for nothing but its peer.
    fn awaited_step(&self, slot: u32) -> Option<String> {
        let call = &self.calls[slot];
        let open =
            || call.tasks.iter().zip(&call.bound().plan.steps).filter(|it| it.0.is_open_message());
        let (task, step) = open().find(|it| it.0.mark.awaited == 0).or_else(|| open().next())?;
        let (Step::Send { peer, .. } | Step::Recv { peer, .. }) = step.step else { return None };
        let what = match (task.action, task.mark.flow) {
            (Action::Recv, _) => "a recv from",
            (_, Flow::Lent) => "a send that is read by",
            _ => "a send to",
        };
        let (rank, round, done, size) = (call.head.source(), step.round, task.mark.done, task.size);
        Some(format!(
            "rank {rank} waits in round {round} for {what} rank {peer} ({done} of {size} bytes)"
        ))
    }

    pub(super) fn pair_of(&self, key: CallKey) -> Option<Pair> {
        self.streams.find(key.stream).and_then(|it| it.group.pair())
    }

    fn describe(&self, key: CallKey, print: Fingerprint) -> String {
        self.pair_of(key).map_or_else(|| print.describe(self.workshop.namer), |it| it.to_string())
    }

    /// A call of this rank's, as far as it remembers.
    pub(super) fn name_of_call(&self, key: CallKey) -> String {
        let call = self.history.find(key).map(|it| self.describe(key, it.print));
        format!("{} (call {})", call.as_deref().unwrap_or("a call"), key.number)
    }

    /// This rank's, oldest first, for a reader who is concerned with `stream`.
    pub(super) fn last_calls(&self, stream: u64) -> String {
        let describe = |entry: Entry| {
            let key = entry.key();
            let (pair, call) = (self.pair_of(key), self.describe(key, entry.print));
            let place = if key.stream == stream || pair.is_some() { "" } else { " elsewhere" };
            let fate = if entry.has_failed() { ", failed" } else { "" };
            format!("{call} (call {}{place}{fate})", key.number)
        };
        let mut calls: Vec<_> =
            self.history.newest_first().take(CALLS_SHOWN).map(describe).collect();
        calls.reverse();
        if calls.is_empty() { "none".to_owned() } else { calls.join(", ") }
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
