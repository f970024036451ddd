//! Schedules between the groups {0 1} and {2 3 4}, which are written here with no algorithm's help.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::{
    Builder, Defect, Operands, Placement, Plan, Region, Schedule, Shape, compile, dump, verify,
};

use crate::{assert_rejected, compile_all};

/// `algorithm` gets this rank and those of the other group.
type Algorithm<'a> = &'a dyn Fn(&mut Builder, usize, &[usize]);

fn written(collective: Collective, root: usize, algorithm: Algorithm) -> Vec<Schedule> {
    let part = |rank| {
        let shape = Shape { root, boundary: 2, ..Shape::new(collective, 5, rank) };
        Builder::build(shape, |s| algorithm(s, rank, if rank < 2 { &[2, 3, 4] } else { &[0, 1] }))
    };
    (0..5).map(part).collect()
}

fn plans(collective: Collective, root: usize, algorithm: Algorithm) -> Vec<Plan> {
    compile_all(&written(collective, root, algorithm), |_| false)
}

#[track_caller]
fn assert_right(plans: &[Plan]) {
    assert_eq!(verify(plans, Operands::InRankOrder), Ok(()));
}

/// Combines the inputs of `sources` from left to right.
fn total(s: &mut Builder, sources: &[usize]) -> Region {
    let operand = |s: &mut Builder, source| match (source == s.rank(), s.scratch_like(s.input())) {
        (true, _) => s.input(),
        (false, room) => s.recv(source, room),
    };
    let first = operand(s, sources[0]);
    sources[1..].iter().fold(first, |left, &source| {
        let (right, to) = (operand(s, source), s.scratch_like(s.input()));
        s.reduce(to, left, right)
    })
}

#[test]
fn an_allreduce_holds_the_other_group_in_order_and_not_its_own() {
    let allreduce = |sources: fn(usize, &[usize]) -> Vec<usize>| {
        plans(Allreduce, 0, &|s, rank, remote| {
            let needs_this = |&peer: &usize| {
                let theirs: &[usize] = if peer < 2 { &[2, 3, 4] } else { &[0, 1] };
                peer != rank && sources(peer, theirs).contains(&rank)
            };
            (0..5).filter(needs_this).for_each(|peer| s.send(peer, s.input()));
            let total = total(s, &sources(rank, remote));
            s.copy(s.output(), total);
        })
    };
    assert_right(&allreduce(|_, remote| remote.to_vec()));
    let reversed = allreduce(|_, remote| remote.iter().rev().copied().collect());
    assert_rejected(&reversed, Defect::WrongResult, &["swapped"]);
    assert_rejected(
        &allreduce(|_, _| (0..5).collect()),
        Defect::WrongResult,
        &["of ranks 0..=4, but"],
    );
}

#[test]
fn the_groups_of_an_allgather_may_differ_in_their_sizes() {
    let allgather = |room: fn(&mut Builder, usize) -> Region| {
        plans(Allgather, 0, &|s, _, remote| {
            for (block, &peer) in remote.iter().enumerate() {
                s.send(peer, s.input());
                let room = room(s, block);
                s.recv(peer, room);
            }
        })
    };
    assert_right(&allgather(|s, block| s.output().block(block)));
    let like_own = allgather(|s, _| s.scratch_like(s.input()));
    assert_rejected(
        &like_own,
        Defect::SizeMismatch,
        &["the group of rank 0", "the group of rank 2"],
    );
    let turned = allgather(|s, block| s.output().block((block + 1) % s.output().len()));
    assert_rejected(&turned, Defect::WrongResult, &[]);
}

#[test]
fn the_ranks_beside_the_root_can_have_no_steps() {
    let bcast = |is_told: bool| {
        plans(Bcast, 1, &|s, rank, remote| match rank {
            0 if is_told => _ = s.recv(1, s.nothing()),
            0 => {}
            1 => {
                remote.iter().for_each(|&peer| s.send(peer, s.output()));
                is_told.then(|| s.send(0, s.nothing()));
            }
            _ => _ = s.recv(1, s.output()),
        })
    };
    assert_right(&bcast(false));
    assert_rejected(&bcast(true), Defect::Malformed, &["rank 0", "know nothing of the call"]);
}

