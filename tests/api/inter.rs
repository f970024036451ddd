//! Inter-communicators, against a sequential reference.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rondel::{Comm, ErrorKind, InterComm, Layout, Mean, Result, Root, Settings, Sum, f16, raw};

use crate::harness::*;

/// An element, for which [`compose`] shows the order of operands.
type Map = [u64; 2];

/// What one group knows of itself or of the other.
#[derive(Clone, Copy)]
struct Side {
    is_first: bool,
    ranks: usize,
}

impl Side {
    /// The local one and the remote one.
    fn both(inter: &InterComm) -> [Self; 2] {
        let is_first = inter.is_first();
        [
            Self { is_first, ranks: inter.ranks() },
            Self { is_first: !is_first, ranks: inter.remote_ranks() },
        ]
    }

    /// What its `rank` has for `peer`.
    fn data(self, rank: usize, peer: usize, count: usize) -> Vec<Map> {
        let values = input(usize::from(self.is_first) * 1000 + 30 * rank + peer, count);
        values.into_iter().map(|it| [it | 1, it.wrapping_mul(it)]).collect()
    }

    fn total(self, count: usize) -> Vec<Map> {
        reduced(self.ranks, |rank| self.data(rank, 0, count), compose).unwrap()
    }

    /// The length of the blocks that it sends, which differs from the other's.
    fn count(self, scale: usize) -> usize {
        scale * (1 + usize::from(self.is_first))
    }

    /// The same in a v-call, where some are empty.
    fn varying(self, rank: usize, peer: usize, scale: usize) -> usize {
        (rank + 2 * peer + usize::from(self.is_first)) % 3 * scale
    }

    fn each(self, block: impl Fn(usize) -> Vec<Map>) -> Vec<Vec<Map>> {
        (0..self.ranks).map(block).collect()
    }
}

fn layout_of(blocks: &[Vec<Map>]) -> Layout<Map> {
    Layout::counts(&Vec::from_iter(blocks.iter().map(Vec::len)))
}

/// Gives `call` an output, which must end as `wanted`.
#[track_caller]
fn expect(wanted: &[Map], call: impl FnOnce(&mut [Map]) -> Result<()>) {
    let mut output = vec![[7; 2]; wanted.len()];
    call(&mut output).unwrap();
    assert!(output == wanted);
}

fn check_rooted(inter: &InterComm, root: Root, scale: usize) {
    let ([local, remote], rank, none) = (Side::both(inter), inter.rank(), &[] as &[Map]);
    let (is_root, is_served) = (root == Root::Local(rank), matches!(root, Root::Remote(_)));
    let (served, Root::Local(number) | Root::Remote(number)) =
        (if is_served { local } else { remote }, root);
    let only = |has: bool, data: &[Map]| if has { data.to_vec() } else { Vec::new() };

    let mut data = if is_root { local.data(rank, 0, scale) } else { vec![[7; 2]; scale] };
    let before = data.clone();
    inter.bcast(&mut data[..], root).unwrap();
    assert!(data == if is_served { remote.data(number, 0, scale) } else { before });

    let input = only(is_served, &local.data(rank, 0, scale));
    expect(&only(is_root, &served.total(scale)), |it| {
        inter.reduce((&input[..], it), compose, root)
    });

    let equal = served.each(|it| served.data(it, 0, scale));
    let (own, all) = (if is_served { &equal[rank] } else { none }, only(is_root, &equal.concat()));
    expect(&all, |it| inter.gather((own, it), root));
    expect(own, |it| inter.scatter((&all[..], it), root));

    let uneven = served.each(|it| served.data(it, 0, served.varying(it, number, scale)));
    let (own, all) =
        (if is_served { &uneven[rank] } else { none }, only(is_root, &uneven.concat()));
    let layout = layout_of(if is_root { &uneven } else { &[] });
    expect(&all, |it| inter.gatherv((own, layout.over(it)), root));
    expect(own, |it| inter.scatterv((layout.over(&all[..]), it), root));
}

