//! Communicators on which to call an error handler that the program's own have no more.

use std::sync::{Mutex, PoisonError};

use super::Handler;
use crate::host::{Host, SUCCESS, pmpi};

/// Holds the communicator that each stand-in is a copy of, until MPI ends.
pub struct StandIns(Mutex<Option<StandIn>>);

/// Each use has its own, since threads may raise errors at once.
pub struct StandIn(usize);

fn copy_of(comm: usize) -> Option<StandIn> {
    let mut copy = 0usize;
    // SAFETY: `comm` is alive, and the new handle has its place.
    (unsafe { pmpi!(Comm_dup(comm, &raw mut copy)) } == SUCCESS).then(|| StandIn(copy))
}

impl StandIns {
    pub fn new(host: &Host) -> Self {
        Self(Mutex::new(copy_of(host.comm_self)))
    }

    pub fn with_handler(&self, handler: &Handler) -> Option<StandIn> {
        // It has no attributes, so copying it calls nothing back.
        let original = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let copy = copy_of(original.as_ref()?.0)?;
        // SAFETY: both handles are alive.
        unsafe { pmpi!(Comm_set_errhandler(copy.0, handler.id())) };
        Some(copy)
    }

    /// There are none from now on.
    pub fn end(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl StandIn {
    pub fn id(&self) -> usize {
        self.0
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        // SAFETY: the communicator is this library's own, and is used no more.
        unsafe { pmpi!(Comm_free(&raw mut self.0)) };
    }
}
