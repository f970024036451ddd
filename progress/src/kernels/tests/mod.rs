//! Every kernel against a scalar reference that shares no code with it.

mod folds;
mod reference;

use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use half::{bf16, f16};

use super::{Basic, Builtin, Kernel, Level, kernel, kernel_at};
use reference::{At, Reference};

const MAX_COUNT: usize = 130;
const LINE: usize = 64;
const GUARD: u8 = 0xa5;

/// Data that starts `offset` bytes past a cache line, between guard bytes.
struct Guarded {
    bytes: Vec<u8>,
    start: usize,
    len: usize,
}

impl Guarded {
    fn new(data: &[u8], offset: usize) -> Self {
        let mut bytes = vec![GUARD; data.len() + 4 * LINE];
        let start = LINE + bytes.as_ptr().addr().wrapping_neg() % LINE + offset % LINE;
        bytes[start..][..data.len()].copy_from_slice(data);
        Self { bytes, start, len: data.len() }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.bytes[self.start..].as_mut_ptr()
    }

    fn holds(&self, expected: &[u8]) -> bool {
        let (before, rest) = self.bytes.split_at(self.start);
        let (data, after) = rest.split_at(self.len);
        data == expected && before.iter().chain(after).all(|&byte| byte == GUARD)
    }
}

/// Checks `op` at every level, writing over the left operand, the right one, and neither.
fn check<T: Reference>(op: Builtin, left: &[T], right: &[T], expected: &[T], offsets: [usize; 3]) {
    assert_eq!(left.len(), right.len());
    let (basic, count, bytes) = (T::BASIC, left.len(), size_of_val(left));
    let apart = vec![!GUARD; bytes];
    let before: [&[u8]; 3] = [cast_slice(left), cast_slice(right), &apart];
    for level in Level::available() {
        let kernel: Kernel = kernel_at(level, op, basic).unwrap();
        for to in 0..3 {
            let mut buffers = [0, 1, 2].map(|index| Guarded::new(before[index], offsets[index]));
            let pointers = buffers.each_mut().map(Guarded::pointer);
            // SAFETY: the three buffers are disjoint, and each holds `bytes` bytes.
            unsafe { kernel(pointers[to], pointers[0], pointers[1], bytes) };
            for (index, buffer) in buffers.iter().enumerate() {
                assert!(
                    buffer.holds(if index == to { cast_slice(expected) } else { before[index] }),
                    "{level} {op} of {count} {basic} into buffer {to}, offsets {offsets:?}: \
                     buffer {index} is wrong"
                );
            }
        }
    }
}

/// Checks that `a ∘ b` and `b ∘ a` are `expected` at every place in a call of every length.
fn check_everywhere<T: Reference>(op: Builtin, a: T, b: T, expected: T) {
    for count in 1..=MAX_COUNT {
        let [a, b, expected] = [a, b, expected].map(|value| vec![value; count]);
        check(op, &a, &b, &expected, [0; 3]);
        check(op, &b, &a, &expected, [0; 3]);
    }
}

fn check_against_reference<T: Reference>() -> Basic {
    assert_eq!(T::BASIC.size(), size_of::<T>());
    let mut rng = fastrand::Rng::with_seed(T::BASIC as u64);
    let edges = T::edges();
    let mut values = |count| -> Vec<T> {
        let mut value = || match rng.bool() {
            true => edges[rng.usize(..edges.len())],
            false => pod_read_unaligned(&bytes_of(&rng.u128(..))[..size_of::<T>()]),
        };
        (0..count).map(|_| value()).collect()
    };
    for &op in Builtin::ALL {
        let defined = T::reduce(op, T::zeroed(), T::zeroed()).is_some();
        assert_eq!(kernel(op, T::BASIC).is_some(), defined, "{op} of {}", T::BASIC);
        if !defined {
            continue;
        }
        let compare = |left: &[T], right: &[T], offsets| {
            let pairs = left.iter().zip(right);
            let expected: Vec<T> = pairs.map(|(&a, &b)| T::reduce(op, a, b).unwrap()).collect();
            check(op, left, right, &expected, offsets);
            check(op, right, left, &expected, offsets);
        };
        for count in [1, 2, 7, LINE / size_of::<T>(), 67, MAX_COUNT] {
            let inputs = [(); 5].map(|()| values(count));
            let reduce = |left: T, right| T::reduce(op, left, right).unwrap();
            let total = |index| inputs.iter().map(|it| it[index]).reduce(reduce).unwrap();
            folds::check(op, false, &inputs, &Vec::from_iter((0..count).map(total)));
        }
        for count in 0..=MAX_COUNT {
            for offsets in [[0; 3], [count + 1, 3 * count, 7 * count + 5]] {
                compare(&values(count), &values(count), offsets);
            }
        }
        // One element alone, then a whole chunk and every size of tail.
        for count in [1, 2 * LINE / size_of::<T>() - 1] {
            for &a in &edges {
                for &b in &edges {
                    compare(&vec![a; count], &vec![b; count], [0; 3]);
                }
            }
        }
    }
    T::BASIC
}

