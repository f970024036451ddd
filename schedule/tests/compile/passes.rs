//! What each pass makes of a small schedule.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::Placement::{self, Apart, InPlace};
use rondel_schedule::{Builder, Plan, Shape, Step, Wait, compile, doublings};

/// A line per step, with the steps that it waits for: `~` streams, and `!` waits for the whole.
pub fn listing(plan: &Plan) -> Vec<String> {
    let line = |index: usize| {
        let mut line = plan.steps[index].step.to_string();
        for edge in plan.predecessors(index) {
            line += &format!(" {}{}", if edge.wait == Wait::Stream { '~' } else { '!' }, edge.step);
        }
        line + &plan.steps[index].fused_with.map_or(String::new(), |at| format!(" (fused {at})"))
    };
    (0..plan.steps.len()).map(line).collect()
}

fn plan_of(shape: Shape, placement: Placement, write: impl FnOnce(&mut Builder)) -> Plan {
    compile(&Builder::build(shape, write), placement).unwrap()
}

/// The listing of rank 1 of 4.
fn steps(of: Collective, placement: Placement, write: impl FnOnce(&mut Builder)) -> Vec<String> {
    listing(&plan_of(Shape::new(of, 4, 1), placement, write))
}

fn doubling(s: &mut Builder) {
    let mut sum = s.input();
    for distance in doublings(s.ranks()) {
        s.round();
        let theirs = s.scratch_like(sum);
        s.send(s.rank() ^ distance, sum);
        s.recv(s.rank() ^ distance, theirs);
        sum = s.reduce(s.output(), theirs, sum);
    }
    s.copy(s.output(), sum);
}

/// Receives into the output, so it needs no scratch unless it is in place.
fn ring(s: &mut Builder) {
    s.cut(s.ranks());
    let mut last = s.input().block(s.rank());
    for turn in 1..2 * s.ranks() - 1 {
        s.round();
        let block = s.rank_behind(turn);
        s.send(s.rank_ahead(1), last);
        last = s.recv(s.rank_behind(1), s.output().block(block));
        if turn < s.ranks() {
            s.reduce(last, last, s.input().block(block));
        }
    }
}

#[test]
fn an_exchange_in_place_streams_fuses_and_copies_nothing() {
    let expected = [
        "send out to 0",
        "recv tmp0 from 0 (fused 2)",
        "reduce out = tmp0 ∘ out ~0 ~1",
        "send out to 3 ~2",
        "recv tmp1 from 3 (fused 5)",
        "reduce out = tmp1 ∘ out ~2 ~3 ~4",
    ];
    assert_eq!(steps(Allreduce, InPlace, doubling), expected);
}

#[test]
fn a_recv_that_would_destroy_the_input_of_its_reduce_lands_in_scratch() {
    let ring_of_two = |placement| listing(&plan_of(Shape::new(Allreduce, 2, 0), placement, ring));
    let apart = [
        "send in[0] to 1",
        "recv out[1] from 1 (fused 2)",
        "reduce out[1] = out[1] ∘ in[1] ~1",
        "send out[1] to 1 ~2",
        "recv out[0] from 1",
    ];
    assert_eq!(ring_of_two(Apart), apart);
    let in_place = [
        "send out[0] to 1",
        "recv tmp0 from 1 (fused 2)",
        "reduce out[1] = tmp0 ∘ out[1] ~1",
        "send out[1] to 1 ~2",
        "recv out[0] from 1 ~0",
    ];
    assert_eq!(ring_of_two(InPlace), in_place);
}

#[test]
fn pairwise_alltoall_in_place_saves_only_what_it_must() {
    let listing = steps(Alltoall, InPlace, |s| {
        s.copy(s.output().block(1), s.input().block(1));
        for distance in 1..4 {
            s.round();
            let (to, from) = (s.rank_ahead(distance), s.rank_behind(distance));
            s.send(to, s.input().block(to));
            s.recv(from, s.output().block(from));
        }
    });
    let expected = [
        "send out[2] to 2",
        "copy tmp0 = out[0]",
        "recv out[0] from 0 ~1",
        "send out[3] to 3",
        "recv tmp1 from 3",
        "copy out[3] = tmp1 ~3 ~4",
        "send tmp0 to 0 ~1",
        "recv out[2] from 2 ~0",
    ];
    assert_eq!(listing, expected);
}

#[test]
fn the_input_is_saved_once_for_a_send_of_the_round_and_a_reduce_into_new_scratch() {
    let listing = steps(Exscan, InPlace, |s| {
        s.send(2, s.input());
        s.recv(0, s.output());
        let longer = s.scratch_like(s.input());
        s.reduce(longer, s.output(), s.input());
        s.round();
        s.send(3, longer);
    });
    let expected = [
        "copy tmp0 = out",
        "send tmp0 to 2 ~0",
        "recv out from 0 ~0",
        "reduce tmp0 = out ∘ tmp0 ~0 ~1 ~2",
        "send tmp0 to 3 ~3",
    ];
    assert_eq!(listing, expected);
}

