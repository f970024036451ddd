//! Buffers on the double of a device: ordering, overlap, failure, and what must stay untouched.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use rondel::ErrorKind::{Argument, Device, PeerFailed};
use rondel::raw::{self, DeviceMemory, DeviceMemoryMut, OnDevice};
use rondel::{Comm, Datatype, Element, Indexed, Layout, MaxLoc, Progress, Settings, Sum};
use rondel_progress::device::{PINNED_PIECE_BYTES, PINNED_PIECES, Staging};

use crate::double::{Allocation, Double};
use crate::harness::*;

struct Typed<T>(Allocation, PhantomData<T>);

// SAFETY: it owns its allocation.
unsafe impl<T: Element> DeviceMemory for Typed<T> {
    type Element = T;

    fn address(&self) -> usize {
        self.0.address()
    }

    fn count(&self) -> usize {
        self.0.bytes() / size_of::<T>()
    }
}

// SAFETY: the same.
unsafe impl<T: Element> DeviceMemoryMut for Typed<T> {}

struct Card(Arc<Double>, Arc<Staging>);

impl Card {
    fn of(comm: &Comm) -> Self {
        let double = Double::new(comm.rank() as u64);
        Self(double.clone(), Staging::new(double).unwrap())
    }

    fn holding<T: Element>(&self, words: &[u64]) -> OnDevice<Typed<T>> {
        raw::on_device(&self.1, Typed(self.0.allocate(bytemuck::cast_slice(words)), PhantomData))
    }
}

fn words<T>(buffer: &Typed<T>) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&buffer.0.read())
}

/// More words than the pinned pool holds.
const HUGE: usize = 3 * PINNED_PIECES * PINNED_PIECE_BYTES / 16 + 5;

/// ompi#9845
#[test]
fn a_nonblocking_reduction_is_right_on_memory_that_is_freed_and_allocated_again() {
    job_in_each_mode(2, |comm| {
        let card = Card::of(&comm);
        for round in 0..3 {
            let request = comm.iallreduce(card.holding::<u64>(&input(round, LARGE)), Sum)?;
            assert!(
                words(&request.wait()?.into_inner())
                    .into_iter()
                    .eq(input(round, LARGE).iter().map(|it| 2 * it))
            );
        }
        Ok(())
    });
}

/// MPICH commit e87c158f
#[test]
fn maxloc_in_place_stages_its_input_and_keeps_the_padding() {
    const PADDING: u64 = 0xabcd_ef01 << 32;
    job(3, |comm| {
        let pair = |at: usize, rank: usize| {
            [f64::from((at + rank) as u32 % 3).to_bits(), PADDING | rank as u64]
        };
        let pairs = |rank: &dyn Fn(usize) -> usize| {
            Vec::from_iter((0..30_000).flat_map(|at| pair(at, rank(at))))
        };
        let mut buffer = Card::of(&comm).holding::<Indexed<f64>>(&pairs(&|_| comm.rank()));
        comm.allreduce(&mut buffer, MaxLoc)?;
        assert!(words(&buffer) == pairs(&|at| 2 - at % 3));
        Ok(())
    });
}

#[test]
fn a_message_larger_than_the_pool_is_copied_once_each_way() {
    job_with(Settings::default().algorithms("allreduce=ring").unwrap(), 3, |comm| {
        let card = Card::of(&comm);
        let mut buffer = card.holding::<u64>(&input(comm.rank(), HUGE));
        comm.allreduce(&mut buffer, Sum)?;
        assert!(words(&buffer) == sums(3, HUGE));
        assert_eq!(card.0.copied_bytes(), 2 * 8 * HUGE);
        Ok(())
    });
}

#[test]
fn pieces_are_sent_on_before_the_rest_has_left_the_device() {
    let sender = Double::new(0);
    job_with(mode(Progress::Poll), 2, move |comm| {
        if comm.rank() == 0 {
            let card = Card(sender.clone(), Staging::new(sender.clone()).unwrap());
            // Its last piece never leaves.
            sender.fail_after(8 * HUGE / PINNED_PIECE_BYTES);
            assert_fails(
                comm.send(card.holding::<u64>(&vec![7; HUGE]), 1, 0),
                Device,
                "told to fail",
            );
        } else {
            let failed = comm.irecv(vec![0_u64; HUGE], 0, 0)?.wait().map(drop).unwrap_err();
            assert_eq!((failed.error.kind(), failed.buffers[0]), (PeerFailed, 7));
        }
        Ok(())
    });
}