#[test]
fn every_kernel_matches_the_reference_at_any_length_alignment_aliasing_and_order() {
    let checked = [
        check_against_reference::<i8>(),
        check_against_reference::<i16>(),
        check_against_reference::<i32>(),
        check_against_reference::<i64>(),
        check_against_reference::<i128>(),
        check_against_reference::<u8>(),
        check_against_reference::<u16>(),
        check_against_reference::<u32>(),
        check_against_reference::<u64>(),
        check_against_reference::<u128>(),
        check_against_reference::<f32>(),
        check_against_reference::<f64>(),
        check_against_reference::<f16>(),
        check_against_reference::<bf16>(),
        check_against_reference::<[f32; 2]>(),
        check_against_reference::<[f64; 2]>(),
        check_against_reference::<At<i16>>(),
        check_against_reference::<At<i32>>(),
        check_against_reference::<At<i64>>(),
        check_against_reference::<At<f32>>(),
        check_against_reference::<At<f64>>(),
    ];
    let tested_through_calls = [Basic::ExactSum, Basic::WideF16, Basic::Bool];
    assert_eq!(
        [&checked[..], &tested_through_calls].concat(),
        Basic::ALL,
        "a type has no reference"
    );
}

#[test]
fn integers_wrap_and_never_saturate() {
    check_everywhere(Builtin::Sum, 200_u8, 100, 44);
    check_everywhere(Builtin::Sum, i16::MAX, 1, i16::MIN);
}

#[test]
fn unsigned_min_and_max_do_not_take_the_top_bit_for_a_sign() {
    fn check_extremes<T: Reference>(largest: T) {
        check_everywhere(Builtin::Min, T::zeroed(), largest, T::zeroed());
        check_everywhere(Builtin::Max, T::zeroed(), largest, largest);
    }
    check_extremes(u8::MAX);
    check_extremes(u16::MAX);
    check_extremes(u32::MAX);
    check_extremes(u64::MAX);
    check_extremes(u128::MAX);
}

#[test]
fn any_nan_operand_gives_the_same_nan_everywhere() {
    let [odd, canonical] = [0xfff0_0000_0000_1234, 0x7ff8_0000_0000_0000].map(f64::from_bits);
    for op in [Builtin::Sum, Builtin::Product, Builtin::Min, Builtin::Max] {
        check_everywhere(op, odd, 1.0, canonical);
    }
    check_everywhere(Builtin::Sum, f64::INFINITY, f64::NEG_INFINITY, canonical);
}

#[test]
fn negative_zero_is_less_than_zero_in_either_order() {
    check_everywhere(Builtin::Min, 0.0_f32, -0.0, -0.0);
    check_everywhere(Builtin::Max, 0.0_f32, -0.0, 0.0);
}

#[test]
fn every_half_float_rounds_correctly_against_a_spread_of_others() {
    fn check_all<T: Reference>() {
        let all: Vec<T> = (0..=u16::MAX).map(|bits| pod_read_unaligned(bytes_of(&bits))).collect();
        // Near operands make sums tie and cancel. Shuffled ones overflow and underflow.
        let mut others = [1, 0x83, 0x401, 0x8001, 0].map(|by| [&all[by..], &all[..by]].concat());
        fastrand::Rng::with_seed(1).shuffle(&mut others[4]);
        for op in [Builtin::Sum, Builtin::Product, Builtin::Min, Builtin::Max] {
            for others in &others {
                let pairs = all.iter().zip(others);
                let expected: Vec<T> = pairs.map(|(&a, &b)| T::reduce(op, a, b).unwrap()).collect();
                check(op, &all, others, &expected, [0; 3]);
            }
        }
    }
    check_all::<f16>();
    check_all::<bf16>();
}

