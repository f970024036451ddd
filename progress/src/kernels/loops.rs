//! The loop behind nearly every kernel, shaped so that the compiler vectorises it.
//!
//! Each chunk is read whole before any of it is written. That is right when `to` is an operand, and
//! needs no run-time overlap check, which would send exactly those calls down a scalar path.
//! Everything here is inlined, so that it takes on the target features of its caller.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Pod;

use super::conversions::LineRule;
use super::folds::{Accumulator, Pass};
use super::halves::Lanes;
use super::loads::{load, suits_vectors};
use super::operators::Operator;

/// The widest vector, and a cache line.
const CHUNK_BYTES: usize = 64;

/// Enough that the compiler vectorises the loops over a plane instead of unrolling them.
const PLANE_WORDS: usize = 128;

/// [`reduce`], compiled for one level.
pub(super) trait Compiled {
    /// The level's widest lanes for `f16`.
    type Lanes: Lanes;

    /// # Safety
    ///
    /// The rules of [`FoldKernel`](super::FoldKernel) hold, and the CPU has the level.
    unsafe fn fold<A: Accumulator, const HAS_FLOATS: bool>(pass: &Pass<'_>, bytes: usize);

    /// # Safety
    ///
    /// The rules of [`Kernel`](super::Kernel) hold, and the CPU has the level.
    unsafe fn reduce<T: Pod, O: Operator<T>, const HAS_FLOATS: bool>(
        to: *mut u8,
        left: *const u8,
        right: *const u8,
        bytes: usize,
    );

    /// [`halves::reduce`](super::halves::reduce), with the level's widest lanes.
    ///
    /// # Safety
    ///
    /// As for [`Self::reduce`].
    unsafe fn reduce_f16<O: Operator<f32>>(
        to: *mut u8,
        left: *const u8,
        right: *const u8,
        bytes: usize,
    );

    /// # Safety
    ///
    /// As for [`convert`](super::conversions::convert), and the CPU has the level.
    unsafe fn convert<R: LineRule>(to: *mut u8, from: *const u8, bytes: usize, terms: usize);
}

/// # Safety
///
/// The rules of [`Kernel`](super::Kernel) hold.
#[inline(always)]
pub(super) unsafe fn reduce<T: Pod, O: Operator<T>>(
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let mut cursor = Cursor { to, left, right, at: 0 };
    // SAFETY: the chunks add up to `bytes`: whole ones, then one for each bit of the remainder.
    // All of it is in bounds by rule 1.
    unsafe {
        if bytes == size_of::<T>() {
            return cursor.element::<T, O>(0, to.cast());
        }
        // Elements of 6 or 12 bytes fill no chunk, and fit no vector's lanes.
        if const { !CHUNK_BYTES.is_multiple_of(size_of::<T>()) } {
            while bytes - cursor.at >= PLANE_WORDS * size_of::<T>() {
                match const { size_of::<T>() } {
                    6 => cursor.planes::<T, O, u16>(),
                    12 => cursor.planes::<T, O, u32>(),
                    _ => break,
                }
            }
            for index in 0..(bytes - cursor.at) / size_of::<T>() {
                cursor.element::<T, O>(index, to.add(cursor.at).cast::<T>().add(index));
            }
            return;
        }
        while cursor.at < bytes - bytes % CHUNK_BYTES {
            cursor.chunk::<T, O, CHUNK_BYTES>();
            // Emits nothing, but stops LLVM from vectorising across chunks too, with slow gathers.
            compiler_fence(Ordering::SeqCst);
        }
        if cursor.at == bytes {
            return;
        }
        cursor.tail::<T, O, 32>(bytes);
        cursor.tail::<T, O, 16>(bytes);
        cursor.tail::<T, O, 8>(bytes);
        cursor.tail::<T, O, 4>(bytes);
        cursor.tail::<T, O, 2>(bytes);
        cursor.tail::<T, O, 1>(bytes);
    }
}

/// A kernel's buffers, finished up to byte `at`. Each method needs the bytes that it covers, from
/// `at` on, to be in bounds.
struct Cursor {
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    at: usize,
}

impl Cursor {
    /// Covers `BYTES` bytes if `bytes` has that bit.
    #[inline(always)]
    unsafe fn tail<T: Pod, O: Operator<T>, const BYTES: usize>(&mut self, bytes: usize) {
        if const { BYTES >= size_of::<T>() } && bytes & BYTES != 0 {
            // SAFETY: the caller vouches for these bytes.
            unsafe { self.chunk::<T, O, BYTES>() }
        }
    }

