//! Frames that came before their turn, copied out of the transport into queues.

use super::wire::{Envelope, Kind, LOST, Message, Payload};
use crate::Fault;
use crate::pool::{Chunk, Pool};

const NONE: u32 = u32::MAX;

/// A frame off the shelf.
#[derive(Default)]
pub struct Held {
    peer: u32,
    envelope: Envelope,
    len: usize,
    chunk: Option<Chunk>,
}

impl Held {
    pub fn copy_of(message: &Message<'_>, pool: &mut Pool) -> Result<Self, Fault> {
        let len = message.payload.len();
        let chunk = if len == 0 { None } else { Some(pool.take(len)?) };
        if let Some(chunk) = &chunk {
            // SAFETY: the chunk is new to us and holds at least `len` bytes.
            unsafe { rondel_transport::copy(chunk.start(), message.payload.as_ptr(), len) };
        }
        Ok(Self { peer: message.peer as u32, envelope: message.envelope, len, chunk })
    }

    /// Stands for a frame that there was no memory for, and fails its call.
    pub fn lost(message: &Message<'_>) -> Self {
        let envelope = Envelope::control(Kind::Abort, message.envelope.key(), LOST);
        Self { envelope: envelope.with_bytes(message.payload.len()), ..Self::default() }
    }

    pub fn message(&self) -> Message<'_> {
        let payload = self.chunk.as_ref().map_or(Payload::EMPTY, |chunk| {
            // SAFETY: `copy_of` sized the chunk.
            unsafe { Payload::new(chunk.start(), self.len) }
        });
        Message { peer: self.peer as usize, envelope: self.envelope, payload }
    }

    pub fn recycle(self, pool: &mut Pool) {
        if let Some(chunk) = self.chunk {
            pool.give_back(chunk);
        }
    }
}

/// A first-in, first-out queue on a [`Shelf`]: the last node of a circular list.
#[derive(Clone, Copy, Debug)]
pub struct Queue(u32);

impl Default for Queue {
    fn default() -> Self {
        Self(NONE)
    }
}

impl Queue {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == NONE
    }
}

/// The nodes of all queues, so that a queue costs one word and no allocation of its own.
#[derive(Default)]
pub struct Shelf {
    nodes: Vec<(Held, u32)>,
    free: Vec<u32>,
}

impl Shelf {
    pub fn push_front(&mut self, queue: &mut Queue, held: Held) -> u32 {
        let node = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Default::default());
            self.nodes.len() as u32 - 1
        });
        let next = if queue.is_empty() {
            queue.0 = node;
            node
        } else {
            std::mem::replace(&mut self.nodes[queue.0 as usize].1, node)
        };
        self.nodes[node as usize] = (held, next);
        node
    }

    pub fn push_back(&mut self, queue: &mut Queue, held: Held) {
        queue.0 = self.push_front(queue, held);
    }

    pub fn pop_front(&mut self, queue: &mut Queue) -> Option<Held> {
        let first = self.nodes.get(queue.0 as usize)?.1;
        let (held, next) = std::mem::take(&mut self.nodes[first as usize]);
        if first == queue.0 {
            *queue = Queue::default();
        } else {
            self.nodes[queue.0 as usize].1 = next;
        }
        self.free.push(first);
        Some(held)
    }

    pub fn last(&self, queue: Queue) -> Option<Message<'_>> {
        self.nodes.get(queue.0 as usize).map(|(held, _)| held.message())
    }
}
