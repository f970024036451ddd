//! An endpoint's buffers, each registered once if the provider asks for that.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use super::{Endpoint, bind, control};
use crate::fabric::abi::*;
use crate::fabric::wire::PREFIX_BYTES;
use crate::process::without_signals;

/// A buffer begins with the provider's context. The message is placed so that its payload is aligned.
const MESSAGE_OFFSET: usize =
    (size_of::<fi_context2>() + PREFIX_BYTES).next_multiple_of(64) - PREFIX_BYTES;

/// Names a buffer of an endpoint.
#[derive(Clone, Copy, Debug)]
pub struct BufferId(pub(super) usize);

pub(super) struct Buffer {
    pub memory: NonNull<u8>,
    pub layout: Layout,
    pub descriptor: *mut c_void,
    /// The rank to which the provider is sending it.
    pub destination: Option<usize>,
}

impl Endpoint {
    /// A buffer for a message of up to `bytes`, which lasts as long as the endpoint.
    pub fn allocate(&mut self, bytes: usize) -> Result<BufferId, String> {
        let layout =
            Layout::from_size_align(MESSAGE_OFFSET + bytes, 64).expect("messages are short");
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or("out of memory")?;
        let mut buffer = Buffer { memory, layout, descriptor: null_mut(), destination: None };
        if self.mr_mode() & FI_MR_LOCAL != 0 {
            // A provider may watch registered memory from a thread of its own.
            buffer = without_signals(|| self.register(buffer))?;
        }
        let id = BufferId(self.buffers.len());
        self.buffers.push(buffer);
        self.by_context.insert(memory.as_ptr().cast(), id);
        Ok(id)
    }

    /// A refused buffer is freed, since its caller may try again and again.
    fn register(&mut self, buffer: Buffer) -> Result<Buffer, String> {
        let (memory, size, key) = (buffer.memory.as_ptr(), buffer.layout.size(), self.next_key);
        self.next_key += 1;
        // SAFETY: the memory is allocated, and is freed only when no registration covers it.
        unsafe {
            memory.write_bytes(0, size);
            let (start, bytes) = (memory.add(MESSAGE_OFFSET).cast(), size - MESSAGE_OFFSET);
            let (register, domain) = ((*(*self.domain).mr).reg, self.domain.cast());
            let (access, mut region) = (FI_SEND | FI_RECV, null_mut());
            let code = register(domain, start, bytes, access, 0, key, 0, &mut region, null_mut());
            self.check("fi_mr_reg (see `ulimit -l`)", code)
                .inspect_err(|_| alloc::dealloc(memory, buffer.layout))?;
            let object = region.cast();
            if self.mr_mode() & FI_MR_ENDPOINT != 0 {
                self.check("fi_mr_bind", bind(object, self.endpoint.cast(), 0))
                    .and_then(|()| {
                        self.check("fi_mr_enable", control(object, FI_ENABLE, null_mut()))
                    })
                    .inspect_err(|_| {
                        if ((*(*object).ops).close)(object) == 0 {
                            alloc::dealloc(memory, buffer.layout);
                        }
                    })?;
            }
            self.registrations.push(object);
            Ok(Buffer { descriptor: (*region).mem_desc, ..buffer })
        }
    }

    /// Where the message of `buffer` starts. It is aligned for a prefix.
    pub fn message(&self, buffer: BufferId) -> *mut u8 {
        self.buffers[buffer.0].memory.as_ptr().wrapping_add(MESSAGE_OFFSET)
    }

    /// The most that the message of `buffer` can hold.
    pub fn capacity(&self, buffer: BufferId) -> usize {
        self.buffers[buffer.0].layout.size() - MESSAGE_OFFSET
    }
}
