//! What each operator should give, worked out in ways that share no code with the kernels.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::kernels::{Basic, Builtin};

pub(super) trait Reference: Pod {
    const BASIC: Basic;

    /// The values on which operators most often go wrong.
    fn edges() -> Vec<Self>;

    fn reduce(op: Builtin, a: Self, b: Self) -> Option<Self>;
}

macro_rules! integers {
    ($($basic:ident = $integer:ty),*) => {
        $(impl Reference for $integer {
            const BASIC: Basic = Basic::$basic;

            fn edges() -> Vec<Self> {
                vec![0, 1, 2, !0, Self::MIN, Self::MAX, Self::MAX / 2 + 1, 1 << (Self::BITS / 2)]
            }

            fn reduce(op: Builtin, a: Self, b: Self) -> Option<Self> {
                let truths = [a, b].iter().filter(|&&value| value != 0).count();
                Some(match op {
                    Builtin::Sum => a.overflowing_add(b).0,
                    Builtin::Product => a.overflowing_mul(b).0,
                    Builtin::Min => if a < b { a } else { b },
                    Builtin::Max => if a < b { b } else { a },
                    Builtin::BitAnd => a & b,
                    Builtin::BitOr => a | b,
                    Builtin::BitXor => a ^ b,
                    Builtin::LogicalAnd => (truths == 2).into(),
                    Builtin::LogicalOr => (truths >= 1).into(),
                    Builtin::LogicalXor => (truths == 1).into(),
                    Builtin::MinLoc | Builtin::MaxLoc | Builtin::Mean => return None,
                })
            }
        })*
    };
}

macro_rules! floats {
    ($($basic:ident = $float:ty),*) => {
        $(impl Reference for $float {
            const BASIC: Basic = Basic::$basic;

            fn edges() -> Vec<Self> {
                let subnormal = Self::from_bits(1);
                let signalling = Self::from_bits(Self::INFINITY.to_bits() | 5);
                [0.0, 1.0, subnormal, Self::MAX, Self::INFINITY, Self::NAN, signalling]
                    .into_iter()
                    .flat_map(|value| [value, -value])
                    .collect()
            }

            fn reduce(op: Builtin, a: Self, b: Self) -> Option<Self> {
                let result = match (op, a.total_cmp(&b)) {
                    (Builtin::Sum | Builtin::Mean, _) => a + b,
                    (Builtin::Product, _) => a * b,
                    (Builtin::Min, Ordering::Less) | (Builtin::Max, Ordering::Greater) => a,
                    (Builtin::Min | Builtin::Max, _) => b,
                    _ => return None,
                };
                let quiet = Self::INFINITY.to_bits() | 1 << (Self::MANTISSA_DIGITS - 2);
                let any_nan = [a, b, result].iter().any(|value| value.is_nan());
                Some(if any_nan { Self::from_bits(quiet) } else { result })
            }
        })*
    };
}

integers!(I8 = i8, I16 = i16, I32 = i32, I64 = i64, I128 = i128);
integers!(U8 = u8, U16 = u16, U32 = u32, U64 = u64, U128 = u128);
floats!(F32 = f32, F64 = f64);

macro_rules! halves {
    ($($basic:ident = $half:ty),*) => {
        $(impl Reference for $half {
            const BASIC: Basic = Basic::$basic;

            fn edges() -> Vec<Self> {
                let signalling = Self::from_bits(Self::INFINITY.to_bits() | 5);
                let [subnormal, half] = [Self::from_bits(1), Self::from_f32(0.5)];
                [Self::ZERO, Self::ONE, half, subnormal, Self::MAX, Self::INFINITY, signalling]
                    .into_iter()
                    .flat_map(|value| [value, -value])
                    .collect()
            }

            fn reduce(op: Builtin, a: Self, b: Self) -> Option<Self> {
                if (op, Self::BASIC) == (Builtin::Mean, Basic::F16) {
                    return None;
                }
                let wide = f64::reduce(op, a.to_f64(), b.to_f64())?;
                let infinity = Self::INFINITY.to_bits();
                let bits = match wide.is_nan() {
                    true => infinity | 1 << (Self::MANTISSA_DIGITS - 2),
                    false => nearest(wide, infinity, |bits| Self::from_bits(bits).to_f64()),
                };
                Some(Self::from_bits(bits))
            }
        })*
    };
}

halves!(F16 = f16, Bf16 = bf16);

/// Rounds to a 16-bit float by searching its values. Ties go to the even one.
fn nearest(wide: f64, infinity: u16, value_of: fn(u16) -> f64) -> u16 {
    let (mut below, mut above) = (0, infinity);
    while above - below > 1 {
        let middle = below.midpoint(above);
        *if value_of(middle) <= wide.abs() { &mut below } else { &mut above } = middle;
    }
    // For rounding, infinity is one more step past the largest value.
    let last = above.min(infinity - 1);
    let halfway = value_of(below) + (value_of(last) - value_of(last - 1)) / 2.0;
    let magnitude = match wide.abs().total_cmp(&halfway) {
        Ordering::Less => below,
        Ordering::Equal => below.next_multiple_of(2),
        Ordering::Greater => above,
    };
    magnitude | u16::from(wide.is_sign_negative()) << 15
}

macro_rules! complex {
    ($($basic:ident = $part:ty),*) => {
        $(impl Reference for [$part; 2] {
            const BASIC: Basic = Basic::$basic;

            fn edges() -> Vec<Self> {
                <$part>::edges().into_iter().flat_map(|part| [[part, 0.1], [-0.0, part]]).collect()
            }

            fn reduce(op: Builtin, [a, b]: Self, [c, d]: Self) -> Option<Self> {
                let sum = |x, y| <$part>::reduce(Builtin::Sum, x, y);
                match op {
                    Builtin::Sum | Builtin::Mean => Some([sum(a, c)?, sum(b, d)?]),
                    Builtin::Product => Some([sum(a * c, -(b * d))?, sum(b * c, a * d)?]),
                    _ => None,
                }
            }
        })*
    };
}

complex!(ComplexF32 = f32, ComplexF64 = f64);

/// A value and its index.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct At<V>(pub V, pub i32);

macro_rules! indexed {
    ($($basic:ident = $value:ty, $order:ident;)*) => {
        $(impl Reference for At<$value> {
            const BASIC: Basic = Basic::$basic;

            fn edges() -> Vec<Self> {
                let at = |value| [-1, i32::MAX].map(|index| At(value, index));
                <$value>::edges().into_iter().flat_map(at).collect()
            }

            fn reduce(op: Builtin, At(a, i): Self, At(b, j): Self) -> Option<Self> {
                let (plain, order) = match op {
                    Builtin::MinLoc => (Builtin::Min, a.$order(&b)),
                    Builtin::MaxLoc => (Builtin::Max, b.$order(&a)),
                    _ => return None,
                };
                let is_number = |value: $value| value.partial_cmp(&value).is_some();
                let order = match (is_number(a), is_number(b)) {
                    (true, true) => order,
                    (a, b) => a.cmp(&b),
                };
                let index = if order.then(i.cmp(&j)).is_le() { i } else { j };
                Some(At(<$value>::reduce(plain, a, b)?, index))
            }
        })*
    };
}

indexed! {
    IndexedI16 = i16, cmp;
    IndexedI32 = i32, cmp;
    IndexedI64 = i64, cmp;
    IndexedF32 = f32, total_cmp;
    IndexedF64 = f64, total_cmp;
}
