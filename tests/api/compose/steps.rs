//! When and where users' steps run.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rondel::{Comm, Composed, Datatype, ErrorKind, Layout, Persistent, Progress, Settings, Sum};

use crate::harness::*;

/// Far more than a few pieces, or than credit covers.
const HUGE: usize = 1 << 20;

#[test]
fn a_step_starts_on_the_first_piece_and_its_output_moves_on_at_once() {
    static LAST_HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    job(3, |comm| {
        let mut c = comm.compose("relay");
        let (narrow, wide) = (c.buffer(vec![7_u16; HUGE]), c.buffer(vec![0_u64; HUGE]));
        let pieces = AtomicUsize::new(0);
        match comm.rank() {
            0 => {
                // It gets no further than half until its first piece has passed through both other ranks.
                c.map("make", narrow.write(), move |narrow| {
                    if pieces.fetch_add(narrow.len(), SeqCst) > HUGE / 2 {
                        sleep_until(|| LAST_HAS_BEGUN.load(SeqCst));
                    }
                    narrow.fill(3);
                });
                c.send(narrow, 1, 0);
            }
            1 => {
                c.recv(narrow, 0, 0);
                c.map("widen", (narrow.read(), wide.write()), |(narrow, wide)| {
                    wide.iter_mut().zip(narrow).for_each(|(to, &from)| *to = u64::from(from) << 40)
                });
                c.send(wide, 2, 0);
            }
            _ => {
                c.recv(wide, 1, 0);
                c.map("take", wide.read(), |_| LAST_HAS_BEGUN.store(true, SeqCst));
            }
        }
        let mut request = c.finish()?;
        request.start()?;
        let buffers = request.wait()?;
        assert!(comm.rank() == 0 || buffers[wide].iter().all(|&it| it == 3 << 40));
        Ok(())
    });
}

#[test]
fn what_streams_through_a_temporary_uses_the_same_few_pages_again() {
    job(1, |comm| {
        let (mut c, seen) = (comm.compose("paged"), Arc::new(Mutex::new(BTreeSet::new())));
        let (values, passing, sink) = (c.buffer(input(0, HUGE)), c.temporary(HUGE), seen.clone());
        c.map("in", (values.read(), passing.write()), |(from, to)| to.copy_from_slice(from));
        c.map("out", (passing.read(), values.write()), move |(from, to)| {
            sink.lock().unwrap().insert(from.as_ptr().addr());
            to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
        });
        let mut request = c.finish()?;
        request.start()?;
        assert!(request.wait()?[values].iter().map(|it| it / 2).eq(input(0, HUGE)));
        assert!(seen.lock().unwrap().len() <= 16, "{seen:?}");
        Ok(())
    });
}

#[test]
fn all_of_it_runs_while_its_caller_is_away() {
    job(2, |comm| {
        let (mut c, has_ended) = (comm.compose("away"), Arc::new(AtomicBool::new(false)));
        let (values, flag) = (c.buffer(input(comm.rank(), LARGE)), has_ended.clone());
        c.compute("reverse", values.write(), |values| values.reverse());
        c.allreduce(values, Sum);
        c.map("double", values.write(), |values| values.iter_mut().for_each(|it| *it *= 2));
        c.compute("tell", values.read(), move |_| flag.store(true, SeqCst));
        let mut request = c.finish()?;
        request.start()?;
        sleep_until(|| has_ended.load(SeqCst));
        assert!(request.wait()?[values].iter().rev().map(|it| it / 2).eq(sums(2, LARGE)));
        Ok(())
    });
}

#[test]
fn a_long_step_holds_up_neither_other_parts_nor_other_calls_nor_the_start() {
    job(2, |comm| {
        for is_awaited in [false, true] {
            let [may_end, has_summed] = [(); 2].map(|()| Arc::new(AtomicBool::new(is_awaited)));
            has_summed.store(false, SeqCst);
            let mut c = comm.compose("overlap");
            let (slow, values) = (c.buffer(vec![0]), c.buffer(input(comm.rank(), LARGE)));
            let flags = (may_end.clone(), has_summed.clone());
            c.compute("slow", slow.write(), move |slow| {
                sleep_until(|| flags.0.load(SeqCst) && flags.1.load(SeqCst));
                slow[0] = 1;
            });
            c.allreduce(values, Sum);
            c.compute("tell", values.read(), move |_| has_summed.store(true, SeqCst));
            let mut request = c.finish()?;
            request.start()?;
            if !is_awaited {
                (0..20).for_each(|_| assert_usable(&comm));
                assert!(!request.test());
                may_end.store(true, SeqCst);
            }
            let buffers = request.wait()?;
            assert!(buffers[slow] == [1] && buffers[values] == sums(2, LARGE));
        }
        Ok(())
    });
}

