//! State that the engine points to.

use std::ptr::NonNull;

/// Owns a value like a box, but moving a box would invalidate the engine's pointer to it.
pub struct Settled<T>(NonNull<T>);

// SAFETY: it owns its value, and a shared one gives only the address.
unsafe impl<T: Send> Send for Settled<T> {}
// SAFETY: the same.
unsafe impl<T: Send> Sync for Settled<T> {}

impl<T> Settled<T> {
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Settled<T> {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.get()) });
    }
}
