//! Reusable memory for scratch and for pieces that come early.

use std::ptr::NonNull;

use crate::error::{Cause, Fallible};

const LINE_BYTES: usize = 64;

/// Idle memory past this goes back to the system.
const MOST_IDLE_BYTES: usize = 256 << 20;

/// This much is kept however long it lies idle.
const KEPT_BYTES: usize = 4 << 20;

/// Whether a table with this capacity and length has room that only a burst has needed.
pub fn is_oversized(capacity: usize, len: usize) -> bool {
    capacity > 8192.max(4 * len)
}

/// A power of two of initialized bytes, starting on a cache line.
pub struct Chunk {
    allocation: NonNull<[u8]>,
}

// SAFETY: a chunk owns its memory, as the box that it came from did.
unsafe impl Send for Chunk {}

impl Chunk {
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.allocation.as_ptr().cast::<u8>().map_addr(|at| at.next_multiple_of(LINE_BYTES))
    }

    fn bytes(&self) -> usize {
        self.allocation.len() - LINE_BYTES
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: `take` leaked this box.
        drop(unsafe { Box::from_raw(self.allocation.as_ptr()) });
    }
}

/// The idle chunks of one size.
#[derive(Default)]
struct Stack {
    chunks: Vec<Chunk>,
    /// How many at the bottom have not been taken since the last trim.
    untouched: usize,
}

pub struct Pool {
    /// Indexed by the logarithm of the size.
    idle: [Stack; usize::BITS as usize],
    idle_bytes: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self { idle: std::array::from_fn(|_| Stack::default()), idle_bytes: 0 }
    }
}

impl Pool {
    pub fn take(&mut self, bytes: usize) -> Fallible<Chunk> {
        let out_of_memory = || Box::new(Cause::OutOfMemory(bytes));
        let size = bytes.max(LINE_BYTES).checked_next_power_of_two().ok_or_else(out_of_memory)?;
        let Stack { chunks, untouched } = &mut self.idle[size.ilog2() as usize];
        if let Some(chunk) = chunks.pop() {
            *untouched = chunks.len().min(*untouched);
            self.idle_bytes -= size;
            return Ok(chunk);
        }
        // Aligned by hand: zeroed memory with a large alignment would touch every page.
        let zeroed = bytemuck::allocation::try_zeroed_slice_box(size + LINE_BYTES);
        Ok(Chunk { allocation: Box::leak(zeroed.map_err(|()| out_of_memory())?).into() })
    }

    pub fn give_back(&mut self, chunk: Chunk) {
        if self.idle_bytes + chunk.bytes() <= MOST_IDLE_BYTES {
            self.idle_bytes += chunk.bytes();
            self.idle[chunk.bytes().ilog2() as usize].chunks.push(chunk);
        }
    }

    /// Gives up the chunks that have lain idle since the last trim, the largest first.
    pub fn trim(&mut self) -> Vec<Chunk> {
        let mut spare = Vec::new();
        for (log, Stack { chunks, untouched }) in self.idle.iter_mut().enumerate().rev() {
            let excess = self.idle_bytes.saturating_sub(KEPT_BYTES).div_ceil(1 << log);
            let count = excess.min(*untouched);
            spare.extend(chunks.drain(..count));
            self.idle_bytes -= count << log;
            if is_oversized(chunks.capacity(), chunks.len()) {
                chunks.shrink_to_fit();
            }
            *untouched = chunks.len();
        }
        spare
    }
}
