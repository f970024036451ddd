//! Which kernel serves each operator and type. Tables are filled at compile time, one per level.

use bytemuck::Pod;
use half::{bf16, f16};

use super::loops::Compiled;
use super::operators::{
    BitAnd, BitOr, BitXor, Indexed, Located, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Operator,
    Product, Sum,
};
use super::{Basic, Builtin, Kernel};

const BASICS: usize = Basic::ALL.len();
const BUILTINS: usize = Builtin::ALL.len();

pub(super) struct Table([[Option<Kernel>; BUILTINS]; BASICS]);

impl Table {
    pub(super) const fn new<C: Compiled>() -> Self {
        let mut kernels = [[None; BUILTINS]; BASICS];
        let mut cell = 0;
        while cell < BASICS * BUILTINS {
            let (basic, op) = (cell / BUILTINS, cell % BUILTINS);
            kernels[basic][op] = select::<C>(Builtin::ALL[op], Basic::ALL[basic]);
            cell += 1;
        }
        Self(kernels)
    }

    #[inline]
    pub(super) fn get(&self, op: Builtin, basic: Basic) -> Option<Kernel> {
        self.0[basic as usize][op as usize]
    }
}

const fn select<C: Compiled>(op: Builtin, basic: Basic) -> Option<Kernel> {
    // Only min and max depend on the sign. Sharing the rest spares 40 kernels a level.
    macro_rules! integer {
        ($element:ty, $unsigned:ty) => {
            match op {
                Builtin::Sum => entry::<C, $unsigned, Sum>(),
                Builtin::Product => entry::<C, $unsigned, Product>(),
                Builtin::Min => entry::<C, $element, Min>(),
                Builtin::Max => entry::<C, $element, Max>(),
                Builtin::BitAnd => entry::<C, $unsigned, BitAnd>(),
                Builtin::BitOr => entry::<C, $unsigned, BitOr>(),
                Builtin::BitXor => entry::<C, $unsigned, BitXor>(),
                Builtin::LogicalAnd => entry::<C, $unsigned, LogicalAnd>(),
                Builtin::LogicalOr => entry::<C, $unsigned, LogicalOr>(),
                Builtin::LogicalXor => entry::<C, $unsigned, LogicalXor>(),
                Builtin::MinLoc | Builtin::MaxLoc => None,
            }
        };
    }
    macro_rules! float {
        ($element:ty) => {
            match op {
                Builtin::Sum => float_entry::<C, $element, Sum>(),
                Builtin::Product => float_entry::<C, $element, Product>(),
                Builtin::Min => float_entry::<C, $element, Min>(),
                Builtin::Max => float_entry::<C, $element, Max>(),
                _ => None,
            }
        };
    }
    macro_rules! complex {
        ($part:ty) => {
            match op {
                Builtin::Sum => float_entry::<C, $part, Sum>(),
                Builtin::Product => float_entry::<C, [$part; 2], Product>(),
                _ => None,
            }
        };
    }
    macro_rules! indexed {
        ($value:ty, $entry:ident) => {
            match op {
                Builtin::MinLoc => $entry::<C, Indexed<$value>, Located<Min>>(),
                Builtin::MaxLoc => $entry::<C, Indexed<$value>, Located<Max>>(),
                _ => None,
            }
        };
    }
    match basic {
        Basic::I8 => integer!(i8, u8),
        Basic::I16 => integer!(i16, u16),
        Basic::I32 => integer!(i32, u32),
        Basic::I64 => integer!(i64, u64),
        Basic::I128 => integer!(i128, u128),
        Basic::U8 => integer!(u8, u8),
        Basic::U16 => integer!(u16, u16),
        Basic::U32 => integer!(u32, u32),
        Basic::U64 => integer!(u64, u64),
        Basic::U128 => integer!(u128, u128),
        Basic::F32 => float!(f32),
        Basic::F64 => float!(f64),
        Basic::F16 => match op {
            Builtin::Sum => Some(C::reduce_f16::<Sum>),
            Builtin::Product => Some(C::reduce_f16::<Product>),
            Builtin::Min => entry::<C, f16, Min>(),
            Builtin::Max => entry::<C, f16, Max>(),
            _ => None,
        },
        Basic::Bf16 => float!(bf16),
        Basic::ComplexF32 => complex!(f32),
        Basic::ComplexF64 => complex!(f64),
        Basic::IndexedI16 => indexed!(i16, entry),
        Basic::IndexedI32 => indexed!(i32, entry),
        Basic::IndexedI64 => indexed!(i64, entry),
        Basic::IndexedF32 => indexed!(f32, float_entry),
        Basic::IndexedF64 => indexed!(f64, float_entry),
    }
}

const fn entry<C: Compiled, T: Pod, O: Operator<T>>() -> Option<Kernel> {
    Some(C::reduce::<T, O, false>)
}

const fn float_entry<C: Compiled, T: Pod, O: Operator<T>>() -> Option<Kernel> {
    Some(C::reduce::<T, O, true>)
}
