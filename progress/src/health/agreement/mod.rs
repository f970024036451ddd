//! One rank's part in an agreement that outlives any deaths. It does no I/O.
//!
//! A rank's **view** is the set of ranks that it knows to be gone. The others form a tree, in which
//! reports go up, a proposal comes down, acceptances go up, and the decision comes down.
//!
//! 1. Every note carries its sender's view, and its receiver adopts that. A view only grows, and a rank
//!    whose view has grown starts again in the new tree. It hears nothing more from a rank that is gone.
//! 2. The root proposes what all ranks of its tree have accepted, if that is the same, and else the AND
//!    of their flags. A proposal is decided once all have accepted it, so every later one is the same.
//! 3. If any rank is only unreachable, a tree needs more than half of the group, or half with rank 0.
//!    So two trees that both decide share a rank, unless all ranks of one have ended.

#[cfg(test)]
mod exploration;
mod note;

use std::collections::BTreeMap;

use super::roster::Fate;
pub use note::{Decision, Note};
use note::{Report, Word};

/// How an agreement ends on a rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Decided(Decision),
    /// Too few ranks can be reached, and this is one that cannot. Only the root finds that, and must
    /// tell the others.
    Outnumbered(usize),
}

/// The notes to send, each with the rank that it goes to.
pub type Outbox = Vec<(usize, Note)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// It waits for its children's reports.
    Gathering(Report),
    /// For a proposal.
    Reported,
    /// For its children's acceptances.
    Accepting,
    /// For the decision.
    Accepted,
    Over(Verdict),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agreement {
    rank: usize,
    ranks: usize,
    fan_out: usize,
    flags: u64,
    view: BTreeMap<usize, Fate>,
    accepted: Option<Decision>,
    parent: Option<usize>,
    children: Vec<usize>,
    /// The children that have yet to speak in this phase.
    awaited: Vec<usize>,
    phase: Phase,
}

impl Agreement {
    /// Begins that of `rank` among `ranks`, in trees whose ranks have up to `fan_out` children.
    pub fn begin(
        [rank, ranks, fan_out]: [usize; 3],
        flags: u64,
        view: &[(usize, Fate)],
        outbox: &mut Outbox,
    ) -> Self {
        let (accepted, parent, children, awaited) = Default::default();
        let (view, phase) = (view.iter().copied().collect(), Phase::Reported);
        let mut agreement =
            Self { rank, ranks, fan_out, flags, view, accepted, parent, children, awaited, phase };
        agreement.start_again(outbox);
        agreement
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        if let Phase::Over(verdict) = &self.phase { Some(verdict) } else { None }
    }

    /// The ranks whose departure it has to hear of.
    pub fn neighbors(&self) -> impl Iterator<Item = usize> {
        self.parent.into_iter().chain(self.children.iter().copied())
    }

    /// Takes in that these other ranks are gone.
    pub fn see(&mut self, gone: &[(usize, Fate)], outbox: &mut Outbox) {
        let known = self.view.len();
        for &(rank, fate) in gone {
            self.view.entry(rank).and_modify(|it| *it = it.updated_by(fate)).or_insert(fate);
        }
        if self.view.len() > known && self.verdict().is_none() {
            self.start_again(outbox);
        }
    }

    /// Takes a note that [fits](Note::fits).
    pub fn hear(&mut self, sender: usize, note: Note, outbox: &mut Outbox) {
        if self.view.contains_key(&sender) || self.verdict().is_some() {
            return;
        }
        if note.word == Word::Decided {
            return self.decide(Some(sender), outbox);
        }
        self.see(&note.view, outbox);
        if note.view.len() < self.view.len() {
            // A neighbour has been told already.
            if self.neighbors().all(|it| it != sender) {
                self.tell(sender, Word::View, outbox);
            }
            return;
        }
        match (&mut self.phase, note.word) {
            (Phase::Gathering(own), Word::Report(theirs)) => {
                own.flags &= theirs.flags;
                own.accepted.take_if(|it| Some(&*it) != theirs.accepted.as_ref());
                self.awaited.retain(|&it| it != sender);
            }
            (Phase::Reported, Word::Proposal(decision)) => self.accept(decision, outbox),
            (Phase::Accepting, Word::Acceptance) => self.awaited.retain(|&it| it != sender),
            _ => {}
        }
        self.advance(outbox);
    }

    fn start_again(&mut self, outbox: &mut Outbox) {
        let former = Vec::from_iter(self.neighbors().filter(|it| !self.view.contains_key(it)));
        let tree = Vec::from_iter((0..self.ranks).filter(|it| !self.view.contains_key(it)));
        let place = tree.partition_point(|&it| it < self.rank);
        self.parent = place.checked_sub(1).map(|it| tree[it / self.fan_out]);
        self.children =
            tree.into_iter().skip(self.fan_out * place + 1).take(self.fan_out).collect();
        self.awaited = self.children.clone();
        self.phase =
            Phase::Gathering(Report { flags: self.flags, accepted: self.accepted.clone() });
        // A former neighbour may be waiting for this rank. The report of a leaf has the view.
        let former = former.into_iter().filter(|&rank| self.neighbors().all(|it| it != rank));
        let current = self.neighbors().filter(|_| !self.children.is_empty());
        former.chain(current).for_each(|rank| self.tell(rank, Word::View, outbox));
        self.advance(outbox);
    }

    /// Goes on for as long as it waits for no child.
    fn advance(&mut self, outbox: &mut Outbox) {
        while self.awaited.is_empty() {
            match (self.phase.clone(), self.parent) {
                (Phase::Gathering(report), Some(parent)) => {
                    self.tell(parent, Word::Report(report), outbox);
                    self.phase = Phase::Reported;
                }
                (Phase::Gathering(report), None) => self.propose(report, outbox),
                (Phase::Accepting, Some(parent)) => {
                    self.tell(parent, Word::Acceptance, outbox);
                    self.phase = Phase::Accepted;
                }
                (Phase::Accepting, None) => self.decide(None, outbox),
                _ => return,
            }
        }
    }

    fn propose(&mut self, Report { flags, accepted }: Report, outbox: &mut Outbox) {
        let present = self.ranks - self.view.len();
        let has_quorum = 2 * present + usize::from(self.rank == 0) > self.ranks;
        match self.view.iter().find(|it| *it.1 == Fate::Unreachable) {
            Some((&rank, _)) if !has_quorum => self.phase = Phase::Over(Verdict::Outnumbered(rank)),
            _ => {
                let fresh = || Decision { flags, absent: self.view.keys().copied().collect() };
                self.accept(accepted.unwrap_or_else(fresh), outbox);
            }
        }
    }

    fn accept(&mut self, decision: Decision, outbox: &mut Outbox) {
        self.accepted = Some(decision.clone());
        (self.awaited, self.phase) = (self.children.clone(), Phase::Accepting);
        self.children
            .iter()
            .for_each(|&it| self.tell(it, Word::Proposal(decision.clone()), outbox));
    }

    fn decide(&mut self, teller: Option<usize>, outbox: &mut Outbox) {
        if let Some(decision) = self.accepted.clone() {
            let others = self.neighbors().filter(|&it| Some(it) != teller);
            others.for_each(|rank| self.tell(rank, Word::Decided, outbox));
            self.phase = Phase::Over(Verdict::Decided(decision));
        }
    }

    fn tell(&self, rank: usize, word: Word, outbox: &mut Outbox) {
        let view = self.view.iter().map(|(&rank, &fate)| (rank, fate)).collect();
        outbox.push((rank, Note { view, has_accepted: self.accepted.is_some(), word }));
    }
}
