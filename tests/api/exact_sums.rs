//! `ExactSum`, against a reference that adds and rounds a binary digit at a time.

use rondel::{ExactSum, Sum};

use crate::harness::*;

const TINY: f64 = f64::from_bits(1);

/// The nearest double to the sum of finite `terms`, of which some is not −0.
fn reference(terms: &[f64]) -> f64 {
    // Digit `i` stands for 2^(i − 1074).
    let digits_of = |sign: f64| {
        let mut digits = vec![0_i128; 2200];
        for &term in terms {
            let (field, fraction) = ((term.to_bits() >> 52) % 2048, term.to_bits() % (1 << 52));
            let whole = i128::from(fraction + (field.min(1) << 52));
            digits[field.max(1) as usize - 1] += whole * (sign * term.signum()) as i128;
        }
        for i in 1..digits.len() {
            digits[i] += digits[i - 1].div_euclid(2);
            digits[i - 1] = digits[i - 1].rem_euclid(2);
        }
        (digits[digits.len() - 1] >= 0).then_some((sign, digits))
    };
    let (sign, digits) = digits_of(1.0).or_else(|| digits_of(-1.0)).unwrap();
    let length = digits.iter().rposition(|&it| it == 1).map_or(0, |it| it + 1);
    let (dropped, kept) = digits[..length].split_at(length.saturating_sub(53));
    let mut whole = kept.iter().rev().fold(0, |whole, digit| 2 * whole + digit);
    if let [rest @ .., 1] = dropped
        && (rest.contains(&1) || whole % 2 == 1)
    {
        whole += 1;
    }
    // Each product is exact, or overflows.
    dropped.iter().fold(sign * whole as f64 * TINY, |value, _| value * 2.0)
}

/// Terms with exponents from a random range, few or many bits, and often their own negatives.
fn random_terms(rng: &mut fastrand::Rng) -> Vec<f64> {
    let least = [0, 2046, rng.u64(..2047)][rng.usize(..6).min(2)];
    let spread = [0, 3, 70, 2046][rng.usize(..4)];
    let (fields, zeros) =
        (least.saturating_sub(spread)..=(least + spread).min(2046), rng.u32(..53));
    let count = [rng.usize(1..6), rng.usize(1..200), 9000][rng.usize(..41) / 20];
    let mut term = |_| {
        let fraction = rng.u64(..1 << 52) >> zeros << zeros;
        f64::from_bits(rng.u64(..2) << 63 | rng.u64(fields.clone()) << 52 | fraction)
    };
    let mut terms: Vec<_> = (0..count).map(&mut term).chain([0.0]).collect();
    let cancelled = if rng.bool() { count.saturating_sub(rng.usize(..4)) } else { 0 };
    terms.extend(terms[..cancelled].iter().map(|it| -it).collect::<Vec<_>>());
    rng.shuffle(&mut terms);
    terms
}

/// The value, which must be the same however the terms are added.
#[track_caller]
fn value_of(terms: &[f64]) -> f64 {
    let collected: ExactSum = terms.iter().collect();
    let singly = terms.iter().fold(ExactSum::default(), |sum, term| sum + term);
    let merged: ExactSum = terms.chunks(37).map(ExactSum::from_iter).sum();
    let mut extended = ExactSum::default();
    extended.extend(terms.iter().copied().flat_map(|term| vec![term]));
    for other in [singly, merged, extended] {
        assert_eq!(other.value().to_bits(), collected.value().to_bits(), "{terms:?}");
    }
    collected.value()
}

#[test]
fn the_value_is_the_correctly_rounded_sum() {
    let mut rng = fastrand::Rng::with_seed(18);
    for _ in 0..1000 {
        let terms = random_terms(&mut rng);
        assert_eq!(value_of(&terms).to_bits(), reference(&terms).to_bits(), "{terms:?}");
    }
}

