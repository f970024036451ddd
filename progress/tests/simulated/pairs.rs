//! Point-to-point calls: the k-th send with a tag meets the k-th recv, whatever else goes on.

use std::collections::VecDeque;

use rondel_progress::{Cause, ErrorKind, Pair};

use crate::transfer::{Job, Part, PartId, Route};
use crate::world::{failed_on, seeds};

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
        // For each end of each tag, its parts from last to first.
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
            matches!(job.outcome(recv), Some(Err(Cause::Disagreement(it))) if it.to_string().contains(&cause))
        );
        assert!(matches!(job.outcome(send), Some(Ok(_) | Err(Cause::PeerFailed { .. }))));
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
                Some(Err(Cause::PeerLeft(0) | Cause::PeerFailed { peer: 0, .. }))
            ));
        }
    }
}

/// A send and its recv.
struct Message {
    /// The sender and the receiver.
    ranks: [usize; 2],
    tag: u32,
    communicator: usize,
    data: Vec<u8>,
    is_chain: bool,
    /// The end that is refused, if one is.
    refused: Option<usize>,
    parts: [Option<PartId>; 2],
}

impl Message {
    /// One from rank 0 whose bytes are like no other's.
    fn new(job: &mut Job, receiver: usize, tag: u32) -> Self {
        let len = job.random.choice([8, 8, 300, 5000]).unwrap();
        let (data, is_chain) = (job.random_bytes(len), job.random.u8(..4) == 0);
        let (ranks, parts) = ([0, receiver], [None; 2]);
        Self { ranks, tag, communicator: 0, data, is_chain, refused: None, parts }
    }

    /// Makes the send, which is end 0, or the recv.
    fn make(&mut self, job: &mut Job, end: usize, timeout_ms: u32) {
        let (rank, route) = (self.ranks[end], [to, from][end](self.ranks[1 - end], self.tag));
        let part = job.part(rank, route, &self.data, self.is_chain);
        let part = Part { timeout_ms, communicator: self.communicator, ..part };
        match self.refused == Some(end) {
            true => job.refuse(rank, part, "no"),
            false => self.parts[end] = Some(job.start(rank, part)),
        }
    }

    #[track_caller]
    fn outcome<'a>(&self, job: &'a Job, end: usize) -> Result<(), &'a Cause> {
        let outcome = job.outcome(self.parts[end].unwrap()).expect("the call has ended");
        outcome.map(|bytes| assert!(bytes == self.data, "it has met another's counterpart"))
    }

    #[track_caller]
    fn assert_arrived(&self, job: &Job) {
        assert_eq!([0, 1].map(|end| self.outcome(job, end)), [Ok(()); 2]);
    }
}

/// Makes both ends of all `messages`, in any order that keeps each tag's. Turns are few in some jobs, so
/// that most sends find their link full.
fn make_all(job: &mut Job, messages: &mut [Message]) {
    let mut lanes = std::collections::BTreeMap::<_, VecDeque<_>>::new();
    for (index, it) in messages.iter().enumerate() {
        for end in 0..2 {
            lanes
                .entry((it.ranks, it.communicator, it.tag, end))
                .or_default()
                .push_back((index, end));
        }
    }
    let (mut lanes, odds) = (Vec::from_iter(lanes.into_values()), job.random.choice([1, 10, 100]));
    while !lanes.is_empty() {
        let at = job.random.usize(..lanes.len());
        match lanes[at].pop_front() {
            Some((index, end)) => messages[index].make(job, end, 0),
            None => drop(lanes.swap_remove(at)),
        }
        if job.random.u32(..odds.unwrap()) == 0 {
            job.stir();
        }
    }
    job.settle();
}

/// Messages between any ranks, with some tags in common, and some of them past the credit budget.
fn traffic(job: &mut Job, ranks: usize) -> Vec<Message> {
    let tags = job.random.choice([1, 3, 50]).unwrap();
    let message = |_| {
        let tag = job.random.u32(..tags).wrapping_sub(1);
        let mut message = Message::new(job, 0, tag);
        if job.random.u8(..100) == 0 {
            message.data = job.random_bytes(300_000);
        }
        let (ranks, communicator) =
            ([(); 2].map(|()| job.random.usize(..ranks)), job.random.usize(..2));
        Message { ranks, communicator, ..message }
    };
    (0..150).map(message).collect()
}

