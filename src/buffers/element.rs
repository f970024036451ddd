//! The types that buffers hold.
//!
//! Elements travel packed: their data, without padding. Only [`Indexed`] has any padding.
//!
//! Zero bytes are a valid element. Any others are one only by way of [`read_packed`], or of unpacking
//! with [`datatype_of`] or the view of a slice. Those turn any byte into a valid `bool`.

use std::any::TypeId;
use std::mem::MaybeUninit;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};
use num_complex::Complex;
use rondel_progress::kernels::ExactSum;
use rondel_schedule::{Basic, Datatype};

pub(crate) mod sealed {
    use super::Basic;

    pub trait Element {
        /// The basic type of an `Indexed` or a `bool`, which are not `Pod`.
        const NOT_POD: Option<Basic>;
    }

    /// Picks any `Pod` and `bool` from the types whose bits `bytemuck` can check. Coherence allows no
    /// impl for `bool` beside one for any `Pod`.
    #[diagnostic::on_unimplemented(
        message = "`{T}` is not an element: it is neither `Pod` nor `bool`"
    )]
    pub trait BitsOf<T> {
        const NOT_POD: Option<Basic>;
    }

    impl<T: bytemuck::Pod> BitsOf<T> for T {
        const NOT_POD: Option<Basic> = None;
    }

    impl BitsOf<bool> for u8 {
        const NOT_POD: Option<Basic> = Some(Basic::Bool);
    }

    pub trait Summable: bytemuck::Pod {
        /// Its own basic type or, in an array, that of the innermost elements.
        const BASIC: Basic;
    }

    pub trait Indexable {
        const WITH_INDEX: Basic;
    }
}

/// A type that can be sent: any [`bytemuck::Pod`], a `bool` or an [`Indexed`].
///
/// Any byte but 0 arrives in a `bool` as `true`. The others accept every bit pattern.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element: it is neither `Pod` nor `bool`",
    note = "for a list of buffers, pass `rondel::Several(list)`"
)]
pub trait Element: sealed::Element + Copy + Send + Sync + 'static {}

impl<T: NoUninit + CheckedBitPattern<Bits: sealed::BitsOf<T>>> sealed::Element for T {
    const NOT_POD: Option<Basic> = <T::Bits as sealed::BitsOf<T>>::NOT_POD;
}

#[diagnostic::do_not_recommend]
impl<T: NoUninit + CheckedBitPattern<Bits: sealed::BitsOf<T>> + Send + Sync> Element for T {}

/// A type with a built-in sum: any [`Number`], an [`ExactSum`], or an array of one of these.
pub trait Summable: Element + sealed::Summable {}

/// A type with built-in sums and products: any [`Real`], any [`Float`], or an array of numbers.
///
/// A built-in operator works on each element of an array by itself.
pub trait Number: Summable {}

/// A type with a [`Mean`](crate::Mean): [`f16`](struct@f16), [`bf16`], `f32`, `f64`, `Complex<f32>`,
/// `Complex<f64>`, or an array of one of these.
pub trait Float: Number {}

/// A type with a built-in order: any [`Integer`], [`f16`](struct@f16), [`bf16`], `f32`, `f64`, or an
/// array of one of these.
pub trait Real: Number {}

/// A type with built-in bitwise and logical operators: an integer, or an array of them.
pub trait Integer: Real {}

impl<T: Summable, const N: usize> sealed::Summable for [T; N] {
    const BASIC: Basic = T::BASIC;
}
impl<T: Summable, const N: usize> Summable for [T; N] {}
impl<T: Number, const N: usize> Number for [T; N] {}
impl<T: Float, const N: usize> Float for [T; N] {}
impl<T: Real, const N: usize> Real for [T; N] {}
impl<T: Integer, const N: usize> Integer for [T; N] {}

/// A type that an [`Indexed`] can hold: `i16`, `i32`, `i64`, `f32` or `f64`.
pub trait Indexable: Real + sealed::Indexable {}

/// A value and where it came from, for [`MinLoc`](crate::MinLoc) and [`MaxLoc`](crate::MaxLoc).
///
/// It is laid out like `MPI_DOUBLE_INT` and its kin. Its padding is never read, sent or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Indexed<V> {
    /// What is compared.
    pub value: V,
    /// Any label, such as a rank or a position. Of equal values, the lowest index wins.
    pub index: i32,
}

impl<V: Indexable> Element for Indexed<V> {}

impl<V: Indexable> sealed::Element for Indexed<V> {
    const NOT_POD: Option<Basic> = {
        assert!(size_of::<Self>() == V::WITH_INDEX.fields().1, "this target pads differently");
        Some(V::WITH_INDEX)
    };
}

macro_rules! indexables {
    ($($value:ty = $basic:expr),*) => {$(
        impl Indexable for $value {}
        impl sealed::Indexable for $value {
            const WITH_INDEX: Basic = $basic;
        }
    )*};
}

