//! Cells: how the frames from one rank to another keep their order.
//!
//! A frame is a cell of its writer's outbox. The cell holds the header, and either a small payload or
//! where a larger one lies. It also names the cell of the pair's next frame, so a reader always has one
//! cell to watch, and a pair has only as many cells as it needs.
//!
//! Who may touch what:
//! 1. A cell and its payload are the writer's until it stores the cell's stamp (release).
//! 2. The reader may then read them, from loading that stamp (acquire) until it stores a mark past
//!    them (release). The writer's load of that mark (acquire) takes them back.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::prefetch;
use crate::sync::UnsafeCell;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::{Header, Hold, INLINE_PAYLOAD};

pub const LINE_BYTES: usize = 64;

/// The most cells of a pair. One is always empty.
pub const MOST_CELLS: u16 = u128::BITS as u16;

/// How many cells ahead each end fetches. Those of a busy pair tend to follow one another.
const LOOK_AHEAD: usize = 4;

/// All zeros is an empty cell.
#[repr(C, align(128))]
pub struct Cell {
    pub stamp: AtomicU32,
    pub body: UnsafeCell<MaybeUninit<Body>>,
}

/// Packed, so that the length shares a word with the stamp; `Cell` aligns the rest.
#[repr(C, packed(4))]
pub struct Body {
    len: u32,
    header: Header,
    /// The payload, or else its offset in the outbox.
    inline: [u8; INLINE_PAYLOAD],
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Cell>() == 128);

/// The frame's number in the low half, then the next cell, and whether the writer asks for a mark.
#[derive(Clone, Copy)]
pub struct Stamp(u32);

impl Stamp {
    const ASKS: u32 = 1 << 31;

    /// That of the pair's frame `number`, counting from 1.
    #[inline(always)]
    pub fn new(number: u32, next: u16, asks: bool) -> Self {
        Self(u32::from(number as u16) | u32::from(next) << 16 | (u32::from(asks) * Self::ASKS))
    }

    #[inline(always)]
    fn next(self) -> usize {
        ((self.0 & !Self::ASKS) >> 16) as usize
    }
}

impl Cell {
    /// Makes a cell that another pair has used look old to a reader that has been sent `posted` frames.
    pub fn clear(&self, posted: u32) {
        self.stamp.store(Stamp::new(posted, 0, false).0, Relaxed);
    }

    /// Where its writer puts a small payload.
    #[inline(always)]
    pub fn inline(&self) -> *mut u8 {
        // SAFETY: the projection stays inside the cell.
        self.body.with_mut(|body| unsafe { (&raw mut (*body.cast::<Body>()).inline).cast() })
    }

    /// Hands the frame to its reader.
    ///
    /// # Safety
    /// The cell is the writer's (rule 1).
    #[inline(always)]
    pub unsafe fn post(&self, header: &Header, len: usize, stamp: Stamp) {
        // SAFETY: the caller's promise.
        self.body.with_mut(|body| unsafe {
            let body = body.cast::<Body>();
            (*body).len = len as u32;
            (*body).header = *header;
        });
        self.stamp.store(stamp.0, Release);
        // Far enough ahead to arrive in time, and not where the reader is watching.
        prefetch::for_writing(std::ptr::from_ref(self).wrapping_add(LOOK_AHEAD + 1));
        // A reader close behind fetches such cells too early. Unless they are taken back, each post stalls,
        // and so the writer never gets ahead.
        prefetch::for_writing(std::ptr::from_ref(self).wrapping_add(2));
    }
}

/// Where an outbox lies.
#[derive(Clone, Copy)]
pub struct Area {
    pub cells: NonNull<[Cell]>,
    pub payloads: NonNull<[u8]>,
}

// SAFETY: the memory is shared between threads under rules 1 and 2.
unsafe impl Send for Area {}

impl Area {
    #[inline(always)]
    pub fn cell(&self, index: usize) -> &Cell {
        // SAFETY: whoever made an end keeps the memory mapped.
        unsafe { &self.cells.as_ref()[index] }
    }

    #[inline(always)]
    pub fn payload(&self, offset: usize) -> *mut u8 {
        self.payloads.cast::<u8>().as_ptr().wrapping_add(offset)
    }
}

/// A word of the node that only one reader writes: how many of one writer's frames it is done with.
#[derive(Clone, Copy)]
pub struct Mark(pub NonNull<AtomicU32>);

// SAFETY: it is an atomic.
unsafe impl Send for Mark {}

impl Mark {
    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: whoever made an end keeps the memory mapped.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn load(&self) -> u32 {
        self.word().load(Acquire)
    }
}

/// One rank's place among the frames that one peer sends it.
pub struct Reader {
    /// That of the next frame.
    cell: NonNull<Cell>,
    /// That of the frame last seen.
    stamp: Stamp,
    taken: u32,
    /// How many frames in a row were there at the first look.
    backlog: u32,
    outbox: Area,
    mark: Mark,
    /// The frames whose payloads are held, by their numbers modulo 128.
    held: u128,
}

