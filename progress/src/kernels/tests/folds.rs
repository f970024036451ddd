//! The kernels with many inputs.

use std::ptr::{null, null_mut};

use bytemuck::cast_slice;
use half::{bf16, f16};

use super::reference::Reference;
use super::{Guarded, LINE, MAX_COUNT};
use crate::kernels::{Builtin, Level, MOST_WIDENING, Pass, fold_kernel_at};

/// Folds `inputs` at every level, in one pass and in two, into each of the inputs.
pub fn check<T: Reference>(op: Builtin, widens: bool, inputs: &[Vec<T>], expected: &[T]) {
    let bytes = size_of_val(expected);
    let kernels = Level::available().filter_map(|it| fold_kernel_at(it, op, T::BASIC, widens));
    for (kernel, cut) in kernels.flat_map(|it| (2..=inputs.len()).map(move |cut| (it, cut))) {
        let guarded = |(index, input): (usize, &Vec<T>)| Guarded::new(cast_slice(input), 5 * index);
        let mut buffers = Vec::from_iter(inputs.iter().enumerate().map(guarded));
        let mut kept = vec![0; MOST_WIDENING * bytes.next_multiple_of(LINE)];
        let from = Vec::from_iter(buffers.iter_mut().map(|it| it.pointer().cast_const()));
        let (to, keep) = (from[cut - 1].cast_mut(), kept.as_mut_ptr());
        // SAFETY: the buffers are disjoint and long enough, and only the last pass writes to an input.
        unsafe {
            if cut == inputs.len() {
                kernel(&Pass { so_far: null(), inputs: &from, keep: null_mut(), to }, bytes);
            } else {
                kernel(&Pass { so_far: null(), inputs: &from[..cut], keep, to: null_mut() }, bytes);
                kernel(&Pass { so_far: keep, inputs: &from[cut..], keep, to }, bytes);
            }
        }
        for (index, (buffer, input)) in buffers.iter().zip(inputs).enumerate() {
            let expected = if index == cut - 1 { expected } else { input };
            assert!(
                buffer.holds(cast_slice(expected)),
                "{op} of {bytes} bytes of {}, cut at {cut}: buffer {index} is wrong",
                T::BASIC
            );
        }
    }
}

fn check_wide_sums<T: Reference>(widen: fn(T) -> f32, narrow: fn(f32) -> T) {
    assert!(fold_kernel_at(Level::best(), Builtin::Sum, T::BASIC, true).is_some());
    let mut random = fastrand::Rng::with_seed(1);
    for count in 1..=MAX_COUNT {
        let mut input = || (0..count).map(|_| narrow(100.0 * random.f32() - 30.0)).collect();
        let inputs: [Vec<T>; 6] = [(); 6].map(|()| input());
        let sum = |index| narrow(inputs.iter().map(|it| widen(it[index])).sum());
        check(Builtin::Sum, true, &inputs, &Vec::from_iter((0..count).map(sum)));
    }
    // Step by step, no 1 would count.
    let inputs = [4096.0, 1.0, 1.0, 1.0, -4096.0].map(|it| vec![narrow(it); 40]);
    check(Builtin::Sum, true, &inputs, &[narrow(3.0); 40]);
}

#[test]
fn wide_sums_of_half_floats_round_only_their_results() {
    check_wide_sums(f16::to_f32, f16::from_f32);
    check_wide_sums(bf16::to_f32, bf16::from_f32);
}
