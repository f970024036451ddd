//! What each operator does to one pair of elements.
//!
//! Each rule must compile to straight-line code, or the loops around it will not be vectorised, and
//! must give the same bits when its operands are swapped, since the compiler is free to swap them.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

/// An operator's rule for elements of type `T`.
pub(super) trait Operator<T: Pod> {
    fn apply(left: T, right: T) -> T;
}

pub(super) struct Sum;
pub(super) struct Product;
pub(super) struct Min;
pub(super) struct Max;
pub(super) struct BitAnd;
pub(super) struct BitOr;
pub(super) struct BitXor;
pub(super) struct LogicalAnd;
pub(super) struct LogicalOr;
pub(super) struct LogicalXor;

/// `rules!([types] Operator(left, right) => result, …)` defines each operator on each type.
macro_rules! rules {
    ([$($element:ty),*] $rules:tt) => {
        $(rules!(@one $element, $rules);)*
    };
    (@one $element:ty, { $($operator:ident($left:ident, $right:ident) => $result:expr,)* }) => {
        $(impl Operator<$element> for $operator {
            #[inline(always)]
            fn apply($left: $element, $right: $element) -> $element {
                $result
            }
        })*
    };
}

// In two's complement these give the same bits for signed types, which borrow the kernels.
rules!([u8, u16, u32, u64, u128] {
    Sum(a, b) => a.wrapping_add(b),
    Product(a, b) => a.wrapping_mul(b),
    BitAnd(a, b) => a & b,
    BitOr(a, b) => a | b,
    BitXor(a, b) => a ^ b,
    LogicalAnd(a, b) => ((a != 0) & (b != 0)).into(),
    LogicalOr(a, b) => (a | b != 0).into(),
    LogicalXor(a, b) => ((a != 0) ^ (b != 0)).into(),
});

rules!([i8, i16, i32, i64, i128, u8, u16, u32, u64, u128] {
    Min(a, b) => a.min(b),
    Max(a, b) => a.max(b),
});

// The two orders of `lesser` or `greater` differ only for +0 and −0, whose signs are then merged.
rules!([f32, f64] {
    Sum(a, b) => (a + b).canonical(),
    Product(a, b) => (a * b).canonical(),
    Min(a, b) => lesser(a, b).or_bits(lesser(b, a)).unless_unordered(a, b),
    Max(a, b) => greater(a, b).and_bits(greater(b, a)).unless_unordered(a, b),
});

#[inline(always)]
fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

trait Float: Copy {
    fn or_bits(self, other: Self) -> Self;

    fn and_bits(self, other: Self) -> Self;

    /// `self`, or the one fixed NaN if `a` or `b` is any NaN.
    fn unless_unordered(self, a: Self, b: Self) -> Self;

    /// Hides the sign and payload of a NaN, which depend on the CPU and on the order of operands.
    #[inline(always)]
    fn canonical(self) -> Self {
        self.unless_unordered(self, self)
    }
}

macro_rules! floats {
    ($($float:ty: $nan_bits:literal),*) => {
        $(impl Float for $float {
            #[inline(always)]
            fn or_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() | other.to_bits())
            }

            #[inline(always)]
            fn and_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() & other.to_bits())
            }

            #[inline(always)]
            fn unless_unordered(self, a: Self, b: Self) -> Self {
                if a.is_nan() | b.is_nan() { Self::from_bits($nan_bits) } else { self }
            }
        })*
    };
}

// Spelled out, since Rust does not promise the bits of `NAN`.
floats!(f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000);

// Widening is a shift, so these vectorise at every level. They round correctly, as `halves` does.
rules!([bf16] {
    Sum(a, b) => in_f32::<Sum>(a, b),
    Product(a, b) => in_f32::<Product>(a, b),
});

#[inline(always)]
fn in_f32<O: Operator<f32>>(a: bf16, b: bf16) -> bf16 {
    narrow_to_bf16(O::apply(widen_bf16(a), widen_bf16(b)))
}

#[inline(always)]
pub(super) fn widen_bf16(half: bf16) -> f32 {
    f32::from_bits(u32::from(half.to_bits()) << 16)
}

/// To nearest, ties to even. The only NaN must be the fixed one, whose low half cannot carry.
#[inline(always)]
pub(super) fn narrow_to_bf16(result: f32) -> bf16 {
    let bits = result.to_bits();
    bf16::from_bits((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16)
}

macro_rules! ordered_halves {
    ($($half:ident: $nan_bits:literal),*) => {
        $(rules!([$half] {
            Min(a, b) => $half::from_bits(
                by_order::<Min>(a.to_bits(), b.to_bits(), $half::INFINITY.to_bits(), $nan_bits)
            ),
            Max(a, b) => $half::from_bits(
                by_order::<Max>(a.to_bits(), b.to_bits(), $half::INFINITY.to_bits(), $nan_bits)
            ),
        });)*
    };
}

ordered_halves!(f16: 0x7e00, bf16: 0x7fc0);

/// Picks between the bits of two 16-bit floats, as integers: twice the lanes, and no conversion.
#[inline(always)]
fn by_order<O: Operator<i16>>(a: u16, b: u16, infinity: u16, nan: u16) -> u16 {
    const MAGNITUDE: i16 = i16::MAX;
    // Turns sign and magnitude into an order, and back again.
    let flip = |bits: i16| bits ^ (bits >> 15 & MAGNITUDE);
    let (a, b) = (a as i16, b as i16);
    let picked = flip(O::apply(flip(a), flip(b))) as u16;
    if (a & MAGNITUDE).max(b & MAGNITUDE) > infinity as i16 { nan } else { picked }
}

// A complex number is `[re, im]`. Rust never fuses a multiply with an add, which would round the
// two terms differently, and so depend on the level and on the order of operands.
rules!([[f32; 2], [f64; 2]] {
    Product(a, b) => [
        (a[0] * b[0] - a[1] * b[1]).canonical(),
        (a[0] * b[1] + a[1] * b[0]).canonical(),
    ],
});

/// A value and its index, packed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Indexed<V> {
    pub(super) value: V,
    pub(super) index: i32,
}

/// The value that `O` picks, with the lowest index at which it occurs.
pub(super) struct Located<O>(PhantomData<O>);

impl<V: Pod + Candidate, O: Operator<V>> Operator<Indexed<V>> for Located<O> {
    #[inline(always)]
    fn apply(a: Indexed<V>, b: Indexed<V>) -> Indexed<V> {
        let value = O::apply(a.value, b.value);
        let index = |it: Indexed<V>| if it.value.won(value) { it.index } else { i32::MAX };
        Indexed { value, index: index(a).min(index(b)) }
    }
}

trait Candidate {
    /// Whether `self` accounts for `result`, which is the min or max of it and another.
    fn won(self, result: Self) -> bool;
}

macro_rules! candidates {
    ($($value:ty),* => |$it:ident, $result:ident| $won:expr) => {
        $(impl Candidate for $value {
            #[inline(always)]
            fn won(self, $result: Self) -> bool {
                let $it = self;
                $won
            }
        })*
    };
}

candidates!(i16, i32, i64 => |it, result| it == result);
// Every NaN wins, so all of them tie, and the order of operands cannot matter.
candidates!(f32, f64 => |it, result| it.is_nan() | (it.to_bits() == result.to_bits()));
