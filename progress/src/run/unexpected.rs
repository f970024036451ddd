//! Unexpected queues: frames that came before their turn.
//!
//! A piece stays in its sender's outbox if the transport can hold it there, and other frames are copied.

use std::ptr::NonNull;

use rondel_transport::Hold;
use slab::Slab;

use super::pool::{Chunk, Pool};
use crate::error::Fallible;
use crate::fingerprint::Fingerprint;
use crate::header::{Frame, Header, Kind};

const NONE: u32 = u32::MAX;

/// A frame that this rank has kept.
pub struct Kept {
    peer: u32,
    header: Header,
    len: usize,
    payload: Payload,
}

pub enum Payload {
    None,
    Copied(Chunk),
    Held(*const u8, Hold),
}

// SAFETY: what is held lies in the transport, which any thread may use.
unsafe impl Send for Payload {}

impl Kept {
    pub fn copy_of(frame: &Frame<'_>, pool: &mut Pool) -> Fallible<Self> {
        if frame.len() == 0 {
            return Ok(Self::new(frame, Payload::None));
        }
        let chunk = pool.take(frame.len())?;
        // SAFETY: the chunk is new to us and holds at least as many bytes.
        unsafe { rondel_transport::copy(chunk.start(), frame.payload(), frame.len()) };
        Ok(Self::new(frame, Payload::Copied(chunk)))
    }

    /// # Safety
    /// The hold is that of the frame's payload.
    pub unsafe fn held(frame: &Frame<'_>, hold: Hold) -> Self {
        Self::new(frame, Payload::Held(frame.payload(), hold))
    }

    fn new(frame: &Frame<'_>, payload: Payload) -> Self {
        Self { peer: frame.peer as u32, header: frame.header, len: frame.len(), payload }
    }

    /// Stands for a frame that there was no memory for, and fails its call.
    pub fn lost(frame: &Frame<'_>) -> Self {
        let print = Fingerprint::default().with_size(frame.len());
        let header = frame.header.replaced_by(Kind::Lost, print);
        Self { peer: frame.peer as u32, header, len: 0, payload: Payload::None }
    }

    pub fn is_held(&self) -> bool {
        matches!(self.payload, Payload::Held(..))
    }

    pub fn frame(&self) -> Frame<'_> {
        // SAFETY: it is borrowed for as long.
        unsafe { self.unbound_frame() }
    }

    /// # Safety
    /// The result is used only while its payload is kept, here or wherever this is moved.
    pub unsafe fn unbound_frame<'a>(&self) -> Frame<'a> {
        let payload = match &self.payload {
            Payload::None => NonNull::dangling().as_ptr(),
            Payload::Copied(chunk) => chunk.start(),
            Payload::Held(payload, _) => *payload,
        };
        // SAFETY: the caller's promise, and the payload has this length.
        unsafe { Frame::new(self.peer as usize, self.header, payload, self.len) }
    }

    /// Its sender, and what has to be given back.
    pub fn into_parts(self) -> (usize, Payload) {
        (self.peer as usize, self.payload)
    }
}

/// A first-in, first-out queue among [`Queues`]: the last node of a circular list.
#[derive(Clone, Copy, Debug)]
pub struct Queue(u32);

impl Default for Queue {
    fn default() -> Self {
        Self(NONE)
    }
}

impl Queue {
    pub fn is_empty(self) -> bool {
        self.0 == NONE
    }
}

/// The nodes of all queues, so that a queue costs one word and no allocation of its own.
#[derive(Default)]
pub struct Queues(Slab<(Kept, u32)>);

impl Queues {
    pub fn push_front(&mut self, queue: &mut Queue, kept: Kept) -> u32 {
        let node = self.0.vacant_key() as u32;
        let next = match self.0.get_mut(queue.0 as usize) {
            Some(last) => std::mem::replace(&mut last.1, node),
            None => {
                queue.0 = node;
                node
            }
        };
        self.0.insert((kept, next));
        node
    }

    pub fn push_back(&mut self, queue: &mut Queue, kept: Kept) {
        queue.0 = self.push_front(queue, kept);
    }

    pub fn pop_front(&mut self, queue: &mut Queue) -> Option<Kept> {
        let first = self.0.get(queue.0 as usize)?.1;
        let (kept, next) = self.0.remove(first as usize);
        if first == queue.0 {
            *queue = Queue::default();
        } else {
            self.0[queue.0 as usize].1 = next;
        }
        Some(kept)
    }

    pub fn first(&self, queue: Queue) -> Option<Frame<'_>> {
        Some(self.0[self.0.get(queue.0 as usize)?.1 as usize].0.frame())
    }

    /// Whether its first frame has been copied out of the transport.
    pub fn starts_with_copy(&self, queue: Queue) -> bool {
        self.0.get(queue.0 as usize).is_some_and(|last| !self.0[last.1 as usize].0.is_held())
    }

    /// How many frames [`iter_mut`](Self::iter_mut) may have to look at.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Kept> {
        self.0.iter_mut().map(|(_, (kept, _))| kept)
    }

    pub fn last(&self, queue: Queue) -> Option<Frame<'_>> {
        self.0.get(queue.0 as usize).map(|(kept, _)| kept.frame())
    }

    /// Gives back the room that a burst has left.
    pub fn trim(&mut self) {
        if super::pool::is_oversized(self.0.capacity(), self.0.len()) {
            self.0.shrink_to_fit();
        }
    }
}
