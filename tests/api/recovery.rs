//! Going on after ranks have died: revoke, agree, shrink and failed.

use std::sync::Barrier;
use std::time::Duration;

use rondel::ErrorKind::{Argument, Disagreement, PeerLeft, Revoked, TimedOut};
use rondel::{Comm, Result, Settings, Sum, raw};

use crate::harness::*;

/// Runs a job in each mode, over shared memory and over TCP. A rank that dies there may have seen
/// another do so, and `spawn` reports that, so only the ranks' own results count.
#[track_caller]
fn jobs(ranks: usize, rank: fn(Comm) -> Result<()>) {
    for (progress, transport) in MODES.into_iter().flat_map(|it| [(it, "shm"), (it, "tcp")]) {
        let settings = mode(progress).transports(transport).unwrap();
        let run =
            move |comm| rank(comm).unwrap_or_else(|it| panic!("{progress:?}, {transport}: {it}"));
        if let Err(error) = in_time(move || settings.spawn(ranks, run)) {
            assert_eq!(error.kind(), PeerLeft, "{error}");
        }
    }
}

/// Kills the ranks in `dead`, once all have met. The others get their communicator back.
fn surviving(comm: Comm, dead: &[usize]) -> Option<Comm> {
    let _ = comm.alltoall(&mut vec![0u8; comm.ranks()]);
    let _ = comm.agree(true);
    if dead.contains(&comm.rank()) {
        raw::abandon(&comm);
        return None;
    }
    Some(comm)
}

/// The ranks of `comm`, as the numbers that they give.
fn members(comm: &Comm, own: usize) -> Result<Vec<usize>> {
    let mut all = vec![own; comm.ranks()];
    comm.allgather(&mut all).map(|()| all)
}

#[test]
fn survivors_shrink_go_on_and_leave_with_no_error() {
    jobs(6, |comm| {
        let Some(comm) = surviving(comm, &[0, 4]) else { return Ok(()) };
        let error = comm.allreduce(&mut vec![1u64; LARGE], Sum).unwrap_err();
        assert!([PeerLeft, Revoked].contains(&error.kind()), "{error}");
        assert!(error.kind() == Revoked || comm.failed().contains(&error.ranks()[0]), "{error}");
        comm.revoke();
        let shrunk = comm.shrink()?;
        assert_eq!(comm.failed(), [0, 4]);
        assert_eq!(members(&shrunk, comm.rank())?, [1, 2, 3, 5]);
        assert_eq!((shrunk.failed(), shrunk.is_revoked()), (vec![], false));
        shrunk.finalize()
    });
}

#[test]
fn the_last_rank_goes_on_alone() {
    jobs(4, |comm| {
        let Some(comm) = surviving(comm, &[0, 1, 3]) else { return Ok(()) };
        let shrunk = comm.ishrink()?.wait()?;
        assert_eq!(members(&shrunk, comm.rank())?, [2]);
        shrunk.finalize()
    });
}

#[test]
fn survivors_that_have_made_different_calls_need_not_revoke() {
    jobs(4, |comm| {
        let Some(comm) = surviving(comm, &[3]) else { return Ok(()) };
        if comm.rank() == 0 {
            let copy = comm.dup()?;
            let _ = (comm.bcast(&mut [1], 0), copy.bcast(&mut [1], 0));
        }
        let shrunk = comm.shrink()?;
        // The survivors' messages on the old one still meet.
        match comm.rank() {
            0 => comm.send([7], 1, 0)?,
            1 => assert_eq!(comm.irecv([0], 0, 0)?.wait()?, [7]),
            _ => {}
        }
        assert_usable(&shrunk);
        shrunk.finalize()
    });
}

#[test]
fn a_death_that_nobody_has_recovered_from_still_fails_finalize() {
    jobs(3, |comm| {
        let Some(comm) = surviving(comm, &[1]) else { return Ok(()) };
        sleep_until(|| comm.failed() == [1]);
        assert_fails(comm.finalize(), PeerLeft, "rank 1 has");
        Ok(())
    });
}

#[test]
fn a_rank_that_has_left_has_failed_only_once_a_call_needs_it() {
    jobs(3, |comm| {
        comm.barrier()?;
        if comm.rank() == 2 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
        assert!(comm.failed().is_empty());
        let pair = comm.among(&[0, 1])?;
        pair.barrier()?;
        assert_eq!(comm.shrink()?.ranks(), 2);
        assert_eq!(comm.failed(), [2]);
        pair.finalize()
    });
}

