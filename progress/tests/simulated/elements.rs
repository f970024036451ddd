//! Element types, each with its operator twice: as the endpoint runs it, and in safe code.

use rondel_progress::kernels::{Basic, Builtin, kernel};
use rondel_progress::{Operator, OperatorKind};

const TRIPLE_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// `u8`, summed.
    Byte,
    /// `u64`, summed.
    Word,
    /// Three `u32`, summed by a closure.
    Triple,
    /// A triangular matrix of three `u32`, whose product does not commute.
    Matrix,
    /// So many matrices that a piece seldom holds one element.
    Slab,
}

use Element::*;

impl Element {
    pub const ALL: [Self; 5] = [Byte, Word, Triple, Matrix, Slab];

    pub fn bytes(self) -> usize {
        match self {
            Byte => 1,
            Word => 8,
            Triple | Matrix => TRIPLE_BYTES,
            Slab => 1400 * TRIPLE_BYTES,
        }
    }

    pub fn basic(self) -> Option<Basic> {
        match self {
            Byte => Some(Basic::U8),
            Word => Some(Basic::U64),
            Triple | Matrix | Slab => None,
        }
    }

    pub fn kind(self) -> OperatorKind {
        match self {
            Byte | Word => OperatorKind::Builtin(Builtin::Sum),
            Triple => OperatorKind::Commutative,
            Matrix | Slab => OperatorKind::Ordered,
        }
    }

    pub fn operator(self) -> Operator {
        match self {
            Byte => Operator::Kernel(kernel(Builtin::Sum, Basic::U8).unwrap()),
            Word => Operator::Builtin,
            Triple | Matrix | Slab => {
                Operator::Closure(apply, std::ptr::without_provenance(self as usize))
            }
        }
    }

    /// Every `u32` is odd, so that no product of matrices decays to zero.
    pub fn random(self, count: usize, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = vec![0; count * self.bytes()];
        random.fill(&mut bytes);
        if !self.kind().commutes() {
            bytes.iter_mut().step_by(4).for_each(|lowest| *lowest |= 1);
        }
        bytes
    }

    pub fn combine(self, left: &[u8], right: &[u8]) -> Vec<u8> {
        assert!(left.len().is_multiple_of(self.bytes()), "an operator saw part of an element");
        match self {
            Byte => pairwise(left, right, u8::wrapping_add),
            Word => pairwise(left, right, u64::wrapping_add),
            Triple => pairwise(left, right, u32::wrapping_add),
            Matrix | Slab => pairwise(left, right, |[a, b, c]: [u32; 3], [d, e, f]| {
                let corner = a.wrapping_mul(e).wrapping_add(b.wrapping_mul(f));
                [a.wrapping_mul(d), corner, c.wrapping_mul(f)]
            }),
        }
    }
}

fn pairwise<T: bytemuck::Pod>(left: &[u8], right: &[u8], combine: impl Fn(T, T) -> T) -> Vec<u8> {
    let [left, right] = [left, right].map(bytemuck::pod_collect_to_vec::<u8, T>);
    let combined: Vec<T> = left.into_iter().zip(right).map(|(a, b)| combine(a, b)).collect();
    bytemuck::cast_slice(&combined).to_vec()
}

/// # Safety
/// As for a kernel. The address of `element` is its place in [`Element::ALL`].
unsafe fn apply(element: *const (), to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
    // SAFETY: the caller's promise; the operands are read before `to` is written.
    unsafe {
        let [left, right] = [left, right].map(|at| std::slice::from_raw_parts(at, bytes));
        let combined = Element::ALL[element.addr()].combine(left, right);
        to.copy_from_nonoverlapping(combined.as_ptr(), bytes);
    }
}
