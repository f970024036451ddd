//! Moving bytes between ranks, and finding them. Internal to `rondel`: no item here is stable.
//!
//! A transport carries frames, in order between each two ranks, and knows nothing of collectives.
//! `tests/conformance.rs` holds what every transport must do.

#[cfg(not(loom))]
pub mod connect;
mod copying;
#[cfg(not(loom))]
pub mod fabric;
#[cfg(not(loom))]
pub mod filter;
#[cfg(not(loom))]
pub mod launch;
#[cfg(not(loom))]
pub mod network;
pub mod process;
#[cfg(not(loom))]
mod router;
pub mod shm;
#[cfg(feature = "simulated")]
pub mod simulated;
pub mod sync;
#[cfg(not(loom))]
pub mod tcp;

use std::io;
use std::time::Duration;

pub use copying::{copy, copy_changing};
#[cfg(not(loom))]
pub use router::Router;

/// Changes with the layout of shared memory or the meaning of a frame.
pub const WIRE_VERSION: u32 = 2;

/// The words that a frame carries beside its payload. The transport does not read them.
pub type Header = [u64; 5];

/// A payload of this many bytes fits in a frame of any transport.
pub const SMALL_PAYLOAD: usize = 1024;

/// Names memory that a rank has lent to a peer. Only the transport that made it reads its words.
pub type Reference = [u64; 4];

/// A frame that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The rank that sent it.
    pub peer: usize,
    /// What the sender gave to [`Transport::post`].
    pub header: Header,
    /// Readable for `len` bytes until [`Transport::release`].
    pub payload: *const u8,
    /// The length of the payload.
    pub len: usize,
}

/// What [`Transport::receive`] finds.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    /// A frame, to be released before the next `receive`.
    Frame(Frame),
    /// A large frame has begun to arrive, and its payload is null. Until the next `receive`, the
    /// caller may say where the payload should [land](Transport::land).
    Heading(Frame),
    /// Nothing to deliver, but the transport has moved on: a way that was full may have room.
    Movement,
    /// This peer has left or died. Reported once, after the last of its frames.
    Departure(usize),
}

/// One rank's connection to every rank of its job, itself included. No method blocks.
///
/// # Safety
/// The pointers that an implementation returns must be valid as each method describes.
pub unsafe trait Transport: Send + 'static {
    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn ranks(&self) -> usize;

    /// Whether some peers must be [expected](Self::expect), and may ask for a connection at any time.
    #[inline]
    fn has_network(&self) -> bool {
        false
    }

    /// The most that the next frame to `peer` should carry.
    fn piece_bytes(&mut self, peer: usize) -> usize;

    /// The same for a message that loses nothing by going in pieces of up to `affordable` bytes.
    #[inline]
    fn long_piece_bytes(&mut self, peer: usize, _affordable: usize) -> usize {
        self.piece_bytes(peer)
    }

    /// Notes that a call is going to need `peer`, so that its departure is reported even if no frame
    /// has ever crossed.
    #[inline]
    fn expect(&mut self, _peer: usize) {}

    /// Lends room for the payload of the next frame to `peer`, writable until it is posted.
    ///
    /// `len` is at most [`long_piece_bytes`](Self::long_piece_bytes) or [`SMALL_PAYLOAD`]. `None` means that
    /// the way is full, or not yet open, until the peer receives.
    fn lend(&mut self, peer: usize, len: usize) -> Option<*mut u8>;

    /// Copies a whole payload into lent room, in the way that is fastest for `peer`.
    ///
    /// # Safety
    /// `room` was just lent for `peer` and `len`, and as many bytes can be read at `from` until the
    /// frame is posted. Nothing else writes the room.
    #[inline]
    unsafe fn fill(&mut self, _peer: usize, room: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy(room, from, len) }
    }

    /// Sends the frame whose payload has been written.
    ///
    /// # Safety
    /// The last call of [`lend`](Self::lend) had these arguments, succeeded, and is not yet posted.
    unsafe fn post(&mut self, peer: usize, header: &Header, len: usize);

    /// Makes sure that peers learn of every post and release so far, even if they sleep.
    fn flush(&mut self);

    /// Like [`flush`](Self::flush) but cheaper: a peer that is just falling asleep may hear only at
    /// the next flush.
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

    /// Has the payload of the frame whose [heading](Arrival::Heading) just came from `peer` written
    /// at `to`, which the frame then names as its payload.
    ///
    /// # Safety
    /// The whole payload can be written there until the frame arrives, the peer departs, or the
    /// landing is [recalled](Self::recall).
    unsafe fn land(&mut self, _peer: usize, _to: *mut u8) {}

    /// Takes a payload that is landing from `peer`, if one is, back into the transport's memory.
    fn recall(&mut self, _peer: usize) {}

    /// Why `peer` counts as departed, if it is not known to have left or died.
    fn why_unreachable(&self, _peer: usize) -> Option<String> {
        None
    }

    /// Whether `peer`, which has departed, is known to have ended without leaving in good order.
    fn has_died(&self, _peer: usize) -> bool {
        false
    }

    /// Has this rank count as having died once it leaves, for the peers that can tell. Its loans
    /// stand no more.
    fn announce_death(&mut self) {}

    /// Lends `bytes` to `peer`, if it is better off reading them in place. The loan lasts until it
    /// is [taken back](Self::take_back) or [withdrawn](Self::withdraw).
    #[inline]
    fn refer(&mut self, _peer: usize, _bytes: *const [u8]) -> Option<Reference> {
        None
    }

    /// Ends a loan that `peer` has said it reads no more.
    fn take_back(&mut self, _peer: usize, _reference: Reference) {}

    /// Ends a loan that `peer` may yet be reading. The memory is free for any use at once.
    fn withdraw(&mut self, _peer: usize, _reference: Reference) {}

    /// Where the first `len` bytes that `peer` has lent can be read until the next `view`, if they
    /// can be mapped. Once the loan is withdrawn they may hold anything, and change, so only
    /// volatile loads may read them, such as those of [`copy_changing`].
    fn view(&mut self, _peer: usize, _reference: Reference, _len: usize) -> Option<*const u8> {
        None
    }

    /// Whether a loan from `peer` still stands, and so all that was read through it is true.
    fn is_lent(&mut self, _peer: usize, _reference: Reference) -> bool {
        false
    }

    /// Tells all peers that this rank sends and receives no more. Dropping a transport does too,
    /// but loses its [backlog](Self::has_backlog).
    fn leave(&mut self);

    /// Drops the backlog of a rank that has left, so that no peer waits for it.
    fn abandon(&mut self) {}
}

