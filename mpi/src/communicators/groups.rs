//! Asking the host where a communicator's ranks lie in the world.

use std::ffi::c_int;
use std::ops::Range;

use crate::host::{Host, pmpi};

/// A group of the host, which is freed when this is dropped.
pub struct HostGroup(usize);

impl HostGroup {
    /// # Safety
    /// The communicator is alive.
    pub unsafe fn local(id: usize) -> Self {
        let mut group = 0usize;
        // SAFETY: the caller's promise.
        unsafe { pmpi!(Comm_group(id, &raw mut group)) };
        Self(group)
    }

    /// # Safety
    /// It is a live inter-communicator.
    pub unsafe fn remote(id: usize) -> Self {
        let mut group = 0usize;
        // SAFETY: the caller's promise.
        unsafe { pmpi!(Comm_remote_group(id, &raw mut group)) };
        Self(group)
    }

    pub fn ranks(&self) -> usize {
        let mut ranks: c_int = 0;
        // SAFETY: the group is alive, and the answer has its place.
        unsafe { pmpi!(Group_size(self.0, &raw mut ranks)) };
        ranks as usize
    }

    /// These ranks of the group as ranks of the world, if all are in that. Open MPI searches the
    /// whole world for each.
    pub fn in_world(&self, host: &Host, ranks: Range<usize>) -> Option<Vec<usize>> {
        let asked = Vec::from_iter(ranks.map(|rank| rank as c_int));
        let (mut found, len) = (vec![-1 as c_int; asked.len()], asked.len() as c_int);
        // SAFETY: the world is alive, and each answer has its place.
        unsafe {
            let world = Self::local(host.comm_world);
            pmpi!(Group_translate_ranks(self.0, len, asked.as_ptr(), world.0, found.as_mut_ptr()));
        }
        as_ranks(found)
    }

    pub fn rank_in_world(&self, host: &Host, rank: usize) -> Option<usize> {
        Some(self.in_world(host, rank..rank + 1)?[0])
    }
}

/// Nothing if any is undefined, which is negative in every ABI.
pub fn as_ranks(numbers: Vec<c_int>) -> Option<Vec<usize>> {
    numbers.into_iter().map(|number| usize::try_from(number).ok()).collect()
}

impl Drop for HostGroup {
    fn drop(&mut self) {
        // SAFETY: the group is this library's own, and is used no more.
        unsafe { pmpi!(Group_free(&raw mut self.0)) };
    }
}
