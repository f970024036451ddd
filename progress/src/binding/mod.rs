//! A call's memory: where the bytes of each region lie, and moving them in and out.
//!
//! Memory safety rests on the checks in [`Binder`], whatever the plan: an [`Operand`] lies within
//! its buffer, for as many bytes as came with it, and is writable if that was asked for.

mod binder;
mod shorten;

use std::ops::Range;
use std::ptr::NonNull;

use rondel_schedule::Datatype;
use rondel_transport::copy;

use crate::device::{Rows, Site, rows_of};
use crate::pack::{pack, unpack};
use crate::pool::{Chunk, Pool};
use crate::{Fault, Memory};
pub use binder::{Binder, misfit};
pub use shorten::shortened;

/// The input and the output come first.
const FIRST_SCRATCH: u32 = 2;
const SCATTERED: u32 = u32::MAX;

/// A bound region: a buffer and an offset, or if its bytes are scattered, a way to its stretches.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
pub struct Operand {
    /// It wraps, since a layout may reach below its base.
    at: usize,
    buffer: u32,
}

struct Scratch {
    bytes: usize,
    /// Taken on first use, which a fused recv never makes.
    chunk: Option<Chunk>,
}

/// Part of a scattered operand.
struct Stretch {
    /// Where it lies in its buffer or, with a datatype, where that has its origin. It wraps.
    offset: usize,
    /// Where it ends among the operand's bytes.
    end: usize,
    /// How its bytes lie, unless together, and the packed byte of that type at which they begin.
    datatype: Option<(Datatype, usize)>,
}

struct Scattered {
    buffer: u32,
    stretches: Range<usize>,
}

/// Some bytes of a stretch.
enum Place<'a> {
    Together(*mut u8),
    /// These packed bytes of a datatype, with this origin.
    Typed(&'a Datatype, *mut u8, Range<usize>),
}

/// The memory of one call.
#[derive(Default)]
pub struct Binding {
    pub memory: [Memory; 2],
    scratch: Vec<Scratch>,
    holds_scratch: bool,
    scattered: Vec<Scattered>,
    stretches: Vec<Stretch>,
}

impl Binding {
    #[inline]
    fn base(&mut self, buffer: u32, pool: &mut Pool) -> Result<*mut u8, Fault> {
        match self.memory.get(buffer as usize) {
            Some(memory) => Ok(memory.base),
            None => self.scratch_base((buffer - FIRST_SCRATCH) as usize, pool),
        }
    }

    fn scratch_base(&mut self, index: usize, pool: &mut Pool) -> Result<*mut u8, Fault> {
        self.holds_scratch = true;
        let Scratch { bytes, chunk } = &mut self.scratch[index];
        Ok(match chunk {
            Some(chunk) => chunk.start(),
            None => chunk.insert(pool.take(*bytes)?).start(),
        })
    }

    /// Where `operand` starts, if it is one stretch of memory that can be had.
    #[inline(always)]
    pub fn flat(&mut self, operand: Operand, pool: &mut Pool) -> Option<*mut u8> {
        let base = match self.memory.get(operand.buffer as usize) {
            Some(memory) => memory.base,
            None => self.flat_scratch(operand.buffer, pool)?.as_ptr(),
        };
        Some(base.wrapping_add(operand.at))
    }

    #[inline(never)]
    fn flat_scratch(&mut self, buffer: u32, pool: &mut Pool) -> Option<NonNull<u8>> {
        (buffer != SCATTERED).then(|| NonNull::new(self.base(buffer, pool).ok()?))?
    }

    /// Where `bytes` of `operand` lie, if they lie together.
    #[inline]
    pub fn address(
        &mut self,
        operand: Operand,
        bytes: Range<usize>,
        pool: &mut Pool,
    ) -> Result<Option<*mut u8>, Fault> {
        let (mut address, wanted) = (None, bytes.len());
        self.walk(operand, bytes, pool, |place, _, len| {
            if let (Place::Together(at), true) = (place, len == wanted) {
                address = Some(at);
            }
            false
        })?;
        Ok(address)
    }

