//! The reads from one peer, which start in order and arrive in order, however they finish.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};

use super::READ_BYTES;
use crate::fabric::endpoint::{BufferId, Endpoint, Region};
use crate::fabric::wire::PREFIX_BYTES;
use crate::{Frame, Header};

/// So many reads from one peer are with the provider, or wait for an earlier one.
const MOST_STARTED: usize = 4;

pub struct Read {
    header: Header,
    /// The peer's key, and the address there.
    source: [u64; 2],
    len: usize,
    place: Option<NonNull<u8>>,
    /// Holds its context, and its payload if it has no place.
    buffer: Option<BufferId>,
    /// That of its place.
    region: Option<Region>,
    is_finished: bool,
}

// SAFETY: whoever names a place promises that it can be written, by any thread.
unsafe impl Send for Read {}

impl Read {
    pub fn new(header: Header, source: [u64; 2], len: usize, place: Option<NonNull<u8>>) -> Self {
        Self { header, source, len, place, buffer: None, region: None, is_finished: false }
    }

    pub fn fits(&self, endpoint: &Endpoint) -> bool {
        self.len <= if self.place.is_some() { endpoint.most_read_bytes() } else { READ_BYTES }
    }

    /// Says whether the provider took it.
    ///
    /// # Safety
    /// Its place can be written until it finishes or the endpoint closes, and `handle` is the peer's.
    unsafe fn start(
        &mut self,
        (endpoint, spare): (&mut Endpoint, &mut Spare),
        peer: usize,
        handle: u64,
    ) -> Result<bool, String> {
        let buffer = match self.buffer {
            Some(buffer) => buffer,
            None => *self.buffer.insert(spare.take(endpoint, self.place.is_none())?),
        };
        let to = self.place.map_or(endpoint.buffers().payload(buffer), NonNull::as_ptr);
        let to = ptr::slice_from_raw_parts_mut(to, self.len);
        // SAFETY: the caller's promise. A read that has no place fits its buffer.
        unsafe {
            if self.place.is_some() && self.region.is_none() {
                self.region = endpoint.register_for_reading_into(to)?;
            }
            endpoint.read(buffer, (to, self.region.as_ref()), (peer, handle), self.source)
        }
    }
}

/// A read that is over.
pub struct Arrived {
    frame: Frame,
    buffer: Option<BufferId>,
}

// SAFETY: its payload lies in a buffer or at a place, neither of which belongs to a thread.
unsafe impl Send for Arrived {}

impl Arrived {
    fn failed(peer: usize, header: Header) -> Self {
        Self { frame: Frame { peer, header, payload: ptr::dangling(), len: 0 }, buffer: None }
    }

    pub fn peer(&self) -> usize {
        self.frame.peer
    }

    /// Has it count as failed.
    pub fn empty(&mut self) {
        (self.frame.payload, self.frame.len) = (ptr::dangling(), 0);
    }

    /// The same, for when its buffer has gone with its endpoint.
    pub fn fail(&mut self) {
        *self = Self::failed(self.frame.peer, self.frame.header);
    }

    pub fn into_parts(self) -> (Frame, Option<BufferId>) {
        (self.frame, self.buffer)
    }
}

/// The buffers that no read has: those for a context alone, and those with room for a payload.
#[derive(Default)]
pub struct Spare([Vec<BufferId>; 2]);

impl Spare {
    fn take(&mut self, endpoint: &mut Endpoint, has_payload: bool) -> Result<BufferId, String> {
        let bytes = if has_payload { PREFIX_BYTES + READ_BYTES } else { 0 };
        self.0[usize::from(has_payload)].pop().map_or_else(|| endpoint.allocate(bytes), Ok)
    }

    pub fn give_back(&mut self, endpoint: &Endpoint, buffer: BufferId) {
        self.0[usize::from(endpoint.buffers().capacity(buffer) > 0)].push(buffer);
    }
}

pub struct Reads {
    peer: usize,
    /// The peer's place in the address vector.
    handle: u64,
    all: VecDeque<Read>,
    /// How many at the front the provider has taken.
    started: usize,
}

impl Reads {
    pub fn new(peer: usize, handle: u64) -> Self {
        Self { peer, handle, all: VecDeque::new(), started: 0 }
    }

    /// # Safety
    /// Its place can be written until it arrives or the endpoint closes.
    pub unsafe fn push(&mut self, read: Read) {
        self.all.push_back(read);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Hands the provider as many as it takes.
    pub fn start(&mut self, endpoint: &mut Endpoint, spare: &mut Spare) -> Result<(), String> {
        while self.started < MOST_STARTED
            && let Some(read) = self.all.get_mut(self.started)
            // SAFETY: the promise of `push`.
            && unsafe { read.start((endpoint, spare), self.peer, self.handle) }?
        {
            self.started += 1;
        }
        Ok(())
    }

    /// Notes that the read with this `buffer` has finished, and passes on those whose turn it is.
    pub fn finish(
        &mut self,
        buffer: BufferId,
        endpoint: &mut Endpoint,
        arrived: &mut VecDeque<Arrived>,
    ) -> Result<(), String> {
        if let Some(read) = self.all.iter_mut().find(|it| it.buffer == Some(buffer)) {
            read.is_finished = true;
            if read.region.take().is_some_and(|it| !endpoint.deregister(it)) {
                return Err("a read's registration did not close".into());
            }
        }
        while self.all.front().is_some_and(|it| it.is_finished) {
            let Read { header, len, place, buffer, .. } =
                self.all.pop_front().expect("it is there");
            let own = || endpoint.buffers().payload(buffer.expect("it has started"));
            let payload = place.map_or_else(own, NonNull::as_ptr);
            arrived.push_back(Arrived {
                frame: Frame { peer: self.peer, header, payload, len },
                buffer,
            });
            self.started -= 1;
        }
        Ok(())
    }

    /// For when the endpoint has closed.
    pub fn fail(self) -> impl Iterator<Item = Arrived> {
        self.all.into_iter().map(move |it| Arrived::failed(self.peer, it.header))
    }
}