indexables! {
    i16 = Basic::IndexedI16, i32 = Basic::IndexedI32, i64 = Basic::IndexedI64,
    f32 = Basic::IndexedF32, f64 = Basic::IndexedF64
}

macro_rules! numbers {
    (
        integers: $($integer:ty = $i:expr),*;
        floats: $($float:ty = $f:expr),*;
        complex: $($complex:ty = $c:expr),*
    ) => {
        $(impl Integer for $integer {})*
        $(impl Real for $integer {})*
        $(impl Real for $float {})*
        $(impl Float for $float {})*
        $(impl Float for $complex {})*
        $(impl Number for $integer {})*
        $(impl Number for $float {})*
        $(impl Number for $complex {})*
        numbers!($($integer = $i,)* $($float = $f,)* $($complex = $c,)* ExactSum = Basic::ExactSum);
    };
    ($($number:ty = $basic:expr),*) => {
        $(
            impl Summable for $number {}
            impl sealed::Summable for $number {
                const BASIC: Basic = $basic;
            }
        )*

        /// The basic type that `T` is, if any. The comparisons fold away when compiled.
        #[inline]
        pub(crate) fn basic_of<T: Element>() -> Option<Basic> {
            $(if TypeId::of::<T>() == TypeId::of::<$number>() {
                return Some($basic);
            })*
            T::NOT_POD
        }
    };
}

numbers! {
    integers:
    i8 = Basic::I8, i16 = Basic::I16, i32 = Basic::I32, i64 = Basic::I64, i128 = Basic::I128,
    u8 = Basic::U8, u16 = Basic::U16, u32 = Basic::U32, u64 = Basic::U64, u128 = Basic::U128,
    isize = if isize::BITS == 64 { Basic::I64 } else { Basic::I32 },
    usize = if usize::BITS == 64 { Basic::U64 } else { Basic::U32 };
    floats: f16 = Basic::F16, bf16 = Basic::Bf16, f32 = Basic::F32, f64 = Basic::F64;
    complex: Complex<f32> = Basic::ComplexF32, Complex<f64> = Basic::ComplexF64
}

/// The bytes of data in a `T`. This is 0 for a type of no size.
#[inline]
pub(crate) const fn packed_bytes<T: Element>() -> usize {
    const {
        match T::NOT_POD {
            Some(basic) => basic.size(),
            None => size_of::<T>(),
        }
    }
}

/// Whether a slice of `T` differs from its packed form, and so needs a layout: it has padding, or
/// takes only some bytes.
#[inline]
pub(crate) const fn is_padded<T: Element>() -> bool {
    const { packed_bytes::<T>() != size_of::<T>() || is_bool::<T>() }
}

#[inline]
pub(crate) const fn is_bool<T: Element>() -> bool {
    const { matches!(T::NOT_POD, Some(Basic::Bool)) }
}

/// The datatype of one `T`.
pub(crate) fn datatype_of<T: Element>() -> Datatype {
    basic_of::<T>().map_or_else(|| Datatype::opaque(size_of::<T>()), Datatype::basic)
}

/// Calls `visit` with the offset in a `T`, the packed offset and the length of each run of data.
#[inline(always)]
fn for_each_run<T: Element>(mut visit: impl FnMut(usize, usize, usize)) {
    let Some(basic) = T::NOT_POD else { return visit(0, 0, size_of::<T>()) };
    let mut packed = 0;
    for &(offset, len) in basic.fields().0 {
        visit(offset, packed, len);
        packed += len;
    }
}

/// # Safety
/// `from` is readable and initialised for [`packed_bytes`]. It need not be aligned.
#[inline(always)]
pub(crate) unsafe fn read_packed<T: Element>(from: *const u8) -> T {
    let mut element = MaybeUninit::<T>::uninit();
    let to = element.as_mut_ptr().cast::<u8>();
    // SAFETY: the runs lie within both forms and cover every field, and a field accepts any bits
    // unless it is a `bool`.
    unsafe {
        for_each_run::<T>(|offset, packed, len| {
            to.add(offset).copy_from_nonoverlapping(from.add(packed), len);
        });
        if is_bool::<T>() {
            to.write(to.read().min(1));
        }
        element.assume_init()
    }
}

/// # Safety
/// `to` is writable for [`packed_bytes`]. It need not be aligned.
#[inline(always)]
pub(crate) unsafe fn write_packed<T: Element>(to: *mut u8, element: T) {
    let from = (&raw const element).cast::<u8>();
    // SAFETY: the runs lie within both forms, and leave out the padding.
    for_each_run::<T>(|offset, packed, len| unsafe {
        to.add(packed).copy_from_nonoverlapping(from.add(offset), len);
    });
}
