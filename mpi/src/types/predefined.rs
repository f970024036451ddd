//! What each predefined datatype is, by its name and size. Names are the same in every ABI.

use std::ffi::c_int;

use rondel_schedule::{Basic, Datatype, DatatypeError};

use super::Type;
use super::recipe::measure;
use crate::host::{Host, pmpi, text_of};

/// What a predefined type holds, for reductions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Basic(Basic),
    LongDouble,
    ComplexLongDouble,
    /// `MPI_LONG_DOUBLE_INT`
    IndexedLongDouble,
    /// `MPI_2REAL`: a value and an index, both floats.
    TwoF32,
    /// `MPI_2DOUBLE_PRECISION`
    TwoF64,
    /// Numbers of this size that only the host can reduce, such as `MPI_REAL16`.
    Foreign(usize),
}

impl Scalar {
    /// Bytes match anything, and so do pairs: `MPI_2INT` matches two `MPI_INT`s.
    pub fn moved_as(self) -> Option<Basic> {
        use Basic::*;
        let Self::Basic(basic) = self else { return None };
        let matches_any =
            matches!(basic, U8 | IndexedI16 | IndexedI32 | IndexedI64 | IndexedF32 | IndexedF64);
        (!matches_any).then_some(basic)
    }

    fn signed(bytes: usize) -> Self {
        Self::of_size(bytes, &[Basic::I8, Basic::I16, Basic::I32, Basic::I64, Basic::I128])
    }

    fn float(bytes: usize) -> Self {
        Self::of_size(bytes, &[Basic::F16, Basic::F32, Basic::F64])
    }

    fn complex(bytes: usize) -> Self {
        Self::of_size(bytes, &[Basic::ComplexF32, Basic::ComplexF64])
    }

    fn of_size(bytes: usize, basics: &[Basic]) -> Self {
        let basic = basics.iter().copied().find(|basic| basic.size() == bytes);
        basic.map_or(Self::Foreign(bytes), Self::Basic)
    }
}

fn scalar_named(name: &str, bytes: usize) -> Scalar {
    use Basic::*;
    let name = name.trim_start_matches("MPI_").trim_start_matches("MPIX_");
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name {
        "FLOAT_INT" => Scalar::Basic(IndexedF32),
        "DOUBLE_INT" => Scalar::Basic(IndexedF64),
        "LONG_INT" => Scalar::Basic(IndexedI64),
        "SHORT_INT" => Scalar::Basic(IndexedI16),
        "2INT" | "2INTEGER" if bytes == 8 => Scalar::Basic(IndexedI32),
        "2REAL" | "2DOUBLE_PRECISION" if bytes == 8 => Scalar::TwoF32,
        "2REAL" | "2DOUBLE_PRECISION" if bytes == 16 => Scalar::TwoF64,
        "LONG_DOUBLE_INT" => Scalar::IndexedLongDouble,
        "LONG_DOUBLE" => Scalar::LongDouble,
        "BFLOAT16" => Scalar::Basic(Bf16),
        "CHAR" if std::ffi::c_char::MIN == 0 => Scalar::Basic(U8),
        _ if starts(&["2"]) => Scalar::Foreign(bytes),
        _ if name.ends_with("LONG_DOUBLE_COMPLEX") => Scalar::ComplexLongDouble,
        _ if name.contains("COMPLEX") => Scalar::complex(bytes),
        _ if name.contains("FLOAT") || starts(&["DOUBLE", "REAL"]) => Scalar::float(bytes),
        _ if starts(&["UNSIGNED", "UINT", "BYTE", "PACKED", "C_BOOL", "CXX_BOOL"]) => {
            Scalar::of_size(bytes, &[U8, U16, U32, U64, U128])
        }
        _ if starts(&[
            "CHAR", "WCHAR", "SIGNED", "SHORT", "INT", "LONG", "LOGICAL", "AINT", "OFFSET", "COUNT",
        ]) =>
        {
            Scalar::signed(bytes)
        }
        _ => Scalar::Foreign(bytes),
    }
}

/// The live type `id`, if `combiner` says that it is predefined.
#[inline(always)]
pub fn translate(host: &Host, id: usize, combiner: c_int) -> Option<Result<Type, DatatypeError>> {
    if ![host.named, host.f90_integer, host.f90_real, host.f90_complex].contains(&combiner) {
        return None;
    }
    let (bytes, _, extent) = measure(id);
    let scalar = match combiner {
        _ if combiner == host.f90_integer => Scalar::signed(bytes),
        _ if combiner == host.f90_real => Scalar::float(bytes),
        _ if combiner == host.f90_complex => Scalar::complex(bytes),
        _ => {
            let (mut name, mut len) = ([0u8; 256], 0);
            // SAFETY: no ABI has longer names.
            unsafe { pmpi!(Type_get_name(id, name.as_mut_ptr(), &raw mut len)) };
            scalar_named(&text_of(&name), bytes)
        }
    };
    let datatype = match scalar {
        Scalar::Basic(basic) => Ok(Datatype::basic(basic)),
        _ => Datatype::resized(0, extent, &Datatype::opaque(bytes)),
    };
    Some(datatype.map(|datatype| Type::new(datatype, Some(scalar), 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_begins_like_another_keeps_its_own_kind() {
        for (name, bytes, scalar) in [
            ("MPI_SHORT", 2, Scalar::Basic(Basic::I16)),
            ("MPI_SHORT_FLOAT", 2, Scalar::Basic(Basic::F16)),
            ("MPIX_C_FLOAT16", 2, Scalar::Basic(Basic::F16)),
            ("MPIX_BFLOAT16", 2, Scalar::Basic(Basic::Bf16)),
            ("MPI_C_SHORT_FLOAT_COMPLEX", 4, Scalar::Foreign(4)),
            ("MPI_FLOAT_INT", 8, Scalar::Basic(Basic::IndexedF32)),
            ("MPI_LONG_LONG_INT", 8, Scalar::Basic(Basic::I64)),
            ("MPI_LONG_DOUBLE", 16, Scalar::LongDouble),
        ] {
            assert_eq!(scalar_named(name, bytes), scalar, "{name}");
        }
    }
}
