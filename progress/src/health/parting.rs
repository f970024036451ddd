//! Leaving together, and finding out whether every message reached its call.
//!
//! 1. A rank whose calls have ended returns all the credit that it owes. So a sender that has all of
//!    its credit back knows that each of its messages was taken, or that it has been told otherwise.
//! 2. It then reports up a tree, once the ranks below it have. The root's release comes down again.
//! 3. A complaint goes ahead of each report and release, so all ranks that stay hear of one.
//! 4. A rank that has gone is left out of the tree, and the lowest rank that remains is the root.
//! 5. Once the program has gone on without a rank, nothing that is blamed on that rank counts.

use std::collections::BTreeSet;
use std::ops::Range;

use rondel_transport::Transport;

use crate::error::{ErrorKind, Summary};
use crate::fingerprint::Fingerprint;
use crate::run::{CallKey, Frame, Header, Kind, Links};

/// A tree opens the fewest connections, and a wide one is short.
pub const CHILDREN: usize = 8;

const COMPLAINT: u64 = 0;
const REPORT: u64 = 1;
const RELEASE: u64 = 2;

/// One rank's way through these steps.
#[derive(Default)]
pub struct Parting {
    /// Why the job has not ended well, each with the job rank that it is blamed on, if any. The first
    /// counts, whether it is this rank's own or another's. Their words are true on any rank.
    complaints: Vec<(Option<usize>, Summary)>,
    written_off: BTreeSet<usize>,
    /// The peers below this have returned all credit, or are gone.
    confirmed: usize,
    reporters: BTreeSet<usize>,
    reported_to: Option<usize>,
    is_released: bool,
}

fn children_of(rank: usize, ranks: usize) -> Range<usize> {
    (CHILDREN * rank + 1).min(ranks)..(CHILDREN * (rank + 1) + 1).min(ranks)
}

/// Whether `peer` is still in the job. If so, its departure will be noticed.
fn is_there<T: Transport>(peer: usize, links: &mut Links<T>) -> bool {
    let is_there = !links.is_gone(peer);
    if is_there {
        links.transport_mut().expect(peer);
    }
    is_there
}

/// The rank that this one reports to, unless it is the root.
fn superior<T: Transport>(links: &mut Links<T>) -> Option<usize> {
    let own = links.transport().rank();
    let ancestors = std::iter::successors(Some(own), |it| Some(it.checked_sub(1)? / CHILDREN));
    ancestors.skip(1).chain(0..own).find(|&rank| is_there(rank, links))
}

impl Parting {
    pub fn complain(&mut self, complaint: Summary) {
        self.add(None, complaint);
    }

    /// Complains of something that is over once the job rank `peer` is written off.
    pub fn blame(&mut self, peer: usize, complaint: Summary) {
        if !self.is_written_off(peer) {
            self.add(Some(peer), complaint);
        }
    }

    fn add(&mut self, peer: Option<usize>, complaint: Summary) {
        // A report that has gone without any is made again.
        self.reported_to.take_if(|_| self.complaints.is_empty());
        let says_as_much = |it: &Summary| match it.kind {
            ErrorKind::PeerLeft => true,
            // It may yet be refuted.
            ErrorKind::Unreachable => complaint.kind == it.kind,
            _ => !complaint.kind.is_loss(),
        };
        if !self.complaints.iter().any(|it| it.0 == peer && says_as_much(&it.1)) {
            self.complaints.push((peer, complaint));
        }
    }

    pub fn write_off(&mut self, peer: usize) {
        self.written_off.insert(peer);
        self.complaints.retain(|it| it.0 != Some(peer));
    }

    /// Forgets the complaints that a rank cannot be reached, of those that have since taken part in an
    /// agreement. The rank that could not reach them has not.
    pub fn acquit(&mut self, has_taken_part: impl Fn(usize) -> bool) {
        let is_refuted = |(peer, complaint): &(Option<usize>, Summary)| {
            complaint.kind == ErrorKind::Unreachable && peer.is_some_and(&has_taken_part)
        };
        self.complaints.retain(|it| !is_refuted(it));
    }

