//! Buffers from `alloc`, which a receiver reads where the sender has them.

use std::sync::Barrier;
use std::time::Duration;

use rondel::{Comm, Datatype, ErrorKind, Layout, Progress, Result, SharedBuffer, Sum};

use crate::harness::*;

fn shared(comm: &Comm, values: &[u64]) -> Result<SharedBuffer<u64>> {
    let mut buffer = comm.alloc(values.len())?;
    buffer.copy_from_slice(values);
    Ok(buffer)
}

#[test]
fn ranks_may_mix_shared_and_private_buffers_in_any_algorithm() {
    job(3, |comm| {
        let (rank, ranks) = (comm.rank(), comm.ranks());
        let mut rooms = [comm.alloc::<u64>(LARGE + 1)?, comm.alloc(LARGE + 1)?];
        for name in ["ring", "rabenseifner", "recursive_doubling", "circulant", "reduce_bcast"] {
            let comm = comm.using(&format!("allreduce={name}"))?;
            for sharing in [0b111, 0b101, 0b010] {
                let mut private = [vec![0; LARGE], vec![0; LARGE]];
                let [from, to] = match sharing >> rank & 1 {
                    1 => rooms.each_mut().map(|it| &mut it[1..]),
                    _ => private.each_mut().map(|it| &mut it[..]),
                };
                from.copy_from_slice(&input(rank, LARGE));
                comm.allreduce((&*from, &mut *to), Sum)?;
                comm.allreduce(&mut *from, Sum)?;
                assert!(from == to && *to == sums(ranks, LARGE), "{name}, {sharing:b}");
            }
        }
        Ok(())
    });
}

#[test]
fn what_cannot_read_a_shared_buffer_in_place_gets_a_copy() {
    job(2, |comm| {
        let mut composed = comm.alloc::<[u64; 2]>(LARGE)?;
        composed.copy_from_slice(&maps(comm.rank(), LARGE));
        comm.scan(&mut composed, compose)?;
        assert!(*composed == reduced(comm.rank() + 1, |it| maps(it, LARGE), compose).unwrap());

        let mut wide = comm.alloc::<u128>(LARGE)?;
        wide.iter_mut().zip(0..).for_each(|(it, index)| *it = index << 60);
        comm.allreduce(&mut wide, Sum)?;
        assert!(wide.iter().zip(0..).all(|(&it, index)| it == index << 61));

        if comm.rank() == 0 {
            return comm.send(shared(&comm, &input(0, LARGE))?, 1, 0);
        }
        let mut spaced = vec![0; 2 * LARGE];
        let every_other = Layout::repeated(&Datatype::of::<u64>().vector(LARGE, 1, 2)?, 1);
        comm.recv(every_other.over(&mut spaced), 0, 0)?;
        assert!(spaced == Vec::from_iter(input(0, LARGE).into_iter().flat_map(|it| [it, 0])));
        Ok(())
    });
}

/// Far more than credit covers, so only a reference lets the receiver finish alone.
#[test]
fn a_receiver_reads_a_shared_buffer_while_its_sender_is_away() {
    let has_arrived = Barrier::new(2);
    job_with(mode(Progress::Poll), 2, move |comm| {
        if comm.rank() == 0 {
            let send = comm.isend(shared(&comm, &input(0, 4 * LARGE))?, 1, 0)?;
            has_arrived.wait();
            send.wait()?;
        } else {
            let received = comm.irecv(vec![0u64; 4 * LARGE], 0, 0)?.wait()?;
            has_arrived.wait();
            assert!(received == input(0, 4 * LARGE));
        }
        Ok(())
    });
}

#[test]
fn a_sender_that_times_out_has_its_buffer_back_and_a_late_receiver_gets_no_result() {
    let has_given_up = Barrier::new(2);
    job_with(mode(Progress::Poll), 2, move |comm| {
        if comm.rank() == 0 {
            let hasty = comm.with_timeout(Duration::from_millis(10));
            let send = hasty.isend(shared(&comm, &input(0, LARGE))?, 1, 0)?;
            let mut failed = send.wait().unwrap_err();
            assert_eq!(failed.error.kind(), ErrorKind::TimedOut);
            failed.buffers.fill(0);
            has_given_up.wait();
        } else {
            has_given_up.wait();
            assert!(comm.recv(&mut vec![0u64; LARGE], 0, 0).is_err());
        }
        comm.barrier()
    });
}

#[test]
fn more_calls_may_be_pending_than_can_lend() {
    job(2, |comm| {
        let start = |_| Ok(comm.iscan(shared(&comm, &input(comm.rank(), 5000))?, Sum)?);
        for buffer in rondel::wait_all((0..100).map(start).collect::<Result<Vec<_>>>()?)? {
            assert!(*buffer == sums(comm.rank() + 1, 5000));
        }
        Ok(())
    });
}

#[test]
fn a_buffer_is_zeroed_and_outlives_its_job_and_an_absurd_one_is_an_error() {
    let comm = rondel::init().unwrap();
    for len in [usize::MAX, 1 << 56] {
        assert_eq!(comm.alloc::<u64>(len).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    // 32 TiB, which only a host that overcommits without limit grants.
    let mut private = Vec::<u64>::new();
    let is_granted = std::hint::black_box(&mut private).try_reserve(1 << 42).is_ok();
    drop(std::hint::black_box(private));
    assert_eq!(comm.alloc::<u64>(1 << 42).is_ok(), is_granted);
    let buffers = [0, 3, LARGE].map(|len| (len, comm.alloc::<u64>(len).unwrap()));
    drop(comm);
    for (len, mut buffer) in buffers {
        assert_eq!(*buffer, vec![0; len]);
        buffer.fill(1);
    }
}
