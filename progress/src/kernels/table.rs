//! Which kernel serves each operator and type. Tables are filled at compile time, one per level.

use bytemuck::Pod;
use half::{bf16, f16};

use super::conversions::{Conversion, ToBf16, Widen};
use super::folds::{Plain, WideBf16, WideF16};
use super::loads::suits_vectors;
use super::loops::Compiled;
use super::operators::{
    BitAnd, BitOr, BitXor, Indexed, Located, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Operator,
    Product, Sum,
};
use super::{Basic, Builtin, ExactSum, FoldKernel, Kernel, MeanRule, exact_sum};

const BASICS: usize = Basic::ALL.len();
const BUILTINS: usize = Builtin::ALL.len();

const _: () = assert!(Basic::ExactSum.size() == size_of::<ExactSum>());

/// The kernel of an operator and a type, and any with many inputs.
type Entry = Option<(Kernel, Option<FoldKernel>)>;

pub(super) struct Table {
    entries: [[Entry; BUILTINS]; BASICS],
    /// The sums of `f16` and of `bf16` that widen.
    wide_sums: [FoldKernel; 2],
    means: [Option<MeanRule>; BASICS],
    /// From `f32` to `bf16`, and back.
    bf16_conversions: [Conversion; 2],
}

impl Table {
    pub(super) const fn new<C: Compiled>() -> Self {
        let mut kernels = [[None; BUILTINS]; BASICS];
        let mut cell = 0;
        while cell < BASICS * BUILTINS {
            let (basic, op) = (cell / BUILTINS, cell % BUILTINS);
            kernels[basic][op] = select::<C>(Builtin::ALL[op], Basic::ALL[basic]);
            cell += 1;
        }
        let wide_sums = [C::fold::<WideF16<C::Lanes>, true>, C::fold::<WideBf16, true>];
        let (mut means, mut basic) = ([None; BASICS], 0);
        while basic < BASICS {
            means[basic] = MeanRule::new::<C>(Basic::ALL[basic]);
            basic += 1;
        }
        let bf16_conversions = [C::convert::<ToBf16>, C::convert::<Widen<WideBf16>>];
        Self { entries: kernels, wide_sums, means, bf16_conversions }
    }

    pub(super) fn bf16_conversions(&self) -> [Conversion; 2] {
        self.bf16_conversions
    }

    #[inline]
    pub(super) fn mean(&self, basic: Basic) -> Option<MeanRule> {
        self.means[basic as usize]
    }

    #[inline]
    pub(super) fn get(&self, op: Builtin, basic: Basic) -> Option<Kernel> {
        Some(self.entries[basic as usize][op as usize]?.0)
    }

    pub(super) fn fold(&self, op: Builtin, basic: Basic, widens: bool) -> Option<FoldKernel> {
        match (op, basic, widens) {
            (Builtin::Sum, Basic::F16, true) => Some(self.wide_sums[0]),
            (Builtin::Sum | Builtin::Mean, Basic::Bf16, true) => Some(self.wide_sums[1]),
            _ => self.entries[basic as usize][op as usize]?.1,
        }
    }
}

const fn select<C: Compiled>(op: Builtin, basic: Basic) -> Entry {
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
                Builtin::MinLoc | Builtin::MaxLoc | Builtin::Mean => None,
            }
        };
    }
    macro_rules! float {
        ($element:ty) => {
            match op {
                Builtin::Sum | Builtin::Mean => float_entry::<C, $element, Sum>(),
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
                Builtin::Sum | Builtin::Mean => float_entry::<C, $part, Sum>(),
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
            Builtin::Sum => Some((C::reduce_f16::<Sum>, None)),
            Builtin::Product => Some((C::reduce_f16::<Product>, None)),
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
        Basic::ExactSum => match op {
            Builtin::Sum => Some((exact_sum::add, None)),
            _ => None,
        },
        Basic::Bool => match op {
            Builtin::LogicalAnd | Builtin::BitAnd | Builtin::Min => entry::<C, u8, LogicalAnd>(),
            Builtin::LogicalOr | Builtin::BitOr | Builtin::Max => entry::<C, u8, LogicalOr>(),
            Builtin::LogicalXor | Builtin::BitXor => entry::<C, u8, LogicalXor>(),
            _ => None,
        },
        Basic::WideF16 => match op {
            Builtin::Mean => float_entry::<C, f32, Sum>(),
            _ => None,
        },
    }
}

const fn entry<C: Compiled, T: Pod, O: Operator<T>>() -> Entry {
    entry_of::<C, T, O, false>()
}

const fn float_entry<C: Compiled, T: Pod, O: Operator<T>>() -> Entry {
    entry_of::<C, T, O, true>()
}

const fn entry_of<C: Compiled, T: Pod, O: Operator<T>, const HAS_FLOATS: bool>() -> Entry {
    let fold: FoldKernel = C::fold::<Plain<T, O>, HAS_FLOATS>;
    Some((C::reduce::<T, O, HAS_FLOATS>, if suits_vectors::<T>() { Some(fold) } else { None }))
}
