//! Broadcasts of a length and then of that many bytes, as one call of two plans.

use rondel_algorithms::Choice;
use rondel_progress::Cause;
use rondel_schedule::Collective::Bcast;

use crate::transfer::{Job, Part, PartId, Route};
use crate::world::{failed_on, seeds};

/// Any root, and any algorithm for each plan.
fn any_route(job: &mut Job, ranks: usize) -> Route {
    let all: Vec<_> = Choice::all().filter(|it| it.collective() == Bcast).collect();
    let choices = [(); 2].map(|()| *job.random.choice(&all).unwrap());
    Route::Bcast { root: job.random.usize(..ranks), choices }
}

/// Starts all ranks in any order, with the parts that `change` leaves, and gives them in rank order.
fn start_all(
    job: &mut Job,
    ranks: usize,
    (route, data): (Route, &[u8]),
    mut change: impl FnMut(usize, &mut Part),
) -> Vec<PartId> {
    let mut order = Vec::from_iter(0..ranks);
    job.random.shuffle(&mut order);
    let mut started = vec![None; ranks];
    for rank in order {
        let mut part = job.part(rank, route, data, true);
        change(rank, &mut part);
        started[rank] = Some(job.start(rank, part));
        job.stir();
    }
    started.into_iter().flatten().collect()
}

#[track_caller]
fn assert_the_stream_goes_on(job: &mut Job, ranks: usize, route: Route) {
    let data = job.random_bytes(100);
    let parts = start_all(job, ranks, (route, &data), |_, _| ());
    job.settle();
    parts.into_iter().for_each(|part| job.assert_ended_with(part, &data));
}

#[test]
fn chains_of_any_lengths_may_be_pending_at_once() {
    for seed in seeds(150) {
        let ranks = 1 + seed as usize % 7;
        let mut job = Job::new(ranks, seed);
        let Route::Bcast { choices, .. } = any_route(&mut job, ranks) else { unreachable!() };
        let mut calls = Vec::new();
        for _ in 0..6 {
            let route = Route::Bcast { root: job.random.usize(..ranks), choices };
            let len = job.random.choice([0, 1, 8, 300, 20_000]).unwrap();
            let data = job.random_bytes(len);
            calls.push((start_all(&mut job, ranks, (route, &data), |_, _| ()), data));
        }
        job.settle();
        for (parts, data) in calls {
            parts.into_iter().for_each(|part| job.assert_ended_with(part, &data));
        }
    }
}

#[test]
fn a_late_rank_finds_the_frames_of_both_plans_even_past_the_credit_budget() {
    for seed in seeds(12) {
        let mut job = Job::new(3, seed);
        let (route, data) = (any_route(&mut job, 3), job.random_bytes(600_000));
        let mut parts = Vec::new();
        for rank in 0..3 {
            let part = job.part(rank, route, &data, true);
            parts.push(job.start(rank, part));
            job.settle();
        }
        parts.into_iter().for_each(|part| job.assert_ended_with(part, &data));
    }
}

#[test]
fn a_rank_that_fails_between_the_plans_ends_the_call_everywhere() {
    for seed in seeds(200) {
        let ranks = 2 + seed as usize % 5;
        let mut job = Job::new(ranks, seed);
        let (route, data) = (any_route(&mut job, ranks), job.random_bytes(3000));
        let (culprit, own) = (job.random.usize(..ranks), Cause::Invalid("no".to_owned()));
        let parts = start_all(&mut job, ranks, (route, &data), |rank, part| {
            part.cause = (rank == culprit).then(|| own.clone());
        });
        job.settle();
        let heard = failed_on(culprit, "no");
        for (rank, part) in parts.into_iter().enumerate() {
            match job.outcome(part).expect("the call has ended") {
                Ok(bytes) => assert!(rank != culprit && bytes == data),
                Err(cause) => assert_eq!(cause, if rank == culprit { &own } else { &heard }),
            }
        }
        assert_the_stream_goes_on(&mut job, ranks, route);
    }
}

#[test]
fn a_failure_in_the_first_plan_reaches_a_rank_that_waits_in_the_second() {
    let choices = ["linear", "chain"].map(|name| Choice::parse(Bcast, name).unwrap());
    let route = Route::Bcast { root: 0, choices };
    for seed in seeds(30) {
        let mut job = Job::new(3, seed);
        let part = job.part(0, route, &[7; 10], true);
        let cause = Some(Cause::Invalid("no".to_owned()));
        job.start(0, Part { cause, may_refer: false, ..part });
        job.run_sequels(0);
        // Where a link holds one frame, the root can tell rank 1, but never rank 2.
        for rank in [1, 0] {
            (0..100).for_each(|_| _ = job.turn(rank));
        }
        job.leave(0);
        job.settle();
        for rank in [1, 2] {
            let part = job.part(rank, route, &[], true);
            let part = job.start(rank, part);
            job.settle();
            assert!(matches!(job.outcome(part), Some(Err(_))), "rank {rank} still waits");
        }
    }
}

