//! Panics in an operator, a scope or a rank leave no call hanging and no buffer in use.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rondel::ErrorKind::{Panicked, PeerFailed, PeerLeft};
use rondel::{Comm, Sum};

use crate::harness::*;

/// Both ranks may panic, and either may hear of the other's first.
#[track_caller]
fn assert_panicked(error: &rondel::Error, text: &str) {
    assert!(matches!(error.kind(), Panicked | PeerFailed), "{error}");
    assert!(error.to_string().contains(&format!("the operator panicked: {text}")), "{error}");
}

#[test]
fn an_operator_that_panics_fails_its_call_and_no_other() {
    job_in_each_mode(2, |comm| {
        for count in [1, LARGE] {
            let before = comm.iallreduce(input(comm.rank(), LARGE), Sum)?;
            let buffers = (input(comm.rank(), count), vec![0; count]);
            let failed = comm.iallreduce(buffers, |_, _| panic!("no {}", 42))?.wait().unwrap_err();
            assert_panicked(&failed.error, "no 42");
            assert!(failed.buffers.0 == input(comm.rank(), count));
            assert!(before.wait()? == sums(2, LARGE));
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_operator_whose_panic_panics_when_dropped_fails_only_its_call() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("a second time");
        }
    }
    job_in_each_mode(2, |comm| {
        let error = comm.allreduce(&mut [1], |_, _| std::panic::panic_any(Bomb)).unwrap_err();
        assert_panicked(&error, "(no message)");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_operator_that_calls_rondel_fails_its_call_instead_of_hanging() {
    job_in_each_mode(2, |comm| {
        let calls: [fn(&Comm); 4] = [
            |comm| drop(comm.barrier()),
            |comm| drop(comm.iallreduce(vec![1], Sum)),
            |comm| _ = comm.progress(),
            |comm| drop(comm.barrier_init()),
        ];
        for call in calls {
            // In a scan of two ranks, only the second runs the operator.
            let result = comm.scan(&mut [1], |a: i32, _: i32| {
                call(&comm);
                a
            });
            if comm.rank() == 1 {
                assert_fails(result, Panicked, "an operator must not call rondel");
            }
            assert_usable(&comm);
        }
        Ok(())
    });
}

#[test]
fn an_operator_that_sends_while_another_thread_opens_a_tag_fails_instead_of_hanging() {
    job(2, |comm| {
        let is_in_operator = AtomicBool::new(false);
        std::thread::scope(|threads| {
            if comm.rank() == 1 {
                threads.spawn(|| {
                    sleep_until(|| is_in_operator.load(SeqCst));
                    comm.send_init([1], 0, 7).unwrap()
                });
            }
            let result = comm.scan(&mut [1], |a: i32, _: i32| {
                is_in_operator.store(true, SeqCst);
                // By then the other thread waits for the engine, with the table of tags locked.
                std::thread::sleep(std::time::Duration::from_millis(50));
                drop(comm.send([a], 0, 8));
                a
            });
            if comm.rank() == 1 {
                assert_fails(result, Panicked, "an operator must not call rondel");
            }
        });
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_operator_that_waits_for_a_request_fails_its_call() {
    job_in_each_mode(2, |comm| {
        let requests = Mutex::new(vec![comm.ibarrier()?, comm.ibarrier()?]);
        let result = comm.scan(&mut [1], |a: i32, _: i32| {
            drop(rondel::wait_all(std::mem::take(&mut *requests.lock().unwrap())));
            a
        });
        if comm.rank() == 1 {
            assert_fails(result, Panicked, "an operator must not call rondel");
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_panic_in_a_scope_waits_for_its_calls_before_it_unwinds_further() {
    for progress in MODES {
        let is_panicking = AtomicBool::new(false);
        job_with(mode(progress), 2, move |comm| {
            let mut values = input(comm.rank(), LARGE);
            if comm.rank() == 1 {
                sleep_until(|| is_panicking.load(SeqCst));
                comm.allreduce(&mut values, Sum)?;
            } else {
                let panic = catch_unwind(AssertUnwindSafe(|| {
                    comm.scope::<()>(|s| {
                        std::mem::forget(s.iallreduce(&mut values, Sum)?);
                        is_panicking.store(true, SeqCst);
                        panic!("in a scope")
                    })
                }));
                assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in a scope"));
            }
            assert!(values == sums(2, LARGE));
            assert_usable(&comm);
            Ok(())
        });
    }
}

#[test]
fn a_scope_finishes_its_calls_even_if_dropping_an_operator_panics() {
    struct Bomb(u64);
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    job_in_each_mode(2, |comm| {
        let (mut first, mut second) = ([1], input(comm.rank(), LARGE));
        let panic = catch_unwind(AssertUnwindSafe(|| {
            comm.scope(|s| {
                let bomb = Box::new(Bomb(0));
                drop(s.iallreduce(&mut first, move |a: u64, b: u64| a + b + bomb.0)?);
                s.iallreduce(&mut second, Sum).map(drop)
            })
        }));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in a destructor"));
        assert!(first == [2] && second == sums(2, LARGE));
        Ok(())
    });
}

#[test]
fn a_rank_that_panics_fails_the_calls_that_need_it_and_then_the_job() {
    for progress in MODES {
        let errors = Arc::new(Mutex::new(Vec::new()));
        let seen = errors.clone();
        let result = in_time(move || {
            mode(progress).spawn(3, |comm| {
                if comm.rank() == 1 {
                    // No peer ever starts this, so it must not be waited for.
                    comm.barrier_init().unwrap().start().unwrap();
                    panic!("out of cheese");
                }
                let error = comm.barrier().unwrap_err();
                seen.lock().unwrap().push(error);
            })
        });
        assert_fails(result, Panicked, "rank 1 panicked: out of cheese");
        let errors = errors.lock().unwrap();
        assert_eq!(errors.len(), 2);
        for error in errors.iter() {
            assert!(matches!(error.kind(), PeerLeft | PeerFailed), "{error}");
            assert!(error.to_string().contains("rank 1 has left"), "{error}");
        }
    }
}

#[test]
fn a_job_reports_the_first_panic_and_not_those_that_it_causes() {
    struct Dawdler;
    impl Drop for Dawdler {
        fn drop(&mut self) {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
    let result = in_time(|| {
        rondel::Settings::default().spawn(2, |comm| {
            if comm.rank() == 0 {
                return comm.barrier().unwrap();
            }
            let _unwound_in_this_order = (comm, Dawdler);
            panic!("the cause");
        })
    });
    assert_fails(result, Panicked, "rank 1 panicked: the cause");
}
