//! A result never depends on the floating-point mode of the thread that happened to reduce.
#![cfg(target_arch = "x86_64")]

use std::arch::asm;
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use rondel::{Comm, Complex, Indexed, Max, MaxLoc, Product, Result, Sum, bf16, f16};

use crate::harness::*;

const STANDARD: u32 = 0x1f80;
const FLUSHING: u32 = STANDARD | 0x8040;
const ROUNDING_UP: u32 = STANDARD | 0x4000;
const TRAPPING: u32 = STANDARD & !0x0480;

/// The smallest number above 0.
const TINY: f64 = f64::from_bits(1);

fn sse_mode() -> u32 {
    let mut mode = 0;
    // SAFETY: it writes those four bytes.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode) };
    mode
}

/// Runs `calls` in `mode`, which they must leave as it is, flags and all.
fn in_mode<R>(mode: u32, calls: impl FnOnce() -> R) -> R {
    // SAFETY: the mode is valid, and the tests compute nothing else until it is put back.
    let set = |mode: u32| unsafe { asm!("ldmxcsr [{}]", in(reg) &mode) };
    set(mode);
    let (result, after) = (calls(), sse_mode());
    set(STANDARD);
    assert_eq!(after, mode);
    result
}

fn reduce_at_the_edges(comm: &Comm, mode: u32, count: usize) -> Result<()> {
    let rank = comm.rank();
    let mut tiny = vec![TINY; count];
    let mut tie = vec![[1.0, f32::EPSILON / 2.0][rank]; count];
    let mut huge = vec![f64::MAX; count];
    let mut largest = vec![[0.0, TINY][rank]; count];
    let mut located = vec![Indexed { value: [0.0, TINY][rank], index: rank as i32 }; count];
    let mut complex = vec![Complex::new([TINY, 1.0][rank], 0.0); count];
    let mut brain = vec![bf16::from_bits(1); count];
    let mut half = vec![[f16::ONE, f16::NEG_ONE][rank]; count];
    in_mode(mode, || {
        comm.allreduce(&mut tiny, Sum)?;
        comm.allreduce(&mut tie, Sum)?;
        comm.allreduce(&mut huge, Sum)?;
        comm.allreduce(&mut largest, Max)?;
        comm.allreduce(&mut located, MaxLoc)?;
        comm.allreduce(&mut complex, Product)?;
        comm.allreduce(&mut brain, Sum)?;
        comm.allreduce(&mut half, Sum)
    })?;
    assert_eq!((tiny, tie), (vec![2.0 * TINY; count], vec![1.0; count]));
    assert_eq!((huge, largest), (vec![f64::INFINITY; count], vec![TINY; count]));
    assert_eq!(located, vec![Indexed { value: TINY, index: 1 }; count]);
    assert_eq!(complex, vec![Complex::new(TINY, 0.0); count]);
    assert!(brain.iter().all(|it| it.to_bits() == 2) && half.iter().all(|it| it.to_bits() == 0));
    Ok(())
}

#[test]
fn built_in_operators_give_the_same_bits_in_any_mode_and_leave_it_alone() {
    job(2, |comm| {
        for mode in [FLUSHING, ROUNDING_UP, STANDARD | 0x2000, TRAPPING] {
            for (count, other) in [(1, STANDARD), (1, mode), (LARGE, STANDARD)] {
                reduce_at_the_edges(&comm, [mode, other][comm.rank()], count)?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_waits_and_one_that_sleeps_get_the_same_bits() {
    let sums = job(2, |comm| {
        in_mode(FLUSHING, || {
            sleep(Duration::from_millis(50) * (1 - comm.rank() as u32));
            let request = comm.iallreduce([1e-310_f64], Sum)?;
            sleep(Duration::from_millis(300) * comm.rank() as u32);
            Ok(request.wait()?)
        })
    });
    assert_eq!(sums, [[2e-310]; 2]);
}

#[test]
fn a_closure_runs_in_the_mode_of_the_thread_that_started_its_call() {
    static REDUCED: AtomicUsize = AtomicUsize::new(0);
    let sums = job(2, |comm| {
        let add = |a: f64, b: f64| {
            REDUCED.fetch_add(1, SeqCst);
            black_box(a) + black_box(b)
        };
        sleep(Duration::from_millis(50) * comm.rank() as u32);
        let request = in_mode(FLUSHING, || comm.iallreduce([TINY], add))?;
        sleep_until(|| REDUCED.load(SeqCst) == 2);
        Ok(request.wait()?)
    });
    assert_eq!(sums, [[0.0]; 2]);
}
