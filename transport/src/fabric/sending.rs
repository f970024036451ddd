//! Frames on their way out: reserving send buffers, and queueing those that the provider puts off.

use std::mem;
use std::time::Instant;

use super::endpoint::BufferId;
use super::remote::Remote;
use super::wire::{NOTICE, Note, PREFIX_BYTES, Prefix};
use super::{Fabric, Stage};
use crate::Header;

/// Send buffers come in this size, and in that of the largest message.
const SHORT_BYTES: usize = PREFIX_BYTES + 4096;
/// What short and long buffers add to a peer's load.
const WEIGHTS: [usize; 2] = [1, 16];
/// Bounds the buffers that a peer can hold by not receiving.
const MOST_LOAD: usize = 64;

impl Fabric {
    /// See [`Frames::reserve`](crate::Frames::reserve).
    pub(super) fn reserve_buffer(&mut self, rank: usize, len: usize) -> Option<*mut u8> {
        if let Some(unused) = self.reserved.take() {
            self.spare[self.class_of(unused)].push(unused);
        }
        let class = usize::from(PREFIX_BYTES + len > SHORT_BYTES);
        let peer = self.peer(rank);
        assert!(PREFIX_BYTES + len <= peer.message_bytes, "a frame of {len} bytes is too long");
        if peer.is_present() && (!peer.has_greeted || peer.load + WEIGHTS[class] > MOST_LOAD) {
            return None;
        }
        let bytes = [SHORT_BYTES, self.endpoint.message_bytes][class];
        match self.spare[class].pop().map_or_else(|| self.endpoint.allocate(bytes), Ok) {
            Ok(buffer) => self.reserved = Some(buffer),
            // Buffers that are on their way will come back.
            Err(_) if self.is_sending() => {}
            // What is lent may have used up the memory that can be registered.
            Err(cause) if self.remote.as_ref().is_some_and(Remote::is_busy) => {
                self.remote.iter_mut().for_each(|it| it.close(&cause));
                self.has_moved = true;
            }
            Err(cause) => self.give_up(rank, &cause),
        }
        Some(self.endpoint.buffers().payload(self.reserved?))
    }

    /// Posts what `rank` must hear of this rank's loans before any frame, and says whether all is posted.
    pub(super) fn send_notices(&mut self, rank: usize) -> bool {
        while let Some(notice) = self.remote.as_ref().and_then(|it| it.notice_for(rank)) {
            let bytes = postcard::to_stdvec(notice).expect("a notice is plain data");
            let Some(room) = self.reserve_buffer(rank, bytes.len()) else { return false };
            // SAFETY: the room was just reserved for them.
            unsafe {
                room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                self.queue_reserved(rank, &Header::default(), bytes.len(), NOTICE);
            }
            self.remote.iter_mut().for_each(|it| it.told(rank));
        }
        true
    }

    /// See [`Frames::post`](crate::Frames::post). `flags` go with this rank's number.
    ///
    /// # Safety
    /// As there.
    pub(super) unsafe fn queue_reserved(
        &mut self,
        rank: usize,
        header: &Header,
        len: usize,
        flags: u32,
    ) {
        let buffer = self.reserved.take().expect("room was reserved");
        let class = self.class_of(buffer);
        if self.stage != Stage::Running {
            return self.spare[class].push(buffer);
        }
        let peer = self.peers.get_mut(&rank).expect("it has been met");
        let (source, sequence) = (self.site.rank as u32 | flags, peer.sent as u32);
        let prefix = Prefix { token: self.token, source, sequence, header: *header };
        // SAFETY: the buffer is reserved, and begins with aligned room for a prefix.
        unsafe { self.endpoint.buffers().message(buffer).cast::<Prefix>().write(prefix) };
        if peer.sent == 0 {
            peer.notes.push_back(Note::Hello);
            self.last_meeting = Instant::now();
            self.next_tending = self.last_meeting;
        }
        if peer.load == 0 {
            self.loaded.push(rank);
        }
        peer.load += WEIGHTS[class];
        peer.sent += 1;
        peer.queued.push_back((buffer, PREFIX_BYTES + len));
        if peer.queued.len() == 1 && !self.send_queued(rank) {
            self.stalled.push(rank);
        }
    }

    pub(super) fn retry_stalled(&mut self) {
        if !self.stalled.is_empty() {
            let mut stalled = mem::take(&mut self.stalled);
            stalled.retain(|&rank| !self.send_queued(rank));
            // They take turns at being first.
            let turn = stalled.len().min(1);
            stalled.rotate_left(turn);
            self.stalled = stalled;
        }
    }

    fn class_of(&self, buffer: BufferId) -> usize {
        usize::from(self.endpoint.buffers().capacity(buffer) > SHORT_BYTES)
    }

    /// Takes back a send buffer that `rank` held.
    pub(super) fn unload(&mut self, rank: usize, buffer: BufferId) {
        let class = self.class_of(buffer);
        self.spare[class].push(buffer);
        self.has_moved = true;
        let peer = self.peer(rank);
        peer.load -= WEIGHTS[class];
        if peer.load == 0 {
            self.loaded.retain(|&loaded| loaded != rank);
        }
    }

    /// Hands the provider what is queued for `rank`, and says whether it took all.
    fn send_queued(&mut self, rank: usize) -> bool {
        loop {
            let peer = self.peer(rank);
            let (is_present, handle) = (peer.is_present(), peer.handle);
            let Some((buffer, len)) = peer.queued.pop_front() else { return true };
            if !is_present {
                self.unload(rank, buffer);
                continue;
            }
            // SAFETY: `queue_reserved` wrote the message, and the buffer is not spare until it completes. A
            // peer whose address was refused is not present.
            match unsafe { self.endpoint.send(buffer, len, rank, handle) } {
                Ok(true) => {}
                Ok(false) => {
                    self.peer(rank).queued.push_front((buffer, len));
                    return false;
                }
                Err(cause) => {
                    self.unload(rank, buffer);
                    self.fail(rank, &cause);
                }
            }
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.loaded.iter().any(|rank| self.peers[rank].is_present())
    }
}
