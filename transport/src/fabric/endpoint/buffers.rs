//! The memory that an endpoint owns. Each operation has a buffer, at least for its context.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use rustc_hash::FxHashMap;

use super::regions::{Refusal, Region};
use crate::fabric::abi::fi_context2;
use crate::fabric::wire::PREFIX_BYTES;

/// A buffer begins with the provider's context. The message is placed so that its payload is aligned.
const MESSAGE_OFFSET: usize =
    (size_of::<fi_context2>() + PREFIX_BYTES).next_multiple_of(64) - PREFIX_BYTES;

/// Names a buffer of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(usize);

struct Buffer {
    memory: NonNull<u8>,
    layout: Layout,
    descriptor: *mut c_void,
    /// The rank that the provider is sending it to, or reading from.
    peer: Option<usize>,
}

#[derive(Default)]
pub struct Buffers {
    all: Vec<Buffer>,
    by_context: FxHashMap<*mut c_void, BufferId>,
}

impl Buffers {
    /// Adds one for a message of up to `bytes`. It lasts as long as they all do, unless `register` refuses it.
    pub(super) fn add(
        &mut self,
        bytes: usize,
        register: impl FnOnce(*const [u8]) -> Result<Option<Region>, Refusal>,
    ) -> Result<BufferId, String> {
        let layout =
            Layout::from_size_align(MESSAGE_OFFSET + bytes, 64).expect("messages are short");
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or("out of memory")?;
        let message = memory.as_ptr().wrapping_add(MESSAGE_OFFSET);
        let region =
            register(std::ptr::slice_from_raw_parts(message, bytes)).map_err(|refusal| {
                if !refusal.is_stuck {
                    // SAFETY: it was just allocated so. Its caller may try again and again.
                    unsafe { alloc::dealloc(memory.as_ptr(), layout) };
                }
                refusal.cause
            })?;
        let (id, descriptor) =
            (BufferId(self.all.len()), region.map_or(null_mut(), |it| it.descriptor));
        self.all.push(Buffer { memory, layout, descriptor, peer: None });
        self.by_context.insert(memory.as_ptr().cast(), id);
        Ok(id)
    }

    /// Where the message of `buffer` starts. It is aligned for a prefix.
    pub fn message(&self, buffer: BufferId) -> *mut u8 {
        self.all[buffer.0].memory.as_ptr().wrapping_add(MESSAGE_OFFSET)
    }

    /// Where its payload does.
    pub fn payload(&self, buffer: BufferId) -> *mut u8 {
        self.message(buffer).wrapping_add(PREFIX_BYTES)
    }

    /// The most that the message of `buffer` can hold.
    pub fn capacity(&self, buffer: BufferId) -> usize {
        self.all[buffer.0].layout.size() - MESSAGE_OFFSET
    }

    pub(super) fn context(&self, buffer: BufferId) -> *mut c_void {
        self.all[buffer.0].memory.as_ptr().cast()
    }

    pub(super) fn descriptor(&self, buffer: BufferId) -> *mut c_void {
        self.all[buffer.0].descriptor
    }

    /// Notes that the provider is sending it to `peer`, or reading from there.
    pub(super) fn lend(&mut self, buffer: BufferId, peer: usize) {
        self.all[buffer.0].peer = Some(peer);
    }

    /// The buffer of an operation that is over, and its peer unless it was a receive.
    pub(super) fn take_back(&mut self, context: *mut c_void) -> Option<(BufferId, Option<usize>)> {
        let buffer = *self.by_context.get(&context)?;
        Some((buffer, self.all[buffer.0].peer.take()))
    }

    /// # Safety
    /// The provider is done with them all.
    pub(super) unsafe fn free(&mut self) {
        self.by_context.clear();
        for buffer in self.all.drain(..) {
            // SAFETY: it was allocated so, and the caller's promise.
            unsafe { alloc::dealloc(buffer.memory.as_ptr(), buffer.layout) };
        }
    }
}
