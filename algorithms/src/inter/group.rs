//! Running a pattern on some ranks of an inter-communicator.

use std::ops::Range;

use rondel_schedule::{Builder, Nodes, Region};

use crate::patterns::levels::{Levels, Planting};

/// Writes `algorithm` among the consecutive `ranks`, which include this one.
pub(super) fn within<R>(
    s: &mut Builder,
    ranks: &Range<usize>,
    algorithm: impl FnOnce(&mut Builder) -> R,
) -> R {
    s.among(ranks.len(), s.rank() - ranks.start, |number| ranks.start + number, algorithm)
}

/// The levels of the ranks that are being written for, of which number `i` is `member(i)`.
pub(super) fn levels_of(s: &Builder, member: impl Fn(usize) -> usize) -> Levels {
    let nodes =
        s.nodes().and_then(|all| Nodes::of((0..s.ranks()).map(|it| all.node_of(member(it)))));
    Levels::on(s, nodes)
}

/// Fills `data` on the ranks of `group` from `sender`, which is outside it. This rank is one of them.
pub(super) fn bcast_into(
    s: &mut Builder,
    sender: usize,
    group: &Range<usize>,
    plant: Planting,
    data: Region,
) {
    let own = if s.rank() == sender { 0 } else { 1 + s.rank() - group.start };
    let member = |number| if number == 0 { sender } else { group.start + number - 1 };
    s.among(1 + group.len(), own, member, |s| levels_of(s, member).bcast(s, plant, data));
}
