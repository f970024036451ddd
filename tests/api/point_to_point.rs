//! Sends and receives between two ranks.

use std::sync::Barrier;

use rondel::ErrorKind::{Argument, Disagreement, PeerFailed, PeerLeft};
use rondel::{Datatype, Indexed, Layout, wait_all};

use crate::harness::*;

#[test]
fn every_form_of_send_meets_every_form_of_recv() {
    job_in_each_mode(2, |comm| {
        for (number, (sender, receiver)) in (0..16).map(|it| (it / 4, it % 4)).enumerate() {
            let (data, mut room) = (input(number, 100), vec![0; 100]);
            match (comm.rank(), sender, receiver) {
                (0, 0, _) => comm.send(&data, 1, 5)?,
                (0, 1, _) => assert_eq!(comm.isend(data.clone(), 1, 5)?.wait()?, data),
                (0, 2, _) => comm.scope(|s| s.isend(&data, 1, 5).map(drop))?,
                (0, ..) => {
                    let mut send = comm.send_init(data.clone(), 1, 5)?;
                    send.start()?;
                    send.wait()?;
                }
                (_, _, 0) => comm.recv(&mut room, 0, 5)?,
                (_, _, 1) => room = comm.irecv(room, 0, 5)?.wait()?,
                (_, _, 2) => comm.scope(|s| s.irecv(&mut room, 0, 5).map(drop))?,
                _ => {
                    let mut recv = comm.recv_init(room, 0, 5)?;
                    recv.start()?;
                    room = recv.into_buffers()?;
                }
            }
            assert!(comm.rank() == 0 || room == data, "forms {sender} and {receiver}");
        }
        Ok(())
    });
}

#[test]
fn a_persistent_send_carries_what_its_buffer_holds_at_each_start() {
    job(2, |comm| {
        let (rank, peer) = (comm.rank(), 1 - comm.rank());
        let mut send = comm.send_init(Vec::new(), peer, 0)?;
        let mut recv = comm.recv_init(Vec::new(), peer, 0)?;
        for count in [3, 3, 0, LARGE, 1] {
            (*send.buffers_mut()?, *recv.buffers_mut()?) = (input(rank, count), vec![0; count]);
            send.start()?;
            recv.start()?;
            assert!(*recv.wait()? == input(peer, count));
            send.wait()?;
        }
        Ok(())
    });
}

