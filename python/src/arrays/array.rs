//! One array that Python has lent.

use pyo3::prelude::*;
use rondel_schedule::Datatype;
use smallvec::SmallVec;

use super::element::Element;
use crate::error::invalid;

/// Keeps an array's memory in place until it is dropped.
pub type Hold = Box<dyn Send>;

/// For each axis, its length and its stride in bytes.
type Axes = SmallVec<[(usize, isize); 4]>;

pub struct Array {
    hold: Hold,
    /// That of the element at index zero.
    address: usize,
    element: Element,
    axes: Axes,
    is_writable: bool,
}

impl Array {
    /// With no `strides`, elements of `element_bytes` lie side by side in row-major order.
    ///
    /// # Safety
    /// While `hold` lives, each element can be read, and written if it `is_writable`.
    pub unsafe fn new(
        hold: Hold,
        address: usize,
        (element, element_bytes): (Element, usize),
        shape: impl Iterator<Item = usize>,
        strides: Option<impl Iterator<Item = isize>>,
        is_writable: bool,
    ) -> Self {
        let axes = match strides {
            Some(strides) => shape.zip(strides).collect(),
            None => {
                let mut axes: Axes = shape.map(|length| (length, 0)).collect();
                axes.iter_mut().rfold(element_bytes as isize, |step, (length, stride)| {
                    *stride = step;
                    step.saturating_mul(*length as isize)
                });
                axes
            }
        };
        Self { hold, address, element, axes, is_writable }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn element(&self) -> &Element {
        &self.element
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub fn into_parts(self) -> (Hold, Element) {
        (self.hold, self.element)
    }

    /// Its size, if its packed bytes lie together and in order.
    pub fn dense_bytes(&self) -> Option<usize> {
        if self.axes.iter().any(|&(length, _)| length == 0) {
            return Some(0);
        }
        let element = self.element.is_dense().then(|| self.element.packed_bytes())?;
        self.axes.iter().try_rfold(element, |inner, &(length, stride)| {
            (length == 1 || stride == inner as isize).then(|| inner.checked_mul(length))?
        })
    }

    /// All of it, as a count and a datatype.
    pub fn whole(&self) -> PyResult<(usize, Datatype)> {
        let element = self.element.datatype();
        match self.dense_bytes() {
            Some(bytes) => Ok((bytes.checked_div(element.size()).unwrap_or(0), element)),
            None => Ok((1, Datatype::array(self.axes.iter().copied(), &element).map_err(invalid)?)),
        }
    }

    /// The length of its first axis, and the datatype of one step along that.
    pub fn rows(&self) -> PyResult<(usize, Datatype)> {
        let (&(length, stride), inner) =
            self.axes.split_first().ok_or_else(|| invalid("it has no axis to cut"))?;
        let stride = if length > 1 { stride } else { 0 };
        let row = Datatype::array(inner.iter().copied(), &self.element.datatype());
        Ok((length, row.and_then(|row| Datatype::resized(0, stride, &row)).map_err(invalid)?))
    }
}
