//! Moving data between a datatype's layout and its packed form.
//!
//! Packing keeps no state: it finds any packed byte by division and binary search, one level of the
//! pattern at a time. It allocates nothing and touches no gap. Bytes are copied untyped, so they may
//! be uninitialised. Addresses in the layout wrap, since an origin may lie outside any allocation.

mod bounce;
mod runs;
mod walk;

use std::ops::Range;

use rondel_schedule::Datatype;

pub use bounce::reduce_laid_out;
use runs::{Direction, Pack, Unpack};

/// Copies the bytes `packed` of the endless repetition of `datatype` from `origin` to `to`.
///
/// # Safety
///
/// Those bytes are readable. `to` is writable for `packed.len()` bytes, and overlaps none of them.
/// `packed` is empty if the type's size is zero.
#[inline]
pub unsafe fn pack(datatype: &Datatype, origin: *const u8, packed: Range<usize>, to: *mut u8) {
    // SAFETY: the caller's promise; `Pack` only reads the layout.
    unsafe { transfer::<Pack>(datatype, origin.cast_mut(), packed, to) }
}

/// Copies `from` to the bytes `packed` of the endless repetition of `datatype` from `origin`.
///
/// # Safety
///
/// Those bytes are writable. `from` is readable for `packed.len()` bytes, and overlaps none of them.
/// `packed` is empty if the type's size is zero.
#[inline]
pub unsafe fn unpack(datatype: &Datatype, origin: *mut u8, packed: Range<usize>, from: *const u8) {
    // SAFETY: the caller's promise; `Unpack` only reads the packed bytes.
    unsafe {
        match datatype.is_bool() {
            true => unpack_bools(datatype, origin, packed, from),
            false => transfer::<Unpack>(datatype, origin, packed, from.cast_mut()),
        }
    }
}

/// Writes 1 for any byte but 0, so the memory holds valid `bool`s at every moment, whatever was sent.
///
/// # Safety
///
/// As for [`unpack`], and the packed bytes are initialised.
#[inline(never)]
unsafe fn unpack_bools(
    datatype: &Datatype,
    origin: *mut u8,
    packed: Range<usize>,
    from: *const u8,
) {
    let mut room = [0_u8; 1024];
    for start in packed.clone().step_by(room.len()) {
        let end = packed.end.min(start + room.len());
        let piece = &mut room[..end - start];
        // SAFETY: the caller's promise, and the piece is a part of its bytes.
        unsafe {
            piece
                .as_mut_ptr()
                .copy_from_nonoverlapping(from.add(start - packed.start), piece.len());
            piece.iter_mut().for_each(|byte| *byte = (*byte).min(1));
            transfer::<Unpack>(datatype, origin, start..end, piece.as_mut_ptr());
        }
    }
}

/// # Safety
///
/// As for [`pack`] or [`unpack`], by the direction.
unsafe fn transfer<D: Direction>(
    datatype: &Datatype,
    origin: *mut u8,
    range: Range<usize>,
    packed: *mut u8,
) {
    if !range.is_empty() {
        let (first, pattern) = datatype.pattern();
        let laid = origin.wrapping_offset(first);
        // SAFETY: the caller's promise, and the range is not empty.
        unsafe { walk::part_of_copies::<D>(pattern, datatype.extent(), laid, range, packed) }
    }
}
