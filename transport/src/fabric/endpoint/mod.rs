//! One reliable datagram endpoint and its buffers. Every call into a provider is in this module.
//!
//! Each object is valid from when it is opened until the endpoint closes, and only one thread
//! uses them at a time, as `FI_THREAD_DOMAIN` asks. The `SAFETY` comments take that as given.

mod buffers;
mod quirks;
mod regions;
mod transfers;

use std::ffi::{c_int, c_void};
use std::mem;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::null_mut;

use rustix::rand::{GetRandomFlags, getrandom};

use super::abi::*;
use super::library::{Info, Library};
use super::manners::leaving_no_trace;
use super::wire::job_uuid;
use crate::network::Site;
use crate::process::without_signals;
pub(super) use buffers::BufferId;
use buffers::Buffers;
use quirks::{Quirks, UuidIn};
pub(super) use regions::Region;
use regions::Regions;
pub(super) use transfers::Completion;

/// The most receives that are posted at once.
const RECEIVES: usize = 16;
const MOST_SENDS: usize = 2048;

/// What an endpoint is opened from.
pub(super) struct Recipe {
    pub info: Info,
    pub provider: String,
}

impl Recipe {
    pub fn quirks(&self) -> Quirks<'_> {
        Quirks::of(&self.provider, self.info.library.major_version())
    }
}

/// What an endpoint is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Messages,
    Reads,
}

pub(super) struct Endpoint {
    info: Info,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    addresses: *mut fid_av,
    queue: *mut fid_cq,
    endpoint: *mut fid_ep,
    /// Those of the above that are open, in the order of their opening.
    objects: Vec<*mut fid>,
    /// Whether one would not close, so that the provider may go on using the buffers.
    is_stuck: bool,
    regions: Regions,
    buffers: Buffers,
    /// What its buffers are registered for, and the key of the last.
    access: u64,
    last_key: u64,
    /// Receive buffers that the provider does not have.
    unposted: Vec<BufferId>,
    sends_left: usize,
    inject_bytes: usize,
    resends_on_a_timer: bool,
    must_be_drained: bool,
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
    pub fn open(recipe: &Recipe, site: &Site, r#use: Use) -> Result<Self, String> {
        let (mut info, quirks) = (recipe.info.copy()?, recipe.quirks());
        let uuid = job_uuid(&site.secret);
        let variable = match quirks.uuid_in() {
            UuidIn::Nothing => None,
            UuidIn::Key => info.set_key(&uuid).map(|()| None)?,
            UuidIn::Variable(name) => Some((name, hex::encode(uuid))),
        };
        let open = || Self::open_as(info, quirks, site.ranks, r#use);
        match r#use {
            Use::Messages => leaving_no_trace(variable, open),
            // The provider has started by now, and the program may be installing handlers of its own.
            Use::Reads => without_signals(open),
        }
    }

