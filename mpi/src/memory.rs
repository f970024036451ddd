//! `MPI_Alloc_mem`, from the memory that the node's ranks share if the program or its user asks.
//!
//! Otherwise it is the host's, which is far cheaper to allocate and which a forked child can use.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rondel::SharedBuffer;
use rondel_transport::shm::LEAST_SHARED_BYTES;
use rustc_hash::FxHashMap;

use crate::host::{Handle, SUCCESS, intercept, pmpi, text_of};
use crate::job::Job;

/// The least that shared memory is aligned to.
const PAGE_BYTES: usize = 4096;

/// The shared memory that the program has yet to free, by address.
pub struct Allocations {
    table: Mutex<FxHashMap<usize, SharedBuffer<u8>>>,
    is_shared_by_default: bool,
}

impl Allocations {
    pub fn new(is_shared_by_default: bool) -> Self {
        Self { table: Mutex::default(), is_shared_by_default }
    }

    fn table(&self) -> MutexGuard<'_, FxHashMap<usize, SharedBuffer<u8>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// # Safety
/// `info` is alive, and not null.
unsafe fn hint(info: Handle, key: &CStr) -> Option<String> {
    let (mut value, mut is_set) = ([0u8; 32], 0 as c_int);
    let most = value.len() as c_int - 1;
    // SAFETY: the caller's promise, and there is room for that many bytes and a NUL.
    unsafe { pmpi!(Info_get(info, key.as_ptr(), most, value.as_mut_ptr(), &raw mut is_set)) };
    (is_set != 0).then(|| text_of(&value).trim().to_owned())
}

impl Job {
    /// Other hints are the host's affair, so with any info object only rondel's own key counts.
    fn is_asked_to_share(&self, info: Handle) -> bool {
        if self.host.id(info) == self.host.info_null {
            return self.allocations.is_shared_by_default;
        }
        // SAFETY: MPI's rules.
        let hint = |key| unsafe { hint(info, key) };
        let suits = |alignment: String| alignment.parse().is_ok_and(|it: usize| it <= PAGE_BYTES);
        hint(c"rondel_shared").is_some_and(|it| it == "true")
            && hint(c"mpi_minimum_memory_alignment").is_none_or(suits)
    }
}

intercept! {
    fn Alloc_mem(size: isize, info: Handle, base: *mut *mut u8) |job, pass_on| {
        // Errors are the host's to raise.
        let is_shared = size >= LEAST_SHARED_BYTES as isize
            && !base.is_null()
            && !job.is_forked()
            && job.is_asked_to_share(info);
        let buffer = is_shared.then(|| job.world.comm.alloc(size as usize));
        let Some(Ok(mut buffer)) = buffer else { return pass_on() };
        let start: *mut u8 = buffer.as_mut_ptr();
        job.allocations.table().insert(start.addr(), buffer);
        // SAFETY: MPI's rules.
        unsafe { base.write_unaligned(start) };
        SUCCESS
    };
    fn Free_mem(base: *mut c_void) |job, pass_on| {
        let buffer = job.allocations.table().remove(&base.addr());
        buffer.map_or_else(pass_on, |_| SUCCESS)
    };
}