#[test]
fn the_engine_is_free_while_a_piece_is_computed() {
    job_with(mode(Progress::Poll), 1, |comm| {
        let [has_begun, may_end] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let (mut c, flags) = (comm.compose("unlocked"), (has_begun.clone(), may_end.clone()));
        let value = c.buffer(vec![0]);
        c.map("wait", value.write(), move |_| {
            flags.0.store(true, SeqCst);
            sleep_until(|| flags.1.load(SeqCst));
        });
        let mut request = c.finish()?;
        request.start()?;
        assert!(!has_begun.load(SeqCst));
        thread::scope(|threads| {
            threads.spawn(|| request.wait().map(drop).unwrap());
            sleep_until(|| has_begun.load(SeqCst));
            assert_usable(&comm);
            may_end.store(true, SeqCst);
        });
        Ok(())
    });
}

#[test]
fn a_panic_in_a_step_is_an_error_on_every_rank_and_the_next_run_is_right() {
    job_in_each_mode(3, |comm| {
        for is_whole in [false, true] {
            let (mut c, must_panic) = (comm.compose("brittle"), Arc::new(AtomicBool::new(true)));
            let (values, flag) = (c.buffer(input(comm.rank(), LARGE)), must_panic.clone());
            c.allreduce(values, Sum);
            // No other rank needs its result.
            let work = move |_: &mut [u64]| assert!(!flag.load(SeqCst), "out of luck");
            match comm.rank() {
                1 if is_whole => c.compute("last", values.write(), work),
                1 => c.map("last", values.write(), work),
                _ => {}
            }
            let mut request = c.finish()?;
            let error = request.start().and_then(|()| request.wait().map(drop)).unwrap_err();
            let kind = if comm.rank() == 1 { ErrorKind::Panicked } else { ErrorKind::PeerFailed };
            assert_eq!(error.ranks(), [1]);
            assert!(
                error.to_string().starts_with(&format!("rank {}, brittle (call 0)", comm.rank()))
            );
            assert_fails(Err::<(), _>(error), kind, r#"the step "last" panicked: out of luck"#);

            must_panic.store(false, SeqCst);
            request.buffers_mut()?[values].copy_from_slice(&input(comm.rank(), LARGE));
            request.start()?;
            assert!(request.wait()?[values] == sums(3, LARGE));
        }
        comm.finalize()
    });
}

#[test]
fn a_step_that_calls_rondel_fails_its_composition() {
    job_in_each_mode(1, |comm| {
        let (mut c, other) = (comm.compose("nested"), comm.dup()?);
        let value = c.buffer(vec![0]);
        c.compute("call", value.read(), move |_| other.barrier().unwrap());
        let mut request = c.finish()?;
        request.start()?;
        assert_fails(request.wait(), ErrorKind::Panicked, "nor must a step");
        Ok(())
    });
}

#[test]
fn a_failed_run_keeps_its_buffers_until_its_step_has_returned() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    job(2, |comm| {
        let (mut c, rank) = (comm.compose("slow"), comm.rank());
        let value = c.buffer(vec![0]);
        c.compute("step", value.write(), move |value| {
            if rank == 1 {
                sleep_until(|| HAS_BEGUN.load(SeqCst));
                panic!("too soon");
            }
            HAS_BEGUN.store(true, SeqCst);
            thread::sleep(Duration::from_millis(100));
            value[0] = 1;
        });
        let mut request = c.finish()?;
        request.start()?;
        sleep_until(|| HAS_BEGUN.load(SeqCst));
        assert!(request.wait().is_err());
        assert_eq!(request.buffers_mut()?[value], [1 - rank]);
        Ok(())
    });
}

