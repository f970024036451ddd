//! Operands of any basic type, packed as the kernels take them or padded as MPI does.

use half::{bf16, f16};
use rondel_progress::kernels::Basic;

/// Small whole numbers, so that floats are exact, and zeros and ties are common.
pub fn random(basic: Basic, count: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    // No sum may overflow: Open MPI's vector code saturates these two types, where rondel wraps.
    let least = if matches!(basic, Basic::U8 | Basic::U16) { 0 } else { -9 };
    (0..count).flat_map(|_| element(basic, rng.i8(least..=9), rng.i8(0..=9))).collect()
}

/// Ones and minus ones, by which a float can be multiplied for ever and stay normal.
pub fn signs(basic: Basic, count: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    (0..count).flat_map(|_| element(basic, if rng.bool() { 1 } else { -1 }, 0)).collect()
}

/// `second` is the imaginary part or the index, where the type has one.
fn element(basic: Basic, value: i8, second: i8) -> Vec<u8> {
    let pair = |first, other| [element(first, value, 0), element(other, second, 0)].concat();
    match basic {
        Basic::I8 | Basic::U8 => value.to_ne_bytes().into(),
        Basic::I16 | Basic::U16 => i16::from(value).to_ne_bytes().into(),
        Basic::I32 | Basic::U32 => i32::from(value).to_ne_bytes().into(),
        Basic::I64 | Basic::U64 => i64::from(value).to_ne_bytes().into(),
        Basic::I128 | Basic::U128 => i128::from(value).to_ne_bytes().into(),
        Basic::F16 => f16::from(value).to_ne_bytes().into(),
        Basic::Bf16 => bf16::from(value).to_ne_bytes().into(),
        Basic::F32 => f32::from(value).to_ne_bytes().into(),
        Basic::F64 => f64::from(value).to_ne_bytes().into(),
        Basic::ComplexF32 => pair(Basic::F32, Basic::F32),
        Basic::ComplexF64 => pair(Basic::F64, Basic::F64),
        Basic::IndexedI16 => pair(Basic::I16, Basic::I32),
        Basic::IndexedI32 => pair(Basic::I32, Basic::I32),
        Basic::IndexedI64 => pair(Basic::I64, Basic::I32),
        Basic::IndexedF32 => pair(Basic::F32, Basic::I32),
        Basic::IndexedF64 => pair(Basic::F64, Basic::I32),
        _ => unreachable!("Open MPI has no {basic}"),
    }
}

/// The same elements in C's layout, with zeros for padding.
pub fn padded(basic: Basic, packed: &[u8]) -> Vec<u8> {
    let mut padded = vec![0; packed.len() / basic.size() * basic.fields().1];
    places(basic).zip(packed).for_each(|(place, &byte)| padded[place] = byte);
    padded
}

/// The inverse of [`padded`].
pub fn packed(basic: Basic, padded: &[u8]) -> Vec<u8> {
    places(basic).map_while(|place| padded.get(place).copied()).collect()
}

/// Where each packed byte lies in C's layout.
fn places(basic: Basic) -> impl Iterator<Item = usize> {
    let (fields, extent) = basic.fields();
    (0..).step_by(extent).flat_map(move |start| {
        fields.iter().flat_map(move |&(offset, len)| start + offset..start + offset + len)
    })
}
