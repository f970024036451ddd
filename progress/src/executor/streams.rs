//! Streams: sequences of calls that all ranks of a group number alike.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::wire::CallKey;
use crate::{Blame, Fault, Group};

/// Frames may still come for a stream that has closed, so this many of those are remembered.
const CLOSED_KEPT: usize = 256;

/// An open stream of one executor.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    index: u32,
    /// What bindings are kept under. Unlike an identity, which a program can make collide by its
    /// choice of a split's colour, no other stream of this executor ever has it.
    pub(super) opening: u64,
}

impl Stream {
    /// Stands for one that a forked child could not open. No executor sees it.
    pub(crate) const NONE: Self = Self { index: u32::MAX, opening: 0 };
}

pub struct State {
    next: CallKey,
    pub group: Group,
    /// The highest number of a call that has failed.
    last_failed: Option<u64>,
    /// The first failure of a collective for want of a rank that is gone.
    loss: Option<Box<Fault>>,
    /// Whether a thread is inside a blocking call.
    is_occupied: bool,
}

impl State {
    /// Whether this rank has made the call.
    pub fn has_made(&self, key: CallKey) -> bool {
        key.number < self.next.number
    }

    pub fn may_have_failed(&self, key: CallKey) -> bool {
        Some(key.number) <= self.last_failed
    }
}

#[derive(Default)]
pub struct Streams {
    states: slab::Slab<State>,
    by_id: FxHashMap<u64, u32>,
    closed: VecDeque<State>,
    /// By identity, the last call that had failed on a stream that is otherwise forgotten.
    old_failures: FxHashMap<u64, u64>,
    opened: u64,
}

impl Streams {
    pub fn open(&mut self, id: u64, group: Group) -> Stream {
        let next = CallKey { stream: id, number: 0 };
        let state = State { next, group, last_failed: None, loss: None, is_occupied: false };
        let index = self.states.insert(state);
        self.by_id.insert(id, index as u32);
        self.opened += 1;
        // The table spreads the bindings that it keeps by the low bits.
        Stream { index: index as u32, opening: self.opened << 8 | id & 0xff }
    }

    pub fn close(&mut self, stream: Stream) {
        let state = self.states.remove(stream.index as usize);
        self.by_id.remove(&state.next.stream);
        self.closed.push_front(state);
        if self.closed.len() > CLOSED_KEPT
            && let Some(State { next, last_failed: Some(number), .. }) = self.closed.pop_back()
        {
            self.old_failures.insert(next.stream, number);
        }
    }

    /// Numbers a call, and says whether the stream is [occupied](Self::occupy).
    #[inline(always)]
    pub fn next_call(&mut self, stream: Stream) -> (CallKey, bool) {
        let State { next, is_occupied, .. } = &mut self.states[stream.index as usize];
        next.number += 1;
        (CallKey { number: next.number - 1, ..*next }, *is_occupied)
    }

    /// Notes whether a thread is inside a blocking call.
    #[inline(always)]
    pub fn occupy(&mut self, stream: Stream, is_occupied: bool) {
        self.states[stream.index as usize].is_occupied = is_occupied;
    }

    /// Whether it is occupied by a call that all ranks must make in the same order.
    pub fn is_in_collective(&self, stream: Stream) -> bool {
        let state = &self.states[stream.index as usize];
        state.is_occupied && state.group.pair().is_none() && state.group.ranks() > 1
    }

    pub fn group(&self, stream: Stream) -> &Group {
        &self.states[stream.index as usize].group
    }

    /// The stream with this identity, if it is open or has lately closed.
    pub fn find(&self, id: u64) -> Option<&State> {
        match self.by_id.get(&id) {
            Some(&index) => Some(&self.states[index as usize]),
            None => self.closed.iter().find(|it| it.next.stream == id),
        }
    }

    fn find_mut(&mut self, id: u64) -> Option<&mut State> {
        match self.by_id.get(&id) {
            Some(&index) => Some(&mut self.states[index as usize]),
            None => self.closed.iter_mut().find(|it| it.next.stream == id),
        }
    }

    pub fn note_failure(&mut self, key: CallKey) {
        if let Some(state) = self.find_mut(key.stream) {
            state.last_failed = state.last_failed.max(Some(key.number));
        }
    }

    /// Remembers `fault` if it says that a collective has lost one of its ranks.
    pub fn note_if_loss(&mut self, key: CallKey, fault: &Fault) {
        if matches!(fault.blame(), Blame::PeerLeft | Blame::Unreachable)
            && let Some(state) = self.find_mut(key.stream).filter(|it| it.group.pair().is_none())
        {
            state.loss.get_or_insert_with(|| Box::new(fault.clone()));
        }
    }

    /// How a collective on the communicator of `group` has lost a rank, unless `group` is a pair.
    pub fn loss_of(&self, group: &Group) -> Option<&Fault> {
        let states = self.states.iter().map(|it| it.1).chain(&self.closed);
        let mut related = states.filter(|it| it.group.communicator() == group.communicator());
        group.pair().is_none().then(|| related.find_map(|it| it.loss.as_deref()))?
    }

    /// Whether this rank has already made the call with this key.
    pub fn has_made(&self, key: CallKey) -> bool {
        match self.find(key.stream) {
            Some(state) => state.has_made(key),
            None => Some(&key.number) <= self.old_failures.get(&key.stream),
        }
    }
}
