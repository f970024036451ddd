//! A one-way queue of frames in shared memory, for one writer and one reader.
//!
//! A frame is a cell, which holds its turn, its header and a small payload in one cache line, and
//! for a larger payload a stretch of the data area. Both ends place stretches by the same rule.
//!
//! Who may touch what:
//! 1. A cell and its stretch are the writer's until it stores the cell's turn (release).
//! 2. They are then the reader's, from loading that turn (acquire) until it stores a `freed` mark
//!    past them (release). The writer's load of that mark (acquire) takes them back.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::prefetch;
use crate::Header;
use crate::sync::UnsafeCell;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64};

pub const INLINE_BYTES: usize = 80;
const LINE_BYTES: u32 = 64;

const MOST_PREFETCHED_BYTES: usize = 1024;

/// Every payload in the data area has at least this many lines.
const FIRST_LINES: u32 = 2;

/// How many cells ahead each end fetches.
const LOOK_AHEAD: u32 = 4;

/// The most data that is in a ring at once. A data area is larger than this only so that its lines
/// have left both cores' private caches when their turn comes again, which makes writing them
/// more than twice as fast.
const WINDOW_BYTES: u32 = 256 << 10;

/// The sizes of a ring, both powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub cells: u32,
    pub data_bytes: u32,
}

impl Geometry {
    /// The largest payload. With the marks held back below a quarter of the window, and a stretch
    /// wasting less than its own length at the end, a ring that has been read always takes one.
    pub fn most_payload(self) -> usize {
        self.window_bytes() as usize / 4
    }

    #[inline(always)]
    fn window_bytes(self) -> u32 {
        self.data_bytes.min(WINDOW_BYTES)
    }

    /// Where the stretch for `len` bytes starts and ends, if the last one ended at `end`.
    #[inline(always)]
    fn stretch(self, end: u32, len: usize) -> (u32, u32) {
        let len = (len as u32).next_multiple_of(LINE_BYTES);
        let room = self.data_bytes - (end & (self.data_bytes - 1));
        let start = if len <= room { end } else { end.wrapping_add(room) };
        (start, start.wrapping_add(len))
    }
}

/// All zeros is an empty cell.
#[repr(C, align(128))]
pub struct Cell {
    /// The number of the frame that the cell holds, counting from 1.
    pub turn: AtomicU32,
    pub body: UnsafeCell<MaybeUninit<Body>>,
}

/// Packed, so that the length shares a word with the turn; `Cell` aligns the rest.
#[repr(C, packed(4))]
pub struct Body {
    len: u32,
    header: Header,
    inline: [u8; INLINE_BYTES],
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Cell>() == 128);

/// How far the reader has come: frames in the low half, data bytes in the high.
#[repr(C, align(128))]
pub struct Freed(pub AtomicU64);

/// A place in a ring. Both counts wrap.
#[derive(Clone, Copy, Default)]
struct Mark {
    frames: u32,
    bytes: u32,
}

/// Where the parts of a ring lie.
#[derive(Clone, Copy)]
pub struct Ring {
    pub geometry: Geometry,
    pub freed: NonNull<Freed>,
    pub cells: NonNull<Cell>,
    pub data: NonNull<u8>,
}

// SAFETY: the memory is shared between threads under rules 1 and 2.
unsafe impl Send for Ring {}

impl Ring {
    #[inline(always)]
    fn cell(&self, frame: u32) -> &Cell {
        // SAFETY: the index is below `cells`, and whoever made an end keeps the memory mapped.
        unsafe { self.cells.add((frame & (self.geometry.cells - 1)) as usize).as_ref() }
    }

    #[inline(always)]
    fn data_at(&self, position: u32) -> *mut u8 {
        self.data.as_ptr().wrapping_add((position & (self.geometry.data_bytes - 1)) as usize)
    }

    #[inline(always)]
    fn freed(&self) -> &AtomicU64 {
        // SAFETY: whoever made an end keeps the memory mapped.
        unsafe { &self.freed.as_ref().0 }
    }
}

/// The sending end.
pub struct Writer {
    ring: Ring,
    next: Mark,
    /// The reader's mark when last loaded. It is loaded only when the ring seems full.
    freed: Mark,
}

impl Writer {
    /// # Safety
    /// The ring is new, outlives the writer, and has no other.
    pub unsafe fn new(ring: Ring) -> Self {
        Self { ring, next: Mark::default(), freed: Mark::default() }
    }

    #[inline(always)]
    fn has_room(&self, end: Option<u32>) -> bool {
        self.next.frames.wrapping_sub(self.freed.frames) < self.ring.geometry.cells
            && end.is_none_or(|end| {
                end.wrapping_sub(self.freed.bytes) <= self.ring.geometry.window_bytes()
            })
    }

