//! Very many pending calls, whose upkeep must not keep them from ending.

use std::thread::sleep;
use std::time::Duration;

use rondel::{Sum, wait_all};

use crate::harness::*;

#[test]
fn recvs_with_a_tag_each_all_end_once_a_late_peer_sends() {
    const RECVS: u32 = 200_000;
    job(2, |comm| {
        if comm.rank() == 0 {
            let requests = (0..RECVS).map(|tag| comm.irecv([0], 1, tag));
            let received = wait_all(requests.collect::<Result<Vec<_>, _>>()?)?;
            assert!(received.into_iter().eq((0..RECVS).map(|tag| [tag])));
            return Ok(());
        }
        sleep(Duration::from_secs(1));
        (0..RECVS).rev().try_for_each(|tag| comm.send([tag], 0, tag))
    });
}

#[test]
fn persistent_calls_all_end_once_a_late_peer_starts_them() {
    job(2, |comm| {
        let calls = (0..32_000_u64).map(|call| comm.allreduce_init([call], Sum));
        let mut calls = calls.collect::<Result<Vec<_>, _>>()?;
        if comm.rank() == 1 {
            sleep(Duration::from_secs(1));
        }
        calls.iter_mut().rev().try_for_each(|call| call.start())?;
        for (number, call) in (0..).zip(&mut calls) {
            assert_eq!(call.wait()?, &[2 * number]);
        }
        Ok(())
    });
}