fn check_unrooted(inter: &InterComm, scale: usize) {
    let ([local, remote], rank) = (Side::both(inter), inter.rank());
    let own = |count| local.data(rank, 0, count);
    expect(&remote.total(scale), |it| inter.allreduce((&own(scale)[..], it), compose));

    let all = remote.each(|it| remote.data(it, 0, remote.count(scale))).concat();
    expect(&all, |it| inter.allgather((&own(local.count(scale))[..], it)));
    let all = remote.each(|it| remote.data(it, 0, remote.varying(it, 0, scale)));
    let input = own(local.varying(rank, 0, scale));
    expect(&all.concat(), |it| inter.allgatherv((&input[..], layout_of(&all).over(it))));

    let sent = remote.each(|peer| local.data(rank, peer, local.count(scale))).concat();
    let got = remote.each(|peer| remote.data(peer, rank, remote.count(scale))).concat();
    expect(&got, |it| inter.alltoall((&sent[..], it)));
    let sent = remote.each(|peer| local.data(rank, peer, local.varying(rank, peer, scale)));
    let got = remote.each(|peer| remote.data(peer, rank, remote.varying(peer, rank, scale)));
    let (input, from, to) = (sent.concat(), layout_of(&sent), layout_of(&got));
    expect(&got.concat(), |it| inter.alltoallv((from.over(&input[..]), to.over(it))));
    expect(&got.concat(), |it| inter.alltoallw((from.over(&input[..]), to.over(it))));

    let block = remote.ranks * scale.div_ceil(4);
    let (input, total) = (own(local.ranks * block), remote.total(local.ranks * block));
    expect(&total[rank * block..][..block], |it| {
        inter.reduce_scatter_block((&input[..], it), compose)
    });
    let start = |rank: usize| total.len() * rank * rank / (local.ranks * local.ranks);
    let counts =
        Layout::counts(&Vec::from_iter((0..local.ranks).map(|it| start(it + 1) - start(it))));
    let wanted = &total[start(rank)..start(rank + 1)];
    expect(wanted, |it| inter.reduce_scatter((counts.over(&input[..]), it), compose));
}

/// Every collective, with blocks on each side of the sizes at which the algorithms change.
fn check_all(inter: &InterComm) {
    for scale in [0, 3, 2100] {
        check_unrooted(inter, scale);
        for is_in_first in [true, false] {
            let root = match is_in_first == inter.is_first() {
                true => Root::Local(inter.ranks() / 2),
                false => Root::Remote(inter.remote_ranks() / 2),
            };
            check_rooted(inter, root, scale);
        }
    }
    inter.barrier().unwrap();
}

#[test]
fn every_collective_gives_each_group_the_result_of_the_other() {
    for (first, second) in [(1, 1), (1, 3), (3, 2), (10, 2)] {
        job(first + second, move |comm| {
            check_all(&comm.split_in_two(comm.rank() >= first)?);
            comm.finalize()
        });
    }
}

#[test]
fn every_collective_is_right_across_nodes() {
    // In the second, each group's ranks are interleaved on the nodes.
    for (nodes, groups) in [("aaabbcc", "1111222"), ("abacbab", "2121112")] {
        let settings = move |rank: usize| Settings::default().node(&nodes[rank..=rank]);
        let rank = move |comm: Comm| {
            assert!(raw::nodes(&comm).is_some());
            check_all(&comm.split_in_two(groups.as_bytes()[comm.rank()] == b'2')?);
            comm.finalize()
        };
        let outcomes = in_time(move || raw::spawn_each(nodes.len(), settings, rank).unwrap());
        outcomes.into_iter().for_each(Result::unwrap);
    }
}

/// Ranks 1 and 3 of five are the second group.
fn odd_and_even(rank: fn(&Comm, InterComm) -> Result<()>) {
    job(5, move |comm| rank(&comm, comm.split_in_two(comm.rank() % 2 == 1)?));
}

