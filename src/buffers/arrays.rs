//! `ndarray`'s arrays and views as buffers. Their elements count in row-major order.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use rondel_progress::Memory;
use rondel_schedule::Layout;

use crate::buffers::kinds::sealed::{self, View};
use crate::buffers::kinds::view_of_slice;
use crate::buffers::strided::datatype_of_array;
use crate::{Borrowed, Buffer, BufferMut, Element};

fn view_of<T: Element, D: Dimension>(array: ArrayView<'_, T, D>) -> Result<View, String> {
    let view = view_of_slice::<T>(0);
    if array.is_standard_layout() {
        return Ok(view_of_slice::<T>(array.len()));
    }
    let datatype = datatype_of_array::<T>(array.shape(), array.strides());
    let layout = datatype.and_then(|datatype| Layout::repeated(&datatype, 1, 0));
    let layout =
        layout.map_err(|cause| format!("has strides that cannot be described: {cause}"))?;
    Ok(View { bytes: layout.bytes(), layout: Some(layout), ..view })
}

macro_rules! arrays {
    (mutable: $($array:ty),*) => {$(
        impl<T: Element, D: Dimension> BufferMut for $array {}

        impl<T: Element, D: Dimension> sealed::BufferMut for $array {
            /// `ndarray` lets no two elements of a mutable array overlap.
            fn view_to_write(&self) -> Result<View, String> {
                sealed::Buffer::view(self)
            }

            fn writable(&mut self) -> Memory {
                Memory { base: self.as_mut_ptr().cast(), ..Memory::default() }
            }
        }
    )*};
    ($($array:ty),*) => {$(
        impl<T: Element, D: Dimension> Buffer for $array {
            type Element = T;
        }

        impl<T: Element, D: Dimension> sealed::Buffer for $array {
            fn view(&self) -> Result<View, String> {
                view_of(ArrayView::from(self))
            }

            fn readable(&self) -> Memory {
                Memory { base: self.as_ptr().cast_mut().cast(), ..Memory::default() }
            }
        }
    )*};
}

arrays!(Array<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>);
arrays!(mutable: Array<T, D>, ArrayViewMut<'_, T, D>);

impl<T, D> Borrowed for ArrayViewMut<'_, T, D> {}
impl<T, D> sealed::Borrowed for ArrayViewMut<'_, T, D> {}
