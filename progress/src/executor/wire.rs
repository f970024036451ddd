//! What the words of a frame's header mean.

use std::marker::PhantomData;

use rondel_transport::Header;

use crate::fingerprint::Fingerprint;
use crate::{Blame, Fault};

/// The same on every rank for one call, and for no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallKey {
    pub stream: u64,
    pub number: u64,
}

impl CallKey {
    /// The key at the other end of a [pair](crate::Pair).
    #[inline(always)]
    pub fn flipped(self, stream_flip: u8) -> Self {
        Self { stream: self.stream ^ u64::from(stream_flip), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The next bytes of a message.
    Piece,
    /// The sender is out of credit, and holds the rest of a message. Payload: its step and stream.
    Offer,
    /// The start of a message is ready to be read in place. Payload: a `Telling`.
    Reference,
    /// Answers an offer or a reference: the rest is to come in pieces, which need no credit.
    /// Payload: how much was read through the reference.
    Grant,
    /// Answers the last reference of a message: the receiver reads it no more.
    Taken,
    /// The receiver has let go of pieces worth `ordinal` credit.
    Credit,
    /// The call has failed on `source`, and `ordinal` is the blame. Payload: why, as text.
    Abort,
    /// A question about a call, whose payload is the asker's stream, or the answer to one.
    Inquiry,
}

/// In place of the blame of an abort: this rank had no memory for a frame, whose size is the bytes.
pub const LOST: u32 = u32::MAX;

const LAST: u64 = 1 << 3;
const GRANTED: u64 = 1 << 4;

/// A header. The last word holds the kind and flags (8 bits), source (24) and ordinal (32).
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope(pub Header);

impl Envelope {
    /// `source` is the sender's rank in the call's group. `ordinal` numbers a message among those
    /// of the call to this peer; in an answer, it is the step that asked.
    #[inline]
    pub fn new(kind: Kind, key: CallKey, print: Fingerprint, source: u32, ordinal: u32) -> Self {
        let route = kind as u64 | u64::from(source) << 8 | u64::from(ordinal) << 32;
        Self([key.stream, key.number, print.signature, print.bytes, route])
    }

    /// A frame that is no part of a message.
    pub fn control(kind: Kind, key: CallKey, ordinal: u32) -> Self {
        Self::new(kind, key, Fingerprint::default(), 0, ordinal)
    }

    /// The word that says which message of its call a frame belongs to, and how.
    #[inline]
    pub fn route(&self) -> u64 {
        self.0[4]
    }

    #[inline]
    pub fn with_route(mut self, route: u64) -> Self {
        self.0[4] = route;
        self
    }

    #[inline]
    pub fn with_bytes(mut self, bytes: usize) -> Self {
        self.0[3] = bytes as u64;
        self
    }

    #[inline]
    pub fn set_key(&mut self, key: CallKey) {
        [self.0[0], self.0[1]] = [key.stream, key.number];
    }

    #[inline]
    pub fn with_flags(mut self, is_last: bool, is_granted: bool) -> Self {
        self.0[4] |= (u64::from(is_last) * LAST) | (u64::from(is_granted) * GRANTED);
        self
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        use Kind::*;
        [Piece, Offer, Reference, Grant, Taken, Credit, Abort, Inquiry][self.0[4] as usize & 7]
    }

    #[inline]
    pub fn key(&self) -> CallKey {
        CallKey { stream: self.0[0], number: self.0[1] }
    }

    #[inline]
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { signature: self.0[2], bytes: self.0[3] }
    }

    #[inline]
    pub fn is_last(&self) -> bool {
        self.0[4] & LAST != 0
    }

    /// Whether the sender spent credit on this frame.
    #[inline]
    pub fn costs_credit(&self) -> bool {
        self.0[4] & (7 | GRANTED) == Kind::Piece as u64
    }

    #[inline]
    pub fn source(&self) -> u32 {
        self.0[4] as u32 >> 8
    }

    #[inline]
    pub fn ordinal(&self) -> u32 {
        (self.0[4] >> 32) as u32
    }
}

/// A frame in the transport's memory or on the shelf.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// The sender's rank in the job.
    pub peer: usize,
    pub envelope: Envelope,
    pub payload: Payload<'a>,
}

/// The bytes of a frame. They are no slice, since a piece may have landed in the very memory that its
/// call goes on to write.
#[derive(Clone, Copy)]
pub struct Payload<'a>(*const [u8], PhantomData<&'a ()>);

impl Payload<'_> {
    pub const EMPTY: Self = Self(&[] as &[u8], PhantomData);

    /// # Safety
    /// The bytes can be read for as long as the result lives, and only those of a piece change.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self(std::ptr::slice_from_raw_parts(start, len), PhantomData)
    }

    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.0.cast()
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }
}

impl Message<'_> {
    /// The payload of a frame other than a piece.
    pub fn control_bytes(&self) -> &[u8] {
        assert_ne!(self.envelope.kind(), Kind::Piece);
        // SAFETY: only pieces carry users' memory, which may have padding; `Links::tell` fills the
        // other frames from byte slices.
        unsafe { &*self.payload.0 }
    }

    /// What an abort means for its call.
    pub fn fault(&self) -> Fault {
        let (envelope, cause) = (self.envelope, String::from_utf8_lossy(self.control_bytes()));
        if envelope.ordinal() == LOST {
            return Fault::OutOfMemory(envelope.fingerprint().bytes as usize);
        }
        let blame = Blame::ALL.get(envelope.ordinal() as usize).copied().unwrap_or(Blame::Other);
        Fault::PeerFailed { peer: envelope.source() as usize, cause: cause.into_owned(), blame }
    }

    /// The payload of a frame other than a piece, as words. Missing ones are zero.
    pub fn words<const N: usize>(&self) -> [u64; N] {
        let mut words = self.control_bytes().chunks_exact(8).map(bytemuck::pod_read_unaligned);
        std::array::from_fn(|_| words.next().unwrap_or(0))
    }
}