#[test]
fn the_groups_keep_their_order_and_become_communicators() {
    odd_and_even(|comm, inter| {
        let (is_first, rank) = (comm.rank() % 2 == 0, comm.rank() / 2);
        let [ranks, remote_ranks] = if is_first { [3, 2] } else { [2, 3] };
        assert_eq!((inter.is_first(), inter.rank()), (is_first, rank));
        assert_eq!([inter.ranks(), inter.remote_ranks()], [ranks, remote_ranks]);
        let members = |of: Comm| of.allgather_vec(vec![comm.rank()]).unwrap().concat();
        assert_eq!(members(inter.merge()?), [0, 2, 4, 1, 3]);
        assert_eq!(members(inter.local()?), if is_first { &[0, 2, 4][..] } else { &[1, 3] });
        Ok(())
    });
}

#[test]
fn two_lists_of_ranks_make_one_with_no_word_from_the_others() {
    job(6, |comm| {
        let (first, second) = ([4, 0], [1, 5, 2]);
        if comm.rank() == 3 {
            assert_fails(
                comm.between(&first, &second),
                ErrorKind::Argument,
                "only the ranks in the list",
            );
            return comm.barrier();
        }
        let inter = comm.between(&first, &second)?;
        let mut remote = vec![0; inter.remote_ranks()];
        inter.allgather((&[comm.rank()], &mut remote))?;
        assert_eq!(remote, if inter.is_first() { &second[..] } else { &first });
        assert_fails(
            comm.between(&[0, 1, 2, 4], &[4, 5]),
            ErrorKind::Argument,
            "rank 4 is listed twice",
        );
        assert_fails(
            comm.between(&[comm.rank()], &[]),
            ErrorKind::Argument,
            "second group has no ranks",
        );
        comm.barrier()
    });
}

#[test]
fn the_survivors_of_both_groups_agree_and_go_on_until_one_group_has_none() {
    odd_and_even(|comm, inter| {
        if comm.rank() == 1 {
            raw::abandon(comm);
            return Ok(());
        }
        assert!(inter.allreduce((&[1_usize], &mut [0]), Sum).is_err() || !inter.is_first());
        inter.revoke();
        assert_fails(inter.barrier(), ErrorKind::Revoked, "revoked");
        let flags = inter.agree(!(1_u8 << comm.rank()))?;
        assert_eq!(flags, if inter.is_first() { !0b01000 } else { !0b10101 });
        assert_eq!((inter.is_revoked(), inter.failed()), (true, vec![3]));

        let inter = inter.shrink()?;
        let [ranks, remote_ranks] = if inter.is_first() { [3, 1] } else { [1, 3] };
        assert_eq!([inter.ranks(), inter.remote_ranks()], [ranks, remote_ranks]);
        check_unrooted(&inter, 2);
        // Nobody may still be in those calls when the next rank dies.
        inter.agree(true)?;
        if comm.rank() == 3 {
            raw::abandon(comm);
            return Ok(());
        }
        assert_fails(inter.shrink(), ErrorKind::PeerLeft, "no rank of the other group is left");
        assert_usable(&inter.local()?);
        Ok(())
    });
}

#[test]
fn requests_persistent_calls_and_copies_run_in_any_order() {
    odd_and_even(|_, inter| {
        let ([local, remote], copy) = (Side::both(&inter), inter.dup()?);
        let buffers = || (local.data(inter.rank(), 0, 5), vec![[0; 2]; 5]);
        let mut again = inter.allreduce_init(buffers(), compose)?;
        let root = if inter.is_first() { Root::Local(1) } else { Root::Remote(1) };
        let mut spread = inter.bcast_init(vec![0], root)?;
        for step in 1..4 {
            let order = if inter.is_first() { [&inter, &copy] } else { [&copy, &inter] };
            let requests = order.map(|on| on.iallreduce(buffers(), compose).unwrap());
            spread.buffers_mut()?[0] = 10 * step + inter.rank();
            spread.start()?;
            again.start()?;
            assert_eq!(again.wait()?.1, remote.total(5));
            assert_eq!(
                spread.wait()?[0],
                10 * step + if inter.is_first() { inter.rank() } else { 1 }
            );
            for request in requests {
                assert_eq!(request.wait()?.1, remote.total(5));
            }
        }
        Ok(())
    });
}