// SAFETY: as for its area.
unsafe impl Send for Reader {}

impl Reader {
    /// # Safety
    /// The outbox and the mark are new and outlive the reader, and the pair has no other.
    pub unsafe fn new(outbox: Area, first_cell: usize, mark: Mark) -> Self {
        let cell = outbox.cell(first_cell).into();
        Self { cell, stamp: Stamp(0), taken: 0, backlog: 0, outbox, mark, held: 0 }
    }

    /// How many frames it has stepped past. It wraps.
    pub fn taken(&self) -> u32 {
        self.taken
    }

    #[inline(always)]
    fn cell(&self) -> &Cell {
        // SAFETY: it lies in the outbox.
        unsafe { self.cell.as_ref() }
    }

    #[inline(always)]
    fn next_stamp(&self) -> Option<Stamp> {
        let stamp = self.cell().stamp.load(Acquire);
        (stamp as u16 == self.taken.wrapping_add(1) as u16).then_some(Stamp(stamp))
    }

    pub fn has_frame(&self) -> bool {
        self.next_stamp().is_some()
    }

    /// The payload and its length.
    ///
    /// # Safety
    /// The next frame has come.
    #[inline(always)]
    unsafe fn payload(&self) -> (*const u8, usize) {
        // SAFETY: rule 2.
        self.cell().body.with(|body| unsafe {
            let body = body.cast::<Body>();
            let (inline, len) = ((&raw const (*body).inline).cast::<u8>(), (*body).len as usize);
            if len <= INLINE_PAYLOAD {
                return (inline, len);
            }
            let offset = inline.cast::<u32>().read() as usize;
            assert!(offset + len <= self.outbox.payloads.len(), "an outbox has been overwritten");
            let payload = self.outbox.payload(offset).cast_const();
            // They are on their way while the frame is being matched.
            prefetch::for_reading(payload);
            prefetch::for_reading(payload.wrapping_add(LINE_BYTES));
            (payload, len)
        })
    }

    /// The header, payload and length of the next frame, if it has come.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(Header, *const u8, usize)> {
        let Some(stamp) = self.next_stamp() else {
            self.backlog = 0;
            return None;
        };
        (self.stamp, self.backlog) = (stamp, self.backlog.wrapping_add(1));
        // Only if the writer seems well ahead, or this would take lines that it is about to write.
        if self.backlog > LOOK_AHEAD as u32 {
            prefetch::for_reading(self.cell.as_ptr().wrapping_add(LOOK_AHEAD));
        }
        // SAFETY: rule 2.
        unsafe {
            let header = self.cell().body.with(|body| {
                let body = body.cast::<Body>();
                [
                    (*body).header[0],
                    (*body).header[1],
                    (*body).header[2],
                    (*body).header[3],
                    (*body).header[4],
                ]
            });
            let (payload, len) = self.payload();
            Some((header, payload, len))
        }
    }

    /// The payload of the next frame, if that has come and has at least `len` bytes.
    #[inline]
    pub fn waiting_payload(&self, len: usize) -> Option<*const u8> {
        // SAFETY: it has come.
        let (payload, has) = self.next_stamp().map(|_| unsafe { self.payload() })?;
        (has >= len).then_some(payload)
    }

    /// Notes that the writer is being answered, so that it is unlikely to run ahead.
    #[inline(always)]
    pub fn expect_no_backlog(&mut self) {
        self.backlog = 0;
    }

    /// Steps past the frame, and says whether the writer was told of new room.
    ///
    /// It is told only if it has asked, since each telling moves a cache line.
    ///
    /// # Safety
    /// `peek` has just returned a frame.
    #[inline(always)]
    pub unsafe fn release(&mut self) -> bool {
        // Shows loom that the payload may have been read until now.
        self.cell().body.with(|_| ());
        self.cell = self.outbox.cell(self.stamp.next()).into();
        self.taken = self.taken.wrapping_add(1);
        let is_asked = self.stamp.0 & Stamp::ASKS != 0;
        is_asked.then(|| self.tell()).is_some()
    }

    /// Keeps the mark from passing the frame that `peek` has just returned.
    pub fn hold(&mut self) -> Hold {
        let place = (self.taken % u128::BITS) as u8;
        self.held |= 1 << place;
        Hold(place)
    }

    /// Ends a hold, and tells the writer of any new room.
    pub fn unhold(&mut self, Hold(place): Hold) {
        self.held &= !(1 << place);
        self.tell();
    }

    #[inline(never)]
    fn tell(&mut self) {
        // The lowest bit is that of the next frame, which the mark does not pass in any case.
        let held = self.held.rotate_right(self.taken) & !1;
        let since_oldest_held = u128::BITS - held.trailing_zeros();
        let mark = self.taken.wrapping_sub(since_oldest_held);
        self.mark.word().store(mark, Release);
    }
}
