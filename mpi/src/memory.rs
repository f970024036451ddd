//! `MPI_Alloc_mem`, from the memory that the node's ranks share.

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rondel::SharedBuffer;
use rondel_transport::shm::LEAST_SHARED_BYTES;
use rustc_hash::FxHashMap;

use crate::host::{Handle, SUCCESS, intercept};

/// What the program has yet to free, by address.
#[derive(Default)]
pub struct Allocations(Mutex<FxHashMap<usize, SharedBuffer<u8>>>);

impl Allocations {
    fn table(&self) -> MutexGuard<'_, FxHashMap<usize, SharedBuffer<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

intercept! {
    fn Alloc_mem(size: isize, info: Handle, base: *mut *mut u8) |job, pass_on| {
        // Hints and errors are the host's affair.
        let is_plain = job.host.id(info) == job.host.info_null && !base.is_null();
        let buffer = (is_plain && size >= LEAST_SHARED_BYTES as isize)
            .then(|| job.world.comm.alloc(size as usize));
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
