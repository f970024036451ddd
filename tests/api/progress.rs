//! Who advances a call while its caller is away.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use rondel::{Comm, Commutative, Progress, Request, Result};

use crate::harness::*;

/// Starts a sum on two ranks, and gives a count of the elements that this rank has added.
fn counted_sum(comm: &Comm, count: usize) -> Result<(Request<Vec<u64>>, Arc<AtomicUsize>)> {
    let added = Arc::new(AtomicUsize::new(0));
    let counter = added.clone();
    let add = Commutative(move |a: u64, b: u64| {
        counter.fetch_add(1, SeqCst);
        a + b
    });
    // With this algorithm each rank adds every element.
    let comm = comm.using("allreduce=recursive_doubling")?;
    Ok((comm.iallreduce(input(comm.rank(), count), add)?, added))
}

#[test]
fn a_call_completes_while_its_callers_sleep() {
    for progress in [Progress::Auto, Progress::Thread] {
        job_with(mode(progress), 2, |comm| {
            // The long pause lets the helper park; the blocking call shows it a caller that waits.
            for (count, pause) in [(1, 0), (LARGE, 0), (LARGE, 0), (1, 200), (LARGE, 200)] {
                comm.allreduce(&mut vec![0; count], rondel::Sum)?;
                thread::sleep(Duration::from_millis(pause + 3 * comm.rank() as u64));
                let (request, added) = counted_sum(&comm, count)?;
                sleep_until(|| added.load(SeqCst) == count);
                assert!(request.wait()? == sums(2, count));
            }
            Ok(())
        });
    }
}

#[test]
fn a_sleeping_rank_passes_on_what_others_need() {
    for progress in [Progress::Auto, Progress::Thread] {
        let has_arrived = AtomicBool::new(false);
        job_with(mode(progress).algorithms("scan=chain").unwrap(), 3, move |comm| {
            let request = comm.iscan(input(comm.rank(), LARGE), rondel::Sum)?;
            if comm.rank() < 2 {
                sleep_until(|| has_arrived.load(SeqCst));
            }
            assert!(request.wait()? == sums(comm.rank() + 1, LARGE));
            has_arrived.store(true, SeqCst);
            Ok(())
        });
    }
}

#[test]
fn in_poll_mode_a_call_advances_only_by_test_or_progress() {
    type Advance = fn(&Comm, &Request<Vec<u64>>) -> bool;
    let advances: [Advance; 2] = [|_, request| request.test(), |comm, _| !comm.progress()];
    for has_ended in advances {
        let first_has_started = Barrier::new(2);
        job_with(mode(Progress::Poll), 2, move |comm| {
            if comm.rank() == 1 {
                first_has_started.wait();
                return Ok(counted_sum(&comm, LARGE)?.0.wait().map(drop)?);
            }
            let (request, added) = counted_sum(&comm, LARGE)?;
            assert!(!has_ended(&comm, &request));
            first_has_started.wait();
            thread::sleep(Duration::from_millis(30));
            assert_eq!(added.load(SeqCst), 0);
            while !has_ended(&comm, &request) {
                thread::yield_now();
            }
            assert_eq!(added.load(SeqCst), LARGE);
            assert!(request.wait()? == sums(2, LARGE));
            Ok(())
        });
    }
}

#[test]
fn a_waiter_that_has_fallen_asleep_is_woken_by_a_late_rank() {
    job_in_each_mode(3, |comm| {
        for late in 0..3 {
            if comm.rank() == late {
                thread::sleep(Duration::from_millis(15));
            }
            assert_usable(&comm);
        }
        Ok(())
    });
}

#[test]
fn waiting_for_one_call_advances_the_others() {
    job_with(mode(Progress::Poll), 2, |comm| {
        let mut first = comm.allreduce_init(input(comm.rank(), LARGE), rondel::Sum)?;
        let mut second = comm.barrier_init()?;
        first.start()?;
        // Rank 1 enters the barrier only once rank 0, which waits in it, has done its part.
        if comm.rank() == 1 {
            first.wait()?;
        }
        second.start()?;
        second.wait()?;
        assert!(*first.wait()? == sums(2, LARGE));
        Ok(())
    });
}
