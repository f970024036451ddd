//! Vector levels, and which of them this CPU has.
//!
//! A level's kernels can be reached only through a check of every feature they were compiled with.

use bytemuck::Pod;

use super::conversions::{self, LineRule};
use super::folds::{self, Accumulator, Pass};
use super::halves;
use super::loops::{self, Compiled};
use super::operators::Operator;
use super::table::Table;
use crate::float_mode::in_default_mode;

/// A set of vector instructions that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Level {
    /// What the build target guarantees: SSE2 on x86-64, NEON on aarch64.
    Baseline,
    /// AVX2 and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Level {
    /// The widest level that this CPU has.
    pub fn best() -> Self {
        Self::available().max().unwrap_or(Self::Baseline)
    }

    /// The levels that this CPU has, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Baseline, Self::Avx2, Self::Avx512]
            .into_iter()
            .filter(|level| level.table().is_some())
    }

    /// The level's kernels, if this CPU can run them.
    pub(super) fn table(self) -> Option<&'static Table> {
        // One list both enables and detects, so no feature can be used unchecked.
        macro_rules! compiled_with {
            ($lanes:ty; $($feature:tt),*) => {{
                struct Kernels;

                impl Compiled for Kernels {
                    type Lanes = $lanes;

                    $(#[target_feature(enable = $feature)])*
                    unsafe fn fold<A: Accumulator, const HAS_FLOATS: bool>(pass: &Pass<'_>, bytes: usize) {
                        // SAFETY: the caller keeps the same rules.
                        unsafe {
                            if HAS_FLOATS {
                                in_default_mode!(folds::fold::<A>(pass, bytes))
                            } else {
                                folds::fold::<A>(pass, bytes)
                            }
                        }
                    }

                    $(#[target_feature(enable = $feature)])*
                    unsafe fn reduce<T: Pod, O: Operator<T>, const HAS_FLOATS: bool>(
                        to: *mut u8,
                        left: *const u8,
                        right: *const u8,
                        bytes: usize,
                    ) {
                        // SAFETY: the caller keeps the same rules.
                        unsafe {
                            if HAS_FLOATS {
                                in_default_mode!(loops::reduce::<T, O>(to, left, right, bytes))
                            } else {
                                loops::reduce::<T, O>(to, left, right, bytes)
                            }
                        }
                    }

                    $(#[target_feature(enable = $feature)])*
                    unsafe fn reduce_f16<O: Operator<f32>>(
                        to: *mut u8,
                        left: *const u8,
                        right: *const u8,
                        bytes: usize,
                    ) {
                        // SAFETY: the caller keeps the same rules, and the level has these lanes.
                        unsafe { in_default_mode!(halves::reduce::<$lanes, O>(to, left, right, bytes)) }
                    }

                    $(#[target_feature(enable = $feature)])*
                    unsafe fn convert<R: LineRule>(to: *mut u8, from: *const u8, bytes: usize, terms: usize) {
                        // SAFETY: the caller keeps the same rules.
                        unsafe { in_default_mode!(conversions::convert::<R>(to, from, bytes, terms)) }
                    }
                }

                static TABLE: Table = Table::new::<Kernels>();
                (true $(&& is_x86_feature_detected!($feature))*).then_some(&TABLE)
            }};
        }
        // The lists include what the main features imply, since a hypervisor can mask any one.
        match self {
            Self::Baseline => compiled_with!(halves::Portable;),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => compiled_with!(
                halves::x86::Eight;
                "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "f16c"
            ),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => compiled_with!(
                halves::x86::Sixteen;
                "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "avx512f",
                "avx512bw", "avx512dq", "avx512vl"
            ),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => None,
        }
    }
}
