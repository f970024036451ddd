//! Point-to-point calls: a stream for each sender, receiver and tag.

use rondel_progress::{Fault, Pair};

use crate::transfer::{Job, Part, Route};
use crate::world::seeds;

fn to(peer: usize, tag: u32) -> Route {
    Route::Pair(Pair { peer, tag, is_sender: true })
}

fn from(peer: usize, tag: u32) -> Route {
    Route::Pair(Pair { peer, tag, is_sender: false })
}

#[test]
fn messages_of_one_tag_keep_their_order_between_any_two_ranks_or_to_oneself() {
    for seed in seeds(60) {
        let ranks = 1 + seed as usize % 3;
        let mut job = Job::new(ranks, seed);
        // For each end of each stream, its parts from last to first.
        let mut ends = Vec::new();
        for tag in 0..6 {
            let [sender, receiver] = [(); 2].map(|()| job.random.usize(..ranks));
            let lens = [(); 5].map(|()| job.random.choice([0, 1, 8, 300, 20_000]).unwrap());
            let messages = lens.map(|len| (job.random_bytes(len), job.random.bool()));
            ends.push((sender, to(receiver, tag), messages.to_vec()));
            ends.push((receiver, from(sender, tag), messages.to_vec()));
        }
        let mut started = Vec::new();
        while !ends.is_empty() {
            let at = job.random.usize(..ends.len());
            let (rank, route, messages) = &mut ends[at];
            let Some((data, is_chain)) = messages.pop() else {
                ends.swap_remove(at);
                continue;
            };
            let part = job.part(*rank, *route, &data, is_chain);
            started.push((job.start(*rank, part), data));
            job.stir();
        }
        job.settle();
        started.iter().for_each(|(part, data)| job.assert_ended_with(*part, data));
    }
}

#[test]
fn a_send_waits_for_its_recv_only_by_reference_or_past_the_credit_budget() {
    for (may_refer, len, expected) in
        [(false, 100, 0..=0), (true, 100, 1..=15), (false, 600_000, 16..=16)]
    {
        let mut waits = 0;
        for seed in 0..16 {
            let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
            let data = job.random_bytes(len);
            let part = job.part(0, to(receiver, 0), &data, false);
            let send = job.start(0, Part { may_refer, ..part });
            job.settle();
            waits += usize::from(job.outcome(send).is_none());
            let part = job.part(receiver, from(0, 0), &data, false);
            let recv = job.start(receiver, part);
            job.settle();
            [send, recv].into_iter().for_each(|part| job.assert_ended_with(part, &data));
        }
        assert!(expected.contains(&waits), "{waits} sends of {len} bytes waited ({may_refer})");
    }
}

#[test]
fn a_recv_that_disagrees_fails_and_the_next_message_arrives() {
    for seed in seeds(120) {
        let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
        let len = job.random.choice([1, 8, 3000]).unwrap();
        let (data, next) = (job.random_bytes(len), job.random_bytes(50));
        let (what, room, are_chains) = match job.random.usize(..4) {
            0 => ("size", len - 1, [false, false]),
            1 => ("size", len + 1, [false, false]),
            2 => ("argument", len, [true, false]),
            _ => ("argument", len, [false, true]),
        };
        let mut calls = [
            (0, to(receiver, 0), &data[..], are_chains[0]),
            (0, to(receiver, 0), &next[..], false),
            (receiver, from(0, 0), &vec![0; room][..], are_chains[1]),
            (receiver, from(0, 0), &next[..], false),
        ]
        .map(|(rank, route, data, is_chain)| (rank, job.part(rank, route, data, is_chain)));
        let turn = 2 * job.random.usize(..2);
        calls.rotate_left(turn);
        let mut parts = calls.map(|(rank, part)| {
            job.stir();
            job.start(rank, part)
        });
        parts.rotate_right(turn);
        job.settle();
        let [send, next_send, recv, next_recv] = parts;
        let cause = format!("disagree on the {what}");
        assert!(
            matches!(job.outcome(recv), Some(Err(Fault::Disagreement(it))) if it.contains(&cause))
        );
        assert!(matches!(job.outcome(send), Some(Ok(_) | Err(Fault::PeerFailed { .. }))));
        [next_send, next_recv].into_iter().for_each(|part| job.assert_ended_with(part, &next));
    }
}

#[test]
fn a_send_that_ended_before_its_rank_left_arrives_and_any_other_is_an_error() {
    for seed in seeds(100) {
        let mut job = Job::new(2, seed);
        let (data, is_chain) = (job.random_bytes(500), job.random.bool());
        let part = job.part(0, to(1, 0), &data, is_chain);
        let send = job.start(0, part);
        job.stir();
        let has_ended = job.outcome(send).is_some();
        job.leave(0);
        job.settle();
        let part = job.part(1, from(0, 0), &data, is_chain);
        let recv = job.start(1, part);
        job.settle();
        if has_ended {
            job.assert_ended_with(recv, &data);
        } else {
            let outcome = job.outcome(recv);
            assert!(matches!(
                outcome,
                Some(Err(Fault::PeerLeft(0) | Fault::PeerFailed { peer: 0, .. }))
            ));
        }
    }
}
