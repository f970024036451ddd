//! Finding the host's functions, and calling them with no declaration.
//!
//! On the 64-bit Linux targets, every integer argument takes a whole register or stack slot. So a
//! handle travels as a `usize` whatever its ABI, even one that is unknown.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rondel_transport::process::base_of;

use super::loaded::with_objects;
use crate::warning::warn;

/// The host's functions whose names now lead to this library.
fn kept() -> MutexGuard<'static, BTreeMap<CString, usize>> {
    static KEPT: Mutex<BTreeMap<CString, usize>> = Mutex::new(BTreeMap::new());
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has [`find`] give `address` for `name`, which the loader is about to forget.
pub(super) fn keep_for_this_library(name: &CStr, address: usize) {
    kept().insert(name.to_owned(), address);
}

fn within(scope: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string, and the scope is the loader's own.
    NonNull::new(unsafe { libc::dlsym(scope, name.as_ptr()) })
}

fn is_own(address: NonNull<c_void>) -> bool {
    base_of(address.addr().get()) == base_of((is_own as *const ()).addr())
}

/// Opens a library that is loaded, and so runs none of its code.
fn reopen(path: &CStr) -> Option<*mut c_void> {
    // SAFETY: the path is a C string.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Where the host is found, once it is loaded: after this library in the global scope, or among the
/// dependencies of the first library that needs it, as in Python.
fn scope() -> Option<*mut c_void> {
    static SCOPE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let has_host = |scope| within(scope, c"PMPI_Init").is_some_and(|it| !is_own(it));
    let known = NonNull::new(SCOPE.load(Relaxed)).map(NonNull::as_ptr);
    known.or_else(|| {
        let libraries = || {
            let paths =
                with_objects(|all| Vec::from_iter(all.iter().map(|it| it.path().to_owned())));
            let mut handles = paths.iter().filter(|it| !it.is_empty()).filter_map(|it| reopen(it));
            // SAFETY: a handle is closed once. The one that is kept keeps the host loaded.
            handles.find(|&it| has_host(it) || (unsafe { libc::dlclose(it) }, false).1)
        };
        let scope = Some(libc::RTLD_NEXT).filter(|&it| has_host(it)).or_else(libraries);
        scope.inspect(|&it| SCOPE.store(it, Relaxed))
    })
}

/// What a symbol would be to a library that is loaded right after this one.
pub fn find(name: &CStr) -> Option<NonNull<c_void>> {
    let found = within(libc::RTLD_NEXT, name).or_else(|| within(scope()?, name))?;
    if is_own(found) { NonNull::new(*kept().get(name)? as *mut c_void) } else { Some(found) }
}

/// The same for the whole program, which has its own copies of Open MPI's variables.
pub fn find_anywhere(name: &CStr) -> Option<NonNull<c_void>> {
    within(libc::RTLD_DEFAULT, name).or_else(|| find(name))
}

/// Stands in for a function that the host lacks, and returns an error code in every ABI.
extern "C" fn missing() -> c_int {
    16
}

/// A function of the host, looked up on first use.
pub struct Function {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Function {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        match self.address.load(Relaxed) {
            address if address.is_null() => self.look_up(),
            address => address,
        }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).expect("the macro adds the NUL");
        let Some(address) = find(name) else {
            warn(format_args!("the host MPI has no {}", name.to_string_lossy()));
            return missing as *mut c_void;
        };
        self.address.store(address.as_ptr(), Relaxed);
        address.as_ptr()
    }
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls the host's `PMPI_` function of this name, which is unsafe, and gives its error code. An error
/// handler may throw an exception through it.
macro_rules! pmpi {
    ($name:ident($($argument:expr),*)) => {
        $crate::host::pmpi!(named stringify!($name), ($($argument),*) -> std::ffi::c_int)
    };
    (named $name:expr, ($($argument:expr),*) -> $result:ty) => {{
        static FUNCTION: $crate::host::Function = $crate::host::Function::new(concat!("PMPI_", $name, "\0"));
        #[allow(clippy::missing_transmute_annotations, reason = "the arguments give the type")]
        let function: unsafe extern "C-unwind" fn($($crate::host::inferred!($argument)),*) -> $result =
            std::mem::transmute(FUNCTION.address());
        function($($argument),*)
    }};
}

pub(crate) use {inferred, pmpi};
