//! Kernels for the predefined types that only C and Fortran have. They keep the rules of rondel's
//! own: NaN wins a minimum or a maximum, and of equal values the lowest index does.

use std::cmp::Ordering;

use rondel_progress::FloatMode;
use rondel_progress::kernels::{Builtin, Kernel};

use crate::types::Scalar;

/// Whether MPI defines this operator on a type that has no kernel here.
pub fn is_for_the_host(builtin: Builtin, scalar: Scalar) -> bool {
    use Builtin::*;
    match scalar {
        Scalar::LongDouble | Scalar::Foreign(_) => matches!(builtin, Sum | Product | Min | Max),
        Scalar::ComplexLongDouble => matches!(builtin, Sum | Product),
        Scalar::IndexedLongDouble => matches!(builtin, MinLoc | MaxLoc),
        Scalar::Basic(_) | Scalar::TwoF32 | Scalar::TwoF64 => false,
    }
}

/// A kernel that combines packed elements of type `$element`, and their size.
macro_rules! kernel_of {
    ($element:ty, $combine:expr) => {{
        unsafe fn kernel(to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
            let combine: fn($element, $element) -> $element = $combine;
            // SAFETY: the promise of a kernel's caller; these elements accept any bits.
            let reduce = |at| unsafe {
                let [left, right] =
                    [left, right].map(|it| it.add(at).cast::<$element>().read_unaligned());
                to.add(at).cast::<$element>().write_unaligned(combine(left, right));
            };
            FloatMode::default().run(|| (0..bytes).step_by(size_of::<$element>()).for_each(reduce));
        }
        (kernel as Kernel, size_of::<$element>())
    }};
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<V, I>(V, I);

/// How `left` ranks against `right` when `wanted` is the better: `wanted` if it wins.
fn contest<V: PartialOrd + Copy>(left: V, right: V, wanted: Ordering) -> Ordering {
    let is_nan = |value: V| value.partial_cmp(&value).is_none();
    left.partial_cmp(&right).unwrap_or_else(|| match (is_nan(left), is_nan(right)) {
        (true, true) => Ordering::Equal,
        (true, false) => wanted,
        (false, _) => wanted.reverse(),
    })
}

fn locate<V: PartialOrd + Copy, I: PartialOrd + Copy>(
    left: Pair<V, I>,
    right: Pair<V, I>,
    wanted: Ordering,
) -> Pair<V, I> {
    match contest(left.0, right.0, wanted) {
        Ordering::Equal if { left.1 } <= { right.1 } => left,
        order if order == wanted => left,
        _ => right,
    }
}

/// The kernel for `builtin` on `scalar` and the packed size of an element, if there is one.
pub fn kernel(builtin: Builtin, scalar: Scalar) -> Option<(Kernel, usize)> {
    use Builtin::*;
    use Ordering::{Greater, Less};
    Some(match (scalar, builtin) {
        (Scalar::TwoF32, MinLoc) => kernel_of!(Pair<f32, f32>, |a, b| locate(a, b, Less)),
        (Scalar::TwoF32, MaxLoc) => kernel_of!(Pair<f32, f32>, |a, b| locate(a, b, Greater)),
        (Scalar::TwoF64, MinLoc) => kernel_of!(Pair<f64, f64>, |a, b| locate(a, b, Less)),
        (Scalar::TwoF64, MaxLoc) => kernel_of!(Pair<f64, f64>, |a, b| locate(a, b, Greater)),
        #[cfg(target_arch = "x86_64")]
        _ => return x87::kernel(builtin, scalar),
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}

/// C's `long double`, which Rust has no type for.
#[cfg(target_arch = "x86_64")]
mod x87 {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    use super::*;

    /// Ten bytes of number, and six of padding.
    #[derive(Clone, Copy)]
    struct LongDouble([MaybeUninit<u8>; 16]);

    macro_rules! on_the_stack {
        ($left:expr, $right:expr, $($instruction:literal),+; $($operands:tt)*) => {
            // SAFETY: it reads two numbers, and the instructions leave the x87 stack empty.
            unsafe {
                asm!(
                    "fld tbyte ptr [{right}]", "fld tbyte ptr [{left}]", $($instruction,)+
                    left = in(reg) $left.0.as_ptr(), right = in(reg) $right.0.as_ptr(), $($operands)*,
                    out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                    out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                    options(nostack),
                )
            }
        };
    }

    macro_rules! arithmetic {
        ($($name:ident $instruction:literal),*) => {$(
            fn $name(left: LongDouble, right: LongDouble) -> LongDouble {
                let mut result = LongDouble([MaybeUninit::new(0); 16]);
                on_the_stack!(left, right, $instruction, "fstp tbyte ptr [{to}]", "fstp st(0)"; to = in(reg) result.0.as_mut_ptr());
                result
            }
        )*};
    }

    arithmetic!(add "fadd st(0), st(1)", subtract "fsub st(0), st(1)", multiply "fmul st(0), st(1)");

    impl PartialEq for LongDouble {
        fn eq(&self, other: &Self) -> bool {
            self.partial_cmp(other) == Some(Ordering::Equal)
        }
    }

    impl PartialOrd for LongDouble {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            let (is_unordered, is_less, is_greater): (u8, u8, u8);
            on_the_stack!(
                self, other, "fucomip st(0), st(1)", "fstp st(0)", "setp {unordered}", "setb {less}", "seta {greater}";
                unordered = out(reg_byte) is_unordered, less = out(reg_byte) is_less, greater = out(reg_byte) is_greater
            );
            (is_unordered == 0).then(|| is_greater.cmp(&is_less))
        }
    }

    fn better(left: LongDouble, right: LongDouble, wanted: Ordering) -> LongDouble {
        if contest(left, right, wanted) == wanted.reverse() { right } else { left }
    }

    pub fn kernel(builtin: Builtin, scalar: Scalar) -> Option<(Kernel, usize)> {
        use Builtin::*;
        use Ordering::{Greater, Less};
        Some(match (scalar, builtin) {
            (Scalar::LongDouble, Sum) => kernel_of!(LongDouble, add),
            (Scalar::LongDouble, Product) => kernel_of!(LongDouble, multiply),
            (Scalar::LongDouble, Min) => kernel_of!(LongDouble, |a, b| better(a, b, Less)),
            (Scalar::LongDouble, Max) => kernel_of!(LongDouble, |a, b| better(a, b, Greater)),
            (Scalar::ComplexLongDouble, Sum) => {
                kernel_of!([LongDouble; 2], |[a, b], [c, d]| [add(a, c), add(b, d)])
            }
            (Scalar::ComplexLongDouble, Product) => {
                kernel_of!([LongDouble; 2], |[a, b], [c, d]| {
                    [subtract(multiply(a, c), multiply(b, d)), add(multiply(a, d), multiply(b, c))]
                })
            }
            (Scalar::IndexedLongDouble, MinLoc) => {
                kernel_of!(Pair<LongDouble, i32>, |a, b| locate(a, b, Less))
            }
            (Scalar::IndexedLongDouble, MaxLoc) => {
                kernel_of!(Pair<LongDouble, i32>, |a, b| locate(a, b, Greater))
            }
            _ => return None,
        })
    }
}
