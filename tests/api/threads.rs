//! The threads of a rank: the program's own, and the helper.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use rondel::ErrorKind::{Argument, PeerFailed};
use rondel::Sum;

use crate::harness::*;

#[test]
fn an_operator_has_as_much_stack_on_any_thread_as_on_the_main_one() {
    static REDUCED: AtomicUsize = AtomicUsize::new(0);
    let stack = rustix::process::getrlimit(rustix::process::Resource::Stack).current;
    assert!(stack.is_none_or(|it| it >= 8 << 20), "this needs the usual `ulimit -s`");
    let add = |a: u64, b: u64| {
        let mut locals = [0_u8; 3 << 20];
        REDUCED.fetch_add(1, SeqCst);
        a + b + u64::from(black_box(&mut locals)[0])
    };
    job(2, move |comm| {
        // Rank 0 leaves its part to the helper, and rank 1 does its own.
        thread::sleep(Duration::from_millis(50) * comm.rank() as u32);
        let request = comm.iallreduce([1], add)?;
        sleep_until(|| comm.rank() == 1 || REDUCED.load(SeqCst) == 2);
        assert_eq!(request.wait()?, [2]);
        Ok(())
    });
}

#[test]
fn a_start_while_another_thread_is_inside_a_blocking_collective_is_refused() {
    for progress in MODES {
        let was_refused = Barrier::new(2);
        job_with(mode(progress), 2, move |comm| {
            let mut sum = [1];
            if comm.rank() == 0 {
                let other = comm.dup()?;
                thread::scope(|scope| {
                    let first = scope.spawn(|| comm.allreduce(&mut sum, Sum));
                    while !comm.progress() {
                        thread::yield_now();
                    }
                    let (blocking, started) = (comm.allreduce(&mut [100], Sum), comm.ibarrier());
                    assert_fails(blocking, Argument, "another thread is inside a blocking");
                    assert_fails(started, Argument, "another thread is inside a blocking");
                    let independent = (other.ibarrier()?, comm.isend([5], 1, 0)?);
                    was_refused.wait();
                    independent.0.wait()?;
                    independent.1.wait()?;
                    first.join().unwrap()
                })?;
            } else {
                was_refused.wait();
                comm.dup()?.barrier()?;
                comm.recv(&mut [0], 0, 0)?;
                comm.allreduce(&mut sum, Sum)?;
                assert_fails(comm.allreduce(&mut [100], Sum), PeerFailed, "another thread");
                assert_fails(comm.barrier(), PeerFailed, "another thread");
            }
            assert_eq!(sum, [2]);
            assert_usable(&comm);
            comm.finalize()
        });
    }
}

#[test]
fn threads_may_block_in_recvs_with_one_tag() {
    job(1, |comm| {
        thread::scope(|scope| {
            let receivers = [(); 2].map(|()| scope.spawn(|| comm.recv(&mut [0], 0, 0)));
            thread::sleep(Duration::from_millis(50));
            (0..2).try_for_each(|value| comm.send([value], 0, 0))?;
            receivers.into_iter().try_for_each(|it| it.join().unwrap())
        })
    });
}
