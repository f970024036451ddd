//! Sums of doubles with no rounding.
//!
//! A double is a 53-bit integer times a power of two, so a sum of doubles fits one long fixed-point
//! number. Only integers are computed with, so the thread's floating-point mode never matters.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use bytemuck::{Pod, Zeroable};

/// Bit `i` stands for 2^(i − 1075), so a double's exponent field is the place of its lowest bit. The
/// largest double ends at bit 2098, which leaves 76 bits for carries and one for the sign.
const LIMBS: usize = 34;

const FRACTION_BITS: u32 = 52;
const IMPLIED_BIT: u64 = 1 << FRACTION_BITS;
const SIGN: u64 = 1 << 63;
const INFINITY: u64 = 0x7ff << FRACTION_BITS;
/// The NaN of all built-in operators.
const NAN: u64 = INFINITY | IMPLIED_BIT >> 1;

/// What the limbs cannot tell of the terms. A NaN counts as both infinities.
const HAS_PLUS_INFINITY: u64 = 1;
const HAS_MINUS_INFINITY: u64 = 2;
const HAS_TERMS: u64 = 4;
const HAS_PLUS_SIGN: u64 = 8;

/// A sum of doubles that is kept with no rounding, and an element for the operator `Sum`.
///
/// Collect it from an iterator of `f64`, reduce it, and read its [`value`](Self::value). That has the
/// same bits however the terms were ordered, or shared among ranks. It takes 280 bytes, and has room for
/// 2⁷⁶ terms of any size; a sum beyond that becomes an infinity.
///
/// Collecting or extending is several times as fast as `+=` on each term.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ExactSum {
    /// In two's complement, the lowest first.
    limbs: [u64; LIMBS],
    flags: u64,
}

impl ExactSum {
    /// The double that is nearest to the sum, or of two the even one.
    ///
    /// It is an infinity if the sum is too large or a term was one, and NaN if a term was NaN or there
    /// were infinities of both signs. It is −0 only if there are terms, and all are −0.
    pub fn value(&self) -> f64 {
        let has = |flags| self.flags & flags == flags;
        f64::from_bits(match (has(HAS_PLUS_INFINITY), has(HAS_MINUS_INFINITY)) {
            (true, true) => NAN,
            (true, false) => INFINITY,
            (false, true) => SIGN | INFINITY,
            _ if self.is_negative() => SIGN | round(&negated(self.limbs)),
            _ => match round(&self.limbs) {
                0 if has(HAS_TERMS) && !has(HAS_PLUS_SIGN) => SIGN,
                bits => bits,
            },
        })
    }

    fn is_negative(&self) -> bool {
        self.limbs[LIMBS - 1] & SIGN != 0
    }

    /// Adds `part(i)` to each limb `i` from `first` on, and carries.
    /// It stops once `is_last(i)` and nothing is left to carry.
    #[inline(always)]
    fn add_parts(
        &mut self,
        first: usize,
        mut part: impl FnMut(usize) -> i128,
        is_last: impl Fn(usize) -> bool,
    ) {
        let mut carry = 0;
        for index in first..LIMBS - 1 {
            carry += i128::from(self.limbs[index]) + part(index);
            self.limbs[index] = carry as u64;
            carry >>= 64;
            if carry == 0 && is_last(index) {
                return;
            }
        }
        let top = carry + i128::from(self.limbs[LIMBS - 1] as i64) + part(LIMBS - 1);
        self.limbs[LIMBS - 1] = top as u64;
        if i64::try_from(top).is_err() {
            // Limbs that have wrapped could wrap back, and then raise the other infinity too.
            self.limbs = [0; LIMBS];
            self.flags |= if top < 0 { HAS_MINUS_INFINITY } else { HAS_PLUS_INFINITY };
        }
    }

    #[cold]
    fn add_infinity_or_nan(&mut self, bits: u64) {
        self.flags |= match bits {
            INFINITY => HAS_PLUS_INFINITY,
            _ if bits == SIGN | INFINITY => HAS_MINUS_INFINITY,
            _ => HAS_PLUS_INFINITY | HAS_MINUS_INFINITY,
        };
    }

