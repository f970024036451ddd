//! Flow control: the credit with each peer, and what waits for room on the way there.
//!
//! A piece that has not been cleared costs credit, which comes back once the receiver has let go of it.
//! So a peer never holds more than [`BUDGET`] of this rank's data. Control frames cost nothing, keep
//! their order, and go ahead of pieces that wait.

use std::collections::VecDeque;

use rondel_transport::{Name, Room, SMALL_PAYLOAD, Transport};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursors::OpRef;
use crate::error::Cause;
use crate::fingerprint::Fingerprint;
use crate::header::{CallKey, Frame, Header, Kind};

/// More than a reader's share of an outbox and the credit not yet returned, so that a receiver that keeps up never
/// makes its sender ask. Two messages of 256 KiB fit.
pub const BUDGET: usize = (512 << 10) + 2 * PIECE_OVERHEAD;

/// What holding a piece takes, beyond its bytes.
const PIECE_OVERHEAD: usize = 128;

/// The credit that a piece of `len` bytes takes.
#[inline(always)]
fn cost_of(len: usize, is_cleared: bool) -> usize {
    if is_cleared { 0 } else { len + PIECE_OVERHEAD }
}

/// Kept small, since there is one for every rank of the job.
#[derive(Default)]
struct Link {
    credit: usize,
    /// Credit that the peer has spent, and that this rank has yet to return.
    owed: u32,
    /// Whether the peer is in `Links::congested`.
    is_congested: bool,
    is_gone: bool,
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    control: VecDeque<(Header, SmallVec<[u8; 64]>)>,
    sends: VecDeque<OpRef>,
}

impl Link {
    fn has_control_waiting(&self) -> bool {
        self.waiting.as_ref().is_some_and(|it| !it.control.is_empty())
    }

    fn waiting(&mut self) -> &mut Waiting {
        self.waiting.get_or_insert_default()
    }
}

/// What keeps a piece from being sent.
pub enum Lack {
    Credit,
    Room,
}

pub struct Links<T> {
    transport: T,
    peers: Box<[Link]>,
    /// The peers for which frames wait.
    congested: Vec<usize>,
    is_any_gone: bool,
    /// Why each peer that is gone cannot be reached, unless it has ended.
    unreachable: FxHashMap<usize, String>,
}

impl<T: Transport> Links<T> {
    pub fn new(transport: T) -> Self {
        let peers = (0..transport.ranks()).map(|_| Link { credit: BUDGET, ..Link::default() });
        let (congested, unreachable) = (Vec::with_capacity(4), FxHashMap::default());
        Self { peers: peers.collect(), transport, congested, is_any_gone: false, unreachable }
    }

    pub fn transport(&self) -> &T {
        &self.transport
    }

    pub fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    pub fn is_congested(&self, peer: usize) -> bool {
        self.peers[peer].is_congested
    }

    /// For how many peers frames wait.
    pub fn congested(&self) -> usize {
        self.congested.len()
    }

    pub fn is_gone(&self, peer: usize) -> bool {
        self.peers[peer].is_gone
    }

    pub fn is_any_gone(&self) -> bool {
        self.is_any_gone
    }

    /// Room for a piece of `len` bytes, which is paid for unless it `is_cleared`.
    pub fn reserve(
        &mut self,
        peer: usize,
        len: usize,
        name: Option<Name>,
        is_cleared: bool,
    ) -> Result<Room, Lack> {
        let (link, cost) = (&mut self.peers[peer], cost_of(len, is_cleared));
        let left = link.credit.checked_sub(cost).ok_or(Lack::Credit)?;
        let room = match name {
            Some(name) => self.transport.reserve_named(peer, name),
            None => self.transport.reserve(peer, len).map(|start| Room { start, is_filled: false }),
        };
        let room = room.ok_or(Lack::Room)?;
        link.credit = left;
        Ok(room)
    }

