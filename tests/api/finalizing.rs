//! `Ok` from `finalize` means that the ranks made the same calls, and that their data arrived.

use std::sync::{Barrier, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use rondel::ErrorKind::{Disagreement, PeerLeft, TimedOut};
use rondel::{Comm, Progress, Result, Settings, Sum};

use crate::harness::*;

fn ways() -> [Settings; 3] {
    [mode(Progress::Auto), mode(Progress::Poll), Settings::default().transports("tcp").unwrap()]
}

/// What `finalize` gives on each rank after `calls`, whose own errors do not count.
fn verdicts(settings: Settings, ranks: usize, calls: fn(&Comm) -> Result<()>) -> Vec<Result<()>> {
    job_with(settings, ranks, move |comm| {
        _ = calls(&comm);
        Ok(comm.finalize())
    })
}

#[test]
fn every_rank_hears_of_a_call_that_one_has_skipped() {
    let skips: [fn(&Comm) -> Result<()>; 5] = [
        |comm| {
            (0..if comm.rank() == 2 { 1 } else { 2 }).try_for_each(|it| comm.bcast(&mut [it], 0))
        },
        |comm| if comm.rank() == 0 { Ok(()) } else { comm.reduce(&mut [1], Sum, 0) },
        |comm| if comm.rank() == 1 { comm.send([1], 2, 7) } else { Ok(()) },
        |comm| if comm.rank() == 0 { comm.dup()?.bcast(&mut [0_u8; 0], 0) } else { Ok(()) },
        |comm| {
            let mut bcast = comm.bcast_init([1], 0)?;
            let starts = if comm.rank() == 1 { 2 } else { 3 };
            (0..starts).try_for_each(|_| bcast.start().and_then(|()| bcast.wait().map(drop)))
        },
    ];
    for settings in ways() {
        for skip in skips {
            for verdict in verdicts(settings.clone(), 3, skip) {
                assert_fails(verdict, Disagreement, "disagree on the calls that they made");
            }
        }
    }
}

#[test]
fn spawn_returns_a_skipped_call() {
    let have_finished = Barrier::new(2);
    let skipped = in_time(move || {
        rondel::spawn(2, |comm| {
            (comm.rank()..2).for_each(|value| comm.bcast(&mut [value], 0).unwrap());
            have_finished.wait();
        })
    });
    assert_fails(skipped, Disagreement, "with root 0 by linear (call 1)");
}

#[test]
fn spawn_returns_a_skipped_call_that_was_dropped_or_follows_another_error() {
    for count in [1, 1 << 20] {
        let have_finished = Barrier::new(2);
        let skipped = in_time(move || {
            rondel::spawn(2, |comm| {
                comm.bcast(&mut [0], 9).unwrap_err();
                if comm.rank() == 0 {
                    drop(comm.ibcast(input(0, count), 0).unwrap());
                }
                have_finished.wait();
            })
        });
        assert_fails(skipped, Disagreement, "no counterpart");
    }
}

#[test]
fn a_disagreement_in_a_request_that_is_held_but_never_waited_for_is_heard() {
    for settings in ways() {
        job_with(settings, 2, |comm| {
            let held = comm.ibcast([1], comm.rank())?;
            assert_fails(comm.finalize(), Disagreement, "on the root");
            std::mem::forget(held);
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_leaves_does_not_disown_a_call_on_a_communicator_that_is_long_gone() {
    job_with(Settings::default().stall_warning(Duration::from_millis(1)), 3, |comm| {
        let dup = comm.dup()?.using("gather=linear")?;
        sleep(Duration::from_secs(u64::from(comm.rank() == 1)));
        dup.gather(([1], &mut [0; 3]), 0)?;
        drop(dup);
        (0..300).try_for_each(|_| comm.dup().map(drop))?;
        comm.finalize()
    });
}

#[test]
fn data_for_a_rank_that_has_left_without_it_is_an_error() {
    let turn = Barrier::new(2);
    job_with(mode(Progress::Poll), 2, move |comm| {
        if comm.rank() == 1 {
            drop(comm);
            turn.wait();
        } else {
            turn.wait();
            comm.bcast(&mut [1], 0)?;
            assert_fails(comm.finalize(), PeerLeft, "may not have received all that rank 0 sent");
        }
        Ok(())
    });
}

#[test]
fn ranks_that_left_early_after_the_same_calls_are_no_error() {
    // With ranks 0 and 1 gone, the others have to find a new root and new superiors.
    for settings in ways() {
        let have_left = Barrier::new(12);
        job_with(settings, 12, move |comm| {
            comm.allreduce(&mut input(comm.rank(), 5000), Sum)?;
            let staying = (![0, 1, 5].contains(&comm.rank())).then_some(comm);
            have_left.wait();
            staying.map_or(Ok(()), Comm::finalize)
        });
    }
}

#[test]
fn ranks_that_each_leave_a_call_pending_for_the_other_do_not_wait_for_ever() {
    for settings in ways() {
        // More tags than a rank remembers once they are closed.
        let unmatched = |comm: &Comm| {
            let dup = comm.dup()?;
            Ok((0..300).try_for_each(|tag| dup.irecv([0], 1 - dup.rank(), tag).map(drop))?)
        };
        for verdict in verdicts(settings, 2, unmatched) {
            assert_fails(verdict, Disagreement, "no counterpart");
        }
    }
}

#[test]
fn a_disagreement_on_a_communicator_that_is_long_gone_is_heard_on_leaving() {
    let have_dropped = Barrier::new(2);
    let errors = job_with(mode(Progress::Poll), 2, move |comm| {
        let disagree = |dup: Comm| dup.bcast(&mut vec![0; 1 + comm.rank()], 0);
        let called = disagree(comm.dup()?);
        (0..300).try_for_each(|_| comm.dup().map(drop))?;
        have_dropped.wait();
        Ok([called, comm.finalize()])
    });
    for own in errors {
        let errors: Vec<_> = own.into_iter().filter(Result::is_err).collect();
        let [error] = errors.try_into().expect("each rank hears once");
        assert_fails(error, Disagreement, "disagree on the size");
    }
}

#[test]
fn an_error_on_a_communicator_that_is_long_gone_is_not_heard_again() {
    let has_dropped = Barrier::new(2);
    job_with(mode(Progress::Poll), 2, move |comm| {
        let dup = comm.dup()?;
        if comm.rank() == 1 {
            dup.bcast(&mut [0], 9).unwrap_err();
            drop(dup);
            (0..300).try_for_each(|_| comm.dup().map(drop))?;
            has_dropped.wait();
        } else {
            has_dropped.wait();
            dup.bcast(&mut [0], 0)?;
        }
        comm.finalize()
    });
}

/// Rank 0 drops a large broadcast and finalizes. Gives what rank 1 gets of it, and both verdicts.
fn broadcast_to_a_late_rank(settings: Settings, delay: Duration) -> Vec<[Result<()>; 2]> {
    let (done, finished) = mpsc::channel();
    let rank = move |comm: Comm| {
        if comm.rank() == 0 {
            drop(comm.ibcast(input(0, 1 << 20), 0).unwrap());
            sleep(delay / 35);
            return [Ok(()), comm.finalize()];
        }
        sleep(delay);
        let mut values = vec![0; 1 << 20];
        let called = comm.bcast(&mut values, 0).map(|()| assert!(values == input(0, 1 << 20)));
        [called, comm.finalize()]
    };
    thread::spawn(move || done.send(settings.spawn(2, rank).unwrap()));
    finished.recv_timeout(delay + DEADLINE).expect("the job ends")
}

#[test]
#[ignore = "takes 70 s"]
fn a_dropped_call_reaches_a_rank_however_late_it_is() {
    let outcomes = broadcast_to_a_late_rank(Settings::default(), Duration::from_secs(70));
    outcomes.into_iter().flatten().for_each(Result::unwrap);
}

#[test]
fn a_dropped_call_that_runs_out_of_time_is_an_error_on_both_ranks() {
    for settings in ways() {
        let hasty = settings.timeout(Duration::from_millis(20));
        let outcomes = broadcast_to_a_late_rank(hasty, Duration::from_secs(2));
        let [[_, sender], [receiver, _]] = &outcomes[..] else { panic!("there are two ranks") };
        let says_why = |it: &rondel::Error| it.to_string().contains("nobody waited for has failed");
        assert!(sender.as_ref().is_err_and(says_why) && receiver.is_err(), "{outcomes:?}");
    }
}

#[test]
fn a_rank_that_is_too_late_to_leave_is_an_error_on_both() {
    let has_given_up = Barrier::new(2);
    job_with(Settings::default().timeout(Duration::from_millis(100)), 2, move |comm| {
        let rank = comm.rank();
        (rank == 1).then(|| has_given_up.wait());
        let verdict = comm.finalize();
        (rank == 0).then(|| has_given_up.wait());
        assert_fails(verdict, TimedOut, "for rank 1 to leave");
        Ok(())
    });
}
