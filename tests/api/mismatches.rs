//! One rank of four makes another call than the rest. Every rank hears of it, with both values.

use std::sync::Barrier;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rondel::ErrorKind::Disagreement;
use rondel::{Comm, Max, Progress, Result, Settings, Sum};

use crate::harness::*;

const GUARD: i32 = 0x5a5a_5a5a;

/// Makes a call on `values`, as the odd rank or as one of the others.
type Call = fn(&Comm, &mut [i32], bool) -> Result<()>;

/// What the ranks disagree on, the two values if they are the same at any size, and the call.
const CASES: [(&str, [&str; 2], Call); 9] = [
    ("size", ["bytes"; 2], |comm, all, is_odd| {
        let count = all.len() / if is_odd { 2 } else { 1 };
        comm.allreduce(&mut all[..count], Sum)
    }),
    ("size", ["bytes"; 2], |comm, all, is_odd| {
        let count = all.len() / if is_odd { 1 } else { 2 };
        comm.bcast(&mut all[..count], 0)
    }),
    ("element type", ["i32", "f32"], |comm, all, is_odd| match is_odd {
        true => comm.allreduce(bytemuck::cast_slice_mut::<_, f32>(all), Sum),
        false => comm.allreduce(all, Sum),
    }),
    ("element type", ["one of 4 bytes", "one of 8 bytes"], |comm, all, is_odd| {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        struct Record<const N: usize>([i32; N]);
        match is_odd {
            true => comm.scan(bytemuck::cast_slice_mut::<_, Record<1>>(all), |a, _| a),
            false => comm.scan(bytemuck::cast_slice_mut::<_, Record<2>>(all), |a, _| a),
        }
    }),
    ("operator", ["sum", "max"], |comm, all, is_odd| match is_odd {
        true => comm.allreduce(all, Max),
        false => comm.allreduce(all, Sum),
    }),
    ("root", ["has 0", "has 3"], |comm, all, is_odd| comm.bcast(all, 3 * usize::from(is_odd))),
    ("root", ["has 0", "has 3"], |comm, all, is_odd| {
        comm.reduce(all, Sum, 3 * usize::from(is_odd))
    }),
    ("collective", ["allreduce", "bcast"], |comm, all, is_odd| match is_odd {
        true => comm.bcast(all, 0),
        false => comm.allreduce(all, Sum),
    }),
    ("collective", ["reduce", "bcast"], |comm, all, is_odd| match is_odd {
        true => comm.reduce(all, Sum, 0),
        false => comm.bcast(all, 0),
    }),
];

fn assert_all_hear(settings: &Settings, count: usize, odd: usize, case: usize) {
    let (what, values, call) = CASES[case];
    let errors = job_with(settings.clone(), 4, move |comm| {
        let mut guarded = vec![GUARD; 3 * count];
        let called = call(&comm, &mut guarded[count..2 * count], comm.rank() == odd);
        let errors = errors_from_here_on(called, comm);
        assert!(guarded[..count].iter().chain(&guarded[2 * count..]).all(|&it| it == GUARD));
        Ok(errors)
    });
    let phrases = [&format!("disagree on the {what}"), &format!("rank {odd} has"), "(call 0)"];
    for own in &errors {
        let [error] = &own[..] else { panic!("case {case}, {count}, rank {odd}: {errors:?}") };
        let text = error.to_string();
        let says_all = phrases.iter().chain(&values).all(|it| text.contains(it));
        assert!(error.kind() == Disagreement && says_all, "case {case}, {count}: {text}");
    }
}

#[test]
fn every_rank_hears_of_every_mismatch_on_each_transport() {
    for (transport, progress) in
        [("shm", Progress::Auto), ("shm", Progress::Poll), ("tcp", Progress::Auto)]
    {
        let settings = mode(progress).transports(transport).unwrap();
        // Most of the time goes in waiting to ask.
        std::thread::scope(|scope| {
            for (count, odd) in [(4, 0), (4, 3), (1 << 18, 0), (1 << 18, 3)] {
                let settings = &settings;
                scope.spawn(move || {
                    (0..CASES.len()).for_each(|it| assert_all_hear(settings, count, odd, it))
                });
            }
        });
    }
}

#[test]
fn ranks_that_all_wait_for_each_other_find_out() {
    job_in_each_mode(2, |comm| {
        assert_fails(comm.bcast(&mut [0], 1 - comm.rank()), Disagreement, "on the root");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_rank_that_had_finished_hears_in_its_next_call_on_that_communicator() {
    let have_sent = Barrier::new(2);
    // A helper thread might see the stray message before the call starts.
    job_with(mode(Progress::Poll), 2, move |comm| {
        let other = comm.dup()?;
        comm.bcast(&mut [0], comm.rank())?;
        have_sent.wait();
        // Behind the stray message, on the same way.
        other.barrier()?;
        let earlier = format!("rank {}, an earlier bcast (call 0): ", comm.rank());
        assert_fails(comm.barrier(), Disagreement, &earlier);
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn spawn_returns_a_disagreement_that_no_call_has_reported() {
    for progress in MODES {
        let two_roots =
            |comm: Comm| comm.bcast(&mut [0], comm.rank() / 3 * 3).map(|()| comm.finalize());
        let heard = in_time(move || mode(progress).spawn(4, two_roots)).unwrap();
        assert!(heard.iter().all(|it| !matches!(it, Ok(Ok(())))), "{heard:?}");
    }
    let dropped = in_time(|| {
        mode(Progress::Poll).spawn(2, |comm| comm.bcast(&mut [0], comm.rank()).unwrap())
    });
    assert_fails(dropped, Disagreement, "on the root");
}

#[test]
fn late_ranks_are_asked_and_never_blamed() {
    job_in_each_mode(4, |comm| {
        let late = |rank| sleep(Duration::from_millis(400) * u32::from(comm.rank() == rank));
        let ring = comm.cartesian(&[4], &[true])?;
        let sent = comm.isend(input(0, LARGE), (comm.rank() + 1) % 4, 0)?;
        late(1);
        let (mut gathered, mut around) = (vec![0; 4], [0; 2]);
        let counts = rondel::Layout::counts(&[1; 4]);
        let gathering = comm.scope(|s| {
            drop(s.igatherv(([comm.rank()], counts.over(&mut gathered)), 2)?);
            ring.neighbor_allgather(([comm.rank()], &mut around))
        });
        gathering?;
        comm.recv(&mut input(1, LARGE), (comm.rank() + 3) % 4, 0)?;
        sent.wait()?;
        comm.finalize()
    });
}

#[test]
fn ranks_that_exchange_nothing_may_differ_in_type_even_when_they_ask_each_other() {
    job_with(Settings::default().stall_warning(Duration::from_millis(1)), 3, |comm| {
        match comm.rank() {
            0 => {
                sleep(Duration::from_millis(700));
                comm.scatter(&mut [0_u8; 12], 0)
            }
            1 => comm.scatter(&mut [0_i32], 0),
            _ => comm.scatter(&mut [0_f32], 0),
        }
    });
}

#[test]
fn a_call_that_needs_a_rank_that_is_finalizing_fails_without_waiting_for_it() {
    job(3, |comm| {
        if comm.rank() != 2 {
            let began = Instant::now();
            assert_fails(comm.barrier(), rondel::ErrorKind::PeerLeft, "rank 2 has left");
            assert!(began.elapsed() < DEADLINE / 4);
        }
        assert!(comm.finalize().is_err(), "the ranks did not make the same calls");
        Ok(())
    });
}
