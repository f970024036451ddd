//! Advancing the host's own traffic, which a rank that waits for rondel may be holding up.
//!
//! A host does all that its own waits do only for a request that is pending. A probe is not enough:
//! Open MPI on UCX turns to its one-sided calls in every hundredth.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Host, SUCCESS, pmpi};

/// A request that stays pending, or 0.
static PENDING: AtomicUsize = AtomicUsize::new(0);

/// A request that ends when it is completed, and not before.
pub fn pending_request() -> usize {
    extern "C" fn nothing() -> c_int {
        SUCCESS
    }
    let (nothing, mut request) = (nothing as *const (), 0usize);
    // SAFETY: the callbacks read no argument.
    unsafe { pmpi!(Grequest_start(nothing, nothing, nothing, 0usize, &raw mut request)) };
    request
}

pub fn begin() {
    PENDING.store(pending_request(), Release);
}

/// Does one round of the host's work, between [`begin`] and [`end`].
pub fn advance() {
    if let request @ 1.. = PENDING.load(Acquire) {
        look_at(request);
    }
}

/// Advances the host's `request`, and leaves it as it is. If it has failed, this gives the code.
pub fn look_at(request: usize) -> c_int {
    let (mut flag, mut status) = (0 as c_int, [0u64; super::abi::STATUS_ROOM / 8]);
    // SAFETY: each answer has its place.
    unsafe { pmpi!(Request_get_status(request, &raw mut flag, &raw mut status)) }
}

/// No other thread is in an MPI call.
pub fn end(host: &Host) {
    if let mut request @ 1.. = PENDING.swap(0, Acquire) {
        // SAFETY: the request is this library's own.
        unsafe {
            pmpi!(Grequest_complete(request));
            pmpi!(Wait(&raw mut request, host.status_ignore));
        }
    }
}

/// Ends as [`end`] does, for a host that can be called no more.
pub fn forget() {
    PENDING.store(0, Release);
}
