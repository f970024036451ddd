//! Running a user's operator on packed operands.
//!
//! The operator sees whole elements in the datatype's own layout, from an aligned origin, and never
//! the same memory on both sides. Operands that are not like that already are unpacked into bounce
//! buffers, whose gaps are initialised.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use bytemuck::allocation::try_zeroed_vec;
use rondel_schedule::Datatype;

use super::{pack, unpack};

/// What a batch of elements may span, so that both operands stay in the first-level cache.
const BATCH_BYTES: usize = 8 << 10;

/// A thread keeps its bounce buffers up to this size. Only a single wide element needs more than
/// two batches, and then the pages in its gaps are never touched.
const KEPT_BYTES: usize = 64 << 20;

thread_local! {
    static KEPT: Cell<Option<Vec<u8>>> = const { Cell::new(None) };
}

/// Sets `to` to `left ∘ right`, where all three are `bytes` packed bytes of `datatype`.
///
/// `operator` is given the origin of some left elements, the origin of as many right elements, which
/// it overwrites with the results, and their number.
///
/// # Safety
///
/// `bytes` is a whole number of elements. `left` and `right` are readable and `to` is writable for
/// that many bytes, at any alignment. `to` equals each operand or does not overlap it.
///
/// # Panics
///
/// If there is no memory for two elements in their layout, or if `operator` panics.
pub unsafe fn reduce_laid_out(
    datatype: &Datatype,
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
    operator: &mut dyn FnMut(*const u8, *mut u8, usize),
) {
    if bytes == 0 {
        return;
    }
    let (size, first) = (datatype.size(), datatype.pattern().0);
    let elements = bytes / size;
    let origin = |packed: *const u8| packed.wrapping_offset(first.wrapping_neg()).cast_mut();
    let is_laid_out =
        |packed| datatype.is_dense() && origin(packed).addr().is_multiple_of(datatype.alignment());
    let (left_serves, to_serves) = (is_laid_out(left), is_laid_out(to) && !ptr::eq(to, left));

    let bounce = (!left_serves || !to_serves).then(|| Bounce::new(datatype, elements));
    let batch = bounce.as_ref().map_or(elements, |bounce| bounce.elements);
    for done in (0..elements).step_by(batch) {
        let count = batch.min(elements - done);
        let (skip, len) = (done * size, count * size);
        // SAFETY: these `len` bytes lie within the caller's. The bounce has room for `count`
        // elements at each origin. `to` is written before the operator runs only if it is not
        // `left`, and otherwise after both operands have been read.
        unsafe {
            let (to, left, right) = (to.add(skip), left.add(skip), right.add(skip));
            let left_origin = match &bounce {
                Some(Bounce { origins: [spare, _], .. }) if !left_serves => {
                    unpack(datatype, *spare, 0..len, left);
                    *spare
                }
                _ => origin(left),
            };
            match &bounce {
                Some(Bounce { origins: [_, spare], .. }) if !to_serves => {
                    unpack(datatype, *spare, 0..len, right);
                    operator(left_origin, *spare, count);
                    pack(datatype, *spare, 0..len, to);
                }
                _ => {
                    if !ptr::eq(to, right) {
                        ptr::copy_nonoverlapping(right, to, len);
                    }
                    operator(left_origin, origin(to), count);
                }
            }
        }
    }
    if let Some(Bounce { memory, .. }) = bounce
        && memory.len() <= KEPT_BYTES
    {
        // A thread that is ending has nowhere to keep it, and frees it.
        _ = KEPT.try_with(|kept| kept.set(Some(memory)));
    }
}

/// Room for a batch of elements at each of two aligned origins.
struct Bounce {
    /// It began as zeros, and so is untouched until used.
    memory: Vec<u8>,
    origins: [*mut u8; 2],
    elements: usize,
}

impl Bounce {
    fn new(datatype: &Datatype, wanted: usize) -> Self {
        let (extent, alignment) = (datatype.extent(), datatype.alignment());
        // Elements that interleave may also collide, so they go one at a time.
        let elements = if extent.unsigned_abs() < datatype.true_bounds().len() {
            1
        } else {
            (BATCH_BYTES / extent.unsigned_abs()).clamp(1, wanted)
        };
        let (one, last) = (footprint(datatype), (elements as i128 - 1) * extent as i128);
        let align_down = |offset: i128| offset & -(alignment as i128);
        let low = align_down(one.start + last.min(0));
        let side = -align_down(low - one.end - last.max(0));
        let bytes = usize::try_from(2 * side.max(BATCH_BYTES as i128) + alignment as i128).ok();

        // Taken out, so that an operator that reduces in its turn gets other memory.
        let kept = KEPT.try_with(Cell::take).ok().flatten();
        let memory = bytes.and_then(|bytes| {
            kept.filter(|kept| kept.len() >= bytes).or_else(|| try_zeroed_vec(bytes).ok())
        });
        let Some(mut memory) = memory else {
            panic!("no memory to lay out two elements of {side} bytes for an operator");
        };
        let start = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(alignment));
        let origins = [0, side].map(|at| start.wrapping_offset((at - low) as isize));
        Self { memory, origins, elements }
    }
}

/// What an operator may touch of one element: its data, and the padding within its bounds, which
/// assigning a whole struct copies too. Bounds that lie away from the data hold no such padding.
fn footprint(datatype: &Datatype) -> Range<i128> {
    let data = datatype.true_bounds();
    let (lower, upper) = (datatype.lower_bound(), datatype.lower_bound() + datatype.extent());
    if lower < data.end && data.start < upper {
        data.start.min(lower) as i128..data.end.max(upper) as i128
    } else {
        data.start as i128..data.end as i128
    }
}
