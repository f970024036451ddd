//! The things that calls accept as buffers.
//!
//! The traits are sealed, since the engine relies on a buffer holding what its view has said when
//! its address is taken.

use std::convert::identity;
use std::slice;
use std::sync::{Arc, OnceLock};

use rondel_progress::Memory;
use rondel_schedule::{Basic, Layout};

use crate::buffers::element::{basic_of, datatype_of, is_padded, packed_bytes};
use crate::{Complex, Element, ExactSum, Indexable, Indexed, bf16, f16};

pub(crate) mod sealed {
    use rondel_progress::Memory;
    pub use rondel_progress::View;

    pub trait Buffer {
        fn view(&self) -> Result<View, String>;
        fn readable(&self) -> Memory;
    }

    pub trait BufferMut {
        /// Like `view`, and no byte is named twice.
        fn view_to_write(&self) -> Result<View, String>;
        fn writable(&mut self) -> Memory;
    }

    pub trait Slice {
        /// The number of elements.
        fn count(&self) -> usize;

        /// What a view says of that. Like one, it is asked for when a call is about to start.
        #[inline(always)]
        fn is_staged(&self) -> Result<bool, String> {
            Ok(false)
        }
    }

    pub trait Borrowed {}

    pub trait Buffers {
        const IS_PAIR: bool;
        fn input_view(&self) -> Result<View, String>;
        fn output_view(&self) -> Result<View, String>;
        /// The input and the output.
        fn memory(&mut self) -> [Memory; 2];
    }
}

use sealed::View;

/// Elements that a call can read: a [`Slice`], one that is [`Laid`](crate::Laid) out by a datatype
/// or cut by counts, [`Several`](crate::Several) buffers, or with the feature `ndarray` an array or a
/// view of any strides.
pub trait Buffer: sealed::Buffer + Send + Sync {
    /// What it holds.
    type Element: Element;
}

/// A [`Buffer`] that a call can also write.
pub trait BufferMut: Buffer + sealed::BufferMut {}

/// A [`Buffer`] whose elements lie side by side: a slice, an array, a `Vec`, a
/// [`SharedBuffer`](crate::SharedBuffer) or a scalar, or one of these behind a reference, a `Box`
/// or an `Arc`.
pub trait Slice: Buffer + sealed::Slice {}

/// The buffers of a call: a pair `(input, output)`, or one buffer.
///
/// One buffer serves as both (in place). On a rank that has only one of the two, such as a rank
/// other than the root of a gather, it is that one; in a pair, the other is ignored and may be empty.
pub trait Buffers: sealed::Buffers + Send {
    /// What they hold.
    type Element: Element;
}

/// Buffers whose output is a `&mut`, so that the caller has it when the call is over.
#[diagnostic::on_unimplemented(
    message = "a blocking or scoped call borrows its output",
    note = "pass `&mut buffer` or `(&input, &mut output)`"
)]
pub trait Borrowed: sealed::Borrowed {}

impl<B: ?Sized> Borrowed for &mut B {}
impl<B: ?Sized> sealed::Borrowed for &mut B {}
impl<I, O: Borrowed> Borrowed for (I, O) {}
impl<I, O: Borrowed> sealed::Borrowed for (I, O) {}

/// The view of `count` elements side by side.
#[inline(always)]
pub(crate) fn view_of_slice<T: Element>(count: usize) -> View {
    let layout = if is_padded::<T>() { Some(endless_layout::<T>()) } else { None };
    let unit = packed_bytes::<T>();
    View { bytes: count * unit, layout, basic: basic_of::<T>(), unit, is_staged: false }
}

/// As many elements as any slice has, for a type that needs a layout, so that no call makes its own.
fn endless_layout<T: Element>() -> Layout {
    static LAYOUTS: [OnceLock<Layout>; Basic::ALL.len()] =
        [const { OnceLock::new() }; Basic::ALL.len()];
    let make = || Layout::repeated(&datatype_of::<T>(), isize::MAX as usize / size_of::<T>(), 0);
    let basic = basic_of::<T>().expect("only basic types need a layout");
    LAYOUTS[basic as usize].get_or_init(|| make().expect("a slice can be this long")).clone()
}