#[test]
fn a_rank_that_waits_in_finalize_holds_up_no_agreement() {
    jobs(4, |comm| {
        if comm.rank() % 3 != 0 {
            assert_eq!(members(&comm.shrink()?, comm.rank())?, [1, 2]);
        }
        comm.finalize()
    });
}

#[test]
fn agree_gives_the_and_of_the_survivors_flags() {
    jobs(11, |comm| {
        assert_eq!(comm.agree(!(1u16 << comm.rank()))?, !0x7ff);
        assert!(!comm.agree(comm.rank() != 10)?);
        let Some(comm) = surviving(comm, &[1, 10]) else { return Ok(()) };
        let (first, second) = (comm.iagree(!(1i64 << comm.rank()))?, comm.iagree(true)?);
        assert!(futures_lite::future::block_on(second)?);
        assert_eq!(first.wait()?, !0b11_1111_1101);
        assert_eq!(comm.failed(), [1, 10]);
        comm.finalize()
    });
}

#[test]
fn one_revoke_ends_every_kind_of_call_on_every_rank_and_no_other() {
    jobs(5, |comm| {
        let (copy, next) = (comm.dup()?, (comm.rank() + 1) % 5);
        let (inner, mut persistent) = (copy.dup()?, copy.allreduce_init([1], Sum)?);
        if comm.rank() == 3 {
            comm.barrier()?;
            copy.revoke();
        } else {
            let (recv, send) = (copy.irecv([0], next, 1)?, copy.isend(input(0, LARGE), next, 2)?);
            drop(copy.iallreduce(input(0, LARGE), Sum)?);
            persistent.start()?;
            let entered = comm.ibarrier()?;
            assert_fails(copy.barrier(), Revoked, "has been revoked");
            assert_fails(recv.wait(), Revoked, "has been revoked");
            assert_fails(persistent.wait().map(drop), Revoked, "has been revoked");
            // Its receiver may have dropped all of it.
            assert!(send.wait().err().is_none_or(|it| it.error.kind() == Revoked));
            entered.wait()?;
        }
        sleep_until(|| copy.is_revoked());
        assert_fails(copy.allreduce(&mut [1], Sum), Revoked, "has been revoked");
        assert_fails(copy.send([1], next, 0), Revoked, "has been revoked");
        assert_fails(copy.split(0, 0), Revoked, "has been revoked");
        assert_fails(copy.barrier_init()?.start(), Revoked, "has been revoked");
        let shrunk = copy.shrink()?;
        assert_eq!(shrunk.ranks(), 5);
        [&comm, &inner, &shrunk].into_iter().for_each(assert_usable);
        let recv = comm.irecv([0], (comm.rank() + 4) % 5, 1)?;
        comm.send([9], next, 1)?;
        assert_eq!(recv.wait()?, [9]);
        comm.finalize()
    });
}

#[test]
fn a_revoke_reaches_a_rank_that_makes_the_communicator_later() {
    jobs(3, |comm| {
        let early = (comm.rank() == 0).then(|| comm.dup().inspect(Comm::revoke));
        comm.bcast(&mut [0], 0)?;
        let copy = early.unwrap_or_else(|| comm.dup())?;
        assert_fails(copy.barrier(), Revoked, "has been revoked");
        comm.finalize()
    });
}

#[test]
fn an_agree_that_meets_a_shrink_is_a_disagreement() {
    job(2, |comm| {
        let result =
            if comm.rank() == 0 { comm.agree(1).map(drop) } else { comm.shrink().map(drop) };
        assert_fails(result, Disagreement, "rank 1 has shrink");
        assert!(comm.agree(true)?);
        Ok(())
    });
}

#[test]
fn a_split_that_meets_another_call_is_a_disagreement_and_later_calls_match() {
    job(3, |comm| {
        let gathered = || comm.allgather(&mut [[0u64; 2]; 3]);
        let result = if comm.rank() == 0 { comm.split(0, 0).map(drop) } else { gathered() };
        assert_fails(result, Disagreement, "rank 0 has making a communicator");
        assert_usable(&comm);
        Ok(())
    });
}

#[test]
fn an_agreement_keeps_its_time_limit_and_names_who_is_late() {
    let has_timed_out = Barrier::new(3);
    job_with(Settings::default(), 3, move |comm| {
        let agree = || comm.with_timeout(Duration::from_millis(100)).agree(true);
        let early = (comm.rank() != 2).then(agree);
        has_timed_out.wait();
        assert_fails(early.unwrap_or_else(agree), TimedOut, "rank 2 has not entered it");
        assert!(comm.agree(true)?);
        Ok(())
    });
}

