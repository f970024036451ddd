//! Solves `A x = b` by the pipelined conjugate gradients of Ghysels and Vanroose, and measures the
//! time that overlap saves.
//!
//! The method is arranged so that an iteration's two dot products travel in one allreduce, whose
//! result the matrix-vector product does not need. So that call and the halo exchange both overlap
//! the product.
//!
//! On one machine these small calls cost next to nothing, so all that overlap can hide is the wait
//! for a late rank. The system is therefore solved twice: undisturbed, and with ranks that are held
//! up at random, as daemons and interrupts hold up those of a cluster.
//!
//! `A` is tridiagonal, and each rank has a run of its rows. Run this alone, for two ranks as
//! threads, or under `rondel run -n N` with a core for each rank.

mod stopwatch;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use rondel::{Comm, Result, Sum};
use stopwatch::Form;

const ROWS_PER_RANK: usize = 20_000;
/// The entries beside the diagonal are −1, so anything above 2 makes `A` positive definite.
const DIAGONAL: f64 = 2.01;
/// The residual to reach, relative to `b`.
const TOLERANCE: f64 = 1e-10;
const MOST_ITERATIONS: usize = 1000;
/// How long a disturbed rank is held up, in half of its iterations.
const NOISE: Duration = Duration::from_micros(30);

fn main() -> Result<()> {
    rondel::init_or_spawn(2, run)
}

fn run(world: &Comm) -> Result<()> {
    let comm = world.cartesian(&[world.ranks()], &[false])?;
    let rows = comm.rank() * ROWS_PER_RANK..(comm.rank() + 1) * ROWS_PER_RANK;
    let unknowns = comm.ranks() * ROWS_PER_RANK;
    let known = |row: usize| if row < unknowns { (row as f64).powi(2).sin() } else { 0.0 };
    let solution: Vec<f64> = rows.clone().map(known).collect();
    // No message goes into `b`, so the check below covers the halo exchange too.
    let mut b = vec![0.0; ROWS_PER_RANK];
    multiply(&solution, &mut b);
    add_halo([rows.start.checked_sub(1).map_or(0.0, known), known(rows.end)], &mut b);

    for (title, noise) in [("An undisturbed solve", Duration::ZERO), ("A noisy solve", NOISE)] {
        stopwatch::compare(&comm, title, |form| {
            let (x, time) = stopwatch::time(&comm, || solve(&comm, &b, form, noise))?;
            assert!(x.iter().zip(&solution).all(|(a, b)| (a - b).abs() < 1e-6), "wrong solution");
            Ok(time)
        })?;
    }
    Ok(())
}

/// This rank's rows of `x`.
fn solve(comm: &Comm, b: &[f64], form: Form, noise: Duration) -> Result<Vec<f64>> {
    // With the residual r and the direction p: w = A r, q = A w, s = A p and z = A s.
    let [mut x, mut p, mut w, mut q, mut s, mut z] = std::array::from_fn(|_| vec![0.0; b.len()]);
    let mut r = b.to_vec();
    multiply_and_sum(comm, form, &r, &mut w, [0.0; 2])?;
    let (mut first_gamma, mut previous) = (None, None);

    for iteration in 0..MOST_ITERATIONS {
        disturb(comm.rank(), iteration, noise);
        let [gamma, delta] = multiply_and_sum(comm, form, &w, &mut q, [dot(&r, &r), dot(&w, &r)])?;

        // Every rank has the same bits, so all stop in the same iteration.
        if gamma <= TOLERANCE.powi(2) * *first_gamma.get_or_insert(gamma) {
            return Ok(x);
        }
        let (alpha, beta) = match previous {
            None => (gamma / delta, 0.0),
            Some((last_alpha, last_gamma)) => {
                let beta: f64 = gamma / last_gamma;
                (gamma / (delta - beta * gamma / last_alpha), beta)
            }
        };
        previous = Some((alpha, gamma));
        for i in 0..x.len() {
            z[i] = q[i] + beta * z[i];
            s[i] = w[i] + beta * s[i];
            p[i] = r[i] + beta * p[i];
            x[i] += alpha * p[i];
            r[i] -= alpha * s[i];
            w[i] -= alpha * z[i];
        }
    }
    panic!("no convergence in {MOST_ITERATIONS} iterations");
}

/// Sets `product` to this rank's rows of `A v`, and returns the sums of every rank's `dots`.
fn multiply_and_sum(
    line: &Comm,
    form: Form,
    v: &[f64],
    product: &mut [f64],
    mut dots: [f64; 2],
) -> Result<[f64; 2]> {
    let (ends, mut halo) = ([v[0], v[v.len() - 1]], [0.0; 2]);
    match form {
        Form::Blocking => {
            line.neighbor_alltoall((ends, &mut halo))?;
            line.allreduce(&mut dots, Sum)?;
            multiply(v, product);
        }
        Form::Overlapped => {
            let exchange = line.ineighbor_alltoall((ends, halo))?;
            let sums = line.iallreduce(dots, Sum)?;
            multiply(v, product);
            (_, halo) = exchange.wait()?;
            dots = sums.wait()?;
        }
    }
    add_halo(halo, product);
    Ok(dots)
}

/// The part of `A v` that needs no other rank's elements.
fn multiply(v: &[f64], product: &mut [f64]) {
    for (i, product) in product.iter_mut().enumerate() {
        let left = if i == 0 { 0.0 } else { v[i - 1] };
        *product = DIAGONAL * v[i] - left - v.get(i + 1).unwrap_or(&0.0);
    }
}

/// The rest, from the elements just before and just after this rank's.
fn add_halo([before, after]: [f64; 2], product: &mut [f64]) {
    product[0] -= before;
    product[product.len() - 1] -= after;
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Tosses a coin, which falls alike in both forms, and on heads keeps the core busy for `noise`.
fn disturb(rank: usize, iteration: usize, noise: Duration) {
    let heads = BuildHasherDefault::<DefaultHasher>::new().hash_one((rank, iteration)) & 1 == 1;
    let start = Instant::now();
    while heads && start.elapsed() < noise {}
}
