//! One reliable datagram endpoint and its buffers. Every call into a provider is in this module.
//!
//! Each object is valid from when it is opened until the endpoint is dropped, and only one thread
//! uses them at a time, as `FI_THREAD_DOMAIN` asks. The `SAFETY` comments take that as given.

mod buffers;
mod quirks;
mod transfers;

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::null_mut;
use std::{alloc, mem};

use rustc_hash::FxHashMap;
use rustix::rand::{GetRandomFlags, getrandom};

use super::abi::*;
use super::library::{Info, Library};
use crate::process::without_signals;
use buffers::Buffer;
pub(super) use buffers::BufferId;
use quirks::Quirks;
pub(super) use transfers::Completion;

/// The most receives that are posted at once.
const RECEIVES: usize = 16;
const MOST_SENDS: usize = 2048;

pub(super) struct Endpoint {
    info: Info,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    addresses: *mut fid_av,
    queue: *mut fid_cq,
    endpoint: *mut fid_ep,
    /// All of the above, in the order of their opening.
    objects: Vec<*mut fid>,
    registrations: Vec<*mut fid>,
    next_key: u64,
    buffers: Vec<Buffer>,
    by_context: FxHashMap<*mut c_void, BufferId>,
    /// Receive buffers that the provider does not have.
    unposted: Vec<BufferId>,
    sends_left: usize,
    inject_bytes: usize,
    resends_on_a_timer: bool,
    /// The pid namespace that its peers must be in, or 0 if any will do.
    pub pid_namespace: u64,
    /// The size of the largest message.
    pub message_bytes: usize,
    /// What becomes readable when there is something to do, if the provider has that.
    pub descriptor: Option<RawFd>,
}

