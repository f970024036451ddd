//! Times collecting an `ExactSum` and reading its value, against a plain sum of the same doubles.
//!
//! Run it with `cargo bench --bench exact_sum`. Each time is the best of many.

use std::hint::black_box;
use std::time::{Duration, Instant};

use rondel::ExactSum;

/// Makes term number `i`.
type Distribution = fn(i: usize, &mut fastrand::Rng) -> f64;

const DISTRIBUTIONS: [(&str, Distribution); 6] = [
    ("equal exponents", |_, rng| 1.0 + rng.f64()),
    ("narrow", |_, rng| rng.f64()),
    ("alternating signs", |i, rng| [1.0, -1.0][i % 2] * (1.0 + rng.f64())),
    ("random signs", |_, rng| rng.f64() - 0.5),
    ("half zeros", |_, rng| if rng.bool() { 0.0 } else { rng.f64() }),
    ("wide", |_, rng| (rng.f64() - 0.5) * 2.0_f64.powi(rng.i32(-1000..1000))),
];

const PATIENCE: Duration = Duration::from_millis(400);

fn nanoseconds_per_term(terms: &[f64], sum: fn(&[f64]) -> f64) -> f64 {
    let repeats = 100_000_usize.div_ceil(terms.len());
    let (began, mut best) = (Instant::now(), Duration::MAX);
    while began.elapsed() < PATIENCE {
        let start = Instant::now();
        (0..repeats).for_each(|_| _ = black_box(sum(black_box(terms))));
        best = best.min(start.elapsed());
    }
    best.as_secs_f64() * 1e9 / (repeats * terms.len()) as f64
}

fn main() {
    println!("{:<18} {:>9} {:>9} {:>9} {:>6}", "terms", "count", "plain ns", "exact ns", "ratio");
    for count in [1000, 10_000_000] {
        for (name, term) in DISTRIBUTIONS {
            let mut rng = fastrand::Rng::with_seed(1);
            let terms: Vec<_> = (0..count).map(|i| term(i, &mut rng)).collect();
            let plain = nanoseconds_per_term(&terms, |it| it.iter().sum());
            let exact = nanoseconds_per_term(&terms, |it| ExactSum::from_iter(it).value());
            println!("{name:<18} {count:>9} {plain:>9.2} {exact:>9.2} {:>6.2}", exact / plain);
        }
    }
}
