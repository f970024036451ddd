//! The input or the output of a call: an array, a list of arrays, or an array that is cut into blocks.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rondel_progress::{Memory, View};
use rondel_schedule::{Basic, Datatype, Layout, LayoutBlock};
use smallvec::SmallVec;

use super::array::{Array, Hold};
use super::element::Element;
use super::protocol::borrow;
use crate::error::invalid;

/// An array that is cut along its first axis, into a block of `counts[r]` rows for each rank or neighbour.
#[pyclass(module = "rondel", frozen, get_all, generic)]
pub struct Blocks {
    array: Py<PyAny>,
    /// Signed, so that a negative one is refused by the call, which the other ranks hear of.
    counts: Vec<isize>,
}

#[pymethods]
impl Blocks {
    #[new]
    fn new(array: Py<PyAny>, counts: Vec<isize>) -> Self {
        Self { array, counts }
    }
}

pub struct Buffer {
    _holds: SmallVec<[Hold; 1]>,
    /// Where its layout has its origin.
    base: usize,
    bytes: usize,
    layout: Option<Layout>,
    /// `None` if its arrays differ in that, or there are none.
    element: Option<Element>,
}

impl Buffer {
    /// Borrows what `object` names. A buffer that `is_written` must allow that, and name no byte twice.
    pub fn borrow(object: &Bound<'_, PyAny>, is_written: bool) -> PyResult<Self> {
        let checked = |object: &Bound<'_, PyAny>| match borrow(object)? {
            array if is_written && !array.is_writable() => Err(invalid("it is read-only")),
            array => Ok(array),
        };
        let buffer = if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            Self::of_list(object.try_iter()?.map(|it| checked(&it?)).collect::<PyResult<_>>()?)?
        } else if let Ok(blocks) = object.cast_exact::<Blocks>() {
            let Blocks { array, counts } = blocks.get();
            Self::of_blocks(checked(array.bind(object.py()))?, counts)?
        } else {
            Self::of_array(checked(object)?)?
        };
        match buffer.layout.as_ref().filter(|_| is_written).map(Layout::overlaps) {
            Some(Ok(true)) => Err(invalid("it is written, but some of its elements share memory")),
            Some(Err(cause)) => Err(invalid(cause)),
            Some(Ok(false)) | None => Ok(buffer),
        }
    }

    fn new(array: Array, bytes: usize, layout: Option<Layout>) -> Self {
        let (base, (hold, element)) = (array.address(), array.into_parts());
        Self { _holds: SmallVec::from_buf([hold]), base, bytes, layout, element: Some(element) }
    }

    fn of_array(array: Array) -> PyResult<Self> {
        if let Some(bytes) = array.dense_bytes() {
            return Ok(Self::new(array, bytes, None));
        }
        let (count, datatype) = array.whole()?;
        let layout = Layout::repeated(&datatype, count, 0).map_err(invalid)?;
        Ok(Self::new(array, layout.bytes(), Some(layout)))
    }

    fn of_blocks(array: Array, counts: &[isize]) -> PyResult<Self> {
        let (rows, row) = array.rows()?;
        if let Some(count) = counts.iter().find(|&&count| count < 0) {
            return Err(invalid(format_args!("it has the count {count}")));
        }
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        if total != rows as u128 {
            return Err(invalid(format_args!(
                "it has {rows} rows, but its counts add up to {total}"
            )));
        }
        let blocks = counts.iter().scan(0, |end, &count| {
            let first = std::mem::replace(end, *end + count);
            Some((count as usize, first.saturating_mul(row.extent()), &row))
        });
        let layout = Layout::cut(blocks).map_err(invalid)?;
        Ok(Self::new(array, layout.bytes(), Some(layout)))
    }

    fn of_list(arrays: Vec<Array>) -> PyResult<Self> {
        let base = arrays.iter().map(Array::address).max().unwrap_or(0);
        let wholes = arrays.iter().map(Array::whole).collect::<PyResult<Vec<_>>>()?;
        let blocks = arrays.iter().zip(&wholes).map(|(array, (count, datatype))| {
            (*count, array.address().wrapping_sub(base) as isize, datatype)
        });
        let layout = Layout::cut(blocks).map_err(invalid)?;
        let first = arrays.first().map(Array::element);
        let element = first.filter(|&first| arrays.iter().all(|it| it.element() == first)).cloned();
        let _holds = arrays.into_iter().map(|it| it.into_parts().0).collect();
        Ok(Self { _holds, base, bytes: layout.bytes(), layout: Some(layout), element })
    }

    /// The type of all its elements, if they have one.
    pub fn element(&self) -> Option<&Element> {
        self.element.as_ref()
    }

    pub fn view(&self) -> View {
        let (basic, unit) =
            self.element().map_or((None, 1), |it| (it.basic(), it.packed_bytes().max(1)));
        View { bytes: self.bytes, layout: self.layout.clone(), basic, unit, is_staged: false }
    }

    pub fn memory(&self) -> Memory {
        // An empty array may have no address.
        Memory { base: std::ptr::with_exposed_provenance_mut(self.base.max(1)), site: None }
    }

    /// Its addresses, if its packed bytes lie together and in order, and it is not cut.
    pub fn span(&self) -> Option<Range<usize>> {
        self.layout.is_none().then(|| self.base..self.base + self.bytes)
    }

    /// Its blocks, with addresses for displacements.
    pub fn blocks(&self) -> SmallVec<[LayoutBlock; 1]> {
        let whole = [LayoutBlock { packed: 0..self.bytes, displacement: 0, datatype: None }];
        let placed = |block: &LayoutBlock| LayoutBlock {
            displacement: block.displacement.wrapping_add_unsigned(self.base),
            ..block.clone()
        };
        self.layout.as_ref().map_or(&whole[..], Layout::blocks).iter().map(placed).collect()
    }

    /// Whether it may share a byte with `other`.
    pub fn overlaps(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| {
            let bounds = it.layout.as_ref().map_or(0..it.bytes as isize, Layout::bounds);
            it.base.wrapping_add_signed(bounds.start)..it.base.wrapping_add_signed(bounds.end)
        });
        own.start.max(others.start) < own.end.min(others.end) && self.interlocks_with(other)
    }

    #[cold]
    fn interlocks_with(&self, other: &Self) -> bool {
        let (byte, all) = (Datatype::basic(Basic::U8), [self.blocks(), other.blocks()]);
        let blocks = all.iter().flatten().filter(|block| !block.packed.is_empty()).map(|block| {
            let datatype = block.datatype.as_ref().unwrap_or(&byte);
            (block.packed.len() / datatype.size(), block.displacement, datatype)
        });
        Layout::cut(blocks).and_then(|both| both.overlaps()).unwrap_or(true)
    }
}