#[test]
fn tags_are_independent_and_each_keeps_its_order() {
    job_in_each_mode(2, |comm| {
        let message = |tag: u32, number: u64| [u64::from(tag), number];
        let tags = [0, 1, 2, u32::MAX];
        if comm.rank() == 0 {
            let all = (0..50).flat_map(|number| tags.map(|tag| (tag, number)));
            wait_all(all.map(|(tag, number)| comm.isend(message(tag, number), 1, tag).unwrap()))?;
        } else {
            for (tag, number) in
                tags.into_iter().rev().flat_map(|tag| (0..50).map(move |n| (tag, n)))
            {
                assert_eq!(comm.irecv([0; 2], 0, tag)?.wait()?, message(tag, number));
            }
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn every_rank_can_exchange_with_every_rank_and_with_itself() {
    for (ranks, count) in [(1, 0), (1, LARGE), (4, 7), (3, LARGE)] {
        job(ranks, move |comm| {
            let rank = comm.rank();
            let send = |peer| comm.isend(input(rank * ranks + peer, count), peer, 0).unwrap();
            let sends: Vec<_> = (0..ranks).map(send).collect();
            for peer in 0..ranks {
                let received = comm.irecv(vec![0; count], peer, 0)?.wait()?;
                assert!(received == input(peer * ranks + rank, count), "from {peer} to {rank}");
            }
            Ok(wait_all(sends).map(drop)?)
        });
    }
}

#[test]
fn a_message_past_the_credit_budget_waits_for_its_recv_and_holds_up_no_other() {
    job_in_each_mode(2, |comm| {
        if comm.rank() == 0 {
            let large = comm.isend(input(0, LARGE), 1, 0)?;
            comm.send([1_u8], 1, 1)?;
            comm.barrier()?;
            assert!(!large.test());
            comm.barrier()?;
            large.wait()?;
        } else {
            assert_eq!(comm.irecv([0_u8], 0, 1)?.wait()?, [1]);
            comm.barrier()?;
            comm.barrier()?;
            assert!(comm.irecv(vec![0; LARGE], 0, 0)?.wait()? == input(0, LARGE));
        }
        Ok(())
    });
}

#[test]
fn the_two_ends_may_lay_a_message_out_differently() {
    const GAP: u64 = 0xa5a5;
    for count in [1, 5, LARGE] {
        job(2, move |comm| {
            let every = |stride| Datatype::of::<u64>().vector(count, 1, stride).unwrap();
            if comm.rank() == 0 {
                let data: Vec<_> = input(0, count).into_iter().flat_map(|it| [it, 0, 0]).collect();
                return comm.send(Layout::repeated(&every(3), 1).over(&data), 1, 0);
            }
            let mut room = vec![GAP; 2 * count];
            let backwards = Layout::repeated_at(&every(-2), 1, 16 * (count as isize - 1));
            comm.recv(backwards.over(&mut room), 0, 0)?;
            assert!(
                room.into_iter().eq(input(0, count).into_iter().rev().flat_map(|it| [it, GAP]))
            );
            Ok(())
        });
    }
}

#[test]
fn elements_arrive_as_bytes_without_their_padding() {
    job(1, |comm| {
        comm.send([Indexed { value: 0x0101_i16, index: 0x0202_0202 }; 2], 0, 0)?;
        assert_eq!(comm.irecv([0_u8; 12], 0, 0)?.wait()?[..], [1, 1, 2, 2, 2, 2].repeat(2));
        Ok(())
    });
}

#[test]
fn another_size_or_type_fails_the_recv_and_a_send_that_still_waits() {
    job_in_each_mode(2, |comm| {
        if comm.rank() == 0 {
            let size = "rank 0, send to rank 1 with tag 9: it failed on rank 1: \
                        ranks disagree on the size";
            assert_fails(comm.send(input(0, LARGE), 1, 9), Disagreement, size);
            assert_fails(comm.send(input(0, LARGE), 1, 9), Disagreement, "element type");
            for count in [0, 2] {
                // A small send is over before its recv looks, unless it has to wait for credit.
                let result = comm.send(input(0, count), 1, 9);
                assert!(result.err().is_none_or(|error| error.kind() == Disagreement));
            }
            comm.send(input(0, 1), 1, 9)?;
        } else {
            let size = "rank 1, recv from rank 0 with tag 9: ranks disagree on the size";
            assert_fails(comm.recv(&mut vec![0_u64; LARGE + 1], 0, 9), Disagreement, size);
            assert_fails(comm.recv(&mut vec![0.0_f64; LARGE], 0, 9), Disagreement, "element type");
            let mut room = [7_u64];
            for _ in 0..2 {
                assert_fails(comm.recv(&mut room, 0, 9), Disagreement, "size");
                assert_eq!(room, [7]);
            }
            comm.recv(&mut room, 0, 9)?;
            assert_eq!(room[..], input(0, 1));
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_send_that_is_refused_fails_its_recv_and_no_other() {
    job(2, |comm| {
        let cause = "has 8 bytes, but its layout names bytes 0..16";
        if comm.rank() == 0 {
            assert_fails(comm.send(Layout::counts(&[2]).over([1_u64]), 1, 3), Argument, cause);
            comm.send([5_u64], 1, 3)
        } else {
            assert_fails(comm.recv(&mut [0_u64; 2], 0, 3), PeerFailed, cause);
            assert_eq!(comm.irecv([0_u64], 0, 3)?.wait()?, [5]);
            Ok(())
        }
    });
}

#[test]
fn a_peer_that_does_not_exist_is_refused_in_every_form() {
    job(2, |comm| {
        for peer in [2, usize::MAX] {
            let cause = |call| format!("{call}: there is no rank {peer} among 2");
            assert_fails(comm.send([1], peer, 0), Argument, &cause("send"));
            assert_fails(comm.recv(&mut [1], peer, 0), Argument, &cause("recv"));
            assert_fails(comm.send_init([1], peer, 0), Argument, &cause("send"));
            let scoped = comm.scope(|s| s.isend([1], peer, 0).map(drop));
            assert_fails(scoped, Argument, &cause("send"));
            assert_eq!(comm.irecv(vec![4], peer, 0).unwrap_err().buffers, [4]);
        }
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn a_peer_that_has_left_fails_all_but_the_recv_of_what_it_sent() {
    for progress in MODES {
        let has_left = Barrier::new(2);
        job_with(mode(progress), 3, move |comm| {
            match comm.rank() {
                0 => {
                    comm.send([3], 1, 0)?;
                    drop(comm);
                    has_left.wait();
                }
                1 => {
                    has_left.wait();
                    let cause = "recv from rank 0 with tag 1: rank 0 has left";
                    assert_fails(comm.recv(&mut [0], 0, 1), PeerLeft, cause);
                    assert_fails(comm.send([0], 0, 2), PeerLeft, "send to rank 0 with tag 2");
                    comm.send(comm.irecv([0], 0, 0)?.wait()?, 2, 0)?;
                }
                _ => assert_eq!(comm.irecv([0], 1, 0)?.wait()?, [3]),
            }
            Ok(())
        });
    }
}
