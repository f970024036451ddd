//! Frames on their way in: putting messages in order, and delivering them.

use std::{mem, slice};

use super::endpoint::BufferId;
use super::peer::{Early, Life};
use super::wire::{NOTICE, PREFIX_BYTES, Prefix};
use super::{Fabric, Stage};
use crate::{Arrival, Frame};

/// What `receive` has yet to deliver, or `release` to take back.
pub(super) enum Ready {
    Message { buffer: BufferId, len: usize },
    Copy(Early),
    Departure(usize),
}

impl Fabric {
    /// Puts a message in its place in line, unless it is a stranger's.
    pub(super) fn accept(&mut self, buffer: BufferId, len: usize) {
        // SAFETY: the provider has written so much, and is done with the buffer.
        let message =
            unsafe { slice::from_raw_parts(self.endpoint.buffers().message(buffer), len) };
        let prefix = message.get(..PREFIX_BYTES).map(bytemuck::pod_read_unaligned::<Prefix>);
        let is_peer = |rank| rank < self.site.ranks && rank != self.site.rank;
        let Some(prefix) = prefix.filter(|p| p.token == self.token && is_peer(p.rank())) else {
            return self.endpoint.receive_into(buffer);
        };
        let rank = prefix.rank();
        self.peer(rank);
        let peer = self.peers.get_mut(&rank).expect("it has been met");
        let lead = prefix.sequence.wrapping_sub(peer.arrived as u32) as i32;
        if lead < 0 || matches!(peer.life, Life::Departed) {
            self.endpoint.receive_into(buffer);
        } else if lead > 0 {
            let mut words = vec![0; len.div_ceil(8)];
            bytemuck::cast_slice_mut(&mut words)[..len].copy_from_slice(message);
            peer.early.insert(peer.arrived + lead as u64, Early { words, len });
            self.endpoint.receive_into(buffer);
        } else {
            self.ready.push_back(Ready::Message { buffer, len });
            peer.count_arrival();
            while let Some(early) = peer.early.remove(&peer.arrived) {
                self.ready.push_back(Ready::Copy(early));
                peer.count_arrival();
            }
        }
    }

    pub(super) fn recycle(&mut self, ready: Option<Ready>) {
        if let Some(Ready::Message { buffer, .. }) = ready {
            self.endpoint.receive_into(buffer);
        }
    }

    /// The next of what is ready. A rank that is leaving wants none of it.
    pub(super) fn deliver(&mut self) -> Option<Arrival> {
        while self.stage != Stage::Running && !self.ready.is_empty() {
            let unwanted = self.ready.pop_front();
            self.recycle(unwanted);
            self.has_moved = true;
        }
        let Some(ready) = self.ready.pop_front() else {
            return mem::take(&mut self.has_moved).then_some(Arrival::Movement);
        };
        let (message, len) = match self.delivered.insert(ready) {
            Ready::Departure(rank) => return Some(Arrival::Departure(*rank)),
            Ready::Message { buffer, len } => {
                (self.endpoint.buffers().message(*buffer).cast_const(), *len)
            }
            Ready::Copy(early) => (early.words.as_ptr().cast(), early.len),
        };
        // SAFETY: `accept` found a prefix there, and both kinds of memory are aligned for one.
        let prefix = unsafe { message.cast::<Prefix>().read() };
        let (payload, len) = (message.wrapping_add(PREFIX_BYTES), len - PREFIX_BYTES);
        if prefix.source & NOTICE == 0 {
            return Some(Arrival::Frame(Frame {
                peer: prefix.rank(),
                header: prefix.header,
                payload,
                len,
            }));
        }
        // SAFETY: the message is kept until it is recycled.
        let notice = postcard::from_bytes(unsafe { slice::from_raw_parts(payload, len) });
        self.remote
            .as_mut()
            .zip(notice.ok())
            .into_iter()
            .for_each(|(it, notice)| it.hear(prefix.rank(), notice));
        let heard = self.delivered.take();
        self.recycle(heard);
        Some(Arrival::Movement)
    }
}
