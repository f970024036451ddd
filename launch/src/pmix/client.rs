//! Safe calls of the PMIx library. All but the fence may block.

use std::ffi::{CStr, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};

use rondel_transport::process::Deadline;

use super::abi::{self, ByteObject, Data, Functions, Info, Proc, Status, Value};

/// A process that has initialised PMIx.
#[derive(Clone, Copy)]
pub struct Client {
    functions: Functions,
    own: Proc,
}

/// A value that the library has allocated.
struct Fetched(*mut Value);

impl Fetched {
    fn value(&self) -> &Value {
        // SAFETY: `Client::get` only wraps a value that the library has filled in.
        unsafe { &*self.0 }
    }

    fn byte_object(&self) -> Option<ByteObject> {
        // SAFETY: the kind says which member is set.
        (self.value().kind == abi::BYTE_OBJECT).then(|| unsafe { self.value().data.bo })
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: both came from `malloc`, and are the caller's to free.
        unsafe {
            libc::free(self.byte_object().map_or(null_mut(), |object| object.bytes.cast()));
            libc::free(self.0.cast());
        }
    }
}

/// # Safety
/// `sender` is a leaked `Box<Sender<Status>>`, which nothing uses afterwards.
unsafe extern "C" fn report(status: Status, sender: *mut c_void) {
    // SAFETY: the caller's promise.
    _ = unsafe { Box::from_raw(sender.cast::<Sender<Status>>()) }.send(status);
}

impl Client {
    pub fn init(functions: Functions) -> io::Result<Self> {
        let mut client = Self { functions, own: Proc { nspace: [0; 256], rank: 0 } };
        // SAFETY: `own` can be written, and there are no directives.
        let status = unsafe { (functions.init)(&raw mut client.own, null_mut(), 0) };
        client.check("PMIx_Init", status).map(|()| client)
    }

    fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: the library has a static string for every status, even one that it does not know.
        let name = unsafe { CStr::from_ptr((self.functions.error_string)(status)) };
        Err(io::Error::other(format!("{call} failed with {}", name.to_string_lossy())))
    }

    pub fn rank(&self) -> u32 {
        self.own.rank
    }

    fn get(&self, rank: u32, key: &CStr) -> io::Result<Fetched> {
        let (process, mut value) = (Proc { rank, ..self.own }, null_mut());
        // SAFETY: every pointer is valid for the call, and there are no directives.
        let status = unsafe { (self.functions.get)(&process, key.as_ptr(), null(), 0, &mut value) };
        self.check(&format!("PMIx_Get of {key:?}"), status)?;
        if value.is_null() {
            return Err(io::Error::other(format!("{key:?} has no value")));
        }
        Ok(Fetched(value))
    }

    pub fn ranks(&self) -> io::Result<u32> {
        match self.get(abi::RANK_WILDCARD, abi::JOB_SIZE)?.value() {
            // SAFETY: the kind says which member is set.
            Value { kind: abi::UINT32, data } => Ok(unsafe { data.uint32 }),
            _ => Err(io::Error::other("the job's size is not a number")),
        }
    }

    /// What `rank` has published under `key`.
    pub fn entry(&self, rank: u32, key: &CStr) -> io::Result<Vec<u8>> {
        let fetched = self.get(rank, key)?;
        let object = fetched.byte_object().filter(|it| it.size > 0 && !it.bytes.is_null());
        let object = object.ok_or_else(|| io::Error::other(format!("rank {rank} has no entry")))?;
        // SAFETY: the object has that many bytes until `fetched` is dropped.
        Ok(unsafe { std::slice::from_raw_parts(object.bytes, object.size) }[1..].to_vec())
    }

    pub fn put(&self, key: &CStr, entry: &[u8]) -> io::Result<()> {
        // A byte goes first, so that no object is empty.
        let mut bytes = [&[0], entry].concat();
        let mut value = Value { kind: abi::BYTE_OBJECT, data: Data { widest: [0; 3] } };
        value.data.bo = ByteObject { bytes: bytes.as_mut_ptr(), size: bytes.len() };
        // SAFETY: the key and the value are valid for the call, which copies them.
        self.check("PMIx_Put", unsafe {
            (self.functions.put)(abi::GLOBAL, key.as_ptr(), &mut value)
        })?;
        // SAFETY: the library is initialised.
        self.check("PMIx_Commit", unsafe { (self.functions.commit)() })
    }

    /// Waits for all ranks, and brings what they have published to this node.
    pub fn fence(&self, deadline: Deadline) -> io::Result<()> {
        let value = Value { kind: abi::BOOL, data: Data { widest: [0; 3] } };
        let mut collect = Box::new(Info { key: [0; 512], flags: 0, value });
        collect.key[..abi::COLLECT_DATA.count_bytes()]
            .copy_from_slice(abi::COLLECT_DATA.to_bytes());
        collect.value.data.flag = true;
        let (sender, outcome) = channel::<Status>();
        let (collect, sender) = (Box::into_raw(collect), Box::into_raw(Box::new(sender)).cast());
        // SAFETY: no processes means the whole job. Both boxes stay until the fence has ended.
        let status =
            match unsafe { (self.functions.fence_nb)(null(), 0, collect, 1, report, sender) } {
                // A fence that is late keeps them.
                abi::SUCCESS => {
                    outcome.recv_timeout(deadline.left()).map_err(|_| deadline.timed_out())?
                }
                status => {
                    // SAFETY: the library makes no callback, so this is the only one.
                    unsafe { report(status, sender) };
                    if status == abi::OPERATION_SUCCEEDED { abi::SUCCESS } else { status }
                }
            };
        // SAFETY: the fence has ended, and with it the library's use of the box.
        drop(unsafe { Box::from_raw(collect) });
        self.check("PMIx_Fence_nb", status)
    }

    pub fn finalize(self) -> io::Result<()> {
        // SAFETY: the library is initialised, and there are no directives.
        self.check("PMIx_Finalize", unsafe { (self.functions.finalize)(null(), 0) })
    }
}
