//! Brings the times of all ranks to rank 0 as the job ends.
//!
//! It goes through the host, so that it cannot be mistaken for a call that a rank has skipped. It has two
//! halves, since a rank may have to leave rondel before the others can get here.

use std::ffi::c_int;

use super::times::{self, Totals};
use crate::host::{Host, SUCCESS, pmpi};

pub struct Gathering {
    /// A copy of the host's world.
    comm: usize,
    request: Option<usize>,
    /// This rank's own, and on rank 0 those of all ranks after it.
    totals: Vec<Totals>,
}

impl Gathering {
    /// All `ranks` make one together.
    pub fn new(host: &Host, rank: usize, ranks: usize) -> Self {
        let mut comm = 0usize;
        // SAFETY: the first takes a place for the new handle, and the second that handle.
        unsafe {
            pmpi!(Comm_dup(host.comm_world, &raw mut comm));
            pmpi!(Comm_set_errhandler(comm, host.errors_return));
        }
        let totals = vec![Totals::default(); if rank == 0 { 1 + ranks } else { 1 }];
        Self { comm, request: None, totals }
    }

    /// Sends this rank's times, unless it has. Only `finish` may end this then.
    pub fn start(&mut self, host: &Host) {
        self.request.get_or_insert_with(|| {
            self.totals[0] = times::totals();
            let (bytes, byte) = (size_of::<Totals>() as c_int, host.byte);
            let (own, mut request) = (self.totals.as_mut_ptr(), host.request_null);
            // SAFETY: rank 0 has room for all, which stays where it is until `finish`.
            unsafe {
                let (all, root) = (own.add(1), 0 as c_int);
                pmpi!(Igather(
                    own,
                    bytes,
                    byte,
                    all,
                    bytes,
                    byte,
                    root,
                    self.comm,
                    &raw mut request
                ));
            }
            request
        });
    }

    /// Gives rank 0 the table of all times.
    pub fn finish(mut self, host: &Host) -> Option<String> {
        self.start(host);
        let mut request = self.request?;
        // SAFETY: both handles are this library's own.
        unsafe {
            let code = pmpi!(Wait(&raw mut request, host.status_ignore));
            pmpi!(Comm_free(&raw mut self.comm));
            (code == SUCCESS).then(|| times::table(&self.totals[1..]))
        }
    }
}
