//! Leaving together, and finding out whether every message reached its call.
//!
//! 1. A rank whose calls have ended returns all the credit that it owes. So a sender that has all of
//!    its credit back knows that each of its messages was taken, or that it has been told otherwise.
//! 2. It then reports up a tree, once the ranks below it have. The root's release comes down again.
//! 3. A complaint goes ahead of each report and release, so all ranks that stay hear of one.
//! 4. A rank that has gone is left out of the tree, and the lowest rank that remains is the root.

use std::collections::BTreeSet;
use std::ops::Range;

use rondel_transport::Transport;

use super::links::Links;
use super::wire::{CallKey, Envelope, Kind, Message};
use crate::fingerprint::Fingerprint;
use crate::{Blame, Fault};

/// Stands in a header for the stream of the notes, which belong to no call.
pub const PARTING_STREAM: u64 = u64::MAX - 1;

/// A tree opens the fewest connections, and a wide one is short.
const CHILDREN: usize = 8;

const COMPLAINT: u64 = 0;
const REPORT: u64 = 1;
const RELEASE: u64 = 2;

/// Why a job has not ended well. Ranks are numbered as in the job.
#[derive(Clone, Debug)]
pub struct Complaint {
    /// What kind of thing went wrong.
    pub fault: Fault,
    /// The same in words, which are true on any rank.
    pub text: String,
}

/// One rank's way through these steps.
#[derive(Default)]
pub struct Parting {
    /// The first, whether this rank's own or another's.
    complaint: Option<Complaint>,
    /// Whether a rank that was needed is gone. Others may then wait for ever, so this one does not.
    is_futile: bool,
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
    let is_there = !links.peers[peer].is_gone;
    if is_there {
        links.transport.expect(peer);
    }
    is_there
}

/// The rank that this one reports to, unless it is the root.
fn superior<T: Transport>(links: &mut Links<T>) -> Option<usize> {
    let own = links.transport.rank();
    let ancestors = std::iter::successors(Some(own), |it| Some(it.checked_sub(1)? / CHILDREN));
    ancestors.skip(1).chain(0..own).find(|&rank| is_there(rank, links))
}

impl Parting {
    pub fn complain(&mut self, fault: Fault, text: impl FnOnce() -> String) {
        self.is_futile |= matches!(fault.blame(), Blame::PeerLeft | Blame::Unreachable);
        if self.complaint.is_none() {
            // A report that has gone without it is made again.
            (self.complaint, self.reported_to) = (Some(Complaint { fault, text: text() }), None);
        }
    }

    pub fn complaint(&self) -> Option<&Complaint> {
        self.complaint.as_ref()
    }

    /// Takes in a note.
    pub fn hear(&mut self, note: &Message<'_>) {
        match note.envelope.key().number {
            REPORT => _ = self.reporters.insert(note.peer),
            RELEASE => self.is_released = true,
            _ => self.complain(note.fault(), || {
                String::from_utf8_lossy(note.control_bytes()).into_owned()
            }),
        }
    }

    /// Goes as far as it can, on a rank whose calls have ended. Gives a rank that it has to wait for.
    pub fn advance<T: Transport>(&mut self, links: &mut Links<T>) -> Option<usize> {
        if !self.is_released {
            if self.is_futile {
                self.give_up(links);
                return None;
            }
            let peers = self.confirmed..links.peers.len();
            self.confirmed += peers.take_while(|&it| links.has_all_credit_of(it)).count();
            if self.confirmed < links.peers.len() {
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
        if self.complaint.is_some() {
            let superior = superior(links);
            let neighbors =
                self.subordinates(superior.is_none(), links).into_iter().chain(superior);
            neighbors.for_each(|rank| self.tell(rank, None, links));
        }
    }

    /// The ranks that report to this one. It stands in for those that have gone without reporting.
    fn subordinates<T: Transport>(&self, is_root: bool, links: &mut Links<T>) -> Vec<usize> {
        let (own, ranks) = (links.transport.rank(), links.peers.len());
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
        let own = links.transport.rank() as u32;
        let envelope = |number, blame: Blame| {
            let key = CallKey { stream: PARTING_STREAM, number };
            Envelope::new(Kind::Inquiry, key, Fingerprint::default(), own, blame as u32)
        };
        if let Some(Complaint { fault, text }) = &self.complaint {
            links.tell(peer, envelope(COMPLAINT, fault.blame()), text.as_bytes());
        }
        if let Some(note) = note {
            links.tell(peer, envelope(note, Blame::Other), &[]);
        }
    }
}