/// A transport on which a rank can sleep until there is something to do.
///
/// To sleep: announce it, look for work once more, and only if there is none call
/// [`Sleeper::sleep`]. Any arrival or room made after the announcement ends that sleep.
pub trait Sleep: Transport {
    /// The part that blocks, kept apart so that other threads can use the transport meanwhile.
    type Sleeper: Sleeper;

    /// Asks peers to wake this rank. Gives the longest that it may sleep, if there is a limit.
    fn announce_sleep(&mut self) -> Option<Duration>;

    /// Takes the announcement back.
    fn announce_awake(&mut self);

    /// Ends an announced sleep from another thread of this rank.
    fn interrupt_sleep(&mut self);

    /// Whether ranks outnumber the cores that they run on, so that spinning holds up a peer.
    fn is_crowded(&self) -> bool;
}

/// Where a rank sleeps.
pub trait Sleeper: Send + 'static {
    /// Blocks until woken or `timeout` has passed. It may also return for no reason.
    fn sleep(&mut self, timeout: Option<Duration>);
}

/// Why a rank could not connect to its job.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The system refused something.
    #[error("cannot {action}: {}", process::naming_descriptor_limit(source))]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        source: io::Error,
    },
    /// The job is too large or too small for one node.
    #[error("a node holds 1 to {most} ranks, not {0}", most = shm::MOST_RANKS)]
    Size(usize),
    /// Some ranks never came.
    #[error("ranks {missing:?} did not join the job within {waited:?}")]
    Missing {
        /// Who was awaited.
        missing: Vec<usize>,
        /// For how long.
        waited: Duration,
    },
    /// This rank was there, and has gone.
    #[error("rank {0} gave up or died during start-up")]
    Lost(usize),
    /// The ranks do not describe the same job.
    #[error("{0}")]
    Disagreement(String),
    /// The launcher, or the variables that it set, failed this rank.
    #[error("{0}")]
    Launcher(String),
    /// A transport cannot be used. The text says what to set.
    #[error("{0}")]
    Unavailable(String),
}

/// Names the action that a system call failed in.
#[cfg(not(loom))]
pub(crate) fn failed_to<E: Into<io::Error>>(
    action: &'static str,
) -> impl FnOnce(E) -> ConnectError {
    move |error| ConnectError::System { action, source: error.into() }
}

/// Logs while calls may be in flight. A subscriber's panic must not unwind one that borrows.
#[cfg(not(loom))]
pub(crate) fn log(event: impl FnOnce()) {
    // What a panic carries may itself panic when dropped.
    std::mem::forget(std::panic::catch_unwind(std::panic::AssertUnwindSafe(event)));
}
