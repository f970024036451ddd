//! What a new author gets wrong, and what the error then says.

use rondel::Collective::{self, *};
use rondel::{Algorithm, Builder};

/// The error of `write` on `ranks` must have all of `phrases`.
#[track_caller]
fn assert_told(collective: Collective, ranks: usize, write: fn(&mut Builder), phrases: &[&str]) {
    let error = Algorithm::new(collective, "mine", write).prove(ranks).unwrap_err().to_string();
    println!("{error}\n");
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}");
}

/// Swaps inputs with the other of two ranks, and gives this rank's and the other's.
fn swap(s: &mut Builder) -> [rondel::Region; 2] {
    let theirs = s.scratch_like(s.input());
    s.send(s.rank() ^ 1, s.input());
    [s.input(), s.recv(s.rank() ^ 1, theirs)]
}

#[test]
fn mistakes_in_messages_are_explained() {
    let in_two_rounds = |s: &mut Builder| {
        s.copy(s.output().block(s.rank()), s.input());
        s.send(s.rank() ^ 1, s.input());
        s.fence();
        s.recv(s.rank() ^ 1, s.output().block(s.rank() ^ 1));
    };
    assert_told(
        Allgather,
        2,
        in_two_rounds,
        &["`send in to 1`: deadlock", "both halves of an exchange"],
    );
    let receiving_first = |s: &mut Builder| {
        s.recv(s.rank() ^ 1, s.output());
        s.send(s.rank() ^ 1, s.output());
    };
    assert_told(
        Allreduce,
        2,
        receiving_first,
        &["deadlock", "send a block before receiving into it"],
    );
    let one_way = |s: &mut Builder| {
        s.send(s.rank_ahead(1), s.input());
        s.recv(s.rank_ahead(1), s.output().block(s.rank_ahead(1)));
    };
    assert_told(Allgather, 3, one_way, &["rank 1 has no recv from rank 0", "`rank_behind(d)`"]);
    assert_told(Allreduce, 3, |s| _ = swap(s), &["no peer 3 among 3 ranks", "`only_on`"]);
    let other_chunk = |s: &mut Builder| {
        s.cut(2);
        s.send(s.rank(), s.input().chunk(0));
        s.recv(s.rank(), s.output().block(s.rank()).chunk(1));
    };
    assert_told(
        Allgather,
        2,
        other_chunk,
        &["`recv out[0].chunk[1] from 0`, of another size", "the kth send"],
    );
    let too_soon = |s: &mut Builder| {
        s.send(s.rank_ahead(1), s.nothing());
        s.recv(s.rank_behind(1), s.nothing());
    };
    assert_told(Barrier, 3, too_soon, &["before rank 1 has entered", "later rounds"]);
}

#[test]
fn mistakes_in_regions_are_explained() {
    assert_told(
        Allgather,
        2,
        |s| _ = s.copy(s.output(), s.input()),
        &["2 blocks from 1", "`block(rank)`"],
    );
    assert_told(
        Allreduce,
        1,
        |s| _ = s.recv(0, s.input()),
        &["may not write `in`", "write to scratch"],
    );
    assert_told(Bcast, 1, |s| s.send(0, s.input()), &["no buffer `in`", "its data in the output"]);
    assert_told(Allgather, 1, |s| s.send(0, s.input().chunk(1)), &["call `cut`", "mistakes.rs:"]);
    let cutting_late = |s: &mut Builder| {
        let input = s.input();
        s.cut(2);
        s.copy(s.output(), input);
    };
    assert_told(Allreduce, 1, cutting_late, &["call `cut` before taking any region"]);
    let rotating = |s: &mut Builder| {
        let rotated = s.pick(s.output(), [2, 0, 1]);
        s.copy(s.output(), rotated);
    };
    assert_told(Alltoall, 3, rotating, &["copy out = out[2, 0, 1]", "copy to scratch first"]);
}

#[test]
fn wrong_results_are_explained_with_the_steps_as_written() {
    assert_told(Allgather, 1, |_| {}, &["no step writes out", "own data needs a `copy`"]);
    let from_nothing = |s: &mut Builder| {
        let [_, theirs] = swap(s);
        s.reduce(s.output(), s.output(), theirs);
    };
    assert_told(Allreduce, 2, from_nothing, &["nothing has written", "the output starts empty"]);
    // The compiler would build the sum in the output.
    let own_on_the_left = |s: &mut Builder| {
        let [own, theirs] = swap(s);
        s.reduce(theirs, own, theirs);
        s.copy(s.output(), theirs);
    };
    let phrases = ["`reduce tmp0 = in ∘ tmp0`: its operands are swapped", "`needs_commutative`"];
    assert_told(Allreduce, 2, own_on_the_left, &phrases);
    let one_round = |s: &mut Builder| {
        let [own, theirs] = swap(s);
        let (left, right) = if s.rank().is_multiple_of(2) { (own, theirs) } else { (theirs, own) };
        s.reduce(s.output(), left, right);
    };
    assert_told(Allreduce, 4, one_round, &["should hold block 0 of ranks 0..=3", "never get here"]);
    let backwards = |s: &mut Builder| {
        let reversed = s.pick(s.input(), [2, 1, 0]);
        s.copy(s.output(), reversed);
    };
    assert_told(Alltoall, 3, backwards, &["`copy out = in[2, 1, 0]`", "check which block"]);
}

#[test]
fn the_same_blocks_taken_in_different_ways_are_no_mistake() {
    let write = |s: &mut Builder| {
        s.cut(4);
        let (peer, out) = (s.rank() ^ 1, s.output());
        s.copy(out, s.input());
        for (blocks, other_way) in
            [([0, 2], out.strided(0, 1, 2, 2)), ([3, 1], s.pick(out, [3, 1]))]
        {
            let part = s.pick(out, blocks);
            let theirs = s.scratch_like(part);
            s.round();
            s.send(peer, part);
            s.recv(peer, theirs);
            let (left, right) = if peer == 0 { (theirs, part) } else { (part, theirs) };
            s.reduce(other_way, left, right);
        }
        let middle = s.pick(out, [1, 2]);
        s.copy(out.range(1..3), middle);
    };
    Algorithm::new(Allreduce, "picking", write).prove(2).unwrap();
}
