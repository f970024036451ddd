//! Doing something when the program ends its process.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    /// Unlike `atexit` it passes the status, and unlike `on_exit` it knows of unloaded libraries.
    fn __cxa_atexit(
        handler: unsafe extern "C" fn(*mut c_void, c_int),
        argument: *mut c_void,
        library: *const c_void,
    ) -> c_int;

    static __dso_handle: u8;
}

/// Has `exit(0)` call `handler`, on the exiting thread. A C library other than glibc does not pass the
/// status, so there any `exit` does.
pub fn on_successful_exit(handler: fn()) {
    unsafe extern "C" fn call(handler: *mut c_void, status: c_int) {
        if !cfg!(target_env = "gnu") || status == 0 {
            // SAFETY: it is the function that was registered below.
            unsafe { std::mem::transmute::<*mut c_void, fn()>(handler)() }
        }
    }
    // SAFETY: the argument is what `call` expects. It fails only for want of memory.
    unsafe { __cxa_atexit(call, handler as *mut c_void, (&raw const __dso_handle).cast()) };
}
