//! What the handle of a request points to under Open MPI, whose Fortran bindings look inside requests.
//!
//! They read a request's Fortran integer from it. Where they have made arrays for a call, they free them
//! at once if the request looks complete, and leave those of a persistent call in it, for it to free.

use std::ffi::{c_int, c_void};

use bytemuck::{cast_slice, cast_slice_mut};

use crate::host::progress::pending_request;
use crate::host::{Host, pmpi};

/// Where Open MPI's requests have the address of their class.
const MARK: usize = 0x726f_6e64_656c_2121;

/// The size of `ompi_request_t`. The arrays lie further on.
const COMMON_WORDS: usize = 20;

/// Twice the size of the request of a collective.
const WORDS: usize = 64;

/// Where a request has two of its fields, which depends on how the host was built.
#[derive(Clone, Copy)]
pub struct Fields {
    /// In words.
    is_complete: usize,
    /// In `int`s.
    integer: usize,
}

impl Fields {
    /// Finds them by watching one of the host's requests change.
    pub fn of(host: &Host) -> Result<Self, String> {
        let mut request = pending_request();
        // SAFETY: the request is alive until the wait, and is at least that large.
        let (before, integer, after) = unsafe {
            let read = |request: usize| (request as *const [usize; COMMON_WORDS]).read_volatile();
            let (before, integer) = (read(request), pmpi!(Request_c2f(request)));
            pmpi!(Grequest_complete(request));
            let after = read(request);
            pmpi!(Wait(&raw mut request, host.status_ignore));
            (before, integer, after)
        };
        let is_complete = before.iter().zip(&after).position(|it| it == (&0, &1));
        let mut ints = cast_slice::<_, c_int>(&before).iter().zip(cast_slice(&after));
        let integer = ints.position(|it| it == (&host.undefined, &integer));
        let fields =
            is_complete.zip(integer).map(|(is_complete, integer)| Self { is_complete, integer });
        fields.ok_or_else(|| "it does not know how this Open MPI lays out its requests".to_owned())
    }
}

pub struct StandIn(*mut [usize; WORDS]);

impl StandIn {
    #[cold]
    pub fn new(fields: Fields, index: usize, integer: c_int) -> Self {
        let mut words = Box::new([0; WORDS]);
        (words[0], words[1], words[fields.is_complete]) = (MARK, index, 1);
        cast_slice_mut(&mut words[..])[fields.integer] = integer;
        Self(Box::into_raw(words))
    }

    #[inline(always)]
    pub fn id(&self) -> usize {
        self.0 as usize
    }

    /// The index of the request whose handle is `id`, if it is this library's.
    ///
    /// # Safety
    /// The handle is 0, or a request's.
    #[inline(always)]
    pub unsafe fn index_of(id: usize) -> Option<usize> {
        let words = id as *const usize;
        // SAFETY: the caller's promise. The first word of a request never changes.
        unsafe { (id != 0 && *words == MARK).then(|| *words.add(1)) }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the bindings got each array from `malloc`.
        unsafe {
            let words = Box::from_raw(self.0);
            words[COMMON_WORDS..].iter().for_each(|&array| libc::free(array as *mut c_void));
        }
    }
}