/// Each container has its generics, the type of its elements, and how to get at them.
macro_rules! slices {
    ($([$($generics:tt)*] $container:ty => $element:ty, $shared:path, $unique:path;)*) => {$(
        impl<$($generics)*> Buffer for $container {
            type Element = $element;
        }
        impl<$($generics)*> BufferMut for $container {}
        impl<$($generics)*> Slice for $container {}

        impl<$($generics)*> sealed::Buffer for $container {
            #[inline(always)]
            fn view(&self) -> Result<View, String> {
                Ok(view_of_slice::<$element>($shared(self).len()))
            }

            #[inline(always)]
            fn readable(&self) -> Memory {
                Memory { base: $shared(self).as_ptr().cast_mut().cast(), ..Memory::default() }
            }
        }

        impl<$($generics)*> sealed::BufferMut for $container {
            #[inline(always)]
            fn view_to_write(&self) -> Result<View, String> {
                sealed::Buffer::view(self)
            }

            #[inline(always)]
            fn writable(&mut self) -> Memory {
                Memory { base: $unique(self).as_mut_ptr().cast(), ..Memory::default() }
            }
        }

        impl<$($generics)*> sealed::Slice for $container {
            #[inline]
            fn count(&self) -> usize {
                $shared(self).len()
            }
        }
    )*};
}

slices! {
    [T: Element] [T] => T, identity, identity;
    [T: Element, const N: usize] [T; N] => T, identity, identity;
    [T: Element] Vec<T> => T, identity, identity;
    [T: Element] crate::SharedBuffer<T> => T, identity, identity;
    [V: Indexable] Indexed<V> => Self, slice::from_ref, slice::from_mut;
}

/// Coherence allows no rule for all elements, since an array is both an element and a buffer.
macro_rules! scalars {
    ($($scalar:ty),*) => {
        slices!($([] $scalar => Self, slice::from_ref, slice::from_mut;)*);
    };
}

scalars!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
scalars!(f16, bf16, f32, f64, Complex<f32>, Complex<f64>, ExactSum, bool);

macro_rules! pointers {
    (mutable: $($pointer:ty),*) => {$(
        impl<B: BufferMut + ?Sized> BufferMut for $pointer {}

        impl<B: BufferMut + ?Sized> sealed::BufferMut for $pointer {
            #[inline(always)]
            fn view_to_write(&self) -> Result<View, String> {
                B::view_to_write(self)
            }

            #[inline(always)]
            fn writable(&mut self) -> Memory {
                B::writable(self)
            }
        }
    )*};
    ($($pointer:ty),*) => {$(
        impl<B: Buffer + ?Sized> Buffer for $pointer {
            type Element = B::Element;
        }
        impl<B: Slice + ?Sized> Slice for $pointer {}

        impl<B: Buffer + ?Sized> sealed::Buffer for $pointer {
            #[inline(always)]
            fn view(&self) -> Result<View, String> {
                B::view(self)
            }

            #[inline(always)]
            fn readable(&self) -> Memory {
                B::readable(self)
            }
        }

        impl<B: Slice + ?Sized> sealed::Slice for $pointer {
            #[inline]
            fn count(&self) -> usize {
                B::count(self)
            }

            #[inline(always)]
            fn is_staged(&self) -> Result<bool, String> {
                B::is_staged(self)
            }
        }
    )*};
}

pointers!(&B, &mut B, Box<B>, Arc<B>);
pointers!(mutable: &mut B, Box<B>);

impl<B: BufferMut> Buffers for B {
    type Element = B::Element;
}

impl<B: BufferMut> sealed::Buffers for B {
    const IS_PAIR: bool = false;

    #[inline(always)]
    fn input_view(&self) -> Result<View, String> {
        self.view()
    }

    #[inline(always)]
    fn output_view(&self) -> Result<View, String> {
        self.view_to_write()
    }

    #[inline(always)]
    fn memory(&mut self) -> [Memory; 2] {
        [self.writable(); 2]
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Buffers for (I, O) {
    type Element = I::Element;
}

impl<I: Buffer, O: BufferMut> sealed::Buffers for (I, O) {
    const IS_PAIR: bool = true;

    #[inline(always)]
    fn input_view(&self) -> Result<View, String> {
        self.0.view()
    }

    #[inline(always)]
    fn output_view(&self) -> Result<View, String> {
        self.1.view_to_write()
    }

    #[inline(always)]
    fn memory(&mut self) -> [Memory; 2] {
        [self.0.readable(), self.1.writable()]
    }
}
