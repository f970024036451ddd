//! The calls that end in an agreement: carrying their notes, and ending them.
//!
//! A rank on which such a call fails tells all others: with an abort or, if it is leaving, that it has
//! retired. So no agreement waits for a rank that has given up, and nothing is kept of one that is over.

use std::collections::BTreeMap;

use rondel_transport::Transport;
use rustc_hash::FxHashMap;

use super::agreement::{Agreement, Note, Outbox, Verdict};
use super::parting::CHILDREN;
use super::roster::Roster;
use crate::fingerprint::Fingerprint;
use crate::run::{CallKey, Calls, Frame, Header, Kind, Run, Ticket};

/// A note with its frame's facts.
pub struct Letter {
    pub key: CallKey,
    /// Its sender's rank in the job.
    pub peer: usize,
    pub print: Fingerprint,
    pub note: Note,
}

#[derive(Default)]
pub struct Votes {
    open: BTreeMap<CallKey, (Ticket, Agreement)>,
    /// What has come for agreements that have yet to begin here.
    early: Vec<Letter>,
    /// By job rank, the start of a note that takes several frames.
    partial: FxHashMap<usize, Vec<u64>>,
}

impl Votes {
    /// Begins the agreement of a call, and gives what has come for it.
    pub fn begin<T: Transport>(
        &mut self,
        calls: &mut Calls<T>,
        roster: &Roster,
        (ticket, flags): (Ticket, u64),
    ) -> Vec<Letter> {
        let (run, mut outbox) = (calls.get(ticket).expect("it is running"), Outbox::new());
        let (key, group) = (run.key(), run.program().group());
        let (place, view) = ([group.rank(), group.ranks(), CHILDREN], roster.gone_from(group));
        let agreement = Agreement::begin(place, flags, &view, &mut outbox);
        post(calls, ticket, &agreement, outbox);
        self.open.insert(key, (ticket, agreement));
        self.early.extract_if(.., |it| it.key == key).collect()
    }

    /// Takes a frame of the kind `Vote`, and gives its note if that is now whole.
    pub fn read(&mut self, frame: &Frame<'_>) -> Option<Letter> {
        let (header, peer) = (frame.header, frame.peer);
        let mut words = self.partial.remove(&peer).unwrap_or_default();
        words.extend(frame.all_words());
        if !header.is_last() {
            self.partial.insert(peer, words);
            return None;
        }
        let (key, print) = (frame.key(), header.fingerprint());
        Some(Letter { key, peer, print, note: Note::decode(&words)? })
    }

    /// The call of the open agreement with this key.
    pub fn run_of<'a, T: Transport>(&self, calls: &'a Calls<T>, key: CallKey) -> Option<&'a Run> {
        calls.get(self.open.get(&key)?.0).filter(|it| it.is_running())
    }

    /// Gives a letter to its agreement, which is open and knows the letter's peer as `sender`.
    pub fn deliver<T: Transport>(&mut self, calls: &mut Calls<T>, sender: usize, letter: Letter) {
        if let Some((ticket, agreement)) = self.open.get_mut(&letter.key) {
            let mut outbox = Outbox::new();
            agreement.hear(sender, letter.note, &mut outbox);
            post(calls, *ticket, agreement, outbox);
        }
    }

    /// Answers a letter whose agreement is over, or keeps one whose agreement has yet to begin.
    pub fn put_aside<T: Transport>(&mut self, calls: &mut Calls<T>, letter: Letter) {
        let Letter { key, peer, print, .. } = letter;
        if let Some(answer) = letter.note.late_answer() {
            let header = Header::new(Kind::Vote, key, print, 0, 0);
            calls.links_mut().tell_words(peer, header, &answer.encode());
        } else if letter.note.awaits_answer()
            && calls.find(key).map_or(!calls.matcher().has_made(key), Run::is_running)
        {
            self.early.push(letter);
        }
    }

    /// Shows all open agreements who is gone.
    pub fn review<T: Transport>(&mut self, calls: &mut Calls<T>, roster: &Roster) {
        for (ticket, agreement) in self.open.values_mut() {
            let Some(run) = calls.get(*ticket) else { continue };
            let mut outbox = Outbox::new();
            agreement.see(&roster.gone_from(run.program().group()), &mut outbox);
            post(calls, *ticket, agreement, outbox);
        }
    }

    /// Takes out an agreement that has come to a verdict.
    pub fn take_verdict(&mut self) -> Option<(Ticket, Verdict)> {
        let key = *self.open.iter().find(|it| it.1.1.verdict().is_some())?.0;
        let (ticket, agreement) = self.open.remove(&key)?;
        Some((ticket, agreement.verdict()?.clone()))
    }

    /// Forgets a call that has failed, and says whether its agreement was open.
    pub fn forget(&mut self, key: CallKey) -> bool {
        self.early.retain(|it| it.key != key);
        self.open.remove(&key).is_some()
    }

    /// Gives the job ranks that wait for this one in calls that it has not made.
    pub fn take_waiting<T: Transport>(&mut self, calls: &Calls<T>) -> Vec<usize> {
        self.early.extract_if(.., |it| calls.find(it.key).is_none()).map(|it| it.peer).collect()
    }
}

fn post<T: Transport>(calls: &mut Calls<T>, ticket: Ticket, agreement: &Agreement, outbox: Outbox) {
    let Some(run) = calls.get(ticket).filter(|it| it.is_running()) else { return };
    let group = run.program().group().clone();
    let header = Header::new(Kind::Vote, run.key(), run.fingerprint(), 0, 0);
    let (links, member) =
        (calls.links_mut(), |rank| group.member(rank).expect("it is in the group"));
    outbox.iter().for_each(|(rank, note)| links.tell_words(member(*rank), header, &note.encode()));
    agreement.neighbors().for_each(|rank| links.transport_mut().expect(member(rank)));
}
