//! Unexpected queues: frames that came before their turn, copied out of the transport.

use std::ptr::NonNull;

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
    chunk: Option<Chunk>,
}

impl Kept {
    pub fn copy_of(frame: &Frame<'_>, pool: &mut Pool) -> Fallible<Self> {
        let chunk = if frame.len() == 0 { None } else { Some(pool.take(frame.len())?) };
        if let Some(chunk) = &chunk {
            // SAFETY: the chunk is new to us and holds at least as many bytes.
            unsafe { rondel_transport::copy(chunk.start(), frame.payload(), frame.len()) };
        }
        Ok(Self { peer: frame.peer as u32, header: frame.header, len: frame.len(), chunk })
    }

    /// Stands for a frame that there was no memory for, and fails its call.
    pub fn lost(frame: &Frame<'_>) -> Self {
        let print = Fingerprint::default().with_size(frame.len());
        let header = frame.header.replaced_by(Kind::Lost, print);
        Self { peer: frame.peer as u32, header, len: 0, chunk: None }
    }

    pub fn frame(&self) -> Frame<'_> {
        let payload = self.chunk.as_ref().map_or(NonNull::dangling().as_ptr(), Chunk::start);
        // SAFETY: `copy_of` sized the chunk.
        unsafe { Frame::new(self.peer as usize, self.header, payload, self.len) }
    }

    pub fn recycle(self, pool: &mut Pool) {
        if let Some(chunk) = self.chunk {
            pool.give_back(chunk);
        }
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