#[test]
fn ties_overflow_zeros_infinities_and_nan_follow_ieee() {
    let (max, infinity, nan) = (f64::MAX, f64::INFINITY, f64::from_bits(0x7ff8 << 48));
    let (half, last_half) = (f64::EPSILON / 2.0, (max - max.next_down()) / 2.0);
    let cases: [(&[f64], f64); 18] = [
        (&[], 0.0),
        (&[-0.0, -0.0], -0.0),
        (&[-0.0, 0.0], 0.0),
        (&[-1.0, 1.0], 0.0),
        (&[1.0, half], 1.0),
        (&[1.0, half, TINY], 1.0_f64.next_up()),
        (&[1.0, 3.0 * half], 1.0_f64.next_up().next_up()),
        (&[f64::MIN_POSITIVE, -TINY], f64::MIN_POSITIVE.next_down()),
        (&[max, max, -TINY, -max, -max], -TINY),
        (&[max, last_half, -TINY], max),
        (&[max, last_half], infinity),
        (&[-max, -max], -infinity),
        (&[max, max, -infinity], -infinity),
        (&[infinity, 1.0], infinity),
        (&[infinity, -infinity], nan),
        (&[-f64::NAN, 1.0], nan),
        (&[f64::from_bits(infinity.to_bits() + 1)], nan),
        (&[infinity, nan], nan),
    ];
    for (terms, sum) in cases {
        assert_eq!(value_of(terms).to_bits(), sum.to_bits(), "{terms:?}");
    }
}

#[test]
fn many_of_the_largest_terms_of_a_bin_carry() {
    let largest = 2.0_f64.next_down();
    for term in [largest, -largest, largest * 2.0_f64.powi(64)] {
        assert_eq!(value_of(&[term; 1 << 14]), term * f64::from(1 << 14));
    }
}

#[test]
fn a_sum_that_outgrows_its_room_stays_infinite() {
    for sign in [1.0, -1.0] {
        let mut sum = ExactSum::from(sign * f64::MAX);
        for doublings in 0..300 {
            if doublings == 75 {
                let mut opposite = ExactSum::from(-sign * f64::MAX);
                (0..75).for_each(|_| opposite += opposite);
                assert_eq!((sum + opposite + TINY).value(), TINY);
            }
            sum += sum;
            assert_eq!(sum.value(), sign * f64::INFINITY);
        }
    }
}

#[test]
fn any_bits_are_a_sum() {
    let mut rng = fastrand::Rng::with_seed(18);
    let mut any = || -> ExactSum {
        let mut words = [0_u64; 35].map(|_| [0, u64::MAX, 1 << 63, rng.u64(..)][rng.usize(..4)]);
        words[rng.usize(..=35)..].fill([0, !3][rng.usize(..2)]);
        bytemuck::cast(words)
    };
    for _ in 0..2000 {
        let (a, b) = (any(), any());
        assert_eq!((a + b).value().to_bits(), (b + a).value().to_bits());
        let mut extended = a + f64::MIN;
        extended.extend([f64::MAX; 30]);
        assert_eq!(extended.value().is_nan(), (extended + 0.0).value().is_nan());
    }
}

#[test]
fn any_number_of_ranks_gets_the_same_bits_in_each_form() {
    for ranks in [1, 2, 5] {
        job(ranks, |comm| {
            let mut rng = fastrand::Rng::with_seed(7);
            let lists: Vec<_> = (0..150).map(|_| random_terms(&mut rng)).collect();
            let own = |terms: &Vec<f64>| -> ExactSum {
                terms.iter().copied().skip(comm.rank()).step_by(comm.ranks()).collect()
            };
            let (first, expected) = (own(&lists[0]), reference(&lists[0]));

            let [mut blocking, mut scoped] = [first; 2];
            comm.allreduce(&mut blocking, Sum)?;
            comm.scope(|s| s.iallreduce(&mut scoped, Sum).map(drop))?;
            let mut persistent = comm.allreduce_init([[first; 2]], Sum)?;
            persistent.start()?;
            for sum in [blocking, scoped, persistent.wait()?[0][1]] {
                assert_eq!(sum.value().to_bits(), expected.to_bits());
            }

            let all = comm.iallreduce(Vec::from_iter(lists.iter().map(own)), Sum)?.wait()?;
            for (sum, terms) in all.iter().zip(&lists) {
                assert_eq!(sum.value().to_bits(), ExactSum::from_iter(terms).value().to_bits());
            }
            Ok(())
        });
    }
}
