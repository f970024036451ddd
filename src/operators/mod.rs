//! The operators of reductions.

pub(crate) mod averaging;
pub(crate) mod per_element;

use rondel_progress::kernels::{Basic, Builtin};
use rondel_progress::{Operator as Code, OperatorKind};

use crate::buffers::element::{basic_of, packed_bytes, read_packed, write_packed};
use crate::{Element, Float, Indexable, Indexed, Integer, Number, Real, Summable};

pub(crate) mod sealed {
    use rondel_progress::{Description, Invalid, Memory, Operands};
    use rondel_schedule::Shape;

    /// What an operator keeps for one call, and does before and after its program.
    pub trait State: Default + Send + 'static {
        /// Gives the description to start the call with.
        ///
        /// # Safety
        /// As for [`Averaging::begin`](crate::Averaging::begin).
        #[inline(always)]
        unsafe fn begin(
            &mut self,
            _shape: &Shape,
            described: Result<Description, Invalid>,
            _memory: impl FnOnce() -> [Memory; 2],
        ) -> Result<Description, Invalid> {
            described
        }

        /// And its operands.
        #[inline(always)]
        fn locate(&mut self, operands: Operands) -> Operands {
            operands
        }
    }

    impl State for () {}

    pub trait Operator<T: super::Element> {
        const KIND: super::OperatorKind;
        type State: State;

        /// The type that it combines, if that is basic. Of an array, a built-in one takes the elements.
        #[inline]
        fn basic(&self) -> Option<super::Basic> {
            super::basic_of::<T>()
        }

        /// Good for as long as `self` stays where it is.
        fn code(&self) -> super::Code;

        /// The packed bytes that no piece may split. This is 0 for a type of no size.
        #[inline]
        fn element_bytes(&self) -> usize {
            super::packed_bytes::<T>()
        }
    }
}

/// An associative way to combine two elements: a built-in one such as [`Sum`], or a closure
/// `Fn(T, T) -> T`.
///
/// A closure's first argument comes from the lower ranks, unless it is wrapped in [`Commutative`].
/// It may run on any thread of its rank, in the floating-point mode in which its call was started. It
/// must not call rondel. If it panics, its call fails.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an operator on `{T}`")]
pub trait Operator<T: Element>: sealed::Operator<T> + Send + Sync {}

macro_rules! state_of {
    (Mean) => {
        averaging::Averaging
    };
    ($other:ident) => {
        ()
    };
}

macro_rules! builtin_on {
    ([$($generics:tt)*] $name:ident, $element:ty, $basic:expr) => {
        impl<$($generics)*> Operator<$element> for $name {}

        impl<$($generics)*> sealed::Operator<$element> for $name {
            const KIND: OperatorKind = OperatorKind::Builtin(Builtin::$name);
            type State = state_of!($name);

            #[inline]
            fn code(&self) -> Code {
                Code::Builtin
            }

            #[inline]
            fn basic(&self) -> Option<Basic> {
                Some($basic)
            }

            #[inline]
            fn element_bytes(&self) -> usize {
                const { $basic.size() }
            }
        }
    };
}

macro_rules! builtins {
    ($($(#[$doc:meta])* $name:ident: $bound:ident $(| $bool:ty)?;)*) => {
        builtins!($($(#[$doc])* $name: T: $bound => T, T::BASIC;)*);
        $($(builtin_on!([] $name, $bool, Basic::Bool);)?)*
    };
    ($($(#[$doc:meta])* $name:ident: $T:ident: $bound:ident => $element:ty, $basic:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        builtin_on!([$T: $bound] $name, $element, $basic);
    )*};
}

builtins! {
    /// Addition. Integers wrap.
    Sum: Summable;
    /// The sum, divided by the number of ranks that it is over. In a scan, those are the ranks so far.
    ///
    /// A mean of [`f16`](struct@crate::f16) is added in `f32`, so it does not overflow. Integers have none:
    ///
    /// ```compile_fail,E0277
    /// rondel::init().unwrap().allreduce(&mut [1_i32], rondel::Mean);
    /// ```
    Mean: Float;
    /// Multiplication. Integers wrap.
    Product: Number;
    /// The smaller, or NaN if either is.
    ///
    /// Complex numbers have no order:
    ///
    /// ```compile_fail,E0277
    /// let comm = rondel::init().unwrap();
    /// comm.allreduce(&mut [rondel::Complex::new(1.0_f64, 0.0)], rondel::Min);
    /// ```
    Min: Real | bool;
    /// The larger, or NaN if either is.
    Max: Real | bool;
    /// Bitwise and.
    BitAnd: Integer | bool;
    /// Bitwise or.
    BitOr: Integer | bool;
    /// Bitwise exclusive or.
    BitXor: Integer | bool;
    /// Whether both are true. Of integers, any but 0 is true, and the result is 0 or 1.
    LogicalAnd: Integer | bool;
    /// Whether either is true, in the same way.
    LogicalOr: Integer | bool;
    /// Whether just one is true, in the same way.
    LogicalXor: Integer | bool;
}

builtins! {
    /// The value that [`Min`] gives, with the lowest index at which it occurs. All NaNs tie.
    ///
    /// It works on [`Indexed`] elements alone:
    ///
    /// ```compile_fail,E0277
    /// let comm = rondel::init().unwrap();
    /// comm.allreduce(&mut [1.0_f64], rondel::MinLoc);
    /// ```
    MinLoc: V: Indexable => Indexed<V>, V::WITH_INDEX;
    /// The value that [`Max`] gives, with the lowest index at which it occurs. All NaNs tie.
    MaxLoc: V: Indexable => Indexed<V>, V::WITH_INDEX;
}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> Operator<T> for F {}

impl<T: Element, F: Fn(T, T) -> T> sealed::Operator<T> for F {
    const KIND: OperatorKind = OperatorKind::Ordered;
    type State = ();

    fn code(&self) -> Code {
        Code::Closure(apply::<T, F>, std::ptr::from_ref(self).cast())
    }
}

/// Declares that a closure's operands may be swapped, which allows faster algorithms.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> Operator<T> for Commutative<F> {}

impl<T: Element, F: Fn(T, T) -> T> sealed::Operator<T> for Commutative<F> {
    const KIND: OperatorKind = OperatorKind::Commutative;
    type State = ();

    fn code(&self) -> Code {
        sealed::Operator::<T>::code(&self.0)
    }
}

/// # Safety
/// `closure` points to an `F`, and the rest is as for a kernel on `T`.
unsafe fn apply<T: Element, F: Fn(T, T) -> T>(
    closure: *const (),
    to: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let size = packed_bytes::<T>();
    // SAFETY: the caller's promise. Both operands are read before `to`, which may be one of them.
    unsafe {
        let closure = &*closure.cast::<F>();
        for at in (0..bytes.checked_div(size).unwrap_or(0)).map(|index| index * size) {
            let result = closure(read_packed(left.add(at)), read_packed(right.add(at)));
            write_packed(to.add(at), result);
        }
    }
}