#[test]
fn sends_and_recvs_name_the_ranks_of_the_other_group() {
    odd_and_even(|comm, inter| {
        let peers = 0..inter.remote_ranks();
        let sends =
            Vec::from_iter(peers.clone().map(|it| inter.isend([comm.rank()], it, 4).unwrap()));
        for peer in peers {
            let mut sender = [9];
            inter.recv(&mut sender, peer, 4)?;
            assert_eq!(sender, [2 * peer + usize::from(inter.is_first())]);
        }
        sends.into_iter().for_each(|it| _ = it.wait().unwrap());
        let text = format!("no rank 3 among the {} of the remote group", inter.remote_ranks());
        assert_fails(inter.isend([0_usize], 3, 4), ErrorKind::Argument, &text);
        Ok(())
    });
}

#[test]
fn a_barrier_waits_for_all_of_the_other_group() {
    static ENTERED: AtomicUsize = AtomicUsize::new(0);
    odd_and_even(|_, inter| {
        if inter.is_first() {
            std::thread::sleep(Duration::from_millis(10) * inter.rank() as u32);
            ENTERED.fetch_add(1, SeqCst);
        }
        inter.ibarrier()?.wait()?;
        assert!(inter.is_first() || ENTERED.load(SeqCst) == 3);
        Ok(())
    });
}

#[test]
fn a_mean_is_that_of_the_other_group() {
    odd_and_even(|comm, inter| {
        // No sum of two of these fits an `f16`.
        let (own, mut mean) =
            ([f16::from_f32(40_000.0 + 1024.0 * comm.rank() as f32); 6], [f16::ZERO; 6]);
        let wanted = f16::from_f32(42_048.0);
        inter.allreduce((&own[..], &mut mean[..]), Mean)?;
        assert_eq!(mean, [wanted; 6]);
        let mut block = vec![f16::ZERO; 6 / inter.ranks()];
        inter.reduce_scatter_block((&own[..], &mut block[..]), Mean)?;
        assert_eq!(block, vec![wanted; 6 / inter.ranks()]);
        let (root, mut mean) =
            (if inter.is_first() { Root::Remote(0) } else { Root::Local(0) }, [f16::ZERO; 6]);
        inter.reduce((if inter.is_first() { &own[..] } else { &[] }, &mut mean[..]), Mean, root)?;
        assert_eq!(mean, [if comm.rank() == 1 { wanted } else { f16::ZERO }; 6]);
        Ok(())
    });
}

#[test]
fn a_sum_of_halves_on_one_node_is_rounded_once() {
    job(12, |comm| {
        let inter = comm.split_in_two(comm.rank() == 11)?;
        // Each rounding of 2048 + 1 would lose the 1.
        let own = match comm.rank() {
            0 | 11 => 2048.0,
            1 | 10 => 1.0,
            _ => 0.0,
        };
        let (own, mut sum) = ([f16::from_f32(own)], [f16::ZERO]);
        inter.allreduce((&own[..], &mut sum[..]), Sum)?;
        assert_eq!(sum[0].to_f32(), if inter.is_first() { 2048.0 } else { 2050.0 });
        Ok(())
    });
}

#[test]
fn a_rank_beside_the_root_does_not_disturb_a_call_that_stalls() {
    odd_and_even(|comm, inter| {
        // For the report of a stall, a rank compares its call with those of all others.
        if comm.rank() == 0 {
            std::thread::sleep(Duration::from_millis(900));
        }
        let (root, mut data) = match comm.rank() {
            0 => (Root::Local(0), vec![5_usize; 3]),
            2 | 4 => (Root::Local(inter.rank() % 2 + 1), Vec::new()),
            _ => (Root::Remote(0), vec![0; 3]),
        };
        let limit = Duration::from_millis(if comm.rank() == 0 { 20_000 } else { 350 });
        let outcome = inter.with_timeout(limit).bcast(&mut data, root);
        if !inter.is_first() {
            assert_eq!(
                outcome.map_err(|it| (it.kind(), it.ranks().to_vec())),
                Err((ErrorKind::TimedOut, vec![0]))
            );
        }
        comm.barrier()
    });
}

