//! Testing, waiting, awaiting, dropping and forgetting requests.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use futures_lite::future::{block_on, zip};
use rondel::{Progress, Request, Settings, Sum, wait_all, wait_any};

use crate::harness::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn poll<F: Future + Unpin>(
    future: &mut F,
    waker: Arc<impl Wake + Send + Sync + 'static>,
) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(&Waker::from(waker)))
}

#[test]
fn wait_all_returns_buffers_in_order() {
    job_in_each_mode(3, |comm| {
        let counts = [LARGE, 0, 1, 4000];
        let start = |count| comm.iallreduce(input(comm.rank(), count), Sum).unwrap();
        assert!(wait_all(counts.into_iter().map(start))? == counts.map(|count| sums(3, count)));
        Ok(())
    });
}

#[test]
fn wait_all_gives_every_buffer_back_with_the_first_error() {
    job(2, |comm| {
        let counts = [2, 3 + comm.rank(), 5, 6 + comm.rank()];
        let start = |count| comm.iallreduce(input(comm.rank(), count), Sum).unwrap();
        let failed = wait_all(counts.map(start)).unwrap_err();
        assert!(failed.error.to_string().contains("(call 1)"), "{failed}");
        assert_eq!(failed.buffers.iter().map(Vec::len).collect::<Vec<_>>(), counts);
        assert_eq!(failed.buffers[2], sums(2, 5));
        Ok(())
    });
}

#[test]
fn wait_any_returns_a_call_that_has_ended_while_an_earlier_one_is_pending() {
    for progress in MODES {
        let first_has_returned = Barrier::new(2);
        job_with(mode(progress), 2, move |comm| {
            if comm.rank() == 1 {
                first_has_returned.wait();
            }
            // Rank 0's part of a scan needs nobody.
            let mine = input(comm.rank(), 2);
            let mut requests = vec![comm.iallreduce(mine.clone(), Sum)?, comm.iscan(mine, Sum)?];
            if comm.rank() == 1 {
                return Ok(wait_all(requests).map(drop)?);
            }
            let mut next = || wait_any(&mut requests).map(|(at, result)| (at, result.unwrap()));
            assert_eq!(next(), Some((1, sums(1, 2))));
            first_has_returned.wait();
            assert_eq!([next(), next()], [Some((0, sums(2, 2))), None]);
            Ok(())
        });
    }
}

#[test]
fn wait_any_takes_requests_of_several_jobs() {
    let meeting = Barrier::new(2);
    job_with(mode(Progress::Poll), 2, move |comm| {
        if comm.rank() == 1 {
            meeting.wait();
            return comm.barrier();
        }
        let alone = Settings::default().init()?;
        let mut requests = vec![comm.ibarrier()?, alone.ibarrier()?];
        assert!(matches!(wait_any(&mut requests), Some((1, Ok(())))));
        meeting.wait();
        assert!(matches!(wait_any(&mut requests), Some((0, Ok(())))));
        Ok(())
    });
}

#[test]
fn requests_can_be_awaited_together_in_each_mode() {
    job_in_each_mode(2, |comm| {
        for count in [1, LARGE, 2, 3] {
            let mine = input(comm.rank(), count);
            let both = zip(comm.iallreduce(mine.clone(), Sum)?, comm.iscan(mine, Sum)?);
            let (all, prefix) = block_on(both);
            assert!(all? == sums(2, count) && prefix? == sums(comm.rank() + 1, count));
        }
        Ok(())
    });
}

