//! Loading libfabric at run time, and asking it what it offers.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{mem, ptr};

use super::abi::*;
use super::choice::{Needs, Offer};
use super::manners::leaving_no_trace;
use super::wire::socket_address;
use crate::ConnectError;

const NAME: &str = "libfabric.so.1";
/// The version of the interface that [`abi`](super::abi) describes.
const INTERFACE: u32 = 1 << 16 | 17;
/// Older versions lack fields that are read.
const OLDEST: u32 = 1 << 16 | 9;

/// The least leaves room for a later job of this process. With the most, a queue is still within the
/// four million entries of a Mellanox NIC.
const UNIVERSE_SIZES: [usize; 2] = [64, 8192];

type Text = *const c_char;

/// A loaded libfabric. It is never unloaded, since providers leave threads and hooks behind.
#[derive(Clone, Copy)]
pub struct Library {
    version: u32,
    getinfo: unsafe extern "C" fn(u32, Text, Text, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    strerror: unsafe extern "C" fn(c_int) -> Text,
    pub(super) fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
}

impl Library {
    /// The one that the dynamic linker finds, loaded on first use.
    pub fn system() -> Result<Self, ConnectError> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let load = || Self::at(NAME.as_ref()).map_err(|error| error.to_string());
        LOADED.get_or_init(load).clone().map_err(ConnectError::Unavailable)
    }

    /// The one at `path`.
    pub fn at(path: &OsStr) -> Result<Self, ConnectError> {
        let unavailable = |cause: String| {
            ConnectError::Unavailable(format!(
                "cannot load {}: {cause}. Install libfabric (on Debian, libfabric1), add its \
                 folder to LD_LIBRARY_PATH, or set RONDEL_TRANSPORT=shm,tcp",
                path.display()
            ))
        };
        let library = leaving_no_trace(None, || Self::bind(path)).map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            unavailable(cause.unwrap_or_else(|| error.to_string()))
        })?;
        if library.version < OLDEST {
            return Err(unavailable(format!("version {} is older than 1.9", library.version())));
        }
        Ok(library)
    }

    fn bind(path: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the library is libfabric, whose functions have these types, and it stays loaded.
        unsafe {
            let library = mem::ManuallyDrop::new(libloading::Library::new(path)?);
            // Before Linux 5.12, a fork takes registered pages from under the NIC unless this was called.
            library.get::<unsafe extern "C" fn() -> c_int>("ibv_fork_init").map(|it| it()).ok();
            Ok(Self {
                version: library.get::<unsafe extern "C" fn() -> u32>("fi_version")?(),
                getinfo: *library.get("fi_getinfo")?,
                dupinfo: *library.get("fi_dupinfo")?,
                freeinfo: *library.get("fi_freeinfo")?,
                strerror: *library.get("fi_strerror")?,
                fabric: *library.get("fi_fabric")?,
            })
        }
    }

    /// Its version, such as `1.17`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.major_version(), self.version & 0xffff)
    }

    pub(super) fn major_version(&self) -> u32 {
        self.version >> 16
    }

    pub(super) fn check(&self, call: &str, code: c_int) -> Result<(), String> {
        if code < 0 { Err(format!("{call}: {}", self.explain(code))) } else { Ok(()) }
    }

    /// What an error number of either sign means.
    pub(super) fn explain(&self, code: c_int) -> String {
        // SAFETY: any number gives a C string.
        unsafe { text((self.strerror)(code.saturating_abs())) }
    }

    /// All reliable datagram endpoints, beginning with those that promise to meet `needs`.
    pub(super) fn offers(&self, needs: &Needs) -> Result<(Vec<Offer>, Vec<Info>), ConnectError> {
        let reach = reach_of(needs);
        let (mut offers, mut infos) = (Vec::new(), Vec::new());
        for asked in [reach, 0] {
            for info in self.ask(asked, needs.ranks)? {
                offers.push(info.offer(asked == reach));
                infos.push(info);
            }
        }
        Ok((offers, infos))
    }

    /// An endpoint like that of `offer` that can read its peers' memory, if there is one.
    pub(super) fn for_reads(&self, offer: &Offer, needs: &Needs) -> Option<Info> {
        let reach = if offer.has_reach { reach_of(needs) } else { 0 };
        let all = self.ask(reach | FI_RMA | FI_READ | FI_REMOTE_READ, needs.ranks).ok()?;
        all.into_iter().find(|info| info.offer(offer.has_reach).is_on_the_nic_of(offer))
    }

    /// The first question starts libfabric, which then reads the size of the job. `rxm` gives its queue
    /// room for that many peers: by default too few for a large job, and too many for a small NIC.
    fn ask(&self, caps: u64, ranks: usize) -> Result<Vec<Info>, ConnectError> {
        static HAS_STARTED: Mutex<bool> = Mutex::new(false);
        let mut has_started = HAS_STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        let peers = ranks.clamp(UNIVERSE_SIZES[0], UNIVERSE_SIZES[1]).to_string();
        let variable =
            (!mem::replace(&mut *has_started, true)).then_some(("FI_UNIVERSE_SIZE", peers));
        leaving_no_trace(variable, || self.list(caps))
    }

    fn list(&self, caps: u64) -> Result<Vec<Info>, ConnectError> {
        let failed = |code| {
            ConnectError::Unavailable(format!(
                "libfabric cannot list its providers: {}. Set FI_LOG_LEVEL=warn to see why, or \
                 RONDEL_TRANSPORT=shm,tcp",
                self.explain(code)
            ))
        };
        let own = |raw: *mut fi_info| {
            (!raw.is_null())
                .then(|| Info { library: *self, raw })
                .ok_or_else(|| failed(libc::ENOMEM))
        };
        // SAFETY: a copy of nothing is zeroed and has all its attributes. Each list is freed once,
        // by its `Info`.
        unsafe {
            let hints = own((self.dupinfo)(ptr::null()))?;
            (*hints.raw).caps = FI_MSG | FI_SEND | FI_RECV | caps;
            (*hints.raw).mode = FI_CONTEXT | FI_CONTEXT2;
            (*(*hints.raw).ep_attr).r#type = FI_EP_RDM;
            let domain = &mut *(*hints.raw).domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            // A provider's own thread would take a core, and that of `sockets` buffers without limit.
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED;
            domain.mr_mode |= FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
            // It costs nothing where no peer reads memory.
            domain.mr_mode |= if caps & FI_RMA == 0 { FI_MR_RAW } else { 0 };

            let (version, mut first) = (self.version.min(INTERFACE), ptr::null_mut());
            let list =
                match (self.getinfo)(version, ptr::null(), ptr::null(), 0, hints.raw, &mut first) {
                    0 => own(first)?,
                    code if code == -FI_ENODATA => return Ok(Vec::new()),
                    code => return Err(failed(code)),
                };
            std::iter::successors(list.raw.as_ref(), |info| info.next.as_ref())
                .map(|info| own((self.dupinfo)(info)))
                .collect()
        }
    }
}

