//! Sparse exchanges: their results, and their messages.

use rondel::{Progress, raw, wait_all};
use rondel_progress::Recorder;

use super::*;
use crate::harness::*;

/// What `from` sends in a random pattern, which may name a rank twice, or `from` itself.
fn pattern(from: usize, ranks: usize, seed: usize) -> Vec<(usize, Vec<u64>)> {
    let mut random = fastrand::Rng::with_seed((seed * 1000 + from) as u64);
    let destinations = Vec::from_iter((0..random.usize(..5)).map(|_| random.usize(..ranks)));
    let with_part = |(place, to)| (to, part(from, to, seed + place, usize::MAX));
    destinations.into_iter().enumerate().map(with_part).collect()
}

fn expected(comm: &Comm, seed: usize) -> Vec<(usize, Vec<u64>)> {
    let of = |from| pattern(from, comm.ranks(), seed).into_iter().map(move |it| (from, it));
    let all = (0..comm.ranks()).flat_map(of);
    all.filter(|(_, it)| it.0 == comm.rank()).map(|(from, it)| (from, it.1)).collect()
}

#[test]
fn random_patterns_do_not_mix_whether_in_turn_or_all_pending() {
    for (ranks, progress) in [1, 2, 3, 6, 7, 16, 17].into_iter().zip(MODES.into_iter().cycle()) {
        job_with(mode(progress), ranks, |comm| {
            let own = |seed| pattern(comm.rank(), comm.ranks(), seed);
            for seed in 0..8 {
                assert!(comm.sparse_exchange(own(seed))? == expected(&comm, seed));
            }
            let all = wait_all((0..8).map(|seed| comm.isparse_exchange(own(seed)).unwrap()))?;
            assert!(all.into_iter().eq((0..8).map(|seed| expected(&comm, seed))));
            comm.finalize()
        });
    }
}

#[test]
fn one_rank_may_get_many_parts_from_all() {
    job(9, |comm| {
        let of = |from| (0..300).map(move |seed| part(from, 4, seed, 40));
        let received = comm.sparse_exchange(of(comm.rank()).map(|it| (4, it)).collect())?;
        let all = (0..9).flat_map(|from| of(from).map(move |it| (from, it)));
        assert!(received.into_iter().eq(all.filter(|_| comm.rank() == 4)));
        Ok(())
    });
}

/// How many messages this rank sends in `call`, and their bytes.
fn traffic(comm: &Comm, call: impl FnOnce() -> Result<()>) -> Result<[usize; 2]> {
    // SAFETY: it touches no stream and no call.
    let engine = unsafe { raw::channel(comm) }.engine();
    engine.with(|it| *it.recorder() = Some(Box::new(Recorder::new(|| 0, 10_000)))).unwrap();
    call()?;
    let steps = engine.with(|it| it.recorder().take()).unwrap().unwrap().into_timeline().steps;
    let sends = steps.iter().filter(|it| it.facts.action == "send");
    Ok([sends.clone().count(), sends.map(|it| it.bytes).sum()])
}

#[test]
fn a_rank_sends_one_message_for_each_long_part_and_for_each_doubling_of_the_ranks() {
    for (ranks, rounds) in [(4, 2), (13, 4), (64, 6)] {
        let sent = job_with(mode(Progress::Poll), ranks, move |comm| {
            let parts =
                [1, ranks / 2, ranks - 1].map(|it| ((comm.rank() + it) % ranks, input(0, 500)));
            traffic(&comm, || Ok(comm.sparse_exchange(parts.into()).map(drop)?))
        });
        assert_eq!(sent, vec![[rounds + 3, rounds * 256 + 3 * 4000]; ranks]);
    }
}

#[test]
fn an_exchange_of_short_parts_takes_one_message_for_each() {
    let sent = job(3, |comm| traffic(&comm, || comm.exchange(vec![input(0, 7); 3]).map(drop)));
    assert!(sent.iter().all(|it| it[0] == 2), "{sent:?}");
}