    /// Covers `BYTES` bytes, and moves past them.
    #[inline(always)]
    unsafe fn chunk<T: Pod, O: Operator<T>, const BYTES: usize>(&mut self) {
        let mut results = MaybeUninit::<[u8; BYTES]>::uninit();
        let results = results.as_mut_ptr().cast::<T>();
        // SAFETY: `results` is a local of `BYTES` bytes, and the caller vouches for the buffers.
        unsafe {
            let operands = [self.left.add(self.at), self.right.add(self.at)];
            let loaded: [[u8; BYTES]; 2];
            let [left, right] = if const { suits_vectors::<T>() } {
                loaded = [load::<T, _>(operands[0]), load::<T, _>(operands[1])];
                [loaded[0].as_ptr().cast::<T>(), loaded[1].as_ptr().cast()]
            } else {
                [operands[0].cast(), operands[1].cast()]
            };
            for index in 0..BYTES / size_of::<T>() {
                let (left, right) =
                    (left.add(index).read_unaligned(), right.add(index).read_unaligned());
                results.add(index).write_unaligned(O::apply(left, right));
            }
            self.to.add(self.at).copy_from_nonoverlapping(results.cast(), BYTES);
        }
        self.at += BYTES;
    }

    /// Covers [`PLANE_WORDS`] elements of three `W`s each, and moves past them. With their first,
    /// second and third words dealt into a plane each, they do fit lanes.
    #[inline(always)]
    unsafe fn planes<T: Pod, O: Operator<T>, W: Pod>(&mut self) {
        let mut planes = [[[MaybeUninit::<W>::uninit(); PLANE_WORDS]; 3]; 2];
        // SAFETY: the caller vouches for the buffers, and a word of a plane is written before it is read.
        unsafe {
            for (planes, operand) in planes.iter_mut().zip([self.left, self.right]) {
                let words = operand.add(self.at).cast::<W>();
                for index in 0..PLANE_WORDS {
                    for (word, plane) in planes.iter_mut().enumerate() {
                        plane[index].write(words.add(3 * index + word).read_unaligned());
                    }
                }
            }
            // Keeps the three loops apart, or the compiler would merge them into a scalar one.
            black_box(&mut planes);
            for index in 0..PLANE_WORDS {
                let element = |[a, b, c]: &[[MaybeUninit<W>; PLANE_WORDS]; 3]| {
                    bytemuck::cast([
                        a[index].assume_init(),
                        b[index].assume_init(),
                        c[index].assume_init(),
                    ])
                };
                let result: [W; 3] =
                    bytemuck::cast(O::apply(element(&planes[0]), element(&planes[1])));
                for (plane, word) in planes[0].iter_mut().zip(result) {
                    plane[index].write(word);
                }
            }
            black_box(&mut planes);
            let words = self.to.add(self.at).cast::<W>();
            for index in 0..PLANE_WORDS {
                for (word, plane) in planes[0].iter().enumerate() {
                    words.add(3 * index + word).write_unaligned(plane[index].assume_init());
                }
            }
        }
        self.at += PLANE_WORDS * size_of::<T>();
    }

    /// Covers the element `index` places past `at`, and writes it to `result`.
    #[inline(always)]
    unsafe fn element<T: Pod, O: Operator<T>>(&self, index: usize, result: *mut T) {
        // SAFETY: the caller vouches for the bounds, and any bits are a valid `T`.
        unsafe {
            let at = self.at + index * size_of::<T>();
            let (left, right) = (load::<T, T>(self.left.add(at)), load::<T, T>(self.right.add(at)));
            result.write_unaligned(O::apply(left, right));
        }
    }
}