/// Runs `first` on rank 0's pending sum. Rank 1 joins the sum when `first` calls what it is given.
fn with_a_held_back_peer(progress: Progress, first: fn(Request<Vec<u64>>, &dyn Fn())) {
    let meeting = Barrier::new(2);
    job_with(mode(progress), 2, move |comm| {
        if comm.rank() == 0 {
            first(comm.iallreduce(input(0, 5), Sum)?, &|| _ = meeting.wait());
        } else {
            meeting.wait();
            assert_eq!(comm.iallreduce(input(1, 5), Sum)?.wait()?, sums(2, 5));
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn only_the_latest_waker_is_woken_and_only_when_the_call_ends() {
    for progress in [Progress::Auto, Progress::Thread] {
        with_a_held_back_peer(progress, |mut request, release_peer| {
            let [stale, latest] = [(); 2].map(|()| Arc::<Wakes>::default());
            assert!(poll(&mut request, stale.clone()).is_pending());
            assert!(poll(&mut request, latest.clone()).is_pending());
            assert_eq!(latest.0.load(SeqCst), 0);
            release_peer();
            sleep_until(|| latest.0.load(SeqCst) == 1 && Arc::strong_count(&stale) == 1);
            assert_eq!(stale.0.load(SeqCst), 0);
            assert!(matches!(poll(&mut request, latest), Poll::Ready(Ok(it)) if it == sums(2, 5)));
        });
    }
}

#[test]
fn in_poll_mode_a_pending_future_wakes_itself() {
    with_a_held_back_peer(Progress::Poll, |mut request, release_peer| {
        let wakes = Arc::<Wakes>::default();
        assert!(poll(&mut request, wakes.clone()).is_pending());
        assert_eq!(wakes.0.load(SeqCst), 1);
        release_peer();
        assert_eq!(request.wait().unwrap(), sums(2, 5));
    });
}

#[test]
fn a_waker_that_panics_does_not_stop_the_engine() {
    struct Bomb(AtomicUsize);
    impl Wake for Bomb {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
            panic!("a waker");
        }
    }
    with_a_held_back_peer(Progress::Auto, |mut request, release_peer| {
        let bomb = Arc::new(Bomb(AtomicUsize::new(0)));
        assert!(poll(&mut request, bomb.clone()).is_pending());
        release_peer();
        sleep_until(|| bomb.0.load(SeqCst) == 1);
        assert_eq!(request.wait().unwrap(), sums(2, 5));
    });
}

#[test]
fn a_request_can_be_waited_for_on_another_thread() {
    for progress in MODES {
        with_a_held_back_peer(progress, |request, release_peer| {
            assert!(!request.test());
            let waiter = thread::spawn(|| request.wait());
            release_peer();
            assert_eq!(waiter.join().unwrap().unwrap(), sums(2, 5));
        });
    }
}

#[test]
fn a_dropped_request_still_serves_its_peers_and_then_frees_its_buffers() {
    job_in_each_mode(2, |comm| {
        let mine = Arc::new(input(comm.rank(), LARGE));
        let request = comm.iallreduce((mine.clone(), vec![0; LARGE]), Sum)?;
        if comm.rank() == 0 {
            drop(request);
        } else {
            assert!(request.wait()?.1 == sums(2, LARGE));
        }
        while comm.progress() {
            thread::yield_now();
        }
        sleep_until(|| Arc::strong_count(&mine) == 1);
        Ok(())
    });
}

/// rsmpi#17
#[test]
fn a_forgotten_request_keeps_its_buffers_alive() {
    job_in_each_mode(2, |comm| {
        let mine = Arc::new(input(comm.rank(), LARGE));
        let watched = Arc::downgrade(&mine);
        let request = comm.iallreduce((mine, vec![0; LARGE]), Sum)?;
        if comm.rank() == 0 {
            std::mem::forget(request);
            while comm.progress() {
                thread::yield_now();
            }
            assert!(watched.upgrade().is_some());
        } else {
            assert!(request.wait()?.1 == sums(2, LARGE));
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_persistent_call_that_is_dropped_while_running_still_serves_its_peers() {
    job_in_each_mode(2, |comm| {
        let mut sum = comm.allreduce_init(input(comm.rank(), LARGE), Sum)?;
        sum.start()?;
        assert!(comm.rank() == 0 || *sum.wait()? == sums(2, LARGE));
        Ok(())
    });
}

#[test]
fn a_hundred_thousand_calls_can_be_pending() {
    const CALLS: usize = 100_000;
    let first_has_started_all = Barrier::new(2);
    job(2, move |comm| {
        if comm.rank() == 1 {
            first_has_started_all.wait();
        }
        let requests: Vec<_> = (0..CALLS).map(|i| comm.iallreduce([i], Sum).unwrap()).collect();
        if comm.rank() == 0 {
            first_has_started_all.wait();
        }
        assert!(wait_all(requests)?.into_iter().eq((0..CALLS).map(|i| [2 * i])));
        Ok(())
    });
}

#[test]
fn a_persistent_call_is_awaited_by_reference_again_and_again_and_at_last_by_value() {
    job_in_each_mode(2, |comm| {
        let mut sum = comm.allreduce_init([0], Sum)?;
        block_on(async {
            assert_eq!((&mut sum).await?, &[0], "one that has not been started is ready");
            for step in 0..20 {
                *sum.buffers_mut()? = [step];
                // Long enough for the other's future to be left pending.
                if step % 2 == comm.rank() {
                    thread::sleep(std::time::Duration::from_millis(2));
                }
                sum.start()?;
                assert_eq!((&mut sum).await?, &[2 * step]);
            }
            sum.start()?;
            assert_eq!(sum.await?, [4 * 19]);
            Ok(())
        })
    });
}

#[test]
fn dropping_the_future_of_a_persistent_call_leaves_it_running() {
    let has_polled = Barrier::new(2);
    job(2, move |comm| {
        let mut sum = comm.allreduce_init([1], Sum)?;
        if comm.rank() == 0 {
            sum.start()?;
            assert!(block_on(futures_lite::future::poll_once((&mut sum).into_future())).is_none());
        }
        has_polled.wait();
        if comm.rank() == 1 {
            sum.start()?;
        }
        assert_eq!(sum.wait()?, &[2]);
        Ok(())
    });
}
