//! The operands of steps, and the slices that a step's closure gets for them.

use std::slice;

use rondel_progress::compose::{Extent, Operand, Use};

use super::composed::Composed;
use super::span::Span;
use crate::Element;

pub(super) mod sealed {
    use super::{Composed, Extent, Operand, slice};

    pub trait Operands: 'static {
        type Slices<'a>;

        /// Finds them among `buffers`, and adds them to `all`.
        fn locate(self, buffers: &Composed, all: &mut Vec<Operand>) -> Result<(), String>;

        /// Takes an extent for each that `locate` has added.
        ///
        /// # Safety
        /// Each holds elements of its operand's type, and for `'a` nothing uses those in a way that conflicts.
        unsafe fn slices<'a>(extents: &mut slice::Iter<'_, Extent>) -> Self::Slices<'a>;
    }
}

/// What a step uses: a [`Reads`], a [`Writes`], a [`ReadsWhole`], or a tuple of up to eight operands. Its
/// closure gets a slice in the place of each. For more than eight, nest tuples.
#[diagnostic::on_unimplemented(note = "write `span.read()` or `span.write()`, or a tuple of those")]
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
            type Slices<'a> = $slice;

            fn locate(self, buffers: &Composed, all: &mut Vec<Operand>) -> Result<(), String> {
                let ((buffer, start), elements) = (buffers.locate(self.0)?, self.0.elements());
                let (start, element_bytes) = (start.cast(), size_of::<T>());
                all.push(Operand { buffer, start, elements, element_bytes, is_for: Use::$use });
                Ok(())
            }

            unsafe fn slices<'a>(extents: &mut slice::Iter<'_, Extent>) -> $slice {
                let &(start, count) = extents.next().expect("each operand has one");
                // SAFETY: the caller's promise.
                unsafe { slice::$from_parts(start.cast::<T>().as_ptr(), count) }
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
            type Slices<'a> = ($($name::Slices<'a>,)*);

            fn locate(self, buffers: &Composed, all: &mut Vec<Operand>) -> Result<(), String> {
                $(self.$place.locate(buffers, all)?;)*
                Ok(())
            }

            unsafe fn slices<'a>(extents: &mut slice::Iter<'_, Extent>) -> Self::Slices<'a> {
                // SAFETY: the caller's promise.
                unsafe { ($($name::slices(extents),)*) }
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