    /// Calls `visit` with each place among `bytes` of `operand`, how many of `bytes` come before it,
    /// and its length, for as long as it returns true.
    #[inline]
    fn walk(
        &mut self,
        operand: Operand,
        bytes: Range<usize>,
        pool: &mut Pool,
        mut visit: impl FnMut(Place<'_>, usize, usize) -> bool,
    ) -> Result<(), Fault> {
        if operand.buffer != SCATTERED {
            let start = self.base(operand.buffer, pool)?.wrapping_add(operand.at);
            visit(Place::Together(start.wrapping_add(bytes.start)), 0, bytes.len());
            return Ok(());
        }
        let base = self.base(self.scattered[operand.at].buffer, pool)?;
        let stretches = &self.stretches[self.scattered[operand.at].stretches.clone()];
        let first = stretches.partition_point(|stretch| stretch.end <= bytes.start);
        let mut begin = first.checked_sub(1).map_or(0, |before| stretches[before].end);
        for Stretch { offset, end, datatype } in &stretches[first..] {
            let (from, to) = (begin.max(bytes.start) - begin, bytes.end.min(*end) - begin);
            let start = base.wrapping_add(*offset);
            let place = match datatype {
                None => Place::Together(start.wrapping_add(from)),
                Some((datatype, first)) => Place::Typed(datatype, start, first + from..first + to),
            };
            if !visit(place, begin + from - bytes.start, to - from) || *end >= bytes.end {
                break;
            }
            begin = *end;
        }
        Ok(())
    }

    /// Packs `bytes` of `operand` into `to`.
    ///
    /// # Safety
    /// The bytes are within the operand, its call is running, and `to` has room for them.
    pub unsafe fn read(
        &mut self,
        operand: Operand,
        bytes: Range<usize>,
        to: *mut u8,
        pool: &mut Pool,
    ) -> Result<(), Fault> {
        self.walk(operand, bytes, pool, |place, before, len| {
            // SAFETY: the caller's promise, and the binder's checks.
            unsafe {
                match place {
                    Place::Together(at) => copy(to.add(before), at, len),
                    Place::Typed(datatype, origin, packed) => {
                        pack(datatype, origin, packed, to.add(before))
                    }
                }
            }
            true
        })
    }

    /// Unpacks `bytes` of `operand` from `from`.
    ///
    /// # Safety
    /// As for [`read`](Self::read), and the operand was bound for writing.
    pub unsafe fn write(
        &mut self,
        operand: Operand,
        bytes: Range<usize>,
        from: *const u8,
        pool: &mut Pool,
    ) -> Result<(), Fault> {
        self.walk(operand, bytes, pool, |place, before, len| {
            // SAFETY: the caller's promise, and the binder's checks.
            unsafe {
                match place {
                    // It has landed there.
                    Place::Together(at) if at.cast_const() == from.add(before) => {}
                    Place::Together(at) => copy(at, from.add(before), len),
                    Place::Typed(datatype, origin, packed) => {
                        unpack(datatype, origin, packed, from.add(before));
                    }
                }
            }
            true
        })
    }

    /// The site of the caller's buffer in which `operand` lies.
    pub fn site_of(&self, operand: Operand) -> Option<NonNull<Site>> {
        let buffer = match operand.buffer {
            SCATTERED => self.scattered[operand.at].buffer,
            buffer => buffer,
        };
        self.memory.get(buffer as usize)?.site
    }

    /// Sets `rows` to where `bytes` of `operand` lie. It touches none of them.
    pub fn rows(
        &mut self,
        operand: Operand,
        bytes: Range<usize>,
        rows: &mut Vec<Rows>,
        pool: &mut Pool,
    ) -> Result<(), Fault> {
        rows.clear();
        self.walk(operand, bytes, pool, |place, before, len| {
            match place {
                Place::Together(at) => rows.push(Rows::one(at.addr(), before, len)),
                Place::Typed(datatype, origin, packed) => {
                    rows_of(datatype, origin.addr(), packed, before, rows);
                }
            }
            true
        })
    }

    #[inline]
    pub fn give_back_scratch(&mut self, pool: &mut Pool) {
        if self.holds_scratch {
            self.give_back_chunks(pool);
        }
    }

    #[inline(never)]
    fn give_back_chunks(&mut self, pool: &mut Pool) {
        self.holds_scratch = false;
        let chunks = self.scratch.iter_mut().filter_map(|scratch| scratch.chunk.take());
        chunks.for_each(|chunk| pool.give_back(chunk));
    }
}
