//! Frames: how data goes from one rank to another.
//!
//! Between two ranks, frames arrive whole, once and in the order of posting, until either departs.
//! No method blocks. Not promised: any order between different peers, room to send before the peer
//! receives, the alignment of a payload, or that anything moves while nobody calls `receive`.

use crate::copying::copy;

/// The words that a frame carries beside its payload. The transport does not read them.
pub type Header = [u64; 5];

/// A payload of this many bytes fits in a frame of any transport.
pub const SMALL_PAYLOAD: usize = 1024;

/// A payload of up to this many bytes is cheaper to copy than to [name](Name) or to [hold](Hold).
pub const INLINE_PAYLOAD: usize = 80;

/// Names a payload that several peers are sent. A rank never gives one name to different bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Name {
    /// The message, in any two words.
    pub message: [u64; 2],
    /// Where the payload starts and ends in it.
    pub bytes: [usize; 2],
}

/// What is reserved for a named payload.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Its first byte.
    pub start: *mut u8,
    /// Whether it holds the payload already. Others may then be reading it, so it must not be written.
    pub is_filled: bool,
}

/// Stands for a payload that stays in the transport's memory after its frame is released.
#[derive(Debug)]
pub struct Hold(pub u8);

/// A frame that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The rank that sent it.
    pub peer: usize,
    /// What the sender gave to [`Frames::post`].
    pub header: Header,
    /// Readable for `len` bytes until [`Frames::release`].
    pub payload: *const u8,
    /// The length of the payload.
    pub len: usize,
}

/// What [`Frames::receive`] finds.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    /// A frame, to be released before the next `receive`.
    Frame(Frame),
    /// A large frame has begun to arrive, and its payload is null. Until the next `receive`, the
    /// caller may say where the payload should [land](Frames::land).
    Heading(Frame),
    /// Nothing to deliver, but the transport has moved on: a way that was full may have room.
    Movement,
    /// This peer has left or died. Reported once, after the last of its frames.
    Departure(usize),
}

/// One rank's way to send frames to every rank of its job, itself included, and to receive theirs.
///
/// # Safety
/// The pointers that an implementation returns must be valid as each method describes.
pub unsafe trait Frames {
    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn ranks(&self) -> usize;

    /// The most that the next frame to `peer` should carry. It may shrink after a frame was refused,
    /// which is then reported as [`Arrival::Movement`].
    fn piece_bytes(&mut self, peer: usize) -> usize;

    /// The best size for the pieces of a longer message, which loses nothing by going in pieces of up to
    /// `affordable` bytes.
    #[inline]
    fn long_piece_bytes(&mut self, peer: usize, _affordable: usize) -> usize {
        self.piece_bytes(peer)
    }

    /// Reserves room for the payload of the next frame to `peer`, writable until it is posted.
    ///
    /// `len` is at most either size of a piece, or [`SMALL_PAYLOAD`]. `None` means that
    /// the way is full, or not yet open, until the peer receives.
    fn reserve(&mut self, peer: usize, len: usize) -> Option<*mut u8>;

    /// The same for a payload that other peers are sent too, so that it may be written only once.
    fn reserve_named(&mut self, peer: usize, name: Name) -> Option<Room> {
        Some(Room { start: self.reserve(peer, name.bytes[1] - name.bytes[0])?, is_filled: false })
    }

    /// Copies a whole payload into reserved room, in the way that is fastest for `peer`.
    ///
    /// # Safety
    /// `room` was just reserved for `peer` and `len`, and as many bytes can be read at `from` until the
    /// frame is posted. Nothing else writes the room.
    #[inline]
    unsafe fn fill(&mut self, _peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy(room, from, len) }
    }

    /// Sends the frame whose payload has been written.
    ///
    /// # Safety
    /// The last call of [`reserve`](Self::reserve) had these arguments, succeeded, and is not yet posted.
    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize);

    /// Reserves, fills and posts in one, unless there is no room.
    ///
    /// # Safety
    /// `len` bytes can be read at `from`, and are no more than [`reserve`](Self::reserve) allows.
    unsafe fn send(&mut self, peer: usize, header: Header, from: *const u8, len: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { send_in_steps(self, peer, header, from, len) }
    }

    /// Whether the frames that are posted to `peer` before a flush share one system call.
    fn gathers_frames(&mut self, _peer: usize) -> bool {
        false
    }

    /// How many ranks take turns on each core, rounded up. Above 1, spinning holds up a peer.
    fn ranks_per_core(&self) -> u32 {
        1
    }

    /// Makes sure that peers learn of every post and release so far, even if they sleep.
    fn flush(&mut self);

    /// Like [`flush`](Self::flush) but cheaper: a peer that is just falling asleep may hear only at
    /// the next flush. So may any peer of a network, while frames have come that are yet to be received.
    #[inline]
    fn send_off(&mut self) {
        self.flush();
    }

    /// Whether something that was posted, or this rank's leaving, gets no further unless
    /// [`receive`](Self::receive) is called.
    #[inline]
    fn has_backlog(&self) -> bool {
        false
    }

    /// Whether the backlog may hold something for `peer`.
    fn has_backlog_toward(&self, _peer: usize) -> bool {
        self.has_backlog()
    }

    /// The next arrival from any peer.
    fn receive(&mut self) -> Option<Arrival>;

    /// Gives back the frame that [`receive`](Self::receive) last returned.
    ///
    /// # Safety
    /// That frame came from `peer`, and is not yet released.
    unsafe fn release(&mut self, peer: usize);

    /// Keeps the payload of the frame that has just come from `peer` readable after its release, if
    /// it can. That takes room from the peer, so the caller must not wait long while it has a hold.
    fn hold(&mut self, _peer: usize) -> Option<Hold> {
        None
    }

    /// Gives back a payload that was held. Once this rank has left, it may hold anything.
    fn unhold(&mut self, _peer: usize, _hold: Hold) {}

    /// Has the payload of the frame whose [heading](Arrival::Heading) just came from `peer` written
    /// at `to`, which the frame then names as its payload.
    ///
    /// # Safety
    /// The whole payload can be written there until the frame arrives, the peer departs, or the
    /// landing is [recalled](Self::recall).
    unsafe fn land(&mut self, _peer: usize, _to: *mut u8) {}

    /// Takes a payload that is landing from `peer`, if one is, back into the transport's memory.
    /// The [reads](crate::RemoteMemory::read) from it that have yet to arrive fail, and others may too.
    fn recall(&mut self, _peer: usize) {}

    /// The debug lines that have been kept since the last call. A transport is called under a lock,
    /// where a subscriber must not run, so it logs nothing between being opened and being dropped.
    fn take_log(&mut self) -> Vec<String> {
        Vec::new()
    }
}

impl Frame {
    /// The same, copied as words rather than as memory.
    #[inline(always)]
    pub(crate) fn by_words(&self) -> Self {
        let Self { peer, header: [a, b, c, d, e], payload, len } = *self;
        Self { peer, header: [a, b, c, d, e], payload, len }
    }
}

/// [`Frames::send`], for any frame of any transport.
///
/// # Safety
/// As for that.
#[inline(never)]
pub(crate) unsafe fn send_in_steps(
    frames: &mut (impl Frames + ?Sized),
    peer: usize,
    header: Header,
    from: *const u8,
    len: usize,
) -> bool {
    let Some(room) = frames.reserve(peer, len) else { return false };
    // SAFETY: the caller's promise, and the room was just reserved.
    unsafe {
        frames.fill(peer, room, from, len);
        frames.post(peer, &header, len);
    }
    true
}