#[test]
fn bad_input_is_refused_and_later_calls_still_match() {
    odd_and_even(|comm, inter| {
        let refused = |outcome: Result<()>, text| assert_fails(outcome, ErrorKind::Argument, text);
        let mut values = [[1_u64; 2]; 7];
        let (input, output) = ([[1_u64; 2]; 7], &mut values[..]);
        refused(
            inter.allreduce(&mut *output, compose),
            "no in-place form on an inter-communicator",
        );
        refused(
            inter.allreduce((&input[1..], &mut *output), compose),
            "the input has 6 elements, but the output has 7",
        );
        refused(inter.allgather((&input[..], &mut *output)), "7 elements, which do not make");
        refused(inter.bcast(&mut *output, Root::Remote(3)), "no root 3 among the");
        refused(inter.gather((&input[..], output), Root::Local(3)), "ranks of the local group");
        refused(comm.split_in_two(true).map(drop), "the first group has no ranks");
        refused(comm.split_in_two(false).map(drop), "the second group has no ranks");
        check_unrooted(&inter, 2);
        Ok(())
    });
}

/// Some rank must hear that ranks disagree on `subject`, by the time that all have left.
#[track_caller]
fn assert_disagree(subject: &str, call: fn(&InterComm) -> Result<()>) {
    let errors = job(5, move |comm| {
        let called = call(&comm.split_in_two(comm.rank() >= 3)?);
        Ok(errors_from_here_on(called, comm))
    });
    let errors = errors.concat();
    assert!(errors.iter().all(|it| it.kind() == ErrorKind::Disagreement), "{errors:?}");
    assert!(errors.iter().any(|it| it.to_string().contains(subject)), "{errors:?}");
}

#[test]
fn ranks_that_disagree_get_an_error() {
    fn zeros(count: usize) -> Vec<Map> {
        vec![[0; 2]; count]
    }
    assert_disagree("on the size", |inter| {
        let count = inter.ranks();
        inter.allreduce((&zeros(count)[..], &mut zeros(count)[..]), compose)
    });
    assert_disagree("on the size", |inter| {
        inter.allgather((&zeros(inter.ranks())[..], &mut zeros(2 * inter.remote_ranks())[..]))
    });
    assert_disagree("on the size", |inter| {
        inter.reduce_scatter_block((&zeros(inter.ranks())[..], &mut zeros(1)[..]), compose)
    });
    assert_disagree("on the counts", |inter| {
        let counts = [&[1, 2, 3][..], &[2, 1, 3], &[3, 3]]
            [if inter.is_first() { inter.rank() / 2 } else { 2 }];
        let (input, mut output) = (zeros(6), zeros(counts[inter.rank()]));
        inter.reduce_scatter((Layout::counts(counts).over(&input[..]), &mut output[..]), compose)
    });
    assert_disagree("on the collective", |inter| match inter.is_first() {
        true => inter.barrier(),
        false => inter.alltoall((&zeros(3)[..], &mut zeros(3)[..])),
    });
    // Nobody is the root, and then two are.
    assert_disagree("ranks disagree", |inter| {
        let root =
            if inter.is_first() { Root::Local((inter.rank() + 1) % 3) } else { Root::Remote(0) };
        inter.bcast(&mut zeros(1)[..], root)
    });
    assert_disagree("ranks disagree", |inter| {
        let root = if inter.is_first() { Root::Local(inter.rank() % 2) } else { Root::Remote(0) };
        inter.bcast(&mut zeros(1)[..], root)
    });
}