#[test]
fn messages_of_many_tags_and_communicators_meet_their_own_recvs_on_congested_links() {
    for seed in seeds(60) {
        let ranks = 1 + seed as usize % 3;
        let mut job = Job::new(ranks, seed);
        let mut messages = traffic(&mut job, ranks);
        make_all(&mut job, &mut messages);
        messages.iter().for_each(|it| it.assert_arrived(&job));
        for rank in 0..ranks {
            job.settle_accounts(rank);
            assert_eq!(job.complaint(rank), None);
        }
    }
}

#[test]
fn a_refused_send_or_recv_keeps_its_place_and_fails_only_its_counterpart() {
    for seed in seeds(90) {
        let ranks = 1 + seed as usize % 3;
        let mut job = Job::new(ranks, seed);
        let mut messages = traffic(&mut job, ranks);
        messages
            .iter_mut()
            .for_each(|it| it.refused = Some(job.random.usize(..8)).filter(|&end| end < 2));
        make_all(&mut job, &mut messages);
        for message in &messages {
            let Some(end) = message.refused else {
                message.assert_arrived(&job);
                continue;
            };
            // A send may have finished before it could hear.
            let outcome = message.outcome(&job, 1 - end);
            let has_heard = outcome == Err(&failed_on(message.ranks[end], "no"));
            assert!(has_heard || (end == 1 && outcome.is_ok()), "{outcome:?}");
        }
    }
}

#[test]
fn a_recv_that_has_timed_out_keeps_its_place_behind_any_number_of_others() {
    for seed in seeds(40) {
        let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
        let count = job.random.choice([1, 5, 150]).unwrap();
        let mut messages = Vec::new();
        for _ in 0..count {
            let (tag, timeout_ms) = (job.random.u32(..2), job.random.choice([0, 300]).unwrap());
            let mut message = Message::new(&mut job, receiver, tag);
            message.make(&mut job, 1, timeout_ms);
            messages.push((message, timeout_ms));
        }
        job.wait(10);
        for (message, _) in &mut messages {
            message.make(&mut job, 0, 0);
            job.stir();
        }
        job.settle();
        for (message, timeout_ms) in &messages {
            if *timeout_ms == 0 {
                message.assert_arrived(&job);
                continue;
            }
            assert!(matches!(message.outcome(&job, 1), Err(Cause::TimedOut(_))));
            let sent = message.outcome(&job, 0).map_err(Cause::kind);
            // The receiver tells the sender in advance, but not of all in a long line.
            assert!(sent == Err(ErrorKind::TimedOut) || (count > 64 && sent.is_ok()), "{sent:?}");
        }
    }
}

#[test]
fn a_send_that_has_timed_out_keeps_its_place() {
    for seed in seeds(20) {
        let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
        let mut messages = [(); 3].map(|()| Message::new(&mut job, receiver, 7));
        messages[1].data = job.random_bytes(600_000);
        messages.iter_mut().zip([0, 300, 0]).for_each(|(it, limit)| it.make(&mut job, 0, limit));
        job.wait(10);
        messages.iter_mut().for_each(|it| it.make(&mut job, 1, 0));
        job.settle();
        let [before, timed_out, after] = &messages;
        let kinds = [0, 1].map(|end| timed_out.outcome(&job, end).map_err(Cause::kind));
        assert_eq!(kinds, [Err(ErrorKind::TimedOut); 2]);
        [before, after].into_iter().for_each(|it| it.assert_arrived(&job));
    }
}

#[test]
fn sends_and_recvs_that_only_wait_long_are_never_blamed() {
    for seed in seeds(30) {
        let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
        let mut messages = Vec::from_iter((0..8).map(|tag| Message::new(&mut job, receiver, tag)));
        messages[0].data = job.random_bytes(600_000);
        let mut ends = Vec::from_iter((0..8).flat_map(|index| [(index, 0), (index, 1)]));
        job.random.shuffle(&mut ends);
        for (index, end) in ends {
            messages[index].make(&mut job, end, 0);
            let tenths = job.random.choice([0, 0, 8]).unwrap();
            job.wait(tenths);
        }
        job.settle();
        messages.iter().for_each(|it| it.assert_arrived(&job));
    }
}