#[test]
fn half_floats_round_ties_to_even_and_overflow_to_infinity() {
    for [a, b, sum] in
        [[2048.0, 1.0, 2048.0], [2050.0, 1.0, 2052.0], [65504.0, 16.0, f32::INFINITY]]
    {
        check_everywhere(Builtin::Sum, f16::from_f32(a), f16::from_f32(b), f16::from_f32(sum));
    }
    for [a, b, sum] in [[256.0, 1.0, 256.0], [258.0, 1.0, 260.0]] {
        check_everywhere(Builtin::Sum, bf16::from_f32(a), bf16::from_f32(b), bf16::from_f32(sum));
    }
}

#[test]
fn a_complex_product_is_never_fused() {
    // A fused multiply-add would leave the rounding error of 0.1² in the real part.
    check_everywhere(Builtin::Product, [0.1_f32; 2], [0.1; 2], [0.0, 2.0 * (0.1 * 0.1)]);
    check_everywhere(Builtin::Product, [0.1_f64; 2], [0.1; 2], [0.0, 2.0 * (0.1 * 0.1)]);
}

#[test]
fn ties_go_to_the_lowest_index_and_all_nans_tie() {
    let [odd, canonical] = [0xfff0_0000_0000_1234, 0x7ff8_0000_0000_0000].map(f64::from_bits);
    for op in [Builtin::MinLoc, Builtin::MaxLoc] {
        check_everywhere(op, At(7_i16, 3), At(7, -2), At(7, -2));
        check_everywhere(op, At(odd, 9), At(1.0, 2), At(canonical, 9));
        check_everywhere(op, At(odd, 4), At(canonical, 5), At(canonical, 4));
    }
    check_everywhere(Builtin::MinLoc, At(0.0_f32, 1), At(-0.0, 2), At(-0.0, 2));
    check_everywhere(Builtin::MaxLoc, At(-0.0_f32, 1), At(0.0, 2), At(0.0, 2));
}

#[test]
fn min_loc_and_max_loc_associate_even_with_nans_and_zeros() {
    let edges = At::<f64>::edges();
    for op in [Builtin::MinLoc, Builtin::MaxLoc] {
        let reduce = |a, b| At::<f64>::reduce(op, a, b).unwrap();
        for &a in &edges {
            for &b in &edges {
                let b_then_c: Vec<_> = edges.iter().map(|&c| reduce(b, c)).collect();
                let expected: Vec<_> = edges.iter().map(|&c| reduce(reduce(a, b), c)).collect();
                check(op, &vec![a; edges.len()], &b_then_c, &expected, [0; 3]);
            }
        }
    }
}

#[test]
fn floats_may_start_four_bytes_past_a_cache_line() {
    check(Builtin::Sum, &[1.5_f32; 4099], &[2.0; 4099], &[3.5; 4099], [4; 3]);
    check(Builtin::Sum, &[1.5_f64; 4099], &[2.0; 4099], &[3.5; 4099], [4; 3]);
}

/// ompi#8040
#[test]
fn only_available_levels_have_kernels() {
    let available: Vec<_> = Level::available().collect();
    assert_eq!(available.first(), Some(&Level::Baseline));
    assert_eq!(available.last(), Some(&Level::best()));
    for level in [Level::Baseline, Level::Avx2, Level::Avx512] {
        let found = kernel_at(level, Builtin::Sum, Basic::F64).is_some();
        assert_eq!(found, available.contains(&level), "{level}");
    }
}

#[test]
fn names_are_lower_case_and_lists_follow_the_discriminants() {
    assert_eq!(format!("{} {} {}", Level::Avx512, Builtin::Sum, Basic::F64), "avx512 sum f64");
    assert!(Basic::ALL.iter().enumerate().all(|(index, &basic)| basic as usize == index));
    assert!(Builtin::ALL.iter().enumerate().all(|(index, &op)| op as usize == index));
}