#[test]
fn a_barrier_waits_for_all_of_the_other_group_and_for_none_of_its_own() {
    let barrier = |skipped: [usize; 2]| {
        plans(Barrier, 0, &|s, rank, remote| {
            remote
                .iter()
                .filter(|&&to| [rank, to] != skipped)
                .for_each(|&to| s.send(to, s.nothing()));
            for &from in remote.iter().filter(|&&from| [from, rank] != skipped) {
                s.recv(from, s.nothing());
            }
        })
    };
    assert_right(&barrier([0, 0]));
    assert_rejected(&barrier([4, 1]), Defect::EarlyExit, &["rank 1", "before rank 4"]);
}

/// The first ranks exchange what `sent` makes of their input and their total, and deal it out.
fn reduce_scatter(collective: Collective, sent: fn(Region, Region) -> Region) -> Vec<Schedule> {
    written(collective, 0, &|s, rank, remote| {
        let local = Vec::from_iter((0..5).filter(|it| !remote.contains(it)));
        if rank != local[0] {
            s.send(local[0], s.input());
            s.round();
            s.recv(local[0], s.output());
            return;
        }
        let (total, theirs) = (total(s, &local), s.scratch_like(s.input()));
        s.round();
        s.send(remote[0], sent(s.input(), total));
        s.recv(remote[0], theirs);
        s.round();
        s.copy(s.output(), theirs.block(0));
        (1..local.len()).for_each(|block| s.send(local[block], theirs.block(block)));
    })
}

#[test]
fn the_vector_of_a_reduce_scatter_crosses_whole_reduced_and_in_order() {
    let plans = |collective, sent| compile_all(&reduce_scatter(collective, sent), |_| false);
    for collective in [ReduceScatter, ReduceScatterBlock] {
        assert_right(&plans(collective, |_, total| total));
        let unreduced = plans(collective, |input, _| input);
        assert_rejected(&unreduced, Defect::WrongResult, &["reduce all of it before it crosses"]);
        let part = plans(collective, |_, total| total.range(0..2));
        assert_rejected(&part, Defect::SizeMismatch, &["has all blocks of the input at both ends"]);
    }
    // Equal blocks have the right sizes in any order.
    let turned = plans(ReduceScatterBlock, |_, total| total.wrapping(1, total.len()));
    assert_rejected(&turned, Defect::WrongResult, &["it sends block 1 of", "in place of block 0"]);
}

#[test]
fn a_scan_a_call_in_place_and_an_empty_group_are_refused() {
    let refusal = |collective, boundary, placement| {
        let shape = Shape { boundary, ..Shape::new(collective, 5, 0) };
        compile(&Builder::build(shape, |_| {}), placement).unwrap_err().to_string()
    };
    assert!(refusal(Scan, 2, Placement::Apart).contains("no meaning on an inter-communicator"));
    assert!(refusal(Allreduce, 2, Placement::InPlace).contains("in-place"));
    assert!(refusal(Allreduce, 5, Placement::Apart).contains("cannot start at rank 5 of 5"));
}

#[test]
fn a_file_keeps_the_boundary_and_needs_no_rank_that_stands_by() {
    let gather = written(Gather, 3, &|s, rank, _| match rank {
        0 | 1 => s.send(3, s.input()),
        3 => (0..2).for_each(|peer| _ = s.recv(peer, s.output().block(peer))),
        _ => {}
    });
    let bcast = |cut| {
        written(Bcast, 3, &|s, rank, _| {
            s.cut(cut);
            match rank {
                0 | 1 => _ = s.recv(3, s.output()),
                3 => (0..2).for_each(|peer| s.send(peer, s.output())),
                _ => {}
            }
        })
    };
    for (whole, is_in_place) in [(gather, false), (bcast(1), true), (bcast(4), true)] {
        let busy = [0, 1, 3].map(|rank| whole[rank].clone());
        let mut file = dump::read_ron(&dump::ron("linear", false, &busy).unwrap()).unwrap();
        file.add_bystanders();
        assert_eq!(file.schedules, whole);
        assert_right(&compile_all(&file.schedules, |_| is_in_place));
    }
}