#[test]
fn sharing_the_saved_input_makes_no_send_wait_for_another_of_its_round() {
    let listing = steps(Exscan, InPlace, |s| {
        s.send(2, s.input());
        s.recv(0, s.output());
        let longer = s.scratch_like(s.input());
        s.reduce(longer, s.output(), s.input());
        s.send(3, longer);
    });
    assert_eq!(listing[3..], ["reduce tmp1 = out ∘ tmp0 ~0 ~2", "send tmp1 to 3 ~3"]);
}

#[test]
fn a_single_block_in_place_is_found_inside_the_other_buffer() {
    let listing = steps(Allgather, InPlace, |s| {
        s.copy(s.output().block(1), s.input());
        s.send(0, s.input());
    });
    assert_eq!(listing, ["send out[1] to 0"]);
    let root = Shape { root: 2, ..Shape::new(Scatter, 4, 2) };
    assert!(
        plan_of(root, InPlace, |s| _ = s.copy(s.output(), s.input().block(2))).steps.is_empty()
    );
}

#[test]
fn rank_0_of_an_exscan_in_place_never_writes_its_buffer() {
    let plan = plan_of(Shape::new(Exscan, 2, 0), InPlace, |s| {
        let prefix = s.scratch_like(s.input());
        s.copy(prefix, s.input());
        s.send(1, prefix);
    });
    assert_eq!(listing(&plan), ["copy tmp0 = out", "send tmp0 to 1 ~0"]);
}

#[test]
fn an_output_over_the_input_is_written_after_all_reads_of_the_input() {
    let listing = steps(ReduceScatter, InPlace, |s| {
        s.send(0, s.input().block(0));
        s.recv(0, s.output());
        s.reduce(s.output(), s.output(), s.input().block(1));
    });
    let expected = [
        "send in[0] to 0",
        "recv tmp0 from 0 (fused 2)",
        "reduce tmp0 = tmp0 ∘ in[1] ~1",
        "copy out = tmp0 !0 !2",
    ];
    assert_eq!(listing, expected);
}

#[test]
fn a_recv_that_waits_for_a_send_only_through_another_step_is_diverted_too() {
    let listing = steps(Allreduce, InPlace, |s| {
        let theirs = s.scratch_like(s.input());
        s.recv(0, theirs);
        s.round();
        s.send(2, s.input());
        s.reduce(s.output(), theirs, s.input());
        s.recv(3, theirs);
        s.reduce(s.output(), s.output(), theirs);
    });
    assert_eq!(listing[3..], ["recv tmp1 from 3 (fused 4)", "reduce out = out ∘ tmp1 ~2 ~3"]);
}

#[test]
fn scratch_that_is_only_copied_out_is_built_at_its_destination() {
    let listing = steps(Allgather, Apart, |s| {
        let [gathered, half] = [4, 2].map(|len| s.scratch_like(s.output().wrapping(1, len)));
        s.copy(gathered.block(0), s.input());
        s.recv(2, gathered.block(1));
        s.recv(3, half);
        s.copy(gathered.range(2..4), half);
        s.copy(s.output().wrapping(1, 4), gathered);
    });
    assert_eq!(listing, ["copy out[1] = in", "recv out[2] from 2", "recv out[3..4, 0..1] from 3"]);
}

#[test]
fn a_copy_stays_where_removing_it_would_make_a_message_wait_within_its_round() {
    let listing = steps(Allreduce, InPlace, |s| {
        let sum = s.scratch_like(s.input());
        s.send(0, s.input());
        s.reduce(sum, s.input(), s.input());
        s.send(2, sum);
        s.copy(s.output(), sum);
    });
    assert_eq!(listing.last().unwrap(), "copy out = tmp0 ~0 ~1");
}

#[test]
fn recursive_doubling_needs_two_scratch_buffers_at_a_million_ranks() {
    let plan = plan_of(Shape::new(Allreduce, 1 << 20, 77), Apart, doubling);
    assert_eq!((plan.steps.len(), plan.buffers.scratch.len()), (60, 2));
    assert_eq!(plan.steps.iter().filter(|step| step.fused_with.is_some()).count(), 20);
}

#[test]
fn different_blocks_share_scratch_only_where_all_have_one_size() {
    let swaps = |s: &mut Builder| {
        for peer in 1..s.ranks() {
            s.round();
            s.send(peer, s.input().block(peer));
            s.recv(peer, s.output().block(peer));
        }
    };
    let scratch = |of| plan_of(Shape::new(of, 9, 0), InPlace, swaps).buffers.scratch.len();
    assert_eq!([Alltoall, Alltoallv].map(scratch), [2, 8]);
}

