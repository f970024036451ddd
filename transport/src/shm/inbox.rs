//! The frames that a rank's peers have for it, and which of those peers it polls.
//!
//! A peer with a frame asks to be watched, and one that stays silent is dropped again. So an idle poll
//! costs the same on any number of ranks.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;

use super::cells::Reader;
use super::node::Node;
use super::presence::{Known, Presence};
use crate::sync::atomic::fence;
use crate::{Frame, Hold};

/// Aligned, so that finding one is a shift.
#[repr(align(128))]
struct Source {
    reader: Reader,
    /// The peer that is polled after this one.
    next: usize,
    /// The frames that it had taken when silent peers were last dropped.
    taken_before: u32,
}

pub struct Inbox {
    sources: Box<[Source]>,
    /// The peers that are polled, and the last one to have had a frame. With none, this rank stands in.
    polled: Vec<u16>,
    last: usize,
    /// How many more looks may be in vain before silent peers are dropped.
    patience: u32,
    /// This rank's, which lies in the node.
    presence: NonNull<Presence>,
    /// The count of its news when they were last taken, and the same unless patience has run out.
    news: u32,
    expected_news: u32,
    /// The peers that are polled, or have departed.
    watched: Known,
    gone: Known,
    /// Those that are gone, and have yet to be reported.
    departing: Vec<u16>,
    has_left: bool,
    watched_peers: usize,
    looks_in_vain: u32,
    rank: usize,
}

// SAFETY: any thread may use a presence.
unsafe impl Send for Inbox {}

impl Inbox {
    /// # Safety
    /// Nobody else reads or has read as `rank`, and `node` outlives this.
    pub unsafe fn new(node: &Node, rank: usize) -> Self {
        let geometry = node.geometry();
        let source = |peer| {
            let (first, mark) = (geometry.first_cell(rank), node.mark(peer, rank));
            // SAFETY: the caller's promise.
            let reader = unsafe { Reader::new(node.outbox(peer), first, mark) };
            Source { reader, next: peer, taken_before: 0 }
        };
        Self {
            sources: (0..geometry.ranks).map(source).collect(),
            polled: Vec::with_capacity(geometry.ranks),
            last: rank,
            patience: geometry.looks_in_vain,
            presence: node.presence(rank).into(),
            news: 0,
            expected_news: 0,
            watched: Known::default(),
            gone: Known::default(),
            departing: Vec::new(),
            has_left: false,
            watched_peers: geometry.watched_peers,
            looks_in_vain: geometry.looks_in_vain,
            rank,
        }
    }

    #[inline(always)]
    fn presence<'a>(&self) -> &'a Presence {
        // SAFETY: the node outlives this.
        unsafe { self.presence.as_ref() }
    }

    /// # Safety
    /// There is such a peer.
    #[inline(always)]
    pub unsafe fn reader(&mut self, peer: usize) -> &mut Reader {
        // SAFETY: the caller's promise.
        unsafe { &mut self.sources.get_unchecked_mut(peer).reader }
    }

    pub fn hold(&mut self, peer: usize) -> Hold {
        self.sources[peer].reader.hold()
    }

    pub fn unhold(&mut self, peer: usize, hold: Hold) {
        self.sources[peer].reader.unhold(hold);
    }

    /// The payload of the next frame of the peer that was last heard, if it has at least `len` bytes.
    pub fn waiting_payload(&self, len: usize) -> Option<*const u8> {
        self.sources[self.last].reader.waiting_payload(len)
    }

    /// Whether it has to be [tended](Self::tend) before the next poll.
    #[inline(always)]
    pub fn needs_tending(&self) -> bool {
        self.presence().news() != self.expected_news
    }

    /// Changes which peers it polls, and says whether there was any news.
    #[inline(never)]
    pub fn tend(&mut self, node: &Node) -> bool {
        let news = self.presence().news();
        let is_new = std::mem::replace(&mut self.news, news) != news;
        if is_new && !self.has_left {
            self.take_news(node);
        }
        if self.patience == 0 {
            self.drop_silent();
        }
        self.expected_news = news;
        self.link();
        is_new
    }

    /// Puts the peers that are polled in a circle.
    fn link(&mut self) {
        let own = [self.rank as u16];
        let circle = if self.polled.is_empty() { &own[..] } else { &self.polled[..] };
        for (&peer, &next) in circle.iter().zip(circle.iter().cycle().skip(1)) {
            self.sources[usize::from(peer)].next = next.into();
        }
        if !circle.contains(&(self.last as u16)) {
            self.last = circle[circle.len() - 1].into();
        }
    }

    /// Starts to poll the peers that have asked for it, and notes those that are gone.
    fn take_news(&mut self, node: &Node) {
        let (ranks, presence) = (self.sources.len(), self.presence());
        // These first, since a peer that leaves has asked to be watched before, if it had to.
        node.gone().learn(ranks, &mut self.gone, |peer| {
            self.departing.extend((peer != self.rank).then_some(peer as u16));
            if node.presence(peer).has_died() && !self.watched.set(peer, true) {
                self.polled.push(peer as u16);
            }
        });
        presence.watched().learn(ranks, &mut self.watched, |peer| self.polled.push(peer as u16));
    }

    /// The next frame. Peers take turns, so that a busy one starves no other.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Frame> {
        let mut peer = self.last;
        loop {
            // SAFETY: the circle is made of peers.
            let source = unsafe {
                peer = self.sources.get_unchecked(peer).next;
                self.sources.get_unchecked_mut(peer)
            };
            if let Some((header, payload, len)) = source.reader.peek() {
                self.last = peer;
                return Some(Frame { peer, header, payload, len });
            }
            match self.patience.checked_sub(1) {
                Some(less) => self.patience = less,
                None => self.expected_news = self.news.wrapping_sub(1),
            }
            if peer == self.last {
                return None;
            }
        }
    }

    /// Stops polling the peers that have sent nothing since the last time, as long as a few remain.
    fn drop_silent(&mut self) {
        let (watched, mut kept) = (self.presence().watched(), self.polled.len());
        for place in (0..self.polled.len()).rev() {
            let peer = usize::from(self.polled[place]);
            let Source { reader, taken_before, .. } = &mut self.sources[peer];
            let is_silent = std::mem::replace(taken_before, reader.taken()) == reader.taken();
            if is_silent && kept > self.watched_peers {
                kept -= 1;
                self.polled.swap(place, kept);
                watched.remove(peer);
            }
        }
        if kept < self.polled.len() {
            fence(SeqCst);
        }
        for place in (kept..self.polled.len()).rev() {
            let peer = usize::from(self.polled[place]);
            if self.sources[peer].reader.has_frame() {
                watched.insert(peer);
            } else {
                self.watched.set(peer, false);
                self.polled.swap_remove(place);
            }
        }
        let peers = self.polled.len().max(self.watched_peers).max(1);
        self.patience = self.looks_in_vain * peers as u32;
    }

    #[inline(always)]
    pub fn has_departures(&self) -> bool {
        !self.departing.is_empty()
    }

    /// A peer that is gone. A poll has just found no frame, so all of that peer's have been taken.
    #[cold]
    pub fn take_departure(&mut self) -> Option<usize> {
        let peer = self.departing.pop()?;
        self.watched.set(peer.into(), true);
        self.polled.retain(|&it| it != peer);
        self.link();
        Some(peer.into())
    }

    /// Reads no more, since peers take back what they have sent to a rank that is gone.
    pub fn leave(&mut self) {
        self.has_left = true;
        self.polled.clear();
        self.departing.clear();
        self.link();
    }
}