    fn open_as(info: Info, quirks: Quirks, ranks: usize, r#use: Use) -> Result<Self, String> {
        // SAFETY: an offer has all its attributes.
        let (tx, rx, limits, domain) = unsafe {
            let info = &*info.raw;
            (&*info.tx_attr, &*info.rx_attr, &*info.ep_attr, &*info.domain_attr)
        };
        let (receives, access) = match r#use {
            Use::Messages => (rx.size.clamp(1, RECEIVES), FI_SEND | FI_RECV),
            Use::Reads => (0, FI_READ),
        };
        let mut this = Self {
            fabric: null_mut(),
            domain: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
            objects: Vec::new(),
            is_stuck: false,
            regions: Regions::new(info.library, domain, quirks.registration_flags()),
            buffers: Buffers::default(),
            access,
            last_key: 0,
            unposted: Vec::new(),
            sends_left: tx.size.clamp(1, MOST_SENDS),
            inject_bytes: if quirks.can_inject() { tx.inject_size } else { 0 },
            message_bytes: limits.max_msg_size.min(quirks.most_message_bytes()),
            resends_on_a_timer: quirks.resends_on_a_timer(),
            must_be_drained: false,
            pid_namespace: if quirks.trusts_process_ids() { own_pid_namespace()? } else { 0 },
            descriptor: None,
            info,
        };
        this.open_objects(ranks, this.sends_left + receives, quirks.signals_arrivals())?;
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
        this.must_be_drained = receives > 0 && quirks.must_be_drained();
        Ok(this)
    }

    fn open_objects(
        &mut self,
        ranks: usize,
        operations: usize,
        may_wait: bool,
    ) -> Result<(), String> {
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
            if let Some(Ok(queue)) = may_wait.then(|| open_queue(FI_WAIT_FD)) {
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
        self.info.library.check(call, code)
    }

    pub fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    /// A buffer for a message of up to `bytes`, which lasts as long as the endpoint.
    pub fn allocate(&mut self, bytes: usize) -> Result<BufferId, String> {
        self.last_key += 1;
        let (owner, access, key) = ((self.domain, self.endpoint), self.access, self.last_key);
        let is_needed = bytes > 0 && self.regions.are_needed_locally();
        // SAFETY: the buffers are freed only once the regions have closed.
        let register = |bytes| unsafe { self.regions.add(owner, bytes, access, key) };
        self.buffers.add(bytes, |bytes| is_needed.then_some(bytes).map(register).transpose())
    }

    /// Lets peers that know the region's key read `bytes`.
    ///
    /// # Safety
    /// They stay allocated until they are [deregistered](Self::deregister), or this closes.
    pub unsafe fn register_for_peers(
        &mut self,
        bytes: *const [u8],
        key: u64,
    ) -> Result<Region, String> {
        // SAFETY: the caller's promise.
        unsafe { self.regions.add((self.domain, self.endpoint), bytes, FI_REMOTE_READ, key) }
            .map_err(|it| it.cause)
    }

    /// Lets a [read](Self::read) write `bytes`, if the provider must be told.
    ///
    /// # Safety
    /// As for [`register_for_peers`](Self::register_for_peers).
    pub unsafe fn register_for_reading_into(
        &mut self,
        bytes: *mut [u8],
    ) -> Result<Option<Region>, String> {
        self.last_key += 1;
        let (owner, is_needed) = ((self.domain, self.endpoint), self.regions.are_needed_locally());
        // SAFETY: the caller's promise.
        let register = || unsafe { self.regions.add(owner, bytes, FI_READ, self.last_key) };
        is_needed.then(register).transpose().map_err(|it| it.cause)
    }

    /// Says whether the provider has let go of it.
    pub fn deregister(&mut self, region: Region) -> bool {
        self.regions.remove(region)
    }

    pub fn most_read_bytes(&self) -> usize {
        // SAFETY: an offer has all its attributes.
        unsafe { (*(*self.info.raw).ep_attr).max_msg_size }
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

    /// Whether it has refused to close, so that the provider may yet touch any memory that it was given.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    /// Ends all operations and registrations. Only its buffers may be used afterwards.
    pub fn close(&mut self) -> Result<(), String> {
        // SAFETY: each object closes once, but for an endpoint that said it was still in use.
        let close = |object: &*mut fid| unsafe { close(*object) };
        let mut objects = mem::take(&mut self.objects);
        let endpoint = objects.pop_if(|_| !self.endpoint.is_null());
        // The endpoint goes first, which ends its operations. Some providers refuse that while
        // memory is bound to it.
        let mut code = endpoint.as_ref().map_or(0, close);
        let has_no_regions = self.regions.close_all();
        if code == -libc::EBUSY && self.regions.are_bound() {
            code = endpoint.as_ref().map_or(0, close);
        }
        // A failed close may be half done, so neither it nor what it rests on is touched again.
        if code != 0 || !has_no_regions {
            self.is_stuck = true;
            return Err("a libfabric endpoint did not close, and keeps its buffers".into());
        }
        let has_closed = objects.iter().rev().all(|object| close(object) == 0);
        has_closed.then_some(()).ok_or_else(|| "a libfabric domain stays open".into())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.must_be_drained {
            self.drain();
        }
        match self.close() {
            Err(cause) if self.is_stuck => tracing::warn!("{cause}"),
            Err(cause) => tracing::debug!("{cause}"),
            Ok(()) => {}
        }
        if !self.is_stuck {
            // SAFETY: the endpoint and its regions have closed.
            unsafe { self.buffers.free() };
        }
    }
}

fn own_pid_namespace() -> Result<u64, String> {
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    namespace.map(|it| it.ino()).map_err(|cause| format!("cannot read the pid namespace: {cause}"))
}

/// # Safety
/// The object is open, and is not used again unless this fails.
unsafe fn close(object: *mut fid) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { ((*(*object).ops).close)(object) }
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
