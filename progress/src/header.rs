//! What the words of a frame's header mean.

use std::marker::PhantomData;

use derive_more::TryFrom;

use crate::error::{Cause, ErrorKind, Summary};
use crate::fingerprint::Fingerprint;

/// What a call is to its matcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Collective,
    Send,
    /// A recv that has met its send, and shares its number.
    Recv,
    /// A recv that has not.
    Posted,
}

/// Names a call on this rank. Its peers have the same stream and number for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallKey {
    pub stream: u64,
    /// A collective's place on its stream. Otherwise the tag, above the message's place among all
    /// from its sender to its receiver.
    pub number: u64,
    /// The role, below the job rank at the other end of a send or a recv.
    lane: u32,
}

impl CallKey {
    pub fn collective(stream: u64, number: u64) -> Self {
        Self { stream, number, lane: 0 }
    }

    pub fn pair(stream: u64, role: Role, peer: usize, tag: u32, place: u32) -> Self {
        let number = u64::from(tag) << 32 | u64::from(place);
        Self { stream, number, lane: (peer as u32) << 2 | role as u32 }
    }

    pub fn role(self) -> Role {
        [Role::Collective, Role::Send, Role::Recv, Role::Posted][self.lane as usize & 3]
    }

    /// The job rank at the other end, if the call is a send or a recv.
    pub fn peer(self) -> Option<usize> {
        (self.lane != 0).then_some(self.lane as usize >> 2)
    }

    pub fn tag(self) -> u32 {
        (self.number >> 32) as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFrom)]
#[try_from(repr)]
#[repr(u8)]
pub enum Kind {
    /// The next bytes of a message.
    Piece,
    /// The sender is out of credit, and holds the rest of a message. Payload: its op.
    RequestToSend,
    /// The start of a message is ready to be read in place. Payload: a [`Readable`].
    Reference,
    /// Answers a request or a reference: the rest is to come in pieces, which need no credit.
    /// Payload: how much was read through the reference.
    ClearToSend,
    /// Answers the last reference of a message: the receiver reads it no more.
    Taken,
    /// The receiver has let go of pieces worth `ordinal` credit.
    Credit,
    /// The call has failed on `source`. The rest is a [`Summary`].
    Abort,
    /// Keeps the place of a send whose data cannot go yet.
    Announcement,
    /// How does the call stand with the receiver?
    Question,
    /// It stands as `ordinal` says. Payload: the sender's last calls.
    Answer,
    /// A note between ranks that are leaving, which belongs to no call.
    Leaving,
    /// News of who is gone, or of a revocation, which belongs to no call.
    News,
    /// The next part of a note in the agreement that a call ends in.
    Vote,
    /// Never sent: what a read through a reference has brought.
    Read,
    /// Never sent: this rank had no memory for a frame, whose size is in the fingerprint.
    Lost,
}

const KIND: u64 = 0xf;
const LAST: u64 = 1 << 4;
const CLEARED: u64 = 1 << 5;
const ROLE_SHIFT: u32 = 6;

/// The most ranks that an error names on the wire.
const MOST_NAMED: usize = 128;

/// The last word holds the kind, flags and receiver's role (8 bits), source (24) and ordinal (32).
#[derive(Clone, Copy, Debug, Default)]
pub struct Header(pub rondel_transport::Header);

impl Header {
    /// One from the call with this rank's `key`. `source` is this rank's number in the call's group.
    /// `ordinal` numbers a message among those of the call to this peer; in the reply to a request or
    /// a reference, it is the op that asked.
    #[inline]
    pub fn new(kind: Kind, key: CallKey, print: Fingerprint, source: u32, ordinal: u32) -> Self {
        let role = [Role::Collective, Role::Recv, Role::Send, Role::Posted][key.role() as usize];
        let route = kind as u64
            | (role as u64) << ROLE_SHIFT
            | u64::from(source) << 8
            | u64::from(ordinal) << 32;
        Self::of_piece(key, print, route)
    }

    /// That of a piece. `route` is from [`route_of_pieces`](Self::route_of_pieces).
    #[inline(always)]
    pub fn of_piece(key: CallKey, print: Fingerprint, route: u64) -> Self {
        let [fields, sizes] = print.words();
        Self([key.stream, key.number, fields, sizes, route])
    }

    /// The last word of the pieces of a message, but for their flags.
    pub fn route_of_pieces(is_pair: bool, source: u32, ordinal: u32) -> u64 {
        let key =
            CallKey { lane: if is_pair { Role::Send as u32 } else { 0 }, ..CallKey::default() };
        Self::new(Kind::Piece, key, Fingerprint::default(), source, ordinal).0[4]
    }

    /// Whether it has the stream and the number of `key`.
    #[inline(always)]
    pub fn names(&self, key: CallKey) -> bool {
        self.0[0] == key.stream && self.0[1] == key.number
    }

    /// Whether it is the last piece of the message with this route, and has cost credit.
    #[inline(always)]
    pub fn ends(&self, route: u64) -> bool {
        self.0[4] == route | LAST
    }

    /// One that is no part of a message.
    pub fn control(kind: Kind, key: CallKey, ordinal: u32) -> Self {
        Self::new(kind, key, Fingerprint::default(), 0, ordinal)
    }

