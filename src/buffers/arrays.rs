//! `ndarray`'s arrays and views as buffers. Their elements count in row-major order.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use rondel_progress::Memory;
use rondel_schedule::{Datatype, DatatypeError, Layout};

use crate::buffers::element::datatype_of;
use crate::buffers::kinds::sealed::{self, View};
use crate::buffers::kinds::view_of_slice;
use crate::{Borrowed, Buffer, BufferMut, Element};

/// `strides` count elements.
fn datatype_of_array<T: Element>(
    shape: &[usize],
    strides: &[isize],
) -> Result<Datatype, DatatypeError> {
    // Only the stride of an axis that takes no step can overflow.
    let strides = strides.iter().map(|stride| stride.saturating_mul(size_of::<T>() as isize));
    Datatype::array(shape.iter().copied().zip(strides), &datatype_of::<T>())
}

fn view_of<T: Element, D: Dimension>(array: ArrayView<'_, T, D>) -> Result<View, String> {
    if array.is_standard_layout() {
        return Ok(view_of_slice::<T>(array.len()));
    }
    let datatype = datatype_of_array::<T>(array.shape(), array.strides());
    let layout = datatype.and_then(|datatype| Layout::repeated(&datatype, 1, 0));
    let layout =
        layout.map_err(|cause| format!("has strides that cannot be described: {cause}"))?;
    Ok(View { bytes: layout.bytes(), layout: Some(layout), ..view_of_slice::<T>(0) })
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

#[cfg(test)]
mod tests {
    use ndarray::{ArrayViewD, s};
    use rondel_progress::pack::pack;

    use super::*;

    fn assert_packs_as_it_iterates(view: ArrayViewD<u32>) {
        let datatype = datatype_of_array::<u32>(view.shape(), view.strides()).unwrap();
        let mut packed = vec![0; view.len()];
        assert_eq!(datatype.size(), size_of_val(&packed[..]));
        // SAFETY: the datatype names the view's elements, and `packed` holds as many.
        unsafe {
            pack(&datatype, view.as_ptr().cast(), 0..datatype.size(), packed.as_mut_ptr().cast())
        };
        assert!(view.iter().eq(&packed));
    }

    #[test]
    fn views_pack_in_logical_order() {
        let array = Array::from_iter(0..120).into_shape_with_order((4, 5, 6)).unwrap();
        assert_packs_as_it_iterates(array.view().into_dyn());
        assert_packs_as_it_iterates(array.t().into_dyn());
        assert_packs_as_it_iterates(array.slice(s![..;-1, 1..2, ..;-2]).into_dyn());
        assert_packs_as_it_iterates(array.slice(s![.., 2..2, ..]).into_dyn());
        assert_packs_as_it_iterates(array.slice(s![1, 2, 3]).into_dyn());
        assert_packs_as_it_iterates(array.broadcast((3, 4, 5, 6)).unwrap().into_dyn());
    }

    #[test]
    fn a_standard_layout_is_dense() {
        assert!(datatype_of_array::<u32>(&[4, 1, 6], &[6, isize::MAX, 1]).unwrap().is_dense());
    }
}
