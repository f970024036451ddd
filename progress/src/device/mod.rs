//! Memory that the host cannot touch: what the engine needs of a device, and its pinned buffers.
//!
//! 1. The engine never waits for a device. It starts copies and asks about events.
//! 2. A copy starts only once the caller's stream has come to the call, so none holds a pinned buffer
//!    while it waits for the caller's work.

#[cfg(feature = "cuda")]
pub mod cuda;
mod rows;

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

pub use rows::Rows;
pub(crate) use rows::rows_of;

/// Large enough to hide the cost of starting a copy, and small enough for the second-level cache.
pub const PINNED_PIECE_BYTES: usize = 256 << 10;

/// How many pinned buffers a device has.
pub const PINNED_PIECES: usize = 32;

/// What a device's driver refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeviceError(pub String);

/// A device's handle of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event(pub usize);

/// A device's handle of a stream of the caller's. 0 is the default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallersStream(pub usize);

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the device to the host.
    Down,
    /// From the host to the device.
    Up,
}

/// A device. Any thread may call it, and only `pin`, `unpin` and a failure may wait for it.
///
/// # Safety
/// `pin` gives memory of that size. A copy touches only what it is given, and nothing once its event has
/// passed, or `copy` or `has_passed` has failed.
pub unsafe trait Device: Send + Sync + 'static {
    /// Whether `address` is this device's memory, or else the host's. Another's is an error.
    fn holds(&self, address: usize) -> Result<bool, DeviceError>;

    /// Makes the device's context current on this thread, until the matching [`leave`](Self::leave).
    fn enter(&self) {}

    /// Puts back the context that was current before.
    fn leave(&self) {}

    /// Allocates host memory that copies can use.
    fn pin(&self, bytes: usize) -> Result<NonNull<u8>, DeviceError>;

    /// # Safety
    /// `pin` gave `start`, and nothing uses it any more.
    unsafe fn unpin(&self, start: NonNull<u8>);

    /// An event that has passed.
    fn new_event(&self) -> Result<Event, DeviceError>;

    /// # Safety
    /// Here and below, the event is this device's and has not been freed.
    unsafe fn free_event(&self, event: Event);

    /// Has `event` pass no sooner than the work that `stream` has been given so far. If there is
    /// none, the event may be left as it is.
    ///
    /// # Safety
    /// The stream exists.
    unsafe fn record(&self, event: Event, stream: CallersStream) -> Result<(), DeviceError>;

    /// Starts copying `rows` to or from `pinned`, in any order among themselves and other copies. The
    /// event passes when all are done, and visible to all later work.
    ///
    /// # Safety
    /// The rows lie in this device's memory and in pinned memory, and stay theirs until then.
    unsafe fn copy(
        &self,
        direction: Direction,
        pinned: NonNull<u8>,
        rows: &[Rows],
        event: Event,
    ) -> Result<(), DeviceError>;

    /// # Safety
    /// See [`free_event`](Self::free_event).
    unsafe fn has_passed(&self, event: Event) -> Result<bool, DeviceError>;
}

/// A pinned buffer, and the event of the copy that uses it.
pub(crate) struct Piece {
    pub start: NonNull<u8>,
    pub event: Event,
}

/// A device, with a fixed pool of pinned buffers.
pub struct Staging {
    pub(crate) device: Arc<dyn Device>,
    pinned: NonNull<u8>,
    idle: Mutex<Vec<Piece>>,
}

// SAFETY: pinned memory belongs to no thread, and a piece of it has one user at a time.
unsafe impl Send for Staging {}
// SAFETY: the same.
unsafe impl Sync for Staging {}

impl Staging {
    /// Pins the whole pool now, since pinning may wait for the device.
    pub fn new(device: Arc<dyn Device>) -> Result<Arc<Self>, DeviceError> {
        let pinned = device.pin(PINNED_PIECES * PINNED_PIECE_BYTES)?;
        let staging = Self { device, pinned, idle: Mutex::default() };
        for index in 0..PINNED_PIECES {
            // SAFETY: the piece is within what was pinned.
            let start = unsafe { pinned.add(index * PINNED_PIECE_BYTES) };
            staging.give_back(Piece { start, event: staging.device.new_event()? });
        }
        Ok(Arc::new(staging))
    }

    /// The two ends of the fields that need the device's context when they are dropped.
    pub fn context_for_drop(self: &Arc<Self>) -> (EnterOnDrop, LeaveOnDrop) {
        (EnterOnDrop(self.clone()), LeaveOnDrop(self.clone()))
    }

    pub(crate) fn take(&self) -> Option<Piece> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    pub(crate) fn give_back(&self, piece: Piece) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(piece);
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let idle = self.idle.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: a copy in flight keeps its staging alive, so all pieces are idle.
        unsafe {
            idle.drain(..).for_each(|piece| self.device.free_event(piece.event));
            self.device.unpin(self.pinned);
        }
    }
}

/// Dropping it enters a device's context, so that the fields after it can be freed on any thread.
/// Unlike a destructor around those, it keeps nothing borrowed that they borrow.
pub struct EnterOnDrop(Arc<Staging>);

/// The field after the last of those.
pub struct LeaveOnDrop(Arc<Staging>);

impl Drop for EnterOnDrop {
    fn drop(&mut self) {
        self.0.device.enter();
    }
}

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        self.0.device.leave();
    }
}

/// A buffer's tie to its device: the way there, and the event that its calls wait for.
pub struct Site {
    pub(crate) staging: Arc<Staging>,
    pub(crate) gate: Event,
}

impl Site {
    /// A site whose gate is open.
    pub fn new(staging: Arc<Staging>) -> Result<Self, DeviceError> {
        Ok(Self { gate: staging.device.new_event()?, staging })
    }

    /// See [`Device::holds`].
    pub fn holds(&self, address: usize) -> Result<bool, DeviceError> {
        self.staging.device.holds(address)
    }

    /// Keeps the next call from touching the buffer until `stream` has done what it has been given.
    ///
    /// # Safety
    /// The stream exists.
    pub unsafe fn order_after(&self, stream: CallersStream) -> Result<(), DeviceError> {
        // SAFETY: the caller's promise, and the gate is the device's.
        unsafe { self.staging.device.record(self.gate, stream) }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // SAFETY: the gate is the device's, and is freed only here.
        unsafe { self.staging.device.free_event(self.gate) }
    }
}
