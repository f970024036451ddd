//! Reduce kernels: the built-in operators on the basic types, at each vector level.
//!
//! A result depends on its two operands alone: not on their order, the level, the alignment, the
//! element's place in the call or the thread's floating-point mode. Ranks on different CPUs, whose
//! messages were cut into different pieces, therefore get the same bits.

mod conversions;
mod exact_sum;
mod folds;
mod halves;
mod level;
mod loads;
mod loops;
mod means;
mod operators;
mod table;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use exact_sum::ExactSum;
pub use folds::{FoldKernel, MOST_WIDENING, Pass};
use half::bf16;
pub use level::Level;
pub use loads::tolerates_change;
pub use means::MeanRule;
pub use rondel_schedule::{Basic, Builtin};
use table::Table;

/// Computes `to[i] = left[i] ∘ right[i]` over `bytes` bytes of packed elements.
///
/// # Safety
///
/// 1. `left` and `right` are readable and initialised, and `to` is writable, for `bytes` bytes.
///    None of them need be aligned.
/// 2. `bytes` is a multiple of the element size. It may be 0.
/// 3. `to` is exactly `left`, exactly `right`, or disjoint from both.
/// 4. Nothing else writes them meanwhile, but for an operand of a type that [`tolerates_change`].
pub type Kernel = unsafe fn(to: *mut u8, left: *const u8, right: *const u8, bytes: usize);

static BEST: LazyLock<&Table> =
    LazyLock::new(|| Level::best().table().expect("the best level is available"));

/// The kernel at this CPU's best level, or `None` if `op` is not defined on `basic`.
#[inline]
pub fn kernel(op: Builtin, basic: Basic) -> Option<Kernel> {
    BEST.get(op, basic)
}

/// How a mean of `basic` is found, or `None` if it has none.
#[inline]
pub fn mean_rule(basic: Basic) -> Option<MeanRule> {
    BEST.mean(basic)
}

/// Rounds each of `from` to the nearest `bf16`. They are equally long.
pub fn round_to_bf16(from: &[f32], to: &mut [bf16]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: that was just checked.
    unsafe {
        BEST.bf16_conversions()[0](to.as_mut_ptr().cast(), from.as_ptr().cast(), size_of_val(to), 1)
    }
}

/// The reverse, which is exact.
pub fn widen_from_bf16(from: &[bf16], to: &mut [f32]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: that was just checked.
    unsafe {
        BEST.bf16_conversions()[1](
            to.as_mut_ptr().cast(),
            from.as_ptr().cast(),
            size_of_val(from),
            1,
        )
    }
}

/// The kernel at `level`, or `None` if this CPU lacks the level or `op` is not defined on `basic`.
pub fn kernel_at(level: Level, op: Builtin, basic: Basic) -> Option<Kernel> {
    level.table()?.get(op, basic)
}

/// The kernel with many inputs at `level`, if there is one. If it `widens`, a sum of `f16` or `bf16` is
/// kept in `f32`, and only its results are rounded.
pub fn fold_kernel_at(level: Level, op: Builtin, basic: Basic, widens: bool) -> Option<FoldKernel> {
    level.table()?.fold(op, basic, widens)
}
