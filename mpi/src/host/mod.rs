//! The host MPI: which ABI it has, and its handles and statuses.

mod abi;
mod binding;
mod constants;
mod loaded;
pub mod progress;
mod symbols;

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

pub use binding::{arrange, tool_for};
pub use constants::Abi;
use constants::Constants;
pub use symbols::{Function, find, find_anywhere};
pub(crate) use symbols::{inferred, pmpi};

pub const SUCCESS: c_int = 0;

/// A handle as it is passed. Under MPICH its upper half is undefined; see [`Host::id`].
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// Handles side by side in the program's memory, whose width depends on the ABI.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handles(pub *mut c_void);

/// The same for statuses. It may be `MPI_STATUS_IGNORE`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Statuses(pub *mut u8);

/// A host of a known ABI. It dereferences to its constants.
#[derive(derive_more::Deref)]
pub struct Host {
    pub abi: Abi,
    /// Whether this rank's world has `MPI_THREAD_MULTIPLE`.
    pub has_threads: bool,
    #[deref]
    constants: Constants,
    handle_mask: usize,
    /// The status of a request that moved no message.
    empty_status: [u8; abi::STATUS_ROOM],
}

/// The text in a buffer that the host has filled.
pub fn text_of(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer)
        .map_or_else(|_| String::new(), |text| text.to_string_lossy().into_owned())
}

impl Host {
    /// Recognises the host, which has been initialised. Known or not, what it lacks is hidden.
    pub fn recognise() -> Result<Self, String> {
        binding::hide_what_the_host_lacks();
        let (abi, constants) = abi::recognise()?;
        let (empty_status, mut level) = (abi::empty_status(&constants), 0);
        // SAFETY: it takes only a place for its answer.
        unsafe { pmpi!(Query_thread(&raw mut level)) };
        let has_threads = level == constants.thread_multiple;
        let handle_mask = usize::MAX >> (usize::BITS as usize - 8 * constants.handle_bytes);
        Ok(Self { abi, has_threads, constants, handle_mask, empty_status })
    }

    /// The handle as a number that can be compared.
    #[inline(always)]
    pub fn id(&self, handle: Handle) -> usize {
        handle.0 & self.handle_mask
    }

    /// # Safety
    /// `handles` has more than `index` entries.
    #[inline(always)]
    pub unsafe fn read(&self, handles: Handles, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        Handle(unsafe {
            match self.handle_bytes {
                4 => handles.0.cast::<u32>().add(index).read() as usize,
                _ => handles.0.cast::<usize>().add(index).read(),
            }
        })
    }

    /// # Safety
    /// As for [`read`](Self::read).
    #[inline(always)]
    pub unsafe fn write(&self, handles: Handles, index: usize, id: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.handle_bytes {
                4 => handles.0.cast::<u32>().add(index).write(id as u32),
                _ => handles.0.cast::<usize>().add(index).write(id),
            }
        }
    }

    /// Status number `index`, unless statuses are ignored.
    #[inline(always)]
    fn status(&self, statuses: Statuses, index: usize) -> Option<*mut u8> {
        let is_ignored = [self.status_ignore, self.statuses_ignore, 0].contains(&statuses.0.addr());
        (!is_ignored).then(|| statuses.0.wrapping_add(index * self.status_bytes))
    }

    /// Makes a status empty. MPI leaves its error field alone, unless some request has failed.
    ///
    /// # Safety
    /// `statuses` is ignored, or has more than `index` entries.
    #[inline(always)]
    pub unsafe fn clear_status(&self, statuses: Statuses, index: usize) {
        let Some(status) = self.status(statuses, index) else { return };
        let (error, after) =
            (self.status_error_offset, self.status_error_offset + size_of::<c_int>());
        // SAFETY: the caller's promise.
        unsafe {
            status.copy_from_nonoverlapping(self.empty_status.as_ptr(), error);
            status.add(after).copy_from_nonoverlapping(
                self.empty_status[after..].as_ptr(),
                self.status_bytes - after,
            );
        }
    }

    /// # Safety
    /// As for [`clear_status`](Self::clear_status).
    pub unsafe fn set_error(&self, statuses: Statuses, index: usize, code: c_int) {
        if let Some(status) = self.status(statuses, index) {
            // SAFETY: the caller's promise.
            unsafe { status.add(self.status_error_offset).cast::<c_int>().write(code) };
        }
    }
}

/// An attribute's callback: the handle, the key, the value and the key's state.
pub type OnDelete = extern "C-unwind" fn(Handle, c_int, usize, usize) -> c_int;

thread_local! {
    /// The one attribute of this library that the host may copy now, on this thread.
    static COPIED_KEY: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// Lets the host copy an attribute of this library, until it is dropped.
pub struct Copying(Option<c_int>);

impl Copying {
    pub fn only(key: Option<c_int>) -> Self {
        Self(COPIED_KEY.replace(key))
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        COPIED_KEY.set(self.0);
    }
}

/// The key of a new attribute. `create` is given its copy callback, and the place for the key.
pub fn new_key(create: impl FnOnce(*const (), *mut c_int) -> c_int) -> c_int {
    extern "C" fn copy(_: Handle, key: c_int, _: usize, _: usize, _: usize, is: &mut i32) -> c_int {
        *is = (COPIED_KEY.get() == Some(key)).into();
        SUCCESS
    }
    let mut key = 0;
    create(copy as *const (), &raw mut key);
    key
}
