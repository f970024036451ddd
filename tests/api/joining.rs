//! Jobs that are formed through a user's own exchange.

use std::sync::{Barrier, Mutex};
use std::thread;

use rondel::{Comm, ErrorKind, Settings, Sum};

use crate::harness::*;

/// Forms a job on a thread for each rank.
fn joined(settings: &Settings, ranks: usize) -> Vec<Comm> {
    let (board, barrier) = (Mutex::new(vec![Vec::new(); ranks]), Barrier::new(ranks));
    let join = |rank: usize| {
        let exchange = |entry: &[u8]| {
            board.lock().unwrap()[rank] = entry.to_vec();
            barrier.wait();
            let entries = board.lock().unwrap().clone();
            barrier.wait();
            Ok::<_, String>(entries)
        };
        settings.join(rank, ranks, exchange).unwrap()
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..ranks).map(|rank| scope.spawn(move || join(rank))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn sum_and_leave(job: Vec<Comm>) {
    let rank = |comm: Comm| {
        let mut values = input(comm.rank(), LARGE);
        comm.allreduce(&mut values, Sum).unwrap();
        assert_eq!(values, sums(comm.ranks(), LARGE));
        comm.finalize().unwrap();
    };
    thread::scope(|scope| job.into_iter().for_each(|comm| _ = scope.spawn(move || rank(comm))));
}

#[test]
fn a_process_joins_jobs_in_turn_and_side_by_side() {
    in_time(|| {
        let over_tcp = Settings::default().transports("tcp").unwrap().interfaces("lo").unwrap();
        let first = joined(&Settings::default(), 3);
        for ranks in 1..=3 {
            sum_and_leave(joined(&Settings::default(), ranks));
            sum_and_leave(joined(&over_tcp, ranks));
        }
        sum_and_leave(first);
    });
}

#[test]
fn an_exchange_that_fails_or_returns_the_wrong_entries_is_named() {
    type Exchange = fn(&[u8]) -> Result<Vec<Vec<u8>>, &'static str>;
    let cases: [(usize, Exchange, &str); 6] = [
        (2, |_| Err("unused"), "there is no rank 2 among 2"),
        (0, |_| Err("the store is down"), "the exchange failed: the store is down"),
        (0, |own| Ok(vec![own.to_vec()]), "returned 1 entries for 2 ranks"),
        (0, |own| Ok(vec![vec![], own.to_vec()]), "an entry for rank 0 that this rank did not"),
        (0, |own| Ok(vec![own.to_vec(), vec![]]), "rank 1"),
        (0, |own| Ok(vec![own.to_vec(), b"+garbage".to_vec()]), "rank 1"),
    ];
    in_time(move || {
        for (rank, exchange, expected) in cases {
            let error = Settings::default().join(rank, 2, exchange).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Startup);
            assert!(error.to_string().contains(expected), "{error}");
        }
    });
}