    /// Room for the next frame's payload, unless the ring is full.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<*mut u8> {
        let (start, end) = if len <= INLINE_BYTES {
            (0, None)
        } else {
            assert!(len <= self.ring.geometry.most_payload(), "a payload larger than a piece");
            let (start, end) = self.ring.geometry.stretch(self.next.bytes, len);
            (start, Some(end))
        };
        if !self.has_room(end) {
            let freed = self.ring.freed().load(Acquire);
            self.freed = Mark { frames: freed as u32, bytes: (freed >> 32) as u32 };
            if !self.has_room(end) {
                return None;
            }
        }
        Some(self.ring.cell(self.next.frames).body.with_mut(|body| match len {
            // SAFETY: the projection stays inside the cell.
            ..=INLINE_BYTES => unsafe { (&raw mut (*body.cast::<Body>()).inline).cast() },
            _ => self.ring.data_at(start),
        }))
    }

    /// Hands the frame to the reader.
    ///
    /// # Safety
    /// `reserve(len)` has just succeeded.
    #[inline(always)]
    pub unsafe fn post(&mut self, header: &Header, len: usize) {
        let cell = self.ring.cell(self.next.frames);
        // SAFETY: rule 1; `reserve` saw that the reader has freed this cell.
        cell.body.with_mut(|body| unsafe {
            let body = body.cast::<Body>();
            (*body).len = len as u32;
            (*body).header = *header;
        });
        self.next.frames = self.next.frames.wrapping_add(1);
        cell.turn.store(self.next.frames, Release);
        if len > INLINE_BYTES {
            self.next.bytes = self.ring.geometry.stretch(self.next.bytes, len).1;
            // The next payload is often as long. Taking more lines than this early only gets in the way.
            if len <= MOST_PREFETCHED_BYTES {
                for at in (0..len as u32).step_by(LINE_BYTES as usize) {
                    prefetch::for_writing(self.ring.data_at(self.next.bytes.wrapping_add(at)));
                }
            }
        }
        // Far enough ahead to arrive in time, and not where the reader is watching.
        prefetch::for_writing(self.ring.cell(self.next.frames.wrapping_add(LOOK_AHEAD)));
    }
}

/// The receiving end.
pub struct Reader {
    ring: Ring,
    next: Mark,
    /// Where the data area stands once the frame last seen is released.
    bytes_after: u32,
    /// The mark that the writer has been told.
    told: Mark,
    /// How many frames in a row were there at the first look.
    backlog: u32,
}

impl Reader {
    /// # Safety
    /// The ring is new, outlives the reader, and has no other.
    pub unsafe fn new(ring: Ring) -> Self {
        Self { ring, next: Mark::default(), bytes_after: 0, told: Mark::default(), backlog: 0 }
    }

    /// The header, payload and length of the next frame, if it has come.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(Header, *const u8, usize)> {
        let cell = self.ring.cell(self.next.frames);
        if cell.turn.load(Acquire) != self.next.frames.wrapping_add(1) {
            self.backlog = 0;
            return None;
        }
        self.backlog = self.backlog.wrapping_add(1);
        // Only if the writer seems well ahead, or this would take lines that it is about to write.
        if self.backlog > LOOK_AHEAD {
            prefetch::for_reading(self.ring.cell(self.next.frames.wrapping_add(LOOK_AHEAD)));
        }
        // SAFETY: rule 2.
        let (header, inline, len) = cell.body.with(|body| unsafe {
            let body = body.cast::<Body>();
            let header = [
                (*body).header[0],
                (*body).header[1],
                (*body).header[2],
                (*body).header[3],
                (*body).header[4],
            ];
            (header, (&raw const (*body).inline).cast::<u8>(), (*body).len as usize)
        });
        if len <= INLINE_BYTES {
            return Some((header, inline, len));
        }
        assert!(len <= self.ring.geometry.most_payload(), "the ring has been overwritten");
        let (start, end) = self.ring.geometry.stretch(self.next.bytes, len);
        self.bytes_after = end;
        // They are on their way while the frame is being matched.
        (0..FIRST_LINES).for_each(|it| {
            prefetch::for_reading(self.ring.data_at(start.wrapping_add(it * LINE_BYTES)))
        });
        Some((header, self.ring.data_at(start), len))
    }

    /// The payload of the next frame, if that has come and has at least `len` bytes.
    #[inline]
    pub fn waiting_payload(&self, len: usize) -> Option<*const u8> {
        let cell = self.ring.cell(self.next.frames);
        if cell.turn.load(Acquire) != self.next.frames.wrapping_add(1) {
            return None;
        }
        // SAFETY: rule 2.
        let has = cell.body.with(|body| unsafe { (*body.cast::<Body>()).len as usize });
        let (start, _) = self.ring.geometry.stretch(self.next.bytes, has);
        (has >= len).then(|| self.ring.data_at(start).cast_const())
    }

    /// Notes that the writer is being answered, so that it is unlikely to run ahead.
    #[inline(always)]
    pub fn expect_no_backlog(&mut self) {
        self.backlog = 0;
    }

    /// Steps past the frame, and says whether the writer was told of new room.
    ///
    /// It is told only every quarter of the ring, since each telling moves a cache line.
    ///
    /// # Safety
    /// `peek` has just returned a frame.
    #[inline(always)]
    pub unsafe fn release(&mut self) -> bool {
        // Shows loom that the payload may have been read until now.
        self.ring.cell(self.next.frames).body.with(|_| ());
        self.next = Mark { frames: self.next.frames.wrapping_add(1), bytes: self.bytes_after };
        let geometry = self.ring.geometry;
        let tell = self.next.frames.wrapping_sub(self.told.frames) >= geometry.cells / 4
            || (self.next.bytes != self.told.bytes
                && self.next.bytes.wrapping_sub(self.told.bytes) >= geometry.window_bytes() / 4);
        if tell {
            self.told = self.next;
            let mark = u64::from(self.next.frames) | u64::from(self.next.bytes) << 32;
            self.ring.freed().store(mark, Release);
        }
        tell
    }
}
