//! The host's datatypes, translated on first use and kept until they are freed.

mod constructors;
mod derived;
mod predefined;

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::sync::{OnceLock, PoisonError, RwLock};

use rondel_schedule::{Basic, Datatype};
use rustc_hash::FxHashMap;

use crate::calls::forget_recent_calls;
use crate::errors::Invalid;
use crate::host::{Handle, SUCCESS, do_not_copy, intercept, pmpi};
use crate::job::{Job, job};
pub use predefined::Scalar;

/// A datatype of the host.
#[derive(Clone)]
pub struct Type {
    pub datatype: Datatype,
    /// What all of its data is, if it is all of one predefined type.
    pub scalar: Option<Scalar>,
    /// The type that ranks must agree on if it is only moved.
    pub moved_as: Option<Basic>,
    pub size: usize,
    /// Whether any number of them is just that many times `size` bytes from the origin on.
    pub is_plain: bool,
    pub is_predefined: bool,
}

impl Type {
    fn new(datatype: Datatype, scalar: Option<Scalar>, is_predefined: bool) -> Self {
        let size = datatype.size();
        let is_plain = size == 0
            || (datatype.is_dense()
                && datatype.true_bounds().start == 0
                && datatype.extent() == size as isize);
        Self {
            datatype,
            scalar,
            moved_as: scalar.and_then(Scalar::moved_as),
            size,
            is_plain,
            is_predefined,
        }
    }
}

/// Several times the number of predefined types.
const PLACES: usize = 512;

pub struct Types {
    /// An open hash table that is never emptied, so that the usual types are found with no lock.
    predefined: Box<[OnceLock<(usize, Type)>]>,
    derived: RwLock<FxHashMap<usize, Type>>,
    /// The attribute through which the host says that a derived type is gone.
    keyval: c_int,
}

extern "C" fn on_free(_: Handle, _: c_int, id: usize, _: usize) -> c_int {
    forget_recent_calls();
    if let Some(job) = job() {
        job.types.derived.write().unwrap_or_else(PoisonError::into_inner).remove(&id);
    }
    SUCCESS
}

impl Types {
    pub fn new() -> Self {
        let mut keyval = 0;
        // SAFETY: the callbacks have MPI's signatures.
        unsafe {
            pmpi!(Type_create_keyval(
                do_not_copy as *const (),
                on_free as *const (),
                &raw mut keyval,
                0usize
            ))
        };
        Self {
            predefined: (0..PLACES).map(|_| OnceLock::new()).collect(),
            derived: RwLock::default(),
            keyval,
        }
    }

    #[inline(always)]
    fn predefined(&self, id: usize) -> Option<&Type> {
        self.places(id).map_while(OnceLock::get).find(|known| known.0 == id).map(|known| &known.1)
    }

    /// The places of `predefined` at which to look for `id`, in order.
    #[inline(always)]
    fn places(&self, id: usize) -> impl Iterator<Item = &OnceLock<(usize, Type)>> {
        let first = id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - PLACES.ilog2());
        (first..first + PLACES).map(|place| &self.predefined[place % PLACES])
    }
}

impl Job {
    #[inline(always)]
    pub fn datatype(&self, handle: Handle) -> Result<Cow<'_, Type>, Invalid> {
        let id = self.host.id(handle);
        match self.types.predefined(id) {
            Some(known) => Ok(Cow::Borrowed(known)),
            None => self.other_datatype(id).map(Cow::Owned),
        }
    }

    #[inline(never)]
    fn other_datatype(&self, id: usize) -> Result<Type, Invalid> {
        let types = &self.types;
        if let Some(known) = types.derived.read().unwrap_or_else(PoisonError::into_inner).get(&id) {
            return Ok(known.clone());
        }
        if id == self.host.datatype_null || id == 0 {
            return Err(Invalid(self.host.err_type, "a datatype is null".to_owned()));
        }
        let translated =
            self.translate(id, 0).map_err(|cause| Invalid(self.host.err_type, cause))?;
        if translated.is_predefined {
            types.places(id).find(|place| place.get_or_init(|| (id, translated.clone())).0 == id);
        } else {
            // SAFETY: the type is alive, and the attribute is this library's.
            unsafe { pmpi!(Type_set_attr(id, types.keyval, id)) };
            types
                .derived
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(id, translated.clone());
        }
        Ok(translated)
    }
}

intercept! {
    /// A predefined type is known by its name, so it is translated while it still has that.
    fn Type_set_name(datatype: Handle, name: *const c_char) |job, pass_on| {
        if job.is_named(datatype) {
            let _ = job.datatype(datatype);
        }
        pass_on()
    };
}
