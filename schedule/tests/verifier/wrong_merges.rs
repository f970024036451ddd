//! Mistakes that the passes which merge steps could make. Each is made in plans that were right.

use rondel_schedule::Collective::{self, *};
use rondel_schedule::Wait::{Stream, Whole};
use rondel_schedule::{Builder, Defect, Folded, Operands, Plan, Step, verify};

use crate::wrong_plans::{Link, wire};
use crate::{apart, assert_rejected};

fn plans(collective: Collective, algorithm: impl Fn(&mut Builder)) -> Vec<Plan> {
    let plans = apart(collective, 4, algorithm);
    verify(&plans, Operands::InRankOrder).unwrap();
    plans
}

/// Rank 0 works out every prefix in steps 3 to 5, and sends them in steps 6 to 8.
fn star_scan(s: &mut Builder) {
    if s.rank() > 0 {
        s.send(0, s.input());
        s.round();
        s.recv(0, s.output());
        return;
    }
    let mut prefixes = vec![s.input()];
    for peer in 1..4 {
        let theirs = s.scratch_like(s.input());
        prefixes.push(s.recv(peer, theirs));
    }
    (1..4).for_each(|it| _ = s.reduce(prefixes[it], prefixes[it - 1], prefixes[it]));
    s.round();
    (1..4).for_each(|peer| s.send(peer, prefixes[peer]));
    s.copy(s.output(), s.input());
}

fn links(plan: &Plan) -> Vec<Link> {
    let into = |later: usize| {
        plan.predecessors(later).iter().map(move |it| (it.step, later as u32, it.wait))
    };
    (0..plan.steps.len()).flat_map(into).collect()
}

#[track_caller]
fn assert_illegal(mut plans: Vec<Plan>, mutate: impl FnOnce(&mut Plan), phrase: &str) {
    mutate(&mut plans[0]);
    assert_rejected(&plans, Defect::IllegalMerge, &[phrase]);
}

#[test]
fn a_fold_is_one_chain_of_reduces() {
    let right = plans(Scan, star_scan);
    assert_eq!(right[0].folds(), [[3, 4, 5]]);
    let into = |step: usize, into| {
        move |it: &mut Plan| it.steps[step].folded = Some(Folded { into, is_stored: true })
    };
    assert_illegal(right.clone(), into(3, 5), "does not stream behind it");
    assert_illegal(right.clone(), into(3, 6), "are not both reduces");
    assert_illegal(right.clone(), into(0, 3), "are not both reduces");
    assert_illegal(right.clone(), into(5, 4), "does not stream behind it");
    assert_illegal(right, into(3, 99), "does not stream behind it");
}

#[test]
fn a_result_that_is_read_is_stored() {
    let forget = |it: &mut Plan| it.steps[4].folded.as_mut().unwrap().is_stored = false;
    assert_illegal(plans(Scan, star_scan), forget, "would not find what it reads");
}

#[test]
fn whatever_waits_for_a_reduce_waits_for_its_whole_fold() {
    let unwire = |it: &mut Plan| {
        wire(it, &Vec::from_iter(links(it).into_iter().filter(|&it| it != (5, 6, Stream))))
    };
    assert_illegal(plans(Scan, star_scan), unwire, "would not wait long enough");
    let tighten = |it: &mut Plan| {
        let whole = |it: Link| if it == (3, 6, Stream) { (3, 6, Whole) } else { it };
        wire(it, &Vec::from_iter(links(it).into_iter().map(whole)));
    };
    assert_illegal(plans(Scan, star_scan), tighten, "would not wait long enough");
}

/// Rank 0 needs its answer to rank 1 to go out before the rest can come.
fn dialogue(s: &mut Builder) {
    let (input, output) = (s.input(), s.output());
    let [first, second] = [(); 2].map(|()| s.scratch_like(input));
    if s.rank() == 0 {
        s.recv(1, first);
        s.recv(2, second);
        s.reduce(first, input, first);
        s.reduce(output, first, second);
        s.send(3, first);
    } else if s.rank() == 1 {
        s.send(0, input);
    } else if s.rank() == 2 {
        s.recv(3, first);
        s.round();
        s.reduce(first, input, first);
        s.send(0, first);
    } else {
        s.recv(0, first);
        s.round();
        s.copy(first, input);
        s.send(2, first);
    }
}

#[test]
fn a_fold_that_would_hold_up_its_own_operand_is_not_made_and_would_be_a_deadlock() {
    let mut plans = plans(Reduce, dialogue);
    assert!(plans[0].folds().is_empty());
    plans[0].steps[2].folded = Some(Folded { into: 3, is_stored: true });
    assert_rejected(&plans, Defect::IllegalMerge, &["would not wait long enough"]);
    let mut all = links(&plans[0]);
    all.push((3, 4, Stream));
    wire(&mut plans[0], &all);
    assert_rejected(&plans, Defect::Deadlock, &[]);
}

#[test]
fn sends_share_a_write_only_if_they_send_the_same_bytes() {
    let share = |first: u32, other: usize| {
        move |it: &mut Plan| {
            [first as usize, other]
                .into_iter()
                .for_each(|at| it.steps[at].shares_write_with = Some(first))
        }
    };
    assert_illegal(plans(Scan, star_scan), share(6, 7), "is not the first send of the same region");
    assert_illegal(plans(Scan, star_scan), share(0, 1), "is not the first send of the same region");

    let reusing = plans(Scatter, |s| {
        if s.rank() > 0 {
            s.recv(0, s.output());
            return;
        }
        for peer in [1, 2, 3, 0] {
            s.copy(s.output(), s.input().block(peer));
            (peer > 0).then(|| s.send(peer, s.output()));
        }
    });
    assert!(reusing[0].steps.iter().all(|it| it.shares_write_with.is_none()));
    assert!(matches!(reusing[0].steps[3].step, Step::Send { peer: 2, .. }));
    assert_illegal(reusing, share(1, 3), "changes what it sends");
}