#[test]
fn a_sender_that_goes_fails_the_recvs_for_which_it_has_sent_nothing() {
    for seed in seeds(90) {
        let mut job = Job::new(2, seed);
        let mut messages = [0, 1, 2, 0, 1, 3].map(|tag| Message::new(&mut job, 1, tag));
        messages.iter_mut().for_each(|it| it.make(&mut job, 1, 0));
        messages[..3].iter_mut().for_each(|it| it.make(&mut job, 0, 0));
        job.settle();
        // In the last way it stays, and answers that it is leaving when it is asked.
        [Job::leave, Job::kill, Job::settle_accounts][seed as usize % 3](&mut job, 0);
        job.wait(10);
        messages[..3].iter().for_each(|it| it.assert_arrived(&job));
        messages[3..]
            .iter()
            .for_each(|it| assert_eq!(it.outcome(&job, 1), Err(&Cause::PeerLeft(0))));
        let mut later = Message::new(&mut job, 1, 0);
        later.make(&mut job, 1, 0);
        job.wait(10);
        assert_eq!(later.outcome(&job, 1), Err(&Cause::PeerLeft(0)));
    }
}

#[test]
fn a_receiver_that_goes_fails_the_sends_that_wait_and_the_sender_complains() {
    for seed in seeds(60) {
        let mut job = Job::new(2, seed);
        let mut messages = [0, 0, 1, 1].map(|tag| Message::new(&mut job, 1, tag));
        messages[1].data = job.random_bytes(600_000);
        messages.iter_mut().for_each(|it| it.make(&mut job, 0, 0));
        job.settle();
        let waits = messages.each_ref().map(|it| job.outcome(it.parts[0].unwrap()).is_none());
        [Job::leave, Job::kill, Job::settle_accounts][seed as usize % 3](&mut job, 1);
        job.wait(10);
        assert!(waits[1]);
        for (message, waits) in messages.iter().zip(waits) {
            let expected = if waits { Err(&Cause::PeerLeft(1)) } else { Ok(()) };
            assert_eq!(message.outcome(&job, 0), expected);
        }
        assert!(job.complaint(0).is_some());
    }
}

#[test]
fn both_ranks_hear_of_a_send_that_no_recv_has_met() {
    for seed in seeds(40) {
        let (mut job, receiver) = (Job::new(2, seed), seed as usize % 2);
        let [mut met, mut unmet] = [(); 2].map(|()| Message::new(&mut job, receiver, 5));
        (0..2).for_each(|end| met.make(&mut job, end, 0));
        unmet.make(&mut job, 0, 0);
        job.settle();
        job.settle_accounts(receiver);
        job.settle();
        met.assert_arrived(&job);
        assert!(job.outcome(unmet.parts[0].unwrap()).is_some(), "the sender still waits");
        for rank in [0, receiver] {
            let complaint = job.complaint(rank).expect("it complains");
            assert_eq!(complaint.kind, ErrorKind::Disagreement);
            assert!(complaint.text.contains("with tag 5"), "{}", complaint.text);
        }
    }
}

#[test]
fn sends_that_had_ended_meet_their_recvs_in_order_after_their_rank_has_left() {
    for seed in seeds(40) {
        let mut job = Job::new(2, seed);
        let mut messages = [0, 1, 0, 2, 1, 0].map(|tag| Message::new(&mut job, 1, tag));
        for message in &mut messages {
            let part = job.part(0, to(1, message.tag), &message.data, message.is_chain);
            message.parts[0] = Some(job.start(0, Part { may_refer: false, ..part }));
        }
        job.settle();
        job.leave(0);
        job.wait(5);
        messages.sort_by_key(|it| !it.tag);
        messages.iter_mut().for_each(|it| it.make(&mut job, 1, 0));
        job.wait(5);
        messages.iter().for_each(|it| it.assert_arrived(&job));
    }
}