    /// Notes some terms, of which `common_bits` are those that all have.
    fn note_signs(&mut self, common_bits: u64) {
        self.flags |= if common_bits & SIGN == 0 { HAS_TERMS | HAS_PLUS_SIGN } else { HAS_TERMS };
    }
}

#[inline(always)]
fn is_finite(bits: u64) -> bool {
    bits << 1 < INFINITY << 1
}

/// The magnitude of a finite double, in units of the limb that has its lowest bit.
#[inline(always)]
fn magnitude(bits: u64) -> u128 {
    // A subnormal has no implied bit, and counts double since its field is 0 and not 1. The lesser of
    // the two forms is the right one, which takes no branch.
    let significand = (bits & (IMPLIED_BIT - 1) | IMPLIED_BIT).min(bits << 1);
    u128::from(significand) * u128::from(POWERS_OF_TWO[(bits >> FRACTION_BITS & 63) as usize])
}

/// Multiplying by one takes fewer instructions than a shift across two words.
static POWERS_OF_TWO: [u64; 64] = {
    let (mut powers, mut exponent) = ([0; 64], 0);
    while exponent < 64 {
        powers[exponent] = 1 << exponent;
        exponent += 1;
    }
    powers
};

/// The sign of a double, and below it the number of that limb.
#[inline(always)]
fn bin_of(bits: u64) -> usize {
    (bits >> 58) as usize
}

fn negated(mut limbs: [u64; LIMBS]) -> [u64; LIMBS] {
    let mut carry = true;
    for limb in &mut limbs {
        (*limb, carry) = (!*limb).overflowing_add(carry.into());
    }
    limbs
}

/// The bits of the double that is nearest to an unsigned number.
fn round(limbs: &[u64; LIMBS]) -> u64 {
    let Some(top) = limbs.iter().rposition(|&limb| limb != 0) else { return 0 };
    let highest = 64 * top + limbs[top].ilog2() as usize;
    let exponent = highest.saturating_sub(FRACTION_BITS as usize).max(1);
    if exponent as u64 >= INFINITY >> FRACTION_BITS {
        return INFINITY;
    }
    // The significand, and one bit below it.
    let (limb, shift) = ((exponent - 1) / 64, (exponent - 1) % 64);
    let window = ((u128::from(limbs[limb + 1]) << 64 | u128::from(limbs[limb])) >> shift) as u64;
    let has_more = limbs[limb] & ((1 << shift) - 1) != 0 || limbs[..limb].iter().any(|&it| it != 0);
    let significand = window >> 1;
    let goes_up = window & 1 == 1 && (has_more || significand & 1 == 1);
    // The implied bit, and any carry from rounding, add to the exponent field.
    ((exponent as u64 - 1) << FRACTION_BITS) + significand + u64::from(goes_up)
}

/// Sums of magnitudes for each sign and limb, which take a term with no carry to follow.
///
/// It is a form of Neal's small superaccumulator (arXiv 1505.05571).
struct Bins([u128; 2 * Self::PER_SIGN]);

impl Bins {
    const PER_SIGN: usize = 32;

    /// A magnitude has up to 116 bits, so a bin holds this many.
    const ROOM: usize = 1 << 12;

    /// For fewer terms, clearing and reading the bins takes longer than they save.
    const LEAST_TERMS: usize = 16;

    const EMPTY: Self = Self([0; 2 * Self::PER_SIGN]);

    #[inline(never)]
    fn add_to(&self, sum: &mut ExactSum) {
        let mut from_below = 0;
        let part = |limb: usize| {
            let [plus, minus] = match limb < Self::PER_SIGN {
                true => [self.0[limb], self.0[Self::PER_SIGN + limb]],
                false => [0; 2],
            };
            let half = |shift: u32| {
                i128::from((plus >> shift) as u64) - i128::from((minus >> shift) as u64)
            };
            half(0) + std::mem::replace(&mut from_below, half(64))
        };
        sum.add_parts(0, part, |_| false);
    }
}

