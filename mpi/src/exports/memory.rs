//! `MPI_Alloc_mem`, from the memory that the node's ranks share if the program or its user asks.
//!
//! Otherwise it is the host's, which is far cheaper to allocate and which a forked child can use.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rondel::SharedBuffer;
use rondel_transport::shm::LEAST_SHARED_BYTES;

use crate::host::{Handle, Host, SUCCESS, pmpi, text_of};
use crate::settings;

/// The least that shared memory is aligned to.
const PAGE_BYTES: usize = 4096;

/// The shared memory that the program has yet to free, by address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, SharedBuffer<u8>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, SharedBuffer<u8>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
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

/// Other hints are the host's affair, so with any info object only rondel's own key counts.
fn is_asked_to_share(host: &Host, info: Handle) -> bool {
    static IS_THE_DEFAULT: LazyLock<bool> =
        LazyLock::new(|| settings::wants_shared_memory() == Ok(true));
    if host.id(info) == host.info_null {
        return *IS_THE_DEFAULT;
    }
    // SAFETY: MPI's rules.
    let hint = |key| unsafe { hint(info, key) };
    let suits = |alignment: String| alignment.parse().is_ok_and(|it: usize| it <= PAGE_BYTES);
    hint(c"rondel_shared").is_some_and(|it| it == "true")
        && hint(c"mpi_minimum_memory_alignment").is_none_or(suits)
}

intercept! {
    fn Alloc_mem(size: isize, info: Handle, base: *mut *mut u8) |job, pass_on| {
        // Errors are the host's to raise.
        let is_shared = size >= LEAST_SHARED_BYTES as isize
            && !base.is_null()
            && !job.is_forked()
            && is_asked_to_share(&job.host, info);
        let buffer = is_shared.then(|| job.communicators.world().comm.alloc(size as usize));
        let Some(Ok(mut buffer)) = buffer else { return pass_on() };
        let start: *mut u8 = buffer.as_mut_ptr();
        allocations().insert(start.addr(), buffer);
        // SAFETY: MPI's rules.
        unsafe { base.write_unaligned(start) };
        SUCCESS
    };
    fn Free_mem(base: *mut c_void) |_job, pass_on| {
        let buffer = allocations().remove(&base.addr());
        buffer.map_or_else(pass_on, |_| SUCCESS)
    };
}