#[test]
fn a_plan_is_linear_in_its_steps_and_ignores_the_number_of_blocks() {
    let plan = plan_of(Shape::new(Allreduce, 4096, 5), InPlace, ring);
    assert!(plan.edges.len() < 4 * plan.steps.len());
    let plan = plan_of(Shape::new(Allreduce, 4, 1), InPlace, |s| {
        s.cut(i32::MAX as usize);
        doubling(s);
    });
    assert_eq!(plan.steps.len(), 6);
}

#[test]
fn only_the_very_same_region_streams() {
    let listing = steps(Bcast, Apart, |s| {
        s.cut(4);
        let head = s.recv(0, s.output().range(0..2));
        s.send(2, head);
        s.send(2, s.output().block(0));
        s.send(2, s.output().range(1..3));
    });
    let sends = ["send out[0..2] to 2 ~0", "send out[0] to 2 !0", "send out[1..3] to 2 !0"];
    assert_eq!(listing[1..], sends);
}

#[test]
fn data_that_is_wanted_again_is_not_fused() {
    let forwarded = steps(Scan, Apart, |s| {
        let theirs = s.scratch_like(s.input());
        s.recv(0, theirs);
        s.reduce(s.output(), theirs, s.input());
        s.send(2, theirs);
    });
    assert_eq!(forwarded[0], "recv tmp0 from 0");
    let kept = steps(Exscan, Apart, |s| {
        let next = s.scratch_like(s.input());
        s.recv(0, s.output());
        s.reduce(next, s.output(), s.input());
        s.send(2, next);
    });
    assert_eq!(kept[0], "recv out from 0");
}

#[test]
fn a_send_waits_for_the_signals_of_earlier_rounds() {
    let listing = steps(Barrier, Apart, |s| {
        for distance in doublings(4) {
            s.round();
            s.recv(s.rank_behind(distance), s.nothing());
            s.send(s.rank_ahead(distance), s.nothing());
        }
    });
    assert_eq!([&listing[1], &listing[3]], ["send nothing to 2", "send nothing to 3 !0"]);
}

#[test]
fn many_signals_reach_many_sends_through_one_join() {
    let plan = plan_of(Shape::new(Barrier, 1001, 0), Apart, |s| {
        (1..=1000).for_each(|peer| _ = s.recv(peer, s.nothing()));
        s.round();
        (1..=1000).for_each(|peer| s.send(peer, s.nothing()));
    });
    assert!(matches!(plan.steps[1000].step, Step::Copy { .. }));
    assert_eq!([plan.predecessors(1000).len(), plan.successors(1000).len()], [1000; 2]);
    assert_eq!(plan.edges.len(), 2 * 2000);
}

#[test]
fn messages_are_numbered_per_peer_and_direction() {
    let plan = plan_of(Shape::new(Barrier, 4, 1), Apart, |s| {
        for peer in [0, 2, 0] {
            s.send(peer, s.nothing());
            s.recv(peer, s.nothing());
        }
    });
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| step.ordinal)), [0, 0, 0, 0, 1, 1]);
}

#[test]
fn a_fence_waits_for_the_reduce_of_a_fused_recv_and_parts_the_sends_that_could_share_a_write() {
    let plan = plan_of(Shape::new(Scan, 4, 1), Apart, |s| {
        let theirs = s.scratch_like(s.input());
        s.send(2, s.input());
        s.recv(0, theirs);
        s.reduce(s.output(), theirs, s.input());
        s.fence();
        s.send(3, s.input());
    });
    let expected = [
        "send in to 2",
        "recv tmp0 from 0 (fused 2)",
        "reduce out = tmp0 ∘ in ~1",
        "send in to 3 !0 !2",
    ];
    assert_eq!(listing(&plan), expected);
    assert!(plan.steps.iter().all(|step| step.shares_write_with.is_none()));
}

#[test]
fn the_edges_of_fences_are_linear_in_the_messages_whatever_the_window() {
    for (per_round, window) in [(1, 1), (1, 500), (1000, 1), (40, 20)] {
        let plan = plan_of(Shape::new(Alltoall, 4000, 0), Apart, |s| {
            for peer in 0..s.ranks() {
                if peer % per_round == 0 {
                    s.sliding_fence(window);
                }
                s.send(peer, s.input().block(peer));
            }
        });
        let edges = plan.edges.len() / 2;
        assert!((3000..5 * 4000).contains(&edges), "{edges} with {per_round} × {window}");
    }
}

#[test]
fn the_same_blocks_are_one_region_however_they_are_taken() {
    let listed = steps(Allreduce, Apart, |s| {
        s.cut(6);
        let [odd, again, range] =
            [[1, 3, 5], [1, 3, 5], [4, 5, 0]].map(|it| s.pick(s.output(), it));
        assert_eq!(odd, again);
        s.reduce(s.output().strided(1, 1, 2, 3), odd, s.input().range(0..3));
        s.copy(range, s.output().wrapping(4, 3));
    });
    assert_eq!(listed, ["reduce out[list0] = out[list0] ∘ in[0..3]"]);
}
