//! The C library's heap, and the objects that the loader has mapped.

/// Gives the system the pages of small allocations that have been freed, which glibc would keep.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The address at which the object that holds `address` is loaded.
pub fn base_of(address: usize) -> Option<usize> {
    // SAFETY: all zeros is a `Dl_info`, and `dladdr` takes any address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const _, &raw mut info) != 0).then(|| info.dli_fbase.addr())
    }
}
