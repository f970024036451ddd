//! A transport whose links are streams of bytes in memory, cut into frames by TCP's decoder.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Arc, Mutex};

use rondel_transport::tcp::Inbox;
use rondel_transport::{Arrival, Frames, Header, Liveness, RemoteMemory};

pub const RANKS: usize = 3;

/// The bytes on their way from one rank to another.
#[derive(Default)]
pub struct Pipe {
    pub bytes: VecDeque<u8>,
    /// The last frame that was posted: its header, and the length of its payload.
    pub last: (Header, usize),
    pub is_closed: bool,
}

impl Pipe {
    pub fn write(&mut self, header: &Header, payload: &[u8]) {
        for word in [payload.len() as u64].iter().chain(header) {
            self.bytes.extend(&word.to_ne_bytes());
        }
        self.bytes.extend(payload);
    }
}

#[derive(Default)]
pub struct Network {
    /// By sender, then by receiver.
    pub pipes: [[Pipe; RANKS]; RANKS],
    /// The most that one read gives.
    pub read_bytes: u64,
}

pub struct End {
    rank: usize,
    network: Arc<Mutex<Network>>,
    piece_bytes: usize,
    /// `None` once the peer has departed.
    inboxes: [Option<Inbox>; RANKS],
    room: Vec<u8>,
}

impl End {
    pub fn new(rank: usize, network: Arc<Mutex<Network>>, piece_bytes: usize) -> Self {
        let inboxes = std::array::from_fn(|_| Some(Inbox::default()));
        Self { rank, network, piece_bytes, inboxes, room: Vec::new() }
    }

    fn receive_from(&mut self, peer: usize) -> Option<Arrival> {
        let inbox = self.inboxes[peer].as_mut()?;
        let Network { pipes, read_bytes } = &mut *self.network.lock().unwrap();
        let pipe = &mut pipes[peer][self.rank];
        match inbox.next(peer) {
            Ok(Some(Arrival::Departure(_))) => self.inboxes[peer] = None,
            Ok(Some(arrival)) => return Some(arrival),
            Ok(None) if !pipe.bytes.is_empty() => {
                inbox.read_from((&mut pipe.bytes).take(*read_bytes)).unwrap();
                return Some(Arrival::Movement);
            }
            Ok(None) if !pipe.is_closed => return None,
            Ok(None) | Err(_) => self.inboxes[peer] = None,
        }
        Some(Arrival::Departure(peer))
    }
}

// SAFETY: the room stays until the next `reserve`, and a frame's payload is its inbox's.
unsafe impl Frames for End {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        RANKS
    }

    fn piece_bytes(&mut self, _peer: usize) -> usize {
        self.piece_bytes
    }

    fn reserve(&mut self, _peer: usize, len: usize) -> Option<*mut u8> {
        self.room = vec![0; len];
        Some(self.room.as_mut_ptr())
    }

    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize) {
        let pipe = &mut self.network.lock().unwrap().pipes[self.rank][peer];
        pipe.write(header, &self.room);
        pipe.last = (*header, len);
    }

    fn flush(&mut self) {}

    fn receive(&mut self) -> Option<Arrival> {
        (0..RANKS).find_map(|peer| self.receive_from(peer))
    }

    unsafe fn release(&mut self, peer: usize) {
        self.inboxes[peer].as_mut().unwrap().release();
    }

    unsafe fn land(&mut self, peer: usize, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.inboxes[peer].as_mut().unwrap().land(to) }
    }

    fn recall(&mut self, peer: usize) {
        self.inboxes[peer].iter_mut().for_each(Inbox::recall);
    }
}

// SAFETY: it gives no view.
unsafe impl RemoteMemory for End {}

impl Liveness for End {
    fn leave(&mut self) {
        let pipes = &mut self.network.lock().unwrap().pipes[self.rank];
        pipes.iter_mut().for_each(|pipe| pipe.is_closed = true);
    }
}