#[test]
fn a_rank_that_leaves_in_mid_chain_strands_nobody() {
    for seed in seeds(300) {
        let ranks = 2 + seed as usize % 5;
        let mut job = Job::new(ranks, seed);
        let (route, data) = (any_route(&mut job, ranks), job.random_bytes(3000));
        let parts = start_all(&mut job, ranks, (route, &data), |_, _| ());
        let culprit = job.random.usize(..ranks);
        job.leave(culprit);
        job.settle();
        for (_, part) in parts.into_iter().enumerate().filter(|&(rank, _)| rank != culprit) {
            match job.outcome(part).expect("the call has ended") {
                Ok(bytes) => assert!(bytes == data),
                Err(cause) => assert!(cause.to_string().contains(&format!("rank {culprit}"))),
            }
        }
    }
}

#[test]
fn a_rank_with_another_root_is_told_so_in_whichever_plan_it_is() {
    let choices = [Choice::parse(Bcast, "linear").unwrap(); 2];
    let mut errors = 0;
    for seed in seeds(30) {
        let mut job = Job::new(2, seed);
        let data = job.random_bytes(20_000);
        let parts = [0, 1].map(|root| {
            let part = job.part(root, Route::Bcast { root, choices }, &data, true);
            job.start(root, part)
        });
        job.settle();
        for part in parts {
            if let Err(cause) = job.outcome(part).expect("the call has ended") {
                assert!(cause.to_string().contains("disagree on the root"), "{cause}");
                errors += 1;
            }
        }
    }
    assert!(errors > 10);
}

#[test]
fn frames_that_come_while_a_sequel_is_due_wait_for_the_second_plan() {
    for seed in seeds(60) {
        let ranks = 2 + seed as usize % 4;
        let mut job = Job::new(ranks, seed);
        let len = job.random.choice([0, 8, 3000, 600_000]).unwrap();
        let (route, data) = (any_route(&mut job, ranks), job.random_bytes(len));
        let slow = job.random.usize(..ranks);
        job.hold_sequels(slow, true);
        let parts = start_all(&mut job, ranks, (route, &data), |_, _| ());
        // Long enough for the others to ask about the call.
        job.wait(10);
        assert_eq!(job.outcome(parts[slow]), None);
        job.hold_sequels(slow, false);
        job.settle();
        parts.into_iter().for_each(|part| job.assert_ended_with(part, &data));
    }
}

#[test]
fn a_call_that_fails_while_its_sequel_is_due_keeps_its_memory_until_that_has_run() {
    let route = Route::Bcast { root: 0, choices: [Choice::parse(Bcast, "linear").unwrap(); 2] };
    for seed in seeds(100) {
        let mut job = Job::new(2, seed);
        let (data, mishap) = (job.random_bytes(3000), seed % 5);
        job.hold_sequels(0, true);
        job.hold_sequels(1, true);
        let parts = start_all(&mut job, 2, (route, &data), |rank, part| {
            part.cause = (rank == 0).then(|| Cause::Invalid("no".to_owned()));
            part.timeout_ms = if (rank, mishap) == (1, 4) { 300 } else { 0 };
        });
        job.settle();
        match mishap {
            0 => job.hold_sequels(0, false),
            1 => job.leave(0),
            2 => job.kill(0),
            3 => job.leave(1),
            _ => {}
        }
        job.wait(10);
        assert_eq!(job.outcome(parts[1]), None, "its sequel may still use its cargo");
        job.hold_sequels(1, false);
        job.settle();
        let cause = job.outcome(parts[1]).expect("the call has ended").unwrap_err();
        match mishap {
            0 => assert_eq!(cause, &failed_on(0, "no")),
            1 => assert_eq!(cause, &failed_on(0, Cause::ShutDown)),
            2 => assert_eq!(cause, &Cause::PeerLeft(0)),
            3 => assert_eq!(cause, &Cause::ShutDown),
            _ => assert!(matches!(cause, Cause::TimedOut(_)), "{cause}"),
        }
    }
}

#[test]
fn a_root_that_leaves_once_it_has_finished_fails_no_rank_whose_sequel_is_due() {
    let route = Route::Bcast { root: 0, choices: [Choice::parse(Bcast, "linear").unwrap(); 2] };
    for seed in seeds(30) {
        let mut job = Job::new(2, seed);
        let data = job.random_bytes(3000);
        job.hold_sequels(1, true);
        let parts = start_all(&mut job, 2, (route, &data), |_, part| part.may_refer = false);
        job.settle();
        job.assert_ended_with(parts[0], &data);
        job.leave(0);
        job.wait(10);
        job.hold_sequels(1, false);
        job.settle();
        job.assert_ended_with(parts[1], &data);
    }
}
