//! Memory stays flat however many communicators come and go, and running out of it is an error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rondel::ErrorKind::OutOfMemory;
use rondel::{Comm, Progress, Result, Sum};

use crate::harness::*;

thread_local! {
    /// Bytes that this thread has allocated, less those that it has freed.
    static BALANCE: Cell<isize> = const { Cell::new(0) };
    /// The most zeroed memory, which scratch is, that this thread is granted at once.
    static MOST_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Balancing;

// SAFETY: it only forwards or refuses. The provided `realloc` goes through these.
unsafe impl GlobalAlloc for Balancing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BALANCE.set(BALANCE.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MOST_BYTES.get() {
            return std::ptr::null_mut();
        }
        BALANCE.set(BALANCE.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, at: *mut u8, layout: Layout) {
        BALANCE.set(BALANCE.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(at, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Balancing = Balancing;

/// Opens six streams, and uses and closes each.
fn come_and_go(comm: &Comm) -> Result<()> {
    let (copy, peer) = (comm.dup()?, 1 - comm.rank());
    let ring = copy.split(0, 0)?.cartesian(&[2], &[true])?;
    drop(ring.isend([1], peer, 0)?);
    drop(ring.iallreduce([1], Sum)?);
    let mut persistent = copy.allreduce_init([1], Sum)?;
    persistent.start()?;
    persistent.wait()?;
    ring.recv(&mut [0], peer, 0)
}

#[test]
fn communicators_that_are_dropped_leave_nothing_behind() {
    const ROUNDS: isize = 1500;
    // With no helper, each rank's memory is its own thread's.
    job_with(mode(Progress::Poll), 2, |comm| {
        (0..300).try_for_each(|_| come_and_go(&comm))?;
        let warm = BALANCE.get();
        (0..ROUNDS).try_for_each(|_| come_and_go(&comm))?;
        // Free runs keep the programs that they last ran, and a hash table may double once.
        let growth = BALANCE.get() - warm;
        assert!(growth < 32 * ROUNDS, "{growth} bytes more");
        Ok(())
    });
}

#[test]
fn the_calls_of_new_communicators_reuse_the_memory_of_dropped_ones() {
    job_with(mode(Progress::Poll), 1, |comm| {
        let use_one = |_| -> Result<()> {
            let young = comm.split(0, 0)?;
            let requests = [young.iallreduce([1], Sum)?, young.iallreduce([1], Sum)?];
            requests.into_iter().try_for_each(|it| Ok(_ = it.wait()?))
        };
        // Until it remembers as many closed communicators as it ever will.
        (0..1000).try_for_each(|_| comm.split(0, 0).map(drop))?;
        (0..3).try_for_each(use_one)?;
        let warm = BALANCE.get();
        (0..200).try_for_each(use_one)?;
        let growth = BALANCE.get() - warm;
        assert!(growth < 10_000, "{growth} bytes more");
        Ok(())
    });
}

#[test]
fn a_hundred_thousand_communicators_leak_not_a_byte_each() {
    const COMMUNICATORS: isize = 100_000;
    job_with(mode(Progress::Poll), 2, |comm| {
        let use_one = |_| comm.dup()?.allreduce(&mut [1], Sum);
        (0..1000).try_for_each(use_one)?;
        let warm = BALANCE.get();
        (0..COMMUNICATORS).try_for_each(use_one)?;
        let growth = BALANCE.get() - warm;
        println!("rank {} grew by {growth} bytes", comm.rank());
        assert!(growth < COMMUNICATORS);
        Ok(())
    });
}

#[test]
fn a_fold_that_waits_for_a_late_input_stores_the_others_only_once() {
    const BYTES: usize = 8 << 20;
    job_with(mode(Progress::Poll).algorithms("reduce=shallow").unwrap(), 3, |comm| {
        let (values, before) = (vec![1_u8; BYTES], BALANCE.get());
        if comm.rank() == 2 {
            comm.recv(&mut [0], 0, 0)?;
        }
        let request = comm.ireduce(values, Sum, 0)?;
        if comm.rank() == 0 {
            comm.recv(&mut [0], 1, 0)?;
            let growth = (BALANCE.get() - before) as usize;
            assert!((BYTES..BYTES + BYTES / 4).contains(&growth), "{growth}");
            comm.send([0], 2, 0)?;
        }
        let values = request.wait()?;
        match comm.rank() {
            0 => assert!(values.iter().all(|&it| it == 3)),
            1 => comm.send([0], 0, 0)?,
            _ => {}
        }
        Ok(())
    });
}

#[test]
fn no_memory_for_a_message_that_comes_early_fails_its_call_and_no_other() {
    for transport in ["shm", "tcp"] {
        job_with(mode(Progress::Poll).transports(transport).unwrap(), 2, |comm| {
            let (other, values) = (comm.dup()?, input(comm.rank(), 1000));
            other.barrier()?;
            if comm.rank() == 0 {
                other.recv(&mut [0], 1, 0)?;
                comm.ibcast(values, 0)?.wait()?;
                other.send([0], 1, 0)?;
                other.recv(&mut [0], 1, 0)?;
                other.send([0], 1, 0)?;
            } else {
                MOST_BYTES.set(1000);
                other.send([0], 0, 0)?;
                // Behind the early message, on the same way.
                other.recv(&mut [0], 0, 0)?;
                // A rank that waits for long copies what it has left in its peer's outbox.
                let answer = other.irecv([0], 0, 0)?;
                assert!(!(0..1000).any(|_| answer.test()));
                other.send([0], 0, 0)?;
                answer.wait()?;
                MOST_BYTES.set(usize::MAX);
                let received = comm.ibcast(values, 0).and_then(|request| request.wait());
                let failed = received.unwrap_err();
                assert_eq!(failed.buffers.len(), 1000);
                assert_fails(Err::<(), _>(failed), OutOfMemory, "rank 1, bcast");
            }
            assert_usable(&comm);
            Ok(())
        });
    }
}

#[test]
fn rounds_of_revoking_and_shrinking_leave_nothing_behind() {
    const ROUNDS: isize = 1000;
    job_with(mode(Progress::Poll), 3, |comm| {
        // The ranks have made different calls when the communicator is revoked.
        let recover = |comm: Comm, round: isize| {
            let (rank, next) = (comm.rank(), (comm.rank() + 1) % 3);
            if rank != round as usize % 3 {
                let _ = (comm.isend([round; 100], next, round as u32), comm.irecv([0], next, 0));
                let _ = comm.allreduce_init([round; 100], Sum).map(|mut it| it.start());
                comm.allreduce(&mut [round; 100], Sum).unwrap_err();
            }
            comm.revoke();
            comm.shrink()
        };
        // The tables of closed streams take this long to reach their size.
        let comm = (0..2 * ROUNDS).try_fold(comm, recover)?;
        let warm = BALANCE.get();
        let comm = (0..ROUNDS).try_fold(comm, recover)?;
        let growth = BALANCE.get() - warm;
        assert!(growth < 16 * ROUNDS, "{growth} bytes more");
        comm.finalize()
    });
}