    /// The header and the payload that tell of an error on the rank `origin`.
    pub fn of_error(
        kind: Kind,
        key: CallKey,
        print: Fingerprint,
        (origin, error): &(usize, Summary),
    ) -> (Self, Vec<u8>) {
        let ranks = &error.ranks[..error.ranks.len().min(MOST_NAMED)];
        let shared = ErrorKind::OF_PEERS.iter().position(|&it| it == error.kind).unwrap_or(0);
        let ordinal = [shared as u8, error.is_about_size.into(), ranks.len() as u8, 0];
        let ranks = ranks.iter().flat_map(|&rank| (rank as u32).to_ne_bytes());
        let header = Self::new(kind, key, print, *origin as u32, u32::from_ne_bytes(ordinal));
        (header, ranks.chain(error.text.bytes()).collect())
    }

    /// Another kind of frame for the same call.
    pub fn replaced_by(self, kind: Kind, print: Fingerprint) -> Self {
        let ([stream, number, .., route], [fields, sizes]) = (self.0, print.words());
        Self([stream, number, fields, sizes, route & !KIND | kind as u64])
    }

    #[inline]
    pub fn with_flags(mut self, is_last: bool, is_cleared: bool) -> Self {
        self.0[4] |= (u64::from(is_last) * LAST) | (u64::from(is_cleared) * CLEARED);
        self
    }

    pub fn is_piece(&self) -> bool {
        self.0[4] & KIND == Kind::Piece as u64
    }

    pub fn kind(&self) -> Kind {
        Kind::try_from((self.0[4] & KIND) as u8).unwrap_or(Kind::Lost)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::from_words([self.0[2], self.0[3]])
    }

    pub fn is_last(&self) -> bool {
        self.0[4] & LAST != 0
    }

    /// Whether the sender spent credit on this frame.
    pub fn costs_credit(&self) -> bool {
        self.0[4] & (KIND | CLEARED) == Kind::Piece as u64
    }

    pub fn source(&self) -> u32 {
        self.0[4] as u32 >> 8
    }

    pub fn ordinal(&self) -> u32 {
        (self.0[4] >> 32) as u32
    }
}

/// The payload of a reference. It starts as that of a request to send does.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Readable {
    pub op: u64,
    pub ready: u64,
    pub size: u64,
    pub reference: rondel_transport::Reference,
}

/// A frame that has come, in the transport's memory or in an unexpected queue.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// The sender's rank in the job.
    pub peer: usize,
    pub header: Header,
    /// No slice, since a piece may have landed in the very memory that its call goes on to write.
    payload: *const [u8],
    lifetime: PhantomData<&'a ()>,
}

impl Frame<'_> {
    /// # Safety
    /// The payload can be read for as long as the result lives, and only that of a piece or a read changes.
    #[inline]
    pub unsafe fn new(peer: usize, header: Header, payload: *const u8, len: usize) -> Self {
        let payload = std::ptr::slice_from_raw_parts(payload, len);
        Self { peer, header, payload, lifetime: PhantomData }
    }

    /// This rank's key of the call that it is for.
    #[inline]
    pub fn key(&self) -> CallKey {
        let [stream, number, .., route] = self.header.0;
        let role = (route >> ROLE_SHIFT) as u32 & 3;
        CallKey { stream, number, lane: if role == 0 { 0 } else { (self.peer as u32) << 2 | role } }
    }

    pub fn payload(&self) -> *const u8 {
        self.payload.cast()
    }

    pub fn len(&self) -> usize {
        self.payload.len()
    }

    /// The payload of a frame other than a piece or a read.
    pub fn control_bytes(&self) -> &[u8] {
        assert!(!matches!(self.header.kind(), Kind::Piece | Kind::Read));
        // SAFETY: only those carry users' memory, which may have padding; `Links::tell` fills the
        // other frames from byte slices.
        unsafe { &*self.payload }
    }

    /// The same as words.
    pub fn all_words(&self) -> impl Iterator<Item = u64> {
        self.control_bytes().chunks_exact(8).map(bytemuck::pod_read_unaligned)
    }

    /// The first of those. Missing ones are zero.
    pub fn words<const N: usize>(&self) -> [u64; N] {
        let mut words = self.all_words();
        std::array::from_fn(|_| words.next().unwrap_or(0))
    }

    pub fn readable(&self) -> Readable {
        bytemuck::cast(self.words::<7>())
    }

    /// What [`Header::of_error`] was given, as this rank sees it.
    pub fn summary(&self) -> Summary {
        let ([kind, is_about_size, named, _], bytes) =
            (self.header.ordinal().to_ne_bytes(), self.control_bytes());
        let (ranks, text) = bytes.split_at(bytes.len().min(4 * usize::from(named)));
        let ranks =
            ranks.chunks_exact(4).map(|it| bytemuck::pod_read_unaligned::<u32>(it) as usize);
        let kind = ErrorKind::OF_PEERS.get(usize::from(kind)).unwrap_or(&ErrorKind::PeerFailed);
        let summary = Summary::new(*kind, ranks.collect(), String::from_utf8_lossy(text));
        Summary { is_about_size: is_about_size != 0, ..summary }
    }

    /// What it means for its call, if it is an abort or was lost.
    pub fn cause(&self) -> Option<Cause> {
        let peer = self.header.source() as usize;
        match self.header.kind() {
            Kind::Abort => Some(Cause::PeerFailed { peer, cause: self.summary() }),
            Kind::Lost => Some(Cause::OutOfMemory(self.header.fingerprint().size())),
            _ => None,
        }
    }
}