fn reach_of(needs: &Needs) -> u64 {
    (if needs.local { FI_LOCAL_COMM } else { 0 }) | if needs.remote { FI_REMOTE_COMM } else { 0 }
}

/// An owned `fi_info`.
pub(super) struct Info {
    pub library: Library,
    pub raw: *mut fi_info,
}

// SAFETY: it is plain data.
unsafe impl Send for Info {}

impl Info {
    pub fn copy(&self) -> Result<Self, String> {
        // SAFETY: it came from this library.
        let raw = unsafe { (self.library.dupinfo)(self.raw) };
        (!raw.is_null()).then(|| Self { library: self.library, raw }).ok_or("out of memory".into())
    }

    /// Sets the endpoint's `auth_key`.
    pub fn set_key(&mut self, key: &[u8]) -> Result<(), String> {
        // SAFETY: an offer has all its attributes, and the library frees a key with `free`.
        unsafe {
            let endpoint = &mut *(*self.raw).ep_attr;
            let room = libc::realloc(endpoint.auth_key.cast(), key.len());
            let room = ptr::NonNull::new(room.cast::<u8>()).ok_or("out of memory")?.as_ptr();
            room.copy_from_nonoverlapping(key.as_ptr(), key.len());
            (endpoint.auth_key, endpoint.auth_key_size) = (room, key.len());
        }
        Ok(())
    }

    fn offer(&self, has_reach: bool) -> Offer {
        // SAFETY: libfabric has filled in the attributes. Those that it may leave out are checked.
        unsafe {
            let info = &*self.raw;
            let nic = info.nic.as_ref();
            let bus = nic.and_then(|nic| nic.bus_attr.as_ref());
            let link = nic.and_then(|nic| nic.link_attr.as_ref());
            let is_socket =
                matches!(info.addr_format, FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
            let source = (is_socket && !info.src_addr.is_null())
                .then(|| std::slice::from_raw_parts(info.src_addr.cast(), info.src_addrlen));
            Offer {
                provider: text((*info.fabric_attr).prov_name),
                fabric: text((*info.fabric_attr).name),
                domain: text((*info.domain_attr).name),
                address: source.and_then(socket_address).map(|(address, _)| address),
                pci: bus.filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| {
                    let fi_pci_attr { domain_id, bus_id, device_id, function_id } = bus.attr;
                    format!("{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}")
                }),
                is_down: link.is_some_and(|link| link.state == FI_LINK_DOWN),
                speed: link.map_or(0, |link| link.speed),
                has_reach,
                states_reach: info.caps & (FI_LOCAL_COMM | FI_REMOTE_COMM) != 0,
                message_bytes: (*info.ep_attr).max_msg_size,
            }
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: it came from this library, and has no other owner.
        unsafe { (self.library.freeinfo)(self.raw) }
    }
}

/// # Safety
/// `raw` is null or a C string.
unsafe fn text(raw: Text) -> String {
    if raw.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned()
}
