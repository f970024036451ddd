//! What a rank keeps for each peer that it talks to.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::endpoint::BufferId;
use super::wire::Note;

/// How long a lost peer's last frames may trail the news, or the news of its death a failed send.
const GRACE: Duration = Duration::from_millis(50);

/// The same after a death. Recovery waits for it, and a rank that dies is not promised delivery.
const GRACE_AFTER_DEATH: Duration = Duration::from_millis(2);

/// A message that overtook an earlier one. It is copied, so that it holds up no receive.
pub(super) struct Early {
    pub words: Vec<u64>,
    pub len: usize,
}

#[derive(Default)]
pub(super) enum Life {
    #[default]
    Present,
    /// It has said goodbye, after sending so many frames.
    Leaving(u64),
    /// Departs at this time, unless more frames come.
    Lost(Instant),
    Departed,
}

#[derive(Default)]
pub(super) struct Peer {
    pub life: Life,
    pub why_unreachable: Option<String>,
    /// Whether that reason stands even if the peer then leaves or dies.
    pub has_given_up: bool,
    pub has_died: bool,
    /// Its place in the address vector.
    pub handle: u64,
    /// The most that a message to it may hold.
    pub message_bytes: usize,
    /// Whether it can read what it is lent.
    pub has_loans: bool,
    pub has_lifeline: bool,
    /// Whether it has entered this rank's address, before which some providers cannot receive.
    pub has_greeted: bool,
    /// Notes that the lifeline has not taken yet.
    pub notes: VecDeque<Note>,

    /// Frames posted to it.
    pub sent: u64,
    /// Messages that the provider has not taken yet, with their lengths.
    pub queued: VecDeque<(BufferId, usize)>,
    /// How much of its share of send buffers it holds.
    pub load: usize,
    pub watch: Watch,

    /// Frames from it that have arrived in order.
    pub arrived: u64,
    pub early: BTreeMap<u64, Early>,
}

impl Peer {
    pub fn is_present(&self) -> bool {
        matches!(self.life, Life::Present)
    }

    pub fn has_unconfirmed_frames(&self) -> bool {
        self.is_present() && self.watch.confirmed < self.sent
    }

    /// Stops sending to it, and starts the wait for its last frames.
    pub fn lose(&mut self, why_unreachable: Option<String>) {
        if !matches!(self.life, Life::Departed) {
            self.life = Life::Lost(self.end_of_grace());
            self.why_unreachable = why_unreachable;
        }
    }

    /// Loses it as one that has died.
    pub fn note_death(&mut self) {
        self.has_died = !matches!(self.life, Life::Departed);
        self.lose(None);
    }

    fn end_of_grace(&self) -> Instant {
        Instant::now() + if self.has_died { GRACE_AFTER_DEATH } else { GRACE }
    }

    pub fn count_arrival(&mut self) {
        self.arrived += 1;
        if matches!(self.life, Life::Lost(_)) {
            self.life = Life::Lost(self.end_of_grace());
        }
    }
}

/// Tells a fabric that delivers nothing from a peer that is slow.
///
/// While frames are unconfirmed, the peer is asked on the lifeline how many it has. It answers only
/// as it drives its endpoint, so each answer without news counts for a short time, however late it is.
#[derive(Default)]
pub(super) struct Watch {
    confirmed: u64,
    /// When the present turn began.
    since: Option<Instant>,
    awaits_answer: bool,
    fruitless_answers: u32,
}

impl Watch {
    /// So many turns make up the time limit.
    const TURNS: u32 = 16;

    /// Whether it is time for a question, which then counts as asked.
    pub fn asks(&mut self, now: Instant, limit: Duration) -> bool {
        let is_due =
            !self.awaits_answer && now - *self.since.get_or_insert(now) >= limit / Self::TURNS;
        if is_due {
            (self.since, self.awaits_answer) = (Some(now), true);
        }
        is_due
    }

    /// Takes in how many of the frames `sent` have arrived, and says whether to give up.
    pub fn hears(&mut self, arrived: u64, sent: u64) -> bool {
        if arrived > self.confirmed || arrived >= sent {
            *self = Self { confirmed: arrived, ..Self::default() };
        } else {
            self.awaits_answer = false;
            self.fruitless_answers += 1;
        }
        self.fruitless_answers >= Self::TURNS
    }
}
