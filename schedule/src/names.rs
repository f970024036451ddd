//! The basic types and the built-in operators.
//!
//! Discriminants index the kernel tables and go into fingerprints, so add variants at the end.

use std::fmt;

/// Declares an enum together with its `ALL` list and its `Display`, so that they cannot disagree.
macro_rules! named {
    (
        $(#[$doc:meta])*
        $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:expr,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every variant, at the index of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

macro_rules! basics {
    ($($variant:ident = $text:literal, $fields:expr, $extent:literal;)*) => {
        named! {
            /// An element type that the built-in operators work on.
            ///
            /// An indexed type is a value followed by an `i32`, like `MPI_DOUBLE_INT`. A widened `f16`
            /// is the `f32` that a mean adds in its place. A `bool` travels as any byte, and is unpacked as 0 or 1.
            Basic {
                $(
                    #[doc = concat!("`", $text, "`")]
                    $variant = $text,
                )*
            }
        }

        impl Basic {
            /// The `(offset, len)` runs of one element's data in C layout, and its extent.
            #[inline]
            pub const fn fields(self) -> (&'static [(usize, usize)], usize) {
                match self {
                    $(Self::$variant => (&$fields, $extent),)*
                }
            }

            /// Bytes in one packed element, which leaves out padding.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => const { total_len(&$fields) },)*
                }
            }
        }
    };
}

basics! {
    I8 = "i8", [(0, 1)], 1;
    I16 = "i16", [(0, 2)], 2;
    I32 = "i32", [(0, 4)], 4;
    I64 = "i64", [(0, 8)], 8;
    I128 = "i128", [(0, 16)], 16;
    U8 = "u8", [(0, 1)], 1;
    U16 = "u16", [(0, 2)], 2;
    U32 = "u32", [(0, 4)], 4;
    U64 = "u64", [(0, 8)], 8;
    U128 = "u128", [(0, 16)], 16;
    F32 = "f32", [(0, 4)], 4;
    F64 = "f64", [(0, 8)], 8;
    F16 = "f16", [(0, 2)], 2;
    Bf16 = "bf16", [(0, 2)], 2;
    ComplexF32 = "complex_f32", [(0, 8)], 8;
    ComplexF64 = "complex_f64", [(0, 16)], 16;
    IndexedI16 = "indexed_i16", [(0, 2), (4, 4)], 8;
    IndexedI32 = "indexed_i32", [(0, 8)], 8;
    IndexedI64 = "indexed_i64", [(0, 12)], 16;
    IndexedF32 = "indexed_f32", [(0, 8)], 8;
    IndexedF64 = "indexed_f64", [(0, 12)], 16;
    ExactSum = "exact_sum", [(0, 280)], 280;
    WideF16 = "widened_f16", [(0, 4)], 4;
    Bool = "bool", [(0, 1)], 1;
}

const fn total_len(runs: &[(usize, usize)]) -> usize {
    match runs {
        [] => 0,
        [(_, len), rest @ ..] => *len + total_len(rest),
    }
}

named! {
    /// An operator that has kernels. All of them commute, and give one fixed NaN for any NaN result.
    Builtin {
        /// Addition. Integers wrap.
        Sum = "sum",
        /// Multiplication. Integers wrap.
        Product = "product",
        /// The lesser operand. NaN propagates, and −0 is less than +0.
        Min = "min",
        /// The greater operand. NaN propagates, and +0 is greater than −0.
        Max = "max",
        /// Bitwise and of integers.
        BitAnd = "bit_and",
        /// Bitwise or of integers.
        BitOr = "bit_or",
        /// Bitwise exclusive or of integers.
        BitXor = "bit_xor",
        /// 1 if both integers are nonzero, or else 0.
        LogicalAnd = "logical_and",
        /// 1 if either integer is nonzero, or else 0.
        LogicalOr = "logical_or",
        /// 1 if exactly one integer is nonzero, or else 0.
        LogicalXor = "logical_xor",
        /// The indexed element whose value `Min` would give. Ties go to the lowest index.
        MinLoc = "min_loc",
        /// The indexed element whose value `Max` would give. Ties go to the lowest index.
        MaxLoc = "max_loc",
        /// Addition of floats, in a call that divides its results afterwards.
        Mean = "mean",
    }
}

impl Builtin {
    /// Whether its kernels are those of a sum.
    pub const fn adds(self) -> bool {
        matches!(self, Self::Sum | Self::Mean)
    }
}
