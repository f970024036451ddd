//! Borrowing an array through DLPack. The layouts and numbers are those of `dlpack.h`, version 1.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use rondel_schedule::Basic;

use super::array::{Array, Hold};
use super::element::Element;
use crate::error::invalid;

/// The CPU, and memory that CUDA or ROCm has pinned there.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

/// The flags for memory that must not be written, and for a copy, which it would be no use to write.
const READ_ONLY_OR_COPIED: u64 = 0b11;

#[repr(C)]
#[derive(Clone, Copy)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Deleter,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: Tensor,
}

/// A managed tensor that has been taken out of its capsule.
struct Taken(*mut c_void, Deleter);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl Send for Taken {}

impl Drop for Taken {
    fn drop(&mut self) {
        // SAFETY: taking it made that this value's job.
        self.1.into_iter().for_each(|delete| unsafe { delete(self.0) });
    }
}

/// The capsule's pointer, if it has this name. Renaming it keeps it from deleting that.
fn take<T>(capsule: &Bound<'_, PyAny>, name: &CStr, used: &'static CStr) -> Option<*mut T> {
    // SAFETY: the GIL is held, and the last two calls cannot fail on a valid capsule.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0).then(|| {
            let pointer = ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr());
            ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
            pointer.cast()
        })
    }
}

/// Takes a capsule, or an object that gives one. `None` for anything else.
pub fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Option<Array>> {
    let py = object.py();
    if object.is_instance_of::<PyCapsule>() {
        return consume(object).map(Some);
    }
    let Some(export) = object.getattr_opt(intern!(py, "__dlpack__"))? else { return Ok(None) };
    // PyTorch exports such a tensor's memory, which holds the opposite of its values.
    if let Some(is_negated) = object.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(invalid("it is a negated view; use resolve_neg"));
    }
    let options = [(intern!(py, "max_version"), (1, 0))].into_py_dict(py)?;
    let capsule = match export.call((), Some(&options)) {
        // An exporter from before version 1 takes no such argument.
        Err(cause) if cause.is_instance_of::<PyTypeError>(py) => export.call0(),
        capsule => capsule,
    };
    consume(&capsule?).map(Some)
}

fn consume(capsule: &Bound<'_, PyAny>) -> PyResult<Array> {
    // SAFETY: a capsule's name tells what it points to. Every version begins like `Versioned`, up to the
    // deleter.
    unsafe {
        if let Some(it) = take::<Legacy>(capsule, c"dltensor", c"used_dltensor") {
            return array(Box::new(Taken(it.cast(), (*it).deleter)), (*it).tensor, true);
        }
        let it = take::<Versioned>(capsule, c"dltensor_versioned", c"used_dltensor_versioned");
        let it = it.ok_or_else(|| invalid("it is no DLPack capsule, or one that has been used"))?;
        let hold = Box::new(Taken(it.cast(), (*it).deleter));
        match (*it).major {
            1 => array(hold, (*it).tensor, (*it).flags & READ_ONLY_OR_COPIED == 0),
            major => Err(invalid(format_args!("it has version {major} of DLPack, not 1"))),
        }
    }
}

/// # Safety
/// `hold` keeps what `tensor` points to.
unsafe fn array(hold: Hold, tensor: Tensor, is_writable: bool) -> PyResult<Array> {
    let Tensor { data, device_type, ndim, code, bits, lanes, shape, strides, byte_offset, .. } =
        tensor;
    if !HOST_DEVICES.contains(&device_type) {
        return Err(invalid("it is not in the CPU's memory"));
    }
    let all_bits = usize::from(bits) * usize::from(lanes);
    if all_bits % 8 != 0 {
        return Err(invalid(format_args!("its elements of {all_bits} bits are not whole bytes")));
    }
    let bytes = all_bits / 8;
    let known = match code {
        _ if lanes != 1 => None,
        0 => Element::signed(bytes),
        1 => Element::unsigned(bytes),
        2 => Element::float(bytes),
        4 => Element::among([Basic::Bf16], bytes),
        5 => Element::complex(bytes),
        6 if bytes == 1 => Some(Element::Bool),
        _ => None,
    };
    let name = || format!("DLPack's type {code} of {all_bits} bits");
    let element = known.map_or_else(|| Element::record(name(), None, bytes, &[(0, bytes)]), Ok)?;
    let (address, axes) = (data.expose_provenance() + byte_offset as usize, 0..ndim as usize);
    // SAFETY: the caller's promise. Strides count elements.
    unsafe {
        let shape = axes.clone().map(|axis| *shape.add(axis) as usize);
        if data.is_null() && shape.clone().all(|length| length > 0) {
            return Err(invalid("it has elements, but no memory of its own"));
        }
        let stride = |axis| (*strides.add(axis) as isize).saturating_mul(bytes as isize);
        let strides = (!strides.is_null()).then(|| axes.map(stride));
        Ok(Array::new(hold, address, (element, bytes), shape, strides, is_writable))
    }
}
