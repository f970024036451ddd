//! Calls that wait for a rank which does not come, or which has died.

use std::sync::Barrier;
use std::time::Duration;

use rondel::ErrorKind::{Panicked, PeerLeft, TimedOut};
use rondel::{Progress, Settings, Sum, raw};

use crate::harness::*;

const LIMIT: Duration = Duration::from_millis(500);

#[test]
fn a_timeout_names_who_is_absent_or_silent_and_their_last_calls() {
    for transport in ["shm", "tcp"] {
        let have_failed = Barrier::new(5);
        let settings = move |rank| {
            let progress = if rank == 4 { Progress::Poll } else { Progress::Auto };
            mode(progress).transports(transport).unwrap()
        };
        let errors = in_time(move || {
            raw::spawn_each(5, settings, |comm| {
                comm.bcast(&mut [0_u8; 24], 1).unwrap();
                comm.barrier().unwrap();
                // Long enough for both callers to enter on a busy machine.
                let limited = comm.with_timeout(2 * LIMIT);
                let failed =
                    (comm.rank() < 2).then(|| limited.iallreduce(vec![7; 9], Sum).unwrap());
                let failed = failed.map(|request| request.wait().unwrap_err());
                have_failed.wait();
                failed.inspect(|it| assert_eq!(it.buffers.len(), 9)).map(|it| it.error)
            })
        });
        for error in errors.unwrap().into_iter().flatten() {
            for text in [
                "allreduce (call 2)",
                "timed out after 1s: ranks 2, 3 have not entered it; rank 4 is silent",
                "for a recv from rank",
                "the last calls of rank 2: bcast of 24 bytes with root 1 by ",
            ] {
                assert_fails(Err::<(), _>(error.clone()), TimedOut, text);
            }
        }
    }
}

#[test]
fn a_fold_of_many_inputs_names_only_the_rank_whose_input_is_missing() {
    const ABSENT: usize = 69;
    let together = Barrier::new(ABSENT + 1);
    let settings = Settings::default().algorithms("reduce=shallow:1024").unwrap();
    job_with(settings, ABSENT + 1, move |comm| {
        if (1..ABSENT).contains(&comm.rank()) {
            comm.reduce(&mut [1; 500], Sum, 0)?;
        }
        together.wait();
        let result =
            (comm.rank() == 0).then(|| comm.with_timeout(4 * LIMIT).reduce(&mut [1; 500], Sum, 0));
        together.wait();
        if let Some(result) = result {
            assert!(result.as_ref().unwrap_err().ranks().contains(&ABSENT));
            assert_fails(result, TimedOut, "for a recv from rank 69 ");
        }
        Ok(())
    });
}

#[test]
fn the_timeout_of_the_job_ends_every_form_however_it_is_awaited() {
    for progress in MODES {
        let have_failed = Barrier::new(2);
        job_with(mode(progress).timeout(LIMIT), 2, move |comm| {
            let mut persistent = comm.allreduce_init([1], Sum)?;
            if comm.rank() == 0 {
                persistent.start()?;
                let (tested, awaited) = (comm.irecv([0], 1, 7)?, comm.dup()?.ibarrier()?);
                let queue: Vec<_> = (0..1000).map(|_| comm.ibarrier().unwrap()).collect();
                while !tested.test() {
                    std::thread::yield_now();
                }
                assert_fails(tested.wait(), TimedOut, "recv from rank 1 with tag 7");
                assert_fails(futures_lite::future::block_on(awaited), TimedOut, "rank 1");
                assert_fails(persistent.wait(), TimedOut, "rank 1");
                queue.into_iter().for_each(|it| assert_fails(it.wait(), TimedOut, "rank 1"));
            }
            have_failed.wait();
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_comes_after_the_timeout_hears_of_it_and_the_communicator_goes_on() {
    let has_failed = Barrier::new(2);
    job(2, move |comm| {
        if comm.rank() == 1 {
            has_failed.wait();
        }
        // Rank 0's part has come by then, so a call that is small could succeed.
        let called = comm.with_timeout(LIMIT).allreduce(&mut input(0, LARGE), Sum);
        assert_fails(called, TimedOut, "timed out after 500ms");
        if comm.rank() == 0 {
            has_failed.wait();
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_limit_holds_only_for_the_calls_that_are_made_through_its_handle() {
    job(2, |comm| {
        comm.with_timeout(Duration::from_secs(30)).barrier()?;
        let hasty = comm.with_timeout(Duration::from_millis(1));
        if comm.rank() == 0 {
            assert_fails(hasty.recv(&mut [0], 1, 0), TimedOut, "after 1ms");
            comm.send([0], 1, 1)?;
        } else {
            comm.recv(&mut [0], 0, 1)?;
            std::thread::sleep(LIMIT);
        }
        comm.barrier()
    });
}

#[test]
fn a_death_reaches_a_rank_that_only_waits_for_a_late_one() {
    let has_heard = Barrier::new(2);
    let settings = Settings::default().algorithms("scan=chain").unwrap();
    let job = in_time(move || {
        settings.spawn(3, |comm| {
            let survivors = comm.split(comm.rank().min(1), 0).unwrap();
            match comm.rank() {
                0 => std::panic::resume_unwind(Box::new("dead")),
                1 => {}
                _ => assert_fails(comm.scan(&mut [1], Sum), PeerLeft, "rank 0 has left"),
            }
            has_heard.wait();
            assert_usable(&survivors);
        })
    });
    assert_fails(job, Panicked, "rank 0 panicked: dead");
}

#[test]
fn a_rank_that_has_done_its_part_and_left_fails_no_slow_call() {
    job_with(Settings::default().algorithms("scan=chain").unwrap(), 3, |comm| {
        std::thread::sleep(3 * LIMIT * u32::from(comm.rank() == 1));
        comm.scan(&mut [1], Sum)
    });
}

/// Over a network, a rank that has died looks like one that has left.
#[test]
fn a_rank_that_ran_ahead_hears_of_a_loss_from_one_that_stopped_at_it() {
    let (has_run_ahead, has_heard) = (Barrier::new(2), Barrier::new(2));
    let settings = Settings::default().algorithms("reduce=linear,bcast=linear").unwrap();
    job_with(settings.transports("tcp").unwrap(), 3, move |comm| {
        match comm.rank() {
            0 => {
                has_run_ahead.wait();
                assert_fails(comm.reduce(&mut [1], Sum, 0), PeerLeft, "rank 2 has left");
            }
            1 => {
                comm.reduce(&mut [1], Sum, 0)?;
                has_run_ahead.wait();
                assert_fails(comm.bcast(&mut [0], 0), PeerLeft, "rank 2 has left");
            }
            _ => return Ok(()),
        }
        has_heard.wait();
        Ok(())
    });
}
