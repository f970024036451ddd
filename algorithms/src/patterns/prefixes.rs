//! Scans in few rounds, which rest on one write reaching many ranks and on folds.

use rondel_schedule::{Builder, Region};

use super::{deliver, fold, recv_like};

/// A flat scan in each group of `radix` ranks. The last ranks then scan their totals in the same way, and
/// each writes its result once for the next group. Every message goes to a higher rank.
pub(crate) fn shallow(s: &mut Builder, radix: usize, is_inclusive: bool) {
    let output = s.output();
    if let Some(result) = in_groups(s, radix, s.input(), is_inclusive, Some(output)) {
        deliver(s, output, result);
    }
}

/// Gives where this rank's result is, if it has one.
fn in_groups(
    s: &mut Builder,
    radix: usize,
    mine: Region,
    is_inclusive: bool,
    to: Option<Region>,
) -> Option<Region> {
    let (rank, ranks, group) = (s.rank(), s.ranks(), s.rank() / radix);
    // The groups whose totals others need.
    let (first, passing) = (group * radix, (ranks - 1) / radix);
    let passes = group < passing && rank == first + radix - 1;
    s.round();
    for peer in rank + 1..ranks.min(first + radix) {
        s.send(peer, mine);
    }
    // A result that is one message goes straight to its place.
    let recv = |s: &mut Builder, peer: usize, is_result: bool| match to {
        Some(to) if is_result && !is_inclusive && !passes => s.recv(peer, to),
        _ => recv_like(s, peer, mine),
    };
    let mut operands = Vec::from_iter((first..rank).map(|peer| recv(s, peer, rank == 1)));
    operands.extend(is_inclusive.then_some(mine));
    let own = match operands[..] {
        [] | [_] => operands.first().copied(),
        _ => Some(fold(s, &operands, to.filter(|_| group == 0))),
    };
    if passes {
        let total = match own.filter(|_| !is_inclusive) {
            Some(below) => {
                s.round();
                fold(s, &[below, mine], None)
            }
            None => own.expect("a scan has a result"),
        };
        let last_of = |group: usize| (group + 1) * radix - 1;
        let scan = |s: &mut Builder| in_groups(s, radix, total, true, to.filter(|_| is_inclusive));
        let passed = s.among(passing, group, last_of, scan).expect("a scan has a result");
        s.round();
        // In a scan, the next of these ranks has its result by now.
        let has_result = usize::from(is_inclusive && group + 1 < passing);
        for peer in rank + 1..ranks.min(rank + 1 + radix - has_result) {
            s.send(peer, passed);
        }
        if is_inclusive {
            return Some(passed);
        }
    } else {
        s.round();
    }
    let Some(last_before) = first.checked_sub(1) else { return own };
    let before = recv(s, last_before, own.is_none());
    Some(own.map_or(before, |own| fold(s, &[before, own], to)))
}

/// Rank `b` works out every rank's result for block `b`.
pub(crate) fn sliced(s: &mut Builder, is_inclusive: bool) {
    // One message is all that two ranks need.
    if s.ranks() <= 2 {
        return shallow(s, 2, is_inclusive);
    }
    s.cut(s.ranks());
    let (rank, ranks, input, output) = (s.rank(), s.ranks(), s.input(), s.output());
    // Rank `r` gets the result of the inputs up to `r - shift`.
    let (shift, others) = (usize::from(!is_inclusive), (rank + 1..ranks).chain(0..rank));
    s.round();
    if rank + shift < ranks {
        others.clone().for_each(|owner| s.send(owner, input.block(owner)));
    }
    let mine = input.block(rank);
    let operand = |peer| if peer == rank { mine } else { recv_like(s, peer, mine) };
    let mut results = Vec::from_iter((0..ranks - shift).map(operand));
    for peer in 1..results.len() {
        let to = if peer == rank { s.scratch_like(mine) } else { results[peer] };
        results[peer] = s.reduce(to, results[peer - 1], results[peer]);
    }
    s.round();
    for peer in others.clone().filter(|&peer| peer >= shift) {
        s.send(peer, results[peer - shift]);
    }
    if rank >= shift {
        s.copy(output.block(rank), results[rank - shift]);
        others.for_each(|owner| _ = s.recv(owner, output.block(owner)));
    }
}
