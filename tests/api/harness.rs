//! Jobs in each progress mode, and the sequential reference.

use std::thread;
use std::time::{Duration, Instant};

use rondel::{Borrowed, Collective, Comm, Operator, Progress, Result, Settings};

pub use crate::common::*;

pub const MODES: [Progress; 3] = [Progress::Auto, Progress::Poll, Progress::Thread];

pub const REDUCTIONS: [Collective; 3] =
    [Collective::Allreduce, Collective::Scan, Collective::Exscan];

/// More elements of 8 bytes than a reader may have waiting, or than credit covers.
pub const LARGE: usize = 100_003;

pub fn mode(progress: Progress) -> Settings {
    Settings::default().progress(progress)
}

/// Runs the job once in each progress mode.
#[track_caller]
pub fn job_in_each_mode(ranks: usize, rank: fn(Comm) -> Result<()>) {
    for progress in MODES {
        job_with(mode(progress), ranks, rank);
    }
}

/// Sleeps, calling nothing of rondel's, until `holds`.
#[track_caller]
pub fn sleep_until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "it never came true");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A vector that differs from rank to rank, and from place to place.
pub fn input(rank: usize, count: usize) -> Vec<u64> {
    (0..count).map(|i| ((rank + 1) * (rank + 1) * 1_000_003 + i) as u64).collect()
}

/// The sum of the [`input`]s of the first `ranks` ranks.
pub fn sums(ranks: usize, count: usize) -> Vec<u64> {
    reduced(ranks, |rank| input(rank, count), u64::wrapping_add).unwrap_or(vec![0; count])
}

/// The inputs of the first `ranks` ranks, combined in order.
pub fn reduced<T: Copy>(
    ranks: usize,
    input: impl Fn(usize) -> Vec<T>,
    combine: impl Fn(T, T) -> T,
) -> Option<Vec<T>> {
    let pairwise = |a: Vec<T>, b: Vec<T>| a.iter().zip(b).map(|(&a, b)| combine(a, b)).collect();
    (0..ranks).map(input).reduce(pairwise)
}

/// How many ranks' inputs make up this rank's result.
pub fn contributors(collective: Collective, comm: &Comm) -> usize {
    match collective {
        Collective::Scan => comm.rank() + 1,
        Collective::Exscan => comm.rank(),
        _ => comm.ranks(),
    }
}

/// Makes the blocking call of one of the [`REDUCTIONS`].
pub fn reduce<B: rondel::Buffers + Borrowed>(
    comm: &Comm,
    collective: Collective,
    buffers: B,
    operator: impl Operator<B::Element>,
) -> Result<()> {
    match collective {
        Collective::Scan => comm.scan(buffers, operator),
        Collective::Exscan => comm.exscan(buffers, operator),
        _ => comm.allreduce(buffers, operator),
    }
}

/// Composes maps `x ↦ ax + b`, which does not commute.
pub fn compose([a, b]: [u64; 2], [c, d]: [u64; 2]) -> [u64; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

/// Operands for [`compose`].
pub fn maps(rank: usize, count: usize) -> Vec<[u64; 2]> {
    input(rank, count).into_iter().map(|it| [it | 1, it * it]).collect()
}
