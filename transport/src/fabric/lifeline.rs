//! What goes by TCP beside the fabric: greetings, goodbyes, deaths, and whether frames get through.

use std::time::{Duration, Instant};

use super::peer::Life;
use super::wire::Note;
use super::{Fabric, Ready, Stage};
use crate::{Arrival, Frames, Liveness};

/// The lifeline costs a system call, so a busy rank looks at it no more often than this.
const INTERVAL: Duration = Duration::from_millis(1);

impl Fabric {
    /// Serves the lifeline and keeps the time limits.
    pub(super) fn tend(&mut self, now: Instant) {
        while let Some(arrival) = self.lifeline.receive() {
            match arrival {
                Arrival::Frame(frame) => {
                    // SAFETY: it has just arrived.
                    unsafe { self.lifeline.release(frame.peer) };
                    if let Some(note) = Note::read(frame.header) {
                        self.hear(frame.peer, note);
                    }
                }
                Arrival::Departure(rank) => {
                    let why = self.lifeline.why_unreachable(rank);
                    let has_died = self.lifeline.has_died(rank);
                    let peer = self.peer(rank);
                    // A peer that the fabric could not reach may have quit for that very reason.
                    let why = why.or(peer.why_unreachable.clone().filter(|_| peer.has_given_up));
                    if has_died && why.is_none() {
                        peer.note_death();
                    } else {
                        peer.lose(why);
                    }
                    peer.has_lifeline = false;
                }
                Arrival::Heading(_) | Arrival::Movement => {}
            }
        }

        let (mut is_awaiting, mut is_settled) = (false, true);
        self.has_notes = false;
        for (&rank, peer) in &mut self.peers {
            if !peer.has_lifeline {
                peer.has_lifeline = self.lifeline.is_open(rank);
                self.has_moved |= peer.has_lifeline;
            }
            is_awaiting |= peer.is_present() && !peer.has_greeted;
            if peer.has_unconfirmed_frames() && peer.watch.asks(now, self.site.link_timeout) {
                peer.notes.push_back(Note::Question);
            }
            let departs = match peer.life {
                Life::Leaving(sent) if peer.arrived >= sent => {
                    peer.notes.push_back(Note::Arrived(peer.arrived));
                    true
                }
                Life::Lost(until) => {
                    self.last_meeting = now;
                    now >= until
                }
                _ => false,
            };
            if departs {
                peer.life = Life::Departed;
                peer.early.clear();
                self.ready.push_back(Ready::Departure(rank));
            }
            while peer.has_lifeline
                && let Some(note) = peer.notes.front()
                && self.lifeline.reserve(rank, 0).is_some()
            {
                // SAFETY: the room was just reserved.
                unsafe { self.lifeline.post(rank, &note.header(), 0) };
                peer.notes.pop_front();
            }
            self.has_notes |= peer.has_lifeline && peer.is_present() && !peer.notes.is_empty();
            is_settled &= !peer.has_unconfirmed_frames();
        }
        self.lifeline.flush();
        if self.stage == Stage::Leaving && is_settled && !self.has_notes {
            self.lifeline.leave();
            self.stage = Stage::Gone;
            self.has_moved = true;
        }
        self.next_tending = if is_awaiting { now } else { now + INTERVAL };
    }

    fn hear(&mut self, rank: usize, note: Note) {
        let peer = self.peer(rank);
        match note {
            Note::Hello => {
                peer.has_greeted = true;
                (self.last_meeting, self.has_moved) = (Instant::now(), true);
            }
            Note::Question => peer.notes.push_back(Note::Arrived(peer.arrived)),
            Note::Arrived(count) => {
                if peer.watch.hears(count, peer.sent) && peer.is_present() {
                    let limit = self.site.link_timeout;
                    self.give_up(
                        rank,
                        &format!("it answers over TCP, but got nothing for {limit:?}"),
                    );
                }
            }
            Note::Goodbye(_) if peer.has_given_up => {}
            // This also explains a send that has just failed.
            Note::Goodbye(sent) if !matches!(peer.life, Life::Departed) => {
                (peer.life, peer.why_unreachable) = (Life::Leaving(sent), None);
            }
            Note::Goodbye(_) => {}
            Note::Unreachable => self.give_up(rank, "it cannot get through to this rank"),
        }
    }

    /// Counts `rank` as unreachable, whatever becomes of it now, and tells it so.
    pub(super) fn give_up(&mut self, rank: usize, cause: &str) {
        self.fail(rank, cause);
        self.peer(rank).has_given_up = true;
    }

    /// Counts `rank` as unreachable, unless the lifeline soon shows that it has left or died.
    pub(super) fn fail(&mut self, rank: usize, cause: &str) {
        let entry = self.entry(rank);
        let why = format!(
            "libfabric's {} fails toward {}: {cause}. Choose another way with \
             RONDEL_FABRIC_PROVIDERS, RONDEL_IFACE or RONDEL_TRANSPORT, or raise \
             RONDEL_LINK_TIMEOUT",
            entry.provider,
            entry.readable_address()
        );
        let peer = self.peer(rank);
        if matches!(peer.life, Life::Present | Life::Leaving(_)) {
            peer.lose(Some(why));
            peer.notes.push_back(Note::Unreachable);
        }
    }
}
