//! The operands of steps, and the slices that a step's closure gets for them.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;

use rondel_progress::compose::{Operand, Use};

use super::composed::Composed;
use super::span::Span;
use crate::Element;

pub(super) mod sealed {
    use super::{Composed, Operand, Range};

    pub trait Operands: 'static {
        type Located: Send + Sync + 'static;
        type Slices<'a>;

        /// Finds them among `buffers`, and adds them to `all`.
        fn locate(
            self,
            buffers: &Composed,
            all: &mut Vec<Operand>,
        ) -> Result<Self::Located, String>;

        /// The slices for these `elements` of a step, or for all.
        ///
        /// # Safety
        /// The operands have such elements, and for `'a` nothing uses those in a way that conflicts.
        unsafe fn slices<'a>(
            located: &Self::Located,
            elements: Option<Range<usize>>,
        ) -> Self::Slices<'a>;
    }

    /// The elements of a span.
    pub struct Located<T>(pub std::ptr::NonNull<[T]>);

    // SAFETY: elements are `Send` and `Sync`, and `slices` has the rules for using them.
    unsafe impl<T: crate::Element> Send for Located<T> {}
    // SAFETY: the same.
    unsafe impl<T: crate::Element> Sync for Located<T> {}
}

/// What a step uses: a [`Reads`], a [`Writes`], a [`ReadsWhole`], or a tuple of up to eight operands. Its
/// closure gets a slice in the place of each.
pub trait Operands: sealed::Operands {}

macro_rules! operands {
    ($($(#[$doc:meta])* $method:ident -> $name:ident: $use:ident, $slice:ty, $from_parts:ident;)*) => {$(
        #[doc = concat!("An operand of a step, from [`Span::", stringify!($method), "`].")]
        #[derive(Clone, Copy, Debug)]
        pub struct $name<T>(Span<T>);

        impl<T: Element> Span<T> {
            $(#[$doc])*
            pub fn $method(self) -> $name<T> {
                $name(self)
            }
        }

        impl<T: Element> Operands for $name<T> {}

        impl<T: Element> sealed::Operands for $name<T> {
            type Located = sealed::Located<T>;
            type Slices<'a> = $slice;

            fn locate(self, buffers: &Composed, all: &mut Vec<Operand>) -> Result<Self::Located, String> {
                let ((buffer, start), elements) = (buffers.locate(self.0)?, self.0.elements());
                all.push(Operand { buffer, elements, element_bytes: size_of::<T>(), is_for: Use::$use });
                Ok(sealed::Located(NonNull::slice_from_raw_parts(start, self.0.len())))
            }

            unsafe fn slices<'a>(located: &Self::Located, elements: Option<Range<usize>>) -> $slice {
                let elements = elements.filter(|_| Use::$use != Use::ReadWhole);
                let Range { start, end } = elements.unwrap_or(0..located.0.len());
                // SAFETY: the caller's promise.
                unsafe { slice::$from_parts(located.0.cast::<T>().as_ptr().add(start), end - start) }
            }
        }
    )*};
}

operands! {
    /// As an operand that a step gets as a `&[T]`.
    read -> Reads: Read, &'a [T], from_raw_parts;
    /// As an operand that a step gets as a `&mut [T]`.
    write -> Writes: Write, &'a mut [T], from_raw_parts_mut;
    /// As an operand of which each piece of a [`map`](crate::Composition::map) gets all elements, such as a
    /// factor or a table. It may have any length, and the step starts once it is complete.
    read_whole -> ReadsWhole: ReadWhole, &'a [T], from_raw_parts;
}

macro_rules! tuples {
    ($(($($name:ident $place:tt),*))*) => {$(
        impl<$($name: Operands),*> Operands for ($($name,)*) {}

        impl<$($name: Operands),*> sealed::Operands for ($($name,)*) {
            type Located = ($($name::Located,)*);
            type Slices<'a> = ($($name::Slices<'a>,)*);

            fn locate(self, buffers: &Composed, all: &mut Vec<Operand>) -> Result<Self::Located, String> {
                Ok(($(self.$place.locate(buffers, all)?,)*))
            }

            unsafe fn slices<'a>(located: &Self::Located, elements: Option<Range<usize>>) -> Self::Slices<'a> {
                // SAFETY: the caller's promise.
                unsafe { ($($name::slices(&located.$place, elements.clone()),)*) }
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