#[test]
fn one_that_is_dropped_in_flight_runs_to_its_end_and_then_frees_its_steps() {
    job_in_each_mode(2, |comm| {
        let (mut c, seen) = (comm.compose("dropped"), Arc::new(Mutex::new(Vec::new())));
        let (values, sink) = (c.buffer(input(comm.rank(), LARGE)), seen.clone());
        c.allreduce(values, |a: u64, b: u64| a + b);
        c.compute("keep", values.read(), move |values| *sink.lock().unwrap() = values.to_vec());
        c.finish()?.start()?;
        comm.finalize()?;
        sleep_until(|| Arc::strong_count(&seen) == 1);
        assert!(*seen.lock().unwrap() == sums(2, LARGE));
        Ok(())
    });
}

#[test]
fn a_barrier_orders_steps_that_share_no_elements_across_ranks() {
    static BEFORE: AtomicUsize = AtomicUsize::new(0);
    job(4, |comm| {
        let (mut c, rank) = (comm.compose("fenced"), comm.rank());
        let [first, second] = [(); 2].map(|()| c.buffer(vec![0]));
        c.compute("before", first.write(), move |_| {
            thread::sleep(std::time::Duration::from_millis(10 * rank as u64));
            BEFORE.fetch_add(1, SeqCst);
        });
        c.barrier();
        c.map("after", second.write(), |second| second[0] = BEFORE.load(SeqCst));
        let mut request = c.finish()?;
        request.start()?;
        assert_eq!(request.wait()?[second], [4]);
        Ok(())
    });
}

#[test]
fn several_may_be_started_in_any_order_and_awaited() {
    job_in_each_mode(2, |comm| {
        let mut requests = [1, 2].map(|factor| {
            let mut c = comm.compose("scaled");
            let values = c.buffer(vec![comm.rank() + 1; 3]);
            c.compute("scale", values.write(), move |it| {
                it.iter_mut().for_each(|it| *it *= factor)
            });
            c.allreduce(values, Sum);
            (c.finish().unwrap(), values, factor)
        });
        requests.rotate_left(comm.rank());
        requests.iter_mut().try_for_each(|it| it.0.start())?;
        for (request, values, factor) in requests {
            let mut buffers = futures_lite::future::block_on(request.into_future())?;
            assert_eq!(buffers.take::<Box<[usize]>>(values), None);
            assert_eq!(buffers.take(values), Some(vec![3 * factor; 3]));
        }
        Ok(())
    });
}

fn halo(comm: Comm) -> rondel::Result<()> {
    const SIDE: usize = 300;
    let (ring, rank) = (comm.cartesian(&[comm.ranks()], &[true])?, comm.rank());
    let [below, above] = [0, 1].map(|side| ring.sources()[side].unwrap());
    let column = Layout::repeated(&Datatype::of::<usize>().vector(SIDE, 1, SIDE as isize)?, 1);
    let mut c = ring.compose("halo");
    let (grid, heard) = (c.buffer(vec![rank; SIDE * SIDE]), c.buffer(vec![0; 2]));
    // Their bounds overlap, so only their own elements may order them.
    c.send(grid.slice(1..).laid(&column), below, 0);
    c.send(grid.slice(SIDE - 2..).laid(&column), above, 1);
    c.recv(grid.laid(&column), below, 1);
    c.recv(grid.slice(SIDE - 1..).laid(&column), above, 0);
    c.neighbor_allgather((grid.slice(..1), heard));
    let mut request = c.finish()?;
    request.start()?;
    let buffers = request.wait()?;
    for row in buffers[grid].chunks(SIDE) {
        assert_eq!([row[0], row[1], row[SIDE - 2], row[SIDE - 1]], [below, rank, rank, above]);
    }
    assert_eq!(buffers[heard], [(rank + 2 * comm.ranks() - 2) % comm.ranks(), rank]);
    Ok(())
}

#[test]
fn columns_of_one_grid_are_sent_and_received_side_by_side() {
    for ranks in 1..=3 {
        job(ranks, halo);
    }
}

