//! The C library's heap.

/// Gives the system the pages of small allocations that have been freed, which glibc would keep.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