    pub fn is_written_off(&self, peer: usize) -> bool {
        self.written_off.contains(&peer)
    }

    pub fn has_written_off_any(&self) -> bool {
        !self.written_off.is_empty()
    }

    pub fn complaint(&self) -> Option<&Summary> {
        self.complaints.first().map(|it| &it.1)
    }

    /// Takes in a note.
    pub fn hear(&mut self, note: &Frame<'_>) {
        match note.key().number {
            REPORT => _ = self.reporters.insert(note.peer),
            RELEASE => self.is_released = true,
            _ if self.is_written_off(note.peer) => {}
            // In place of a stream it has the rank that it is blamed on, or else its sender.
            _ => self.blame(note.key().stream as usize, note.summary()),
        }
    }

    /// Goes as far as it can, on a rank whose calls have ended. Gives a rank that it has to wait for.
    pub fn advance<T: Transport>(&mut self, links: &mut Links<T>) -> Option<usize> {
        if !self.is_released {
            // Others may wait for ever for a rank that is gone, so this one does not wait for them.
            if self.complaints.iter().any(|it| it.1.kind.is_loss()) {
                self.give_up(links);
                return None;
            }
            let peers = self.confirmed..links.transport().ranks();
            self.confirmed += peers.take_while(|&it| links.has_all_credit_of(it)).count();
            if self.confirmed < links.transport().ranks() {
                return Some(self.confirmed);
            }
            let superior = superior(links);
            let mut below = self.subordinates(superior.is_none(), links).into_iter();
            if let Some(silent) = below.find(|it| !self.reporters.contains(it)) {
                return Some(silent);
            }
            if let Some(superior) = superior {
                if self.reported_to.replace(superior) != Some(superior) {
                    self.tell(superior, Some(REPORT), links);
                }
                return Some(superior);
            }
        }
        self.reporters.iter().for_each(|&rank| self.tell(rank, Some(RELEASE), links));
        None
    }

    /// Hands any complaint to the neighbours in the tree, which go on without this rank.
    pub fn give_up<T: Transport>(&self, links: &mut Links<T>) {
        if self.complaint().is_some() {
            let superior = superior(links);
            let neighbors =
                self.subordinates(superior.is_none(), links).into_iter().chain(superior);
            neighbors.for_each(|rank| self.tell(rank, None, links));
        }
    }

    /// The ranks that report to this one. It stands in for those that have gone without reporting.
    fn subordinates<T: Transport>(&self, is_root: bool, links: &mut Links<T>) -> Vec<usize> {
        let (own, ranks) = (links.transport().rank(), links.transport().ranks());
        let (mut candidates, mut subordinates) = (vec![if is_root { 0 } else { own }], Vec::new());
        while let Some(rank) = candidates.pop() {
            // All below this rank have gone if it is the root, and their reports with them.
            if rank > own && (self.reporters.contains(&rank) || is_there(rank, links)) {
                subordinates.push(rank);
            } else {
                candidates.extend(children_of(rank, ranks).rev());
            }
        }
        subordinates
    }

    fn tell<T: Transport>(&self, peer: usize, note: Option<u64>, links: &mut Links<T>) {
        if let Some((blamed, complaint)) = self.complaints.first().cloned() {
            let (own, print) = (links.transport().rank(), Fingerprint::default());
            let key = CallKey::collective(blamed.unwrap_or(own) as u64, COMPLAINT);
            let (header, text) = Header::of_error(Kind::Leaving, key, print, &(own, complaint));
            links.tell(peer, header, &text);
        }
        if let Some(note) = note {
            links.tell(peer, Header::control(Kind::Leaving, CallKey::collective(0, note), 0), &[]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acquittal_leaves_the_other_complaints_about_its_rank() {
        let mut parting = Parting::default();
        for kind in [ErrorKind::Unreachable, ErrorKind::Disagreement] {
            parting.blame(2, Summary::new(kind, vec![2], ""));
        }
        parting.acquit(|peer| peer == 2);
        assert_eq!(parting.complaint().map(|it| it.kind), Some(ErrorKind::Disagreement));
    }
}
