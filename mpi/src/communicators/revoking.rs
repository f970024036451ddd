//! Asking the host whether a communicator has been revoked.
//!
//! Its word is what counts: MPICH and Intel MPI take `MPIX_Comm_revoke`, and do nothing.

use std::ffi::{c_int, c_void};

use crate::host::{find, find_anywhere};

#[derive(Clone, Copy)]
pub struct Revoking {
    is_revoked: unsafe extern "C" fn(usize, *mut c_int) -> c_int,
    is_expected: bool,
}

impl Revoking {
    /// `None` if the host cannot tell.
    pub fn of_host() -> Option<Self> {
        let (function, flag) =
            (find(c"PMPIX_Comm_is_revoked")?, find_anywhere(c"ompi_ftmpi_enabled")?);
        // SAFETY: Open MPI declares them so, and has set the flag by now.
        unsafe {
            #[allow(clippy::missing_transmute_annotations, reason = "the field gives the type")]
            let is_revoked = std::mem::transmute::<*mut c_void, _>(function.as_ptr());
            Some(Self { is_revoked, is_expected: flag.cast::<bool>().read() })
        }
    }

    /// Whether the job was started with fault tolerance, so that it is worth asking in every call.
    pub fn is_expected(self) -> bool {
        self.is_expected
    }

    /// It only reads a flag, and never calls back.
    ///
    /// # Safety
    /// The communicator is alive.
    pub unsafe fn has_hit(self, id: usize) -> bool {
        let mut flag = 0;
        // SAFETY: the caller's promise.
        unsafe { (self.is_revoked)(id, &raw mut flag) };
        flag != 0
    }
}