    /// Sends a piece whose `len` bytes lie at `from`.
    ///
    /// # Safety
    /// As for [`Frames::send`](rondel_transport::Frames::send).
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        peer: usize,
        header: Header,
        from: *const u8,
        len: usize,
        is_cleared: bool,
    ) -> Result<(), Lack> {
        let (link, cost) = (&mut self.peers[peer], cost_of(len, is_cleared));
        link.credit = link.credit.checked_sub(cost).ok_or(Lack::Credit)?;
        // SAFETY: the caller's promise.
        if unsafe { self.transport.send(peer, header.0, from, len) } {
            return Ok(());
        }
        self.peers[peer].credit += cost;
        Err(Lack::Room)
    }

    fn congest(&mut self, peer: usize) -> &mut Waiting {
        let link = &mut self.peers[peer];
        if !std::mem::replace(&mut link.is_congested, true) {
            self.congested.push(peer);
        }
        link.waiting()
    }

    /// Has a send tried again when there is room: first, or after those that wait.
    pub fn wait_for_room(&mut self, peer: usize, send: OpRef, is_first: bool) {
        let sends = &mut self.congest(peer).sends;
        if is_first { sends.push_front(send) } else { sends.push_back(send) }
    }

    /// Sends the control frames that wait for the congested peer `index`, and says whether any went.
    /// If all did, it takes the first send that waits.
    pub fn retry(&mut self, index: usize) -> (bool, Option<OpRef>) {
        let Some(&peer) = self.congested.get(index) else { return (false, None) };
        let Waiting { control, sends } = self.peers[peer].waiting();
        let waiting = control.len();
        while control.front().is_some_and(|it| try_post(&mut self.transport, peer, &it.0, &it.1)) {
            control.pop_front();
        }
        (control.len() < waiting, control.is_empty().then(|| sends.pop_front()).flatten())
    }

    /// Follows a retry. Gives the send that is now first, and takes a peer that has nothing waiting
    /// off the congested ones.
    pub fn relieve(&mut self, index: usize) -> Option<OpRef> {
        let link = &mut self.peers[*self.congested.get(index)?];
        let Waiting { control, sends } = link.waiting();
        if !control.is_empty() || !sends.is_empty() {
            return sends.front().copied();
        }
        if super::pool::is_oversized(control.capacity().max(sends.capacity()), 0) {
            link.waiting = None;
        }
        link.is_congested = false;
        self.congested.swap_remove(index);
        None
    }

    /// Sends a control frame, now or when there is room. A long payload is cut short.
    pub fn tell(&mut self, peer: usize, header: Header, payload: &[u8]) {
        let (link, payload) = (&self.peers[peer], &payload[..payload.len().min(SMALL_PAYLOAD)]);
        if !link.is_gone
            && (link.has_control_waiting()
                || !try_post(&mut self.transport, peer, &header, payload))
        {
            self.congest(peer).control.push_back((header, payload.into()));
        }
    }

    /// The same for any number of words, in as many frames as they take. The last is marked.
    pub fn tell_words(&mut self, peer: usize, header: Header, words: &[u64]) {
        let mut parts = bytemuck::cast_slice(words).chunks(SMALL_PAYLOAD).peekable();
        while let Some(part) = parts.next() {
            self.tell(peer, header.with_flags(parts.peek().is_none(), false), part);
        }
    }

    /// Notes that this rank holds `frame` no more.
    #[inline(always)]
    pub fn let_go(&mut self, frame: &Frame<'_>) {
        if frame.header.costs_credit() {
            self.owe(frame.peer, frame.len());
        }
    }

    /// The same for a piece of `len` bytes that has cost credit.
    #[inline(always)]
    pub fn owe(&mut self, peer: usize, len: usize) {
        let owed = &mut self.peers[peer].owed;
        *owed += cost_of(len, false) as u32;
        if *owed as usize >= BUDGET / 4 {
            self.return_credit(peer);
        }
    }

    /// Returns credit early to a `peer` that is about to be sent data, if that saves a system call later.
    pub fn return_credit_in_passing(&mut self, peer: usize) {
        if self.peers[peer].owed as usize >= BUDGET / 8 && self.transport.gathers_frames(peer) {
            self.return_credit(peer);
        }
    }

    /// Lets go of a frame that no call will take, and so ends any loan. Its sender has been told why.
    #[inline(never)]
    pub fn turn_down(&mut self, frame: &Frame<'_>) {
        let readable = (frame.header.kind() == Kind::Reference).then(|| frame.readable());
        if readable.is_some_and(|it| it.ready == it.size) {
            self.reply(frame, Kind::Taken, 0);
        }
        self.let_go(frame);
    }

    #[cold]
    fn return_credit(&mut self, peer: usize) {
        let credit = std::mem::take(&mut self.peers[peer].owed);
        self.tell(peer, Header::control(Kind::Credit, CallKey::default(), credit), &[]);
    }

    pub fn return_all_credit(&mut self) {
        for peer in 0..self.peers.len() {
            if self.peers[peer].owed > 0 {
                self.return_credit(peer);
            }
        }
    }

    pub fn take_credit(&mut self, frame: &Frame<'_>) {
        self.peers[frame.peer].credit += frame.header.ordinal() as usize;
    }

    /// Whether nothing more is to come back from `peer`.
    pub fn has_all_credit_of(&self, peer: usize) -> bool {
        self.peers[peer].credit == BUDGET || self.peers[peer].is_gone
    }

    /// What the departure of `peer` means to those who know it as `rank`.
    pub fn cause_of_losing(&self, peer: usize, rank: usize) -> Cause {
        match self.unreachable.get(&peer) {
            Some(cause) => Cause::Unreachable { peer: rank, cause: cause.clone() },
            None => Cause::PeerLeft(rank),
        }
    }

    /// Replies to a request to send, or to a reference through which it has `taken` some bytes.
    pub fn reply(&mut self, frame: &Frame<'_>, kind: Kind, taken: usize) {
        let [op] = frame.words();
        let header = Header::new(kind, frame.key(), frame.header.fingerprint(), 0, op as u32);
        self.tell(frame.peer, header, &taken.to_ne_bytes());
    }

    /// Fails the call of the sender of `frame`, for a cause that `rank` has.
    pub fn abort(&mut self, frame: &Frame<'_>, rank: usize, cause: &Cause) {
        let bare = Fingerprint::bare(frame.header.fingerprint().collective());
        let (abort, text) = Header::of_error(Kind::Abort, frame.key(), bare, &cause.origin(rank));
        self.tell(frame.peer, abort, &text);
    }

    /// Whether a reply to `peer` would go without waiting.
    pub fn can_reply_at_once(&mut self, peer: usize) -> bool {
        !self.peers[peer].has_control_waiting()
            && self.transport.reserve(peer, size_of::<usize>()).is_some()
    }

    /// Sends `peer` nothing more, and takes nothing more from it.
    pub fn cut_off(&mut self, peer: usize, why_unreachable: Option<String>) {
        why_unreachable.into_iter().for_each(|why| _ = self.unreachable.entry(peer).or_insert(why));
        self.peers[peer] = Link { is_gone: true, ..Link::default() };
        self.congested.retain(|&congested| congested != peer);
        self.is_any_gone = true;
    }

    /// The same for a peer that the transport may still reach, and that gets a `last_word`.
    pub fn exclude(&mut self, peer: usize, why: String, last_word: Header) {
        self.cut_off(peer, Some(why));
        self.congest(peer).control.push_back((last_word, SmallVec::new()));
    }

    /// Leaves after a panic, and sends nothing more.
    pub fn halt(&mut self) {
        self.congested.clear();
        self.transport.leave();
        self.transport.abandon();
    }
}

fn try_post(transport: &mut impl Transport, peer: usize, header: &Header, payload: &[u8]) -> bool {
    // SAFETY: a control frame is no longer than any transport allows.
    unsafe { transport.send(peer, header.0, payload.as_ptr(), payload.len()) }
}
