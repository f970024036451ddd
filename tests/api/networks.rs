//! Ranks as threads that talk over TCP.

use std::sync::Barrier;

use rondel::{ErrorKind, Progress, Settings, Sum};

use crate::harness::*;

fn over_tcp(progress: Progress) -> Settings {
    mode(progress).transports("tcp").unwrap()
}

#[test]
fn a_rank_that_has_made_no_call_still_lets_a_peer_connect() {
    static SENT: Barrier = Barrier::new(2);
    job_with(over_tcp(Progress::Auto), 2, |comm| {
        let mut value = [comm.rank()];
        if comm.rank() == 1 {
            SENT.wait();
        }
        comm.bcast(&mut value, 0)?;
        if comm.rank() == 0 {
            SENT.wait();
        }
        assert_eq!(value, [0]);
        Ok(())
    });
}

#[test]
fn what_a_rank_sent_arrives_though_it_leaves_at_once() {
    for progress in MODES {
        job_with(over_tcp(progress), 2, |comm| {
            comm.allreduce(&mut input(0, LARGE), Sum)?;
            // Longer than a rank that leaves waits for the others.
            std::thread::sleep(std::time::Duration::from_millis(700) * comm.rank() as u32);
            let mut values = input(comm.rank(), 50_000);
            comm.bcast(&mut values, 0)?;
            assert!(values == input(0, 50_000));
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_leaves_without_ever_connecting_fails_the_calls_that_need_it() {
    job_with(over_tcp(Progress::Auto), 2, |comm| {
        if comm.rank() == 0 {
            assert_fails(comm.bcast(&mut [0], 1), ErrorKind::PeerLeft, "rank 1 has left");
        }
        Ok(())
    });
}

#[test]
fn nodes_with_no_network_between_them_are_refused_at_start_up() {
    let settings =
        |rank: usize| Settings::default().node(rank.to_string()).transports("shm").unwrap();
    let result = in_time(move || rondel::raw::spawn_each(2, settings, drop));
    assert_fails(result, ErrorKind::Startup, "add tcp or libfabric to RONDEL_TRANSPORT");
}