#[test]
fn a_call_waits_for_its_stream_at_each_start_and_holds_up_no_other() {
    job_in_each_mode(2, |comm| {
        let (held, free) = (Card::of(&comm), Card::of(&comm));
        let mut sum = comm.allreduce_init(held.holding::<u64>(&[0; 4]), Sum)?;
        for round in 1..4 {
            held.0.hold_stream(true);
            sum.buffers_mut()?.0.write_later(bytemuck::cast_slice(&[round; 4]));
            sum.start()?;
            let other = comm.iallreduce(free.holding::<u64>(&[5]), Sum)?.wait()?;
            std::thread::sleep(Duration::from_millis(5));
            assert!(words(&other) == [10] && !sum.test());
            held.0.hold_stream(false);
            assert_eq!(words(sum.wait()?), [2 * round; 4]);
        }
        Ok(())
    });
}

#[test]
fn a_copy_that_fails_gives_the_buffers_back_once_no_other_uses_them() {
    job_in_each_mode(2, |comm| {
        let card = Card::of(&comm);
        // More failures than there are pieces, so that one which lost a piece would show.
        for copies in (0..4).cycle().take(PINNED_PIECES + 4) {
            if comm.rank() == 0 {
                card.0.fail_after(copies);
            }
            let request = comm.iallreduce(card.holding::<u64>(&input(0, LARGE)), Sum)?;
            // Dropping memory that a copy is using panics.
            assert_fails(request.wait(), [Device, PeerFailed][comm.rank()], "the device failed");
        }
        let request = comm.iallreduce(card.holding::<u64>(&input(comm.rank(), LARGE)), Sum)?;
        assert!(words(&request.wait()?.into_inner()) == sums(2, LARGE));
        Ok(())
    });
}

#[test]
fn memory_of_another_device_is_refused_on_all_ranks_and_given_back() {
    job(2, |comm| {
        let (card, other) = (Card::of(&comm), Card::of(&comm));
        if comm.rank() == 0 {
            let stray = raw::on_device(&card.1, other.holding::<u64>(&[3]).into_inner());
            let failed = comm.iallreduce(stray, Sum).unwrap_err();
            assert_eq!(words(&failed.buffers), [3]);
            assert_fails(Err::<(), _>(failed), Argument, "not in the device's memory");
        } else {
            assert_fails(comm.allreduce(&mut [1_u64], Sum), PeerFailed, "device's memory");
        }
        Ok(())
    });
}

#[test]
fn strided_blocks_pass_through_a_leader_and_their_gaps_stay() {
    let settings = |rank: usize| {
        let forced = Settings::default().algorithms("gatherv=two_level,scatterv=two_level");
        forced.unwrap().node(rank.min(1).to_string())
    };
    let rank = |comm: Comm| {
        let (card, rank) = (Card::of(&comm), comm.rank() as u64);
        // Backwards, every other word.
        let strided = Layout::repeated_at(&Datatype::of::<u64>().vector(2, 1, -2)?, 1, 16);
        let mut own = card.holding::<u64>(&[rank + 10, 99, rank]);
        let mut all = card.holding::<u64>(&[0; 6]);
        comm.gatherv((strided.over(&own), &mut all), 0)?;
        assert_eq!(words(&all), if rank == 0 { [0, 10, 1, 11, 2, 12] } else { [0; 6] });
        own.0.write_later(bytemuck::cast_slice(&[0, 77, 0_u64]));
        comm.scatterv((&all, strided.over(&mut own)), 0)?;
        assert_eq!(words(&own), [rank + 10, 77, rank]);
        Ok::<_, rondel::Error>(())
    };
    in_time(move || raw::spawn_each(3, settings, rank))
        .unwrap()
        .into_iter()
        .for_each(Result::unwrap);
}

#[test]
fn the_faces_and_ghosts_of_one_array_are_staged() {
    job(2, |comm| {
        let (ring, rank) = (comm.cartesian(&[2], &[true])?, comm.rank() as u64);
        let [faces, ghosts] = [[1, 2], [0, 3]].map(|starts| Layout::displaced(&[1, 1], &starts));
        let mut cells = Card::of(&comm).holding::<u64>(&[0, 10 + rank, 20 + rank, 0]);
        ring.neighbor_alltoallv(rondel::Disjoint::new(&mut cells, &faces, &ghosts))?;
        assert_eq!(words(&cells), [21 - rank, 10 + rank, 20 + rank, 11 - rank]);
        Ok(())
    });
}

#[test]
fn thousands_of_calls_can_wait_for_one_stream() {
    job(2, |comm| {
        let card = Card::of(&comm);
        card.0.hold_stream(true);
        let start = |call| comm.iallreduce(card.holding::<u64>(&[call]), Sum).unwrap();
        let requests: Vec<_> = (0..2000).map(start).collect();
        comm.barrier()?;
        card.0.hold_stream(false);
        for (call, sum) in (0..).zip(rondel::wait_all(requests)?) {
            assert_eq!(words(&sum), [2 * call]);
        }
        Ok(())
    });
}
