//! Borrowing an array through the buffer protocol.

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::{ffi, intern};
use rondel_schedule::Basic;

use super::array::Array;
use super::dlpack;
use super::element::Element;
use super::exact_sum::ExactSum;
use crate::error::invalid;

/// PyO3's own refuses arrays of no dimensions, and those of `ctypes`, which have no strides.
struct Export(ffi::Py_buffer);

// SAFETY: it is only released, with the GIL.
unsafe impl Send for Export {}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: it was filled in by its exporter, or names none.
        Python::attach(|_| unsafe { ffi::PyBuffer_Release(&mut self.0) });
    }
}

impl Export {
    /// It is boxed, since an exporter may point into it.
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Box<Self>> {
        let mut export = Box::new(Self(ffi::Py_buffer::new()));
        // SAFETY: the GIL is held, and both pointers are good.
        match unsafe {
            ffi::PyObject_GetBuffer(object.as_ptr(), &mut export.0, ffi::PyBUF_RECORDS_RO)
        } {
            0 => Ok(export),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    /// `None` unless its format is one number or boolean in this machine's byte order.
    fn element(&self) -> Option<Element> {
        const OWN_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let ffi::Py_buffer { format, itemsize, .. } = self.0;
        // SAFETY: an exporter's format is a C string.
        let format = if format.is_null() { c"B" } else { unsafe { CStr::from_ptr(format) } };
        let ([b'@' | b'=' | OWN_ORDER, code @ ..] | code) = format.to_bytes();
        let bytes = itemsize as usize;
        match code {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Element::signed(bytes),
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'c'] => Element::unsigned(bytes),
            [b'e' | b'f' | b'd'] => Element::float(bytes),
            [b'Z', b'f' | b'd'] => Element::complex(bytes),
            [b'?'] if bytes == 1 => Some(Element::Bool),
            _ => None,
        }
    }

    /// # Safety
    /// The fields of `element` lie within an item.
    unsafe fn into_array(self: Box<Self>, element: Element) -> Array {
        let ffi::Py_buffer { buf, itemsize, readonly, ndim, shape, strides, .. } = self.0;
        let axes = 0..ndim as usize;
        // SAFETY: the exporter was asked for its shape, and keeps that and any strides until it is released.
        unsafe {
            let shape = axes.clone().map(|axis| *shape.add(axis) as usize);
            let strides = (!strides.is_null()).then(|| axes.map(|axis| *strides.add(axis)));
            let element = (element, itemsize as usize);
            Array::new(self, buf.expose_provenance(), element, shape, strides, readonly == 0)
        }
    }
}

/// Borrows any array. The buffer protocol comes first, since it takes the least time.
pub fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Array> {
    let py = object.py();
    // SAFETY: the GIL is held.
    let has_buffer = unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
    if !has_buffer {
        if let Ok(sum) = object.cast_exact::<ExactSum>() {
            let (hold, address) = (Box::new(sum.clone().unbind()), sum.get().address());
            let element = (Element::Number(Basic::ExactSum), Basic::ExactSum.size());
            let strides = None::<std::iter::Empty<isize>>;
            // SAFETY: the object owns that one element.
            return Ok(unsafe {
                Array::new(hold, address, element, [].into_iter(), strides, true)
            });
        }
        return dlpack::borrow(object)?.ok_or_else(|| match object.get_type().name() {
            Ok(name) => invalid(format_args!("{name} has neither the buffer protocol nor DLPack")),
            Err(cause) => cause,
        });
    }
    match Export::of(object) {
        Ok(export) => match export.element() {
            // SAFETY: the element is as large as an item.
            Some(element) => Ok(unsafe { export.into_array(element) }),
            None => borrow_records(object),
        },
        // NumPy exports no dates, and no types of other packages.
        Err(_) if object.hasattr(intern!(py, "__array_interface__"))? => borrow_records(object),
        Err(cause) => dlpack::borrow(object)?.ok_or(cause),
    }
}

/// Has NumPy say what the elements are.
#[cold]
fn borrow_records(object: &Bound<'_, PyAny>) -> PyResult<Array> {
    type Records<'py> = (Bound<'py, PyAny>, String, Option<String>, Vec<(usize, usize)>);
    let records = object.py().import("rondel._records")?.call_method1("as_records", (object,))?;
    let (items, name, basic, runs): Records<'_> = records.extract()?;
    let export = Export::of(&items)?;
    let element = Element::record(name, basic.as_deref(), export.0.itemsize as usize, &runs)?;
    // SAFETY: `record` has checked the fields.
    Ok(unsafe { export.into_array(element) })
}