#[test]
fn listed_ranks_make_a_communicator_by_themselves() {
    jobs(5, |comm| {
        let Some(comm) = surviving(comm, &[2]) else { return Ok(()) };
        sleep_until(|| comm.failed() == [2]);
        comm.revoke();
        if comm.rank() != 1 {
            let [first, second] = [comm.among(&[4, 0, 3])?, comm.among(&[4, 0, 3])?];
            // They are two, since calls on them may start in either order.
            let order = if comm.rank() == 0 { [&first, &second] } else { [&second, &first] };
            let own = |it: &Comm| [if std::ptr::eq(it, &first) { 1 } else { 10 }];
            let requests = order.map(|it| (own(it), it.iallreduce(own(it), Sum).unwrap()));
            requests.into_iter().for_each(|(own, it)| assert_eq!(it.wait().unwrap(), [3 * own[0]]));
            assert_eq!(members(&first, comm.rank())?, [4, 0, 3]);
        }
        comm.among(&[0, 1, 3, 4])?.finalize()
    });
}

#[test]
fn a_wrong_list_of_ranks_is_refused() {
    job(2, |comm| {
        let own = comm.rank();
        assert_fails(comm.among(&[own, 2]), Argument, "there is no rank 2 among 2");
        assert_fails(comm.among(&[own, own]), Argument, "is listed twice");
        assert_fails(comm.among(&[1 - own]), Argument, "only the ranks in the list");
        assert_fails(comm.among(&[]), Argument, "only the ranks in the list");
        assert_usable(&comm.among(&[1, 0])?);
        Ok(())
    });
}

#[test]
fn a_rank_that_leaves_with_calls_pending_holds_up_no_agreement() {
    jobs(3, |comm| {
        let copy = comm.dup()?;
        if comm.rank() == 0 {
            drop(copy.ibarrier()?);
        } else {
            assert_eq!(members(&comm.shrink()?, comm.rank())?, [1, 2]);
            copy.barrier()?;
        }
        comm.finalize()
    });
}

#[test]
fn a_rank_that_leaves_in_an_agreement_splits_no_survivors() {
    for (ranks, leaver) in [(2, 0), (3, 2), (4, 0)] {
        let results = in_time(move || {
            Settings::default().spawn(ranks, |comm| {
                if comm.rank() == leaver {
                    drop(comm.ishrink()?);
                    return comm.finalize().map(|()| None);
                }
                // This rank thus learns that the other is leaving, and the rest do not.
                if comm.rank() == 1 {
                    assert_fails(comm.recv(&mut [0], leaver, 0), PeerLeft, "has left");
                }
                let survivors = members(&comm.shrink()?, comm.rank())?;
                comm.finalize().map(|()| Some(survivors))
            })
        });
        let others = Vec::from_iter((0..ranks).filter(|&it| it != leaver));
        for (rank, result) in results.unwrap().into_iter().enumerate().filter(|it| it.0 != leaver) {
            assert_eq!(result.unwrap().as_ref(), Some(&others), "rank {rank}");
        }
    }
}

#[test]
fn ranks_that_have_recovered_are_not_blamed_for_the_death_by_others() {
    jobs(5, |comm| {
        let half = comm.split(comm.rank() / 3, 0)?;
        let Some(comm) = surviving(comm, &[2]) else { return Ok(()) };
        if comm.rank() > 2 {
            sleep_until(|| comm.failed() == [2]);
            assert_fails(comm.finalize(), PeerLeft, "rank 2 has");
            return Ok(());
        }
        half.shrink()?.finalize()
    });
}

#[test]
fn a_revoke_passes_ranks_that_never_make_the_communicator() {
    jobs(6, |comm| {
        let copy = [0, 3, 5].contains(&comm.rank()).then(|| comm.dup()).transpose()?;
        match (comm.rank(), &copy) {
            (0, Some(copy)) => copy.revoke(),
            (3, Some(copy)) => assert_fails(copy.recv(&mut [0], 5, 0), Revoked, "has been revoked"),
            _ => {}
        }
        comm.barrier()?;
        comm.finalize()
    });
}

#[test]
fn a_burst_of_revokes_comes_to_an_end() {
    jobs(4, |comm| {
        if comm.rank() == 0 {
            (0..600).try_for_each(|_| comm.dup().map(|it| it.revoke()))?;
        }
        comm.barrier()?;
        comm.finalize()
    });
}