#[test]
fn a_neighbour_call_may_read_and_write_different_cells_of_one_span() {
    job(3, |comm| {
        let (ring, rank) = (comm.cartesian(&[3], &[true])?, comm.rank());
        let [edges, ghosts] = [[1, 2], [0, 3]].map(|starts| Layout::displaced(&[1, 1], &starts));
        let mut c = ring.compose("halo");
        let row = c.buffer(vec![rank; 4]);
        c.neighbor_alltoallv((row.laid(&edges), row.laid(&ghosts)));
        let mut request = c.finish()?;
        request.start()?;
        assert_eq!(request.wait()?[row], [(rank + 2) % 3, rank, rank, (rank + 1) % 3]);
        Ok(())
    });
}

#[test]
fn a_step_finds_zeros_where_it_is_the_first_to_write_a_temporary() {
    for (len, is_map) in [(30, true), (HUGE, true), (HUGE, false)] {
        job(1, move |comm| {
            let mut c = comm.compose("tally");
            let (tally, seen) = (c.temporary::<u32>(len), c.buffer(vec![0; len]));
            let (middle, add) =
                (len / 3..len / 2, |all: &mut [u32]| all.iter_mut().for_each(|it| *it += 1));
            c.map("middle", tally.slice(middle.clone()).write(), add);
            if is_map {
                c.map("all", tally.write(), add)
            } else {
                c.compute("all", tally.write(), add)
            }
            c.map("show", (tally.read(), seen.write()), |(from, to)| to.copy_from_slice(from));
            let mut request = c.finish()?;
            for _ in 0..3 {
                request.start()?;
                let (before, after) =
                    request.wait()?.both_mut(seen.slice(..len / 2), seen.slice(len / 2..));
                let mut all = before.iter().chain(&*after).enumerate();
                assert!(all.all(|(at, &count)| count == 1 + u32::from(middle.contains(&at))));
            }
            Ok(())
        });
    }
}

#[test]
fn a_destructor_that_the_engine_runs_may_wait_for_a_composition() {
    struct WaitsOnDrop(Mutex<Persistent<Composed>>, Arc<AtomicBool>);

    impl Drop for WaitsOnDrop {
        fn drop(&mut self) {
            self.1.store(self.0.get_mut().unwrap().wait().is_ok(), SeqCst);
        }
    }

    job_with(Settings::default().progress(Progress::Poll), 1, |comm| {
        let (slot, has_waited) = (Arc::new(Mutex::new(None)), Arc::new(AtomicBool::new(false)));
        let [mut long, mut short] = [(8, None), (1, Some(slot.clone()))].map(|(steps, held)| {
            let mut c = comm.compose("steps");
            let values = c.buffer(vec![0; 4]);
            for held in vec![held; steps] {
                c.map("hold", values.write(), move |_| _ = held.is_some());
            }
            c.finish().unwrap()
        });
        long.start()?;
        short.start()?;
        *slot.lock().unwrap() = Some(WaitsOnDrop(long.into(), has_waited.clone()));
        drop((slot, short));
        while comm.progress() {}
        assert!(has_waited.load(SeqCst));
        Ok(())
    });
}

#[test]
fn a_timeout_names_the_slow_step_and_the_part_that_waits_for_it() {
    static HAVE_FAILED: AtomicBool = AtomicBool::new(false);
    job(2, |comm| {
        let (limit, rank) = (Duration::from_millis(100), comm.rank());
        let mut c = comm.with_timeout(if rank == 1 { limit } else { 20 * limit }).compose("late");
        let value = c.buffer(vec![0]);
        if rank == 1 {
            c.compute("dawdle", value.write(), |_| sleep_until(|| HAVE_FAILED.load(SeqCst)));
        }
        c.allreduce(value, Sum);
        let mut request = c.finish()?;
        request.start()?;
        let error = request.wait().unwrap_err();
        HAVE_FAILED.store(true, SeqCst);
        assert!(error.to_string().contains("rank 1 is in the step \"dawdle\""), "{error}");
        assert!(error.to_string().contains(" of allreduce of b0[0..1] (tests/"), "{error}");
        assert_eq!(error.ranks(), [1]);
        Ok(())
    });
}
