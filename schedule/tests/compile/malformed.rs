//! What the compiler refuses, and what it says.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::{Blocks, Buffer, Builder, Flaw, Placement, Region, Shape, compile};

/// Why rank 1 of 4 cannot run what `write` writes.
fn refusal(collective: Collective, write: impl FnOnce(&mut Builder)) -> String {
    let schedule = Builder::build(Shape::new(collective, 4, 1), write);
    compile(&schedule, Placement::Apart).unwrap_err().to_string()
}

#[test]
fn an_error_names_the_rank_the_round_and_the_step() {
    let error = refusal(Allreduce, |s| {
        s.round();
        s.round();
        s.send(0, s.input());
        s.send(4, s.input());
    });
    let (cause, _) = error.split_once("\n  hint: ").unwrap();
    assert_eq!(cause, "rank 1, round 1, step 1 (send in to 4): there is no peer 4 among 4 ranks");
}

#[test]
fn each_malformed_step_is_refused_for_its_own_cause() {
    fn send_altered(s: &mut Builder, alter: fn(&mut Blocks)) {
        let mut region = s.input();
        alter(&mut region.blocks);
        s.send(0, region);
    }
    type Write = fn(&mut Builder);
    let cases: &[(Collective, Write, &str)] = &[
        (Alltoall, |s| _ = s.recv(0, s.input()), "may not write `in`"),
        (Reduce, |s| _ = s.recv(0, s.output()), "no buffer `out`"),
        (Scatter, |s| s.send(0, s.input()), "no buffer `in`"),
        (Scan, |s| s.send(0, Region::new(Buffer::Scratch(3), s.input().blocks)), "`tmp3`"),
        (Allgather, |s| _ = s.copy(s.output(), s.input()), "writes 4 blocks from 1"),
        (Alltoall, |s| _ = s.copy(s.output(), s.output().wrapping(1, 4)), "overlaps"),
        (Alltoall, |s| _ = s.reduce(s.output(), s.input(), s.input()), "no operator"),
        (Alltoall, |s| s.send(0, s.input().strided(0, 1, 2, 3)), "block 0 twice"),
        (Alltoall, |s| send_altered(s, |blocks| blocks.len = 5), "out of bounds"),
        (Alltoall, |s| send_altered(s, |blocks| blocks.wrap = 5), "wraps at 5"),
        (Alltoall, |s| send_altered(s, |blocks| blocks.run = 0), "skip < run <= stride"),
        (Alltoall, |s| send_altered(s, |blocks| blocks.list = Some(0)), "no list 0"),
        (NeighborAlltoall, |_| {}, "needs neighbors"),
    ];
    for (collective, write, cause) in cases {
        let error = refusal(*collective, write);
        assert!(error.contains(cause), "{error:?} does not say {cause:?}");
    }
}

#[test]
fn in_place_is_refused_where_mpi_has_no_such_form() {
    let schedule = Builder::build(Shape::new(Reduce, 4, 1), |_| {});
    assert_eq!(compile(&schedule, Placement::InPlace).unwrap_err().flaw, Flaw::NotInPlace(Reduce));
}

#[test]
fn a_billion_runs_are_refused() {
    let error = refusal(Allreduce, |s| {
        s.cut(2_000_000_000);
        s.send(0, s.input().strided(0, 1, 2, 1_000_000_000));
    });
    assert!(error.contains("too intricate"), "{error}");
}

#[test]
fn a_billion_dependencies_are_refused() {
    let error = refusal(Bcast, |s| {
        s.cut(32_000);
        (0..32_000).for_each(|block| _ = s.recv(0, s.output().block(block)));
        (0..32_000).for_each(|_| s.send(2, s.output()));
    });
    assert!(error.contains("too intricate"), "{error}");
}
