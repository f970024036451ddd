//! The operators of reductions.

use pyo3::prelude::*;
use rondel_schedule::Builtin;

macro_rules! operators {
    ($($name:ident),*) => {
        /// A way to combine two elements.
        #[pyclass(module = "rondel", frozen, eq, hash, from_py_object)]
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Operator {
            $($name),*
        }

        impl Operator {
            pub fn builtin(self) -> Builtin {
                match self {
                    $(Self::$name => Builtin::$name),*
                }
            }
        }
    };
}

operators! {
    Sum, Product, Mean, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor, MinLoc,
    MaxLoc
}

impl Operator {
    /// What it means for booleans, in NumPy and in PyTorch.
    pub fn on_booleans(self) -> Self {
        match self {
            Self::Sum | Self::Max | Self::BitOr => Self::LogicalOr,
            Self::Product | Self::Min | Self::BitAnd => Self::LogicalAnd,
            Self::BitXor => Self::LogicalXor,
            other => other,
        }
    }
}
