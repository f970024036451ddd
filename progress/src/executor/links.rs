//! The way to each peer: credit, and what waits for room.
//!
//! A piece that no grant covers costs credit, which comes back once the receiver has let go of it.
//! So a peer never holds more than [`BUDGET`] of this rank's data. Control frames cost nothing, and
//! go ahead of pieces that wait.

use std::collections::VecDeque;

use rondel_transport::{SMALL_PAYLOAD, Transport};
use smallvec::SmallVec;

use super::call::StepRef;
use super::loans::Telling;
use super::wire::{CallKey, Envelope, Kind, Message};
use crate::Fault;

/// More than a full ring and the credit not yet returned, so that a receiver that keeps up never
/// makes its sender ask.
const BUDGET: usize = 512 << 10;

/// What holding a piece takes, beyond its bytes.
const PIECE_OVERHEAD: usize = 128;

#[inline]
pub fn cost_of(piece_bytes: usize) -> usize {
    piece_bytes + PIECE_OVERHEAD
}

/// Kept small, since there is one for every rank of the job.
#[derive(Default)]
pub struct Link {
    pub credit: usize,
    /// Credit that the peer has spent, and that this rank has yet to return.
    owed: u32,
    /// Whether the peer is in [`Links::congested`].
    pub is_congested: bool,
    pub is_gone: bool,
    waiting: Option<Box<Waiting>>,
}

/// What waits for room on the way to a peer.
#[derive(Default)]
pub struct Waiting {
    control: VecDeque<(Envelope, SmallVec<[u8; 64]>)>,
    pub sends: VecDeque<StepRef>,
}

impl Link {
    fn has_control_waiting(&self) -> bool {
        self.waiting.as_ref().is_some_and(|it| !it.control.is_empty())
    }

    pub fn waiting(&mut self) -> &mut Waiting {
        self.waiting.get_or_insert_default()
    }
}

pub struct Links<T> {
    pub transport: T,
    pub peers: Box<[Link]>,
    /// The peers for which frames wait.
    pub congested: Vec<usize>,
    pub any_gone: bool,
}

impl<T: Transport> Links<T> {
    pub fn new(transport: T) -> Self {
        let peers = (0..transport.ranks()).map(|_| Link { credit: BUDGET, ..Link::default() });
        Self {
            peers: peers.collect(),
            transport,
            congested: Vec::with_capacity(4),
            any_gone: false,
        }
    }

    pub fn congest(&mut self, peer: usize) -> &mut Waiting {
        let link = &mut self.peers[peer];
        if !std::mem::replace(&mut link.is_congested, true) {
            self.congested.push(peer);
        }
        link.waiting()
    }

    /// Takes entry `index` off the congested peers, if nothing waits for it any more.
    pub fn relieve(&mut self, index: usize) {
        let link = &mut self.peers[self.congested[index]];
        if link.waiting().control.is_empty() && link.waiting().sends.is_empty() {
            link.is_congested = false;
            self.congested.swap_remove(index);
        }
    }

    /// Sends a control frame, now or when there is room. A long payload is cut short.
    pub fn tell(&mut self, peer: usize, envelope: Envelope, payload: &[u8]) {
        let payload = &payload[..payload.len().min(SMALL_PAYLOAD)];
        let link = &self.peers[peer];
        if link.is_gone {
            return;
        }
        if link.has_control_waiting() || !try_post(&mut self.transport, peer, &envelope, payload) {
            self.congest(peer).control.push_back((envelope, payload.into()));
        }
    }

    /// Sends the control frames that wait for `peer`. Says whether any went, and whether all did.
    pub fn retry_control(&mut self, peer: usize) -> (bool, bool) {
        let control = &mut self.peers[peer].waiting().control;
        let waiting = control.len();
        while control.front().is_some_and(|(envelope, payload)| {
            try_post(&mut self.transport, peer, envelope, payload)
        }) {
            control.pop_front();
        }
        (control.len() < waiting, control.is_empty())
    }

    /// Notes that this rank holds `message` no more.
    #[inline]
    pub fn let_go(&mut self, message: &Message<'_>) {
        if message.envelope.costs_credit() {
            self.repay(message.peer, message.payload.len());
        } else if message.envelope.kind() == Kind::Reference && Telling::of(message).is_last() {
            self.answer(message, Kind::Taken, 0);
        }
    }

    /// Notes that this rank is done with a piece that `peer` paid for.
    #[inline(always)]
    pub fn repay(&mut self, peer: usize, piece_bytes: usize) {
        let owed = &mut self.peers[peer].owed;
        *owed += cost_of(piece_bytes) as u32;
        if *owed as usize >= BUDGET / 4 {
            self.return_credit(peer);
        }
    }

    #[cold]
    fn return_credit(&mut self, peer: usize) {
        let credit = std::mem::take(&mut self.peers[peer].owed);
        self.tell(peer, Envelope::control(Kind::Credit, CallKey::default(), credit), &[]);
    }

    pub fn return_all_credit(&mut self) {
        for peer in 0..self.peers.len() {
            if self.peers[peer].owed > 0 {
                self.return_credit(peer);
            }
        }
    }

    /// Whether nothing more is to come back from `peer`.
    pub fn has_all_credit_of(&self, peer: usize) -> bool {
        self.peers[peer].credit == BUDGET || self.peers[peer].is_gone
    }

    /// What the departure of `peer` means to those who know it as `rank`.
    pub fn fault_of_losing(&self, peer: usize, rank: usize) -> Fault {
        match self.transport.why_unreachable(peer) {
            Some(cause) => Fault::Unreachable { peer: rank, cause },
            None => Fault::PeerLeft(rank),
        }
    }

    /// Answers an offer, or a reference through which it has `taken` some bytes.
    #[inline(never)]
    pub fn answer(&mut self, message: &Message<'_>, kind: Kind, taken: usize) {
        let [step, stream] = message.words();
        let key = CallKey { stream, ..message.envelope.key() };
        let answer = Envelope::new(kind, key, message.envelope.fingerprint(), 0, step as u32);
        self.tell(message.peer, answer, &taken.to_ne_bytes());
    }

    /// Whether an answer to `peer` would go without waiting.
    pub fn can_tell_at_once(&mut self, peer: usize) -> bool {
        !self.peers[peer].has_control_waiting()
            && self.transport.reserve(peer, size_of::<usize>()).is_some()
    }

    pub fn cut_off(&mut self, peer: usize) {
        self.peers[peer] = Link { is_gone: true, ..Link::default() };
        self.congested.retain(|&congested| congested != peer);
        self.any_gone = true;
    }
}

fn try_post(
    transport: &mut impl Transport,
    peer: usize,
    envelope: &Envelope,
    payload: &[u8],
) -> bool {
    let Some(room) = transport.reserve(peer, payload.len()) else { return false };
    // SAFETY: the room was just lent, for this length.
    unsafe {
        room.copy_from_nonoverlapping(payload.as_ptr(), payload.len());
        transport.post(peer, &envelope.0, payload.len());
    }
    true
}