// SAFETY: libfabric's objects are not tied to a thread, and the buffers are owned.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens what `info` describes, for a job of so many ranks.
    pub fn open(info: Info, provider: &str, ranks: usize) -> Result<Self, String> {
        // SAFETY: an offer has all its attributes.
        let (tx, rx, limits) =
            unsafe { (&*(*info.raw).tx_attr, &*(*info.raw).rx_attr, &*(*info.raw).ep_attr) };
        let receives = rx.size.clamp(1, RECEIVES);
        let quirks = Quirks::of(provider, info.library.major_version());
        let mut this = Self {
            fabric: null_mut(),
            domain: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
            objects: Vec::new(),
            registrations: Vec::new(),
            next_key: 0,
            buffers: Vec::new(),
            by_context: FxHashMap::default(),
            unposted: Vec::new(),
            sends_left: tx.size.clamp(1, MOST_SENDS),
            inject_bytes: if quirks.can_inject() { tx.inject_size } else { 0 },
            message_bytes: limits.max_msg_size.min(quirks.most_message_bytes()),
            resends_on_a_timer: quirks.resends_on_a_timer(),
            pid_namespace: if quirks.trusts_process_ids() { own_pid_namespace()? } else { 0 },
            descriptor: None,
            info,
        };
        this.open_objects(ranks, this.sends_left + receives)?;
        if quirks.is_named_by_process_id() {
            this.make_name_unique()?;
        }
        // SAFETY: it is open and bound, and the command takes no argument.
        this.check("fi_enable", unsafe { control(this.endpoint.cast(), FI_ENABLE, null_mut()) })?;
        for _ in 0..receives {
            let buffer = this.allocate(this.message_bytes)?;
            this.unposted.push(buffer);
        }
        this.post_receives()?;
        Ok(this)
    }

    fn open_objects(&mut self, ranks: usize, operations: usize) -> Result<(), String> {
        let (info, open_fabric, none) = (self.info.raw, self.info.library.fabric, null_mut());
        // SAFETY: the calls are those of libfabric's inline functions, each on objects that have
        // opened. Zeroes are the default attributes.
        unsafe {
            let fabric =
                self.adopt("fi_fabric", |out| open_fabric((*info).fabric_attr, out, none))?;
            let domain =
                self.adopt("fi_domain", |out| ((*(*fabric).ops).domain)(fabric, info, out, none))?;
            (self.fabric, self.domain) = (fabric, domain);
            let ops = &*(*domain).ops;

            // The count is a hint, for which providers set memory aside.
            let (r#type, count) = ((*(*info).domain_attr).av_type, ranks.min(256));
            let mut attr = fi_av_attr { r#type, count, ..mem::zeroed() };
            self.addresses =
                self.adopt("fi_av_open", |out| (ops.av_open)(domain, &mut attr, out, none))?;

            let mut open_queue = |wait_obj| {
                let (size, format) = (operations, FI_CQ_FORMAT_MSG);
                let mut attr = fi_cq_attr { size, format, wait_obj, ..mem::zeroed() };
                self.adopt("fi_cq_open", |out| (ops.cq_open)(domain, &mut attr, out, none))
            };
            if let Ok(queue) = open_queue(FI_WAIT_FD) {
                let mut descriptor: RawFd = -1;
                let code = control(queue.cast(), FI_GETWAIT, (&raw mut descriptor).cast());
                self.descriptor = (code == 0 && descriptor >= 0).then_some(descriptor);
                self.queue = queue;
            } else {
                self.queue = open_queue(FI_WAIT_NONE)?;
            }

            self.endpoint =
                self.adopt("fi_endpoint", |out| (ops.endpoint)(domain, info, out, none))?;
            let endpoint = self.endpoint.cast();
            self.check("fi_ep_bind", bind(endpoint, self.addresses.cast(), 0))?;
            self.check("fi_ep_bind", bind(endpoint, self.queue.cast(), FI_SEND | FI_RECV))
        }
    }

    /// Process ids repeat from one container to the next, and the provider takes any file with its
    /// endpoint's name for that of a live process, even one that a killed rank has left.
    fn make_name_unique(&mut self) -> Result<(), String> {
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty()).map_err(|it| format!("getrandom: {it}"))?;
        let mut name = Vec::from_iter(self.address()?.into_iter().take_while(|&byte| byte != 0));
        name.extend(format!(":{}\0", hex::encode(random)).bytes());
        // SAFETY: the endpoint is not yet enabled, and copies the C string.
        let code = unsafe {
            let setname = (*(*self.endpoint).cm).setname;
            setname(self.endpoint.cast(), name.as_mut_ptr().cast(), name.len())
        };
        self.check("fi_setname", code)
    }

    fn adopt<T>(
        &mut self,
        call: &str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<*mut T, String> {
        let mut object = null_mut();
        self.check(call, open(&mut object))?;
        self.objects.push(object.cast());
        Ok(object)
    }

    fn check(&self, call: &str, code: c_int) -> Result<(), String> {
        if code < 0 { Err(format!("{call}: {}", self.info.library.explain(code))) } else { Ok(()) }
    }

    fn mr_mode(&self) -> c_int {
        // SAFETY: an offer has all its attributes.
        unsafe { (*(*self.info.raw).domain_attr).mr_mode }
    }

    /// Whether sends under way may need driving although the descriptor stays silent.
    pub fn resends_on_a_timer(&self) -> bool {
        self.resends_on_a_timer
    }

    pub fn library(&self) -> Library {
        self.info.library
    }

    /// What must be equal for two endpoints of one provider to understand each other.
    pub fn dialect(&self) -> [u32; 3] {
        // SAFETY: an offer has all its attributes.
        let (info, limits) = unsafe { (&*self.info.raw, &*(*self.info.raw).ep_attr) };
        [limits.protocol, limits.protocol_version, info.addr_format]
    }

    /// The address by which peers reach it.
    pub fn address(&self) -> Result<Vec<u8>, String> {
        let mut address = vec![0u8; 64];
        loop {
            let mut len = address.len();
            // SAFETY: it writes at most `len` bytes.
            let code = unsafe {
                ((*(*self.endpoint).cm).getname)(
                    self.endpoint.cast(),
                    address.as_mut_ptr().cast(),
                    &mut len,
                )
            };
            let was_too_short = len > address.len();
            address.resize(len, 0);
            if !(was_too_short && (code == 0 || code == -FI_ETOOSMALL)) {
                return self.check("fi_getname", code).map(|()| address);
            }
        }
    }

    /// Enters the [address](Self::address) of an endpoint of the same dialect, for sending to.
    pub fn insert(&mut self, address: &[u8]) -> Result<u64, String> {
        // Aligned, and padded with zeroes that end a string.
        let mut padded = vec![0u64; address.len() / 8 + 32];
        bytemuck::cast_slice_mut(&mut padded)[..address.len()].copy_from_slice(address);
        let (raw, mut handle) = (padded.as_mut_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: there is one address of the provider's format, and room for one handle.
        let inserted = without_signals(|| unsafe {
            ((*(*self.addresses).ops).insert)(self.addresses, raw, 1, &mut handle, 0, null_mut())
        });
        self.check("fi_av_insert", if inserted == 0 { -libc::EINVAL } else { inserted })?;
        Ok(handle)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: each object closes once, but for an endpoint that said it was still in use.
        let close = |object: &*mut fid| unsafe { ((*(**object).ops).close)(*object) };
        let endpoint = self.objects.pop_if(|_| !self.endpoint.is_null());
        // The endpoint goes first, which ends its operations. Some providers refuse that while
        // memory is bound to it.
        let mut code = endpoint.as_ref().map_or(0, close);
        let has_no_registrations = self.registrations.iter().all(|region| close(region) == 0);
        if code == -libc::EBUSY && self.mr_mode() & FI_MR_ENDPOINT != 0 {
            code = endpoint.as_ref().map_or(0, close);
        }
        if code != 0 || !has_no_registrations {
            return tracing::warn!("a libfabric endpoint did not close, and keeps its buffers");
        }
        // A failed close may be half done, so neither it nor what it rests on is touched again.
        if !self.objects.iter().rev().all(|object| close(object) == 0) {
            tracing::debug!("a libfabric domain stays open");
        }
        for buffer in &self.buffers {
            // SAFETY: it was allocated so, and the provider is done with it.
            unsafe { alloc::dealloc(buffer.memory.as_ptr(), buffer.layout) };
        }
    }
}

fn own_pid_namespace() -> Result<u64, String> {
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    namespace.map(|it| it.ino()).map_err(|cause| format!("cannot read the pid namespace: {cause}"))
}

/// # Safety
/// Both objects are open.
unsafe fn bind(object: *mut fid, to: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { ((*(*object).ops).bind)(object, to, flags) }
}

/// # Safety
/// The object is open, and `argument` is what the command takes.
unsafe fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { ((*(*object).ops).control)(object, command, argument) }
}
