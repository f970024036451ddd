//! Each call is one request.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use futures_lite::future::{block_on, zip};
use rondel::{Progress, Sum, raw, wait_all, wait_any};

use super::*;
use crate::harness::*;

fn sent(comm: &Comm, seed: usize) -> Vec<Vec<u64>> {
    for_each_rank(comm, |to| part(comm.rank(), to, seed, usize::MAX))
}

fn received(comm: &Comm, seed: usize) -> Vec<Vec<u64>> {
    for_each_rank(comm, |from| part(from, comm.rank(), seed, usize::MAX))
}

#[test]
fn each_call_takes_one_number() {
    for ranks in [1, 5] {
        job(ranks, |comm| {
            check_vectors(&comm, 3, usize::MAX)?;
            comm.reduce_value(1, |a, b| a + b, 0)?;
            comm.allreduce_value(1, |a, b| a + b)?;
            // SAFETY: it touches no stream and no call.
            assert_eq!(unsafe { raw::channel(&comm) }.next_number(), 8);
            Ok(())
        });
    }
}

#[test]
fn they_overlap_with_other_calls_and_can_be_waited_for_in_every_way() {
    job_in_each_mode(3, |comm| {
        let start = |seed| comm.iexchange(sent(&comm, seed)).unwrap();
        let (first, sum, second) = (start(0), comm.iallreduce([1], Sum)?, start(1));
        let (second, first) = block_on(zip(second, first));
        assert!(
            [first?, second?] == [received(&comm, 0), received(&comm, 1)] && sum.wait()? == [3]
        );

        assert!(wait_all((2..6).map(start))?.into_iter().eq((2..6).map(|it| received(&comm, it))));

        let (mut seeds, mut requests) = (Vec::from_iter(6..10), (6..10).map(start).collect());
        while let Some((place, result)) = wait_any(&mut requests) {
            assert!(result? == received(&comm, seeds.remove(place)));
        }
        Ok(())
    });
}

#[test]
fn all_stages_run_while_a_rank_calls_nothing() {
    for progress in [Progress::Auto, Progress::Thread] {
        let finished = AtomicUsize::new(0);
        job_with(mode(progress), 4, move |comm| {
            let exchange = comm.iexchange(vec![input(comm.rank(), LARGE); 4])?;
            let sparse = comm.isparse_exchange(vec![((comm.rank() + 3) % 4, input(0, LARGE))])?;
            let text = comm.iallreduce_value(comm.rank().to_string(), |a, b| a + &b)?;
            // The others need rank 0 in each.
            if comm.rank() == 0 {
                sleep_until(|| finished.load(SeqCst) == 3);
            }
            assert!(exchange.wait()? == for_each_rank(&comm, |from| input(from, LARGE)));
            assert!(sparse.wait()? == [((comm.rank() + 1) % 4, input(0, LARGE))]);
            assert_eq!(text.wait()?, "0123");
            finished.fetch_add(1, SeqCst);
            Ok(())
        });
    }
}

#[test]
fn a_dropped_request_still_serves_the_others_and_frees_what_it_holds() {
    for progress in MODES {
        let (token, dropped) = (Arc::new(()), Barrier::new(3));
        let held = token.clone();
        job_with(mode(progress), 3, move |comm| {
            let held = held.clone();
            let start = || {
                let sum = comm.iallreduce_value(1, move |a, b| a + b + size_of_val(&*held));
                (sum.unwrap(), comm.iexchange(sent(&comm, 9)).unwrap())
            };
            if comm.rank() == 0 {
                drop(start());
                dropped.wait();
            } else {
                dropped.wait();
                let (sum, exchange) = start();
                assert!(sum.wait()? == 3 && exchange.wait()? == received(&comm, 9));
            }
            comm.finalize()
        });
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