impl Extend<f64> for ExactSum {
    #[inline]
    fn extend<I: IntoIterator<Item = f64>>(&mut self, terms: I) {
        let terms = terms.into_iter();
        if terms.size_hint().1.is_some_and(|most| most < Bins::LEAST_TERMS) {
            return terms.for_each(|term| *self += term);
        }
        let mut bins = Bins::EMPTY;
        let (binned, common_bits) = terms.fold((0, u64::MAX), |(mut binned, common_bits), term| {
            if binned == Bins::ROOM {
                bins.add_to(self);
                (bins, binned) = (Bins::EMPTY, 0);
            }
            let bits = term.to_bits();
            match is_finite(bits) {
                true => bins.0[bin_of(bits)] += magnitude(bits),
                false => self.add_infinity_or_nan(bits),
            }
            (binned + 1, common_bits & bits)
        });
        if binned > 0 {
            bins.add_to(self);
            self.note_signs(common_bits);
        }
    }
}

impl<'a> Extend<&'a f64> for ExactSum {
    #[inline]
    fn extend<I: IntoIterator<Item = &'a f64>>(&mut self, terms: I) {
        self.extend(terms.into_iter().copied());
    }
}

impl Extend<Self> for ExactSum {
    fn extend<I: IntoIterator<Item = Self>>(&mut self, sums: I) {
        sums.into_iter().for_each(|sum| *self += sum);
    }
}

impl<T> FromIterator<T> for ExactSum
where
    Self: Extend<T>,
{
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(terms: I) -> Self {
        let mut sum = Self::default();
        sum.extend(terms);
        sum
    }
}

impl<T> Sum<T> for ExactSum
where
    Self: Extend<T>,
{
    #[inline]
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        terms.collect()
    }
}

impl AddAssign<f64> for ExactSum {
    fn add_assign(&mut self, term: f64) {
        let bits = term.to_bits();
        self.note_signs(bits);
        if !is_finite(bits) {
            return self.add_infinity_or_nan(bits);
        }
        let (first, magnitude) = (bin_of(bits) % Bins::PER_SIGN, magnitude(bits) as i128);
        let signed = if bits & SIGN == 0 { magnitude } else { -magnitude };
        self.add_parts(first, |limb| if limb == first { signed } else { 0 }, |_| true);
    }
}

impl AddAssign<&f64> for ExactSum {
    fn add_assign(&mut self, term: &f64) {
        *self += *term;
    }
}

impl AddAssign for ExactSum {
    #[expect(clippy::suspicious_op_assign_impl, reason = "flags and indices are no sums")]
    fn add_assign(&mut self, other: Self) {
        self.flags |= other.flags;
        let part = |limb| match limb == LIMBS - 1 {
            true => i128::from(other.limbs[limb] as i64),
            false => i128::from(other.limbs[limb]),
        };
        self.add_parts(0, part, |_| false);
    }
}

impl<T> Add<T> for ExactSum
where
    Self: AddAssign<T>,
{
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        self += other;
        self
    }
}

/// The sum of no terms, whose value is 0.
impl Default for ExactSum {
    #[inline]
    fn default() -> Self {
        Self::zeroed()
    }
}

impl From<f64> for ExactSum {
    fn from(term: f64) -> Self {
        Self::default() + term
    }
}

impl fmt::Debug for ExactSum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExactSum").field(&self.value()).finish()
    }
}

/// # Safety
/// The rules of a [`Kernel`](super::Kernel) hold.
pub(super) unsafe fn add(to: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
    let (to, left, right) = (to.cast::<ExactSum>(), left.cast(), right.cast());
    let read = |from: *const ExactSum, index| {
        // SAFETY: the caller's promise, and any bits are a valid sum.
        unsafe { from.add(index).read_unaligned() }
    };
    for index in 0..bytes / size_of::<ExactSum>() {
        // SAFETY: the caller's promise.
        unsafe { to.add(index).write_unaligned(read(left, index) + read(right, index)) };
    }
}
