//! The memory that is registered with an endpoint's domain.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use slab::Slab;

use super::{bind, close, control};
use crate::fabric::Library;
use crate::fabric::abi::*;
use crate::process::without_signals;

/// One registration, until it is [removed](Regions::remove).
#[derive(Debug)]
pub struct Region {
    index: usize,
    /// What a local operation on it passes.
    pub(super) descriptor: *mut c_void,
    key: u64,
    base: u64,
}

// SAFETY: the descriptor is only ever handed back to the provider.
unsafe impl Send for Region {}

impl Region {
    /// What a peer's read names it by.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The address that a peer's read gives for its first byte.
    pub fn base(&self) -> u64 {
        self.base
    }
}

/// Why memory was not registered.
pub struct Refusal {
    pub cause: String,
    /// Whether the provider may still touch it.
    pub is_stuck: bool,
}

pub struct Regions {
    library: Library,
    mode: c_int,
    key_mask: u64,
    flags: u64,
    open: Slab<*mut fid>,
}

impl Regions {
    /// Each registration passes these `flags`.
    pub fn new(library: Library, domain: &fi_domain_attr, flags: u64) -> Self {
        let key_mask = u64::MAX >> (64 - 8 * domain.mr_key_size.clamp(1, 8));
        Self { library, mode: domain.mr_mode, key_mask, flags, open: Slab::new() }
    }

    /// Whether the provider touches no local memory that is not registered.
    pub fn are_needed_locally(&self) -> bool {
        self.mode & FI_MR_LOCAL != 0
    }

    pub fn are_bound(&self) -> bool {
        self.mode & FI_MR_ENDPOINT != 0
    }

    /// Registers `bytes` for some kinds of `access`, under `key` unless the provider chooses its own.
    ///
    /// # Safety
    /// The endpoint is the domain's. The memory stays allocated until the region is removed or closed.
    pub unsafe fn add(
        &mut self,
        (domain, endpoint): (*mut fid_domain, *mut fid_ep),
        bytes: *const [u8],
        access: u64,
        key: u64,
    ) -> Result<Region, Refusal> {
        let (start, key, mut region) = (bytes.cast_mut().cast(), key & self.key_mask, null_mut());
        // SAFETY: the caller's promise. A provider may watch registered memory from a thread of its own.
        let code = without_signals(|| unsafe {
            let (register, len) = ((*(*domain).mr).reg, bytes.len());
            register(domain.cast(), start, len, access, 0, key, self.flags, &mut region, null_mut())
        });
        let refused = |cause| Refusal { cause, is_stuck: false };
        self.library.check("fi_mr_reg (see `ulimit -l`)", code).map_err(refused)?;
        let object = region.cast();
        // SAFETY: the region has just opened.
        unsafe {
            if self.are_bound() {
                (self.library.check("fi_mr_bind", bind(object, endpoint.cast(), 0)))
                    .and_then(|()| {
                        self.library.check("fi_mr_enable", control(object, FI_ENABLE, null_mut()))
                    })
                    .map_err(|cause| Refusal { cause, is_stuck: close(object) != 0 })?;
            }
            let base = if self.mode & FI_MR_VIRT_ADDR != 0 { start.addr() as u64 } else { 0 };
            let (descriptor, key) = ((*region).mem_desc, (*region).key);
            Ok(Region { index: self.open.insert(object), descriptor, key, base })
        }
    }

    /// Says whether the provider has let go of it. No operation may be using it.
    pub fn remove(&mut self, region: Region) -> bool {
        // SAFETY: it is open, and closes once.
        unsafe { close(self.open.remove(region.index)) == 0 }
    }

    /// Says whether the provider has let go of them all.
    pub fn close_all(&mut self) -> bool {
        // SAFETY: each is open, and closes once.
        self.open.drain().filter(|&it| unsafe { close(it) } != 0).count() == 0
    }
}
