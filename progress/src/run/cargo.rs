//! What the engine owns for a call in flight: a value of any type, which never moves.
//!
//! The room outlasts its contents, so that a warm start allocates nothing.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ptr::NonNull;

pub struct Cargo {
    room: NonNull<u8>,
    layout: Layout,
    /// Set while the room holds a value that has a destructor.
    drop_contents: Option<unsafe fn(*mut u8)>,
}

// SAFETY: only `Send` values are loaded.
unsafe impl Send for Cargo {}

impl Default for Cargo {
    fn default() -> Self {
        Self { room: NonNull::dangling(), layout: Layout::new::<()>(), drop_contents: None }
    }
}

impl Cargo {
    /// Moves `value` in, and returns where it stays.
    ///
    /// # Safety
    /// The value is unloaded, or this is dropped, before anything that it borrows ends.
    #[inline]
    pub unsafe fn load<C: Send>(&mut self, value: C) -> *mut C {
        debug_assert!(self.drop_contents.is_none());
        if size_of::<C>() > self.layout.size() || align_of::<C>() > self.layout.align() {
            self.enlarge(Layout::new::<C>());
        }
        // SAFETY: it is only called on the value stored here.
        let drop_contents: unsafe fn(*mut u8) = |room| unsafe { room.cast::<C>().drop_in_place() };
        self.drop_contents = std::mem::needs_drop::<C>().then_some(drop_contents);
        // SAFETY: the room is empty, and large and aligned enough.
        unsafe { self.room.cast().write(value) };
        self.room.cast().as_ptr()
    }

    /// # Safety
    /// A `C` was loaded and is still there.
    #[inline]
    pub unsafe fn unload<C>(&mut self) -> C {
        self.drop_contents = None;
        // SAFETY: the caller's promise.
        unsafe { self.room.cast().read() }
    }

    /// # Safety
    /// As for [`unload`](Self::unload), and this is never used or dropped again.
    pub unsafe fn read<C>(&self) -> C {
        // SAFETY: the caller's promise.
        unsafe { self.room.cast().read() }
    }

    /// Empties it, and returns what is left to drop. The room stays unless a destructor needs it.
    pub fn take_to_drop(&mut self) -> Self {
        if self.drop_contents.is_some() { std::mem::take(self) } else { Self::default() }
    }

    #[cold]
    fn enlarge(&mut self, needed: Layout) {
        let size = needed.size().max(self.layout.size()).max(1);
        let layout = Layout::from_size_align(size, needed.align().max(self.layout.align()));
        let layout = layout.expect("the size and alignment of real types");
        // SAFETY: the size is not zero.
        let room = NonNull::new(unsafe { alloc(layout) });
        let room = room.unwrap_or_else(|| handle_alloc_error(layout));
        *self = Self { room, layout, drop_contents: None };
    }
}

impl Drop for Cargo {
    fn drop(&mut self) {
        // SAFETY: `drop_contents` matches the value in the room, which `layout` allocated.
        unsafe {
            if let Some(drop_contents) = self.drop_contents {
                drop_contents(self.room.as_ptr());
            }
            if self.layout.size() > 0 {
                dealloc(self.room.as_ptr(), self.layout);
            }
        }
    }
}
