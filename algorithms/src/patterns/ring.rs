//! Reduce-scatter and allgather round a ring, one block a round.
//!
//! A region has a block per rank, and rank r owns block r. Each round sends the very block that
//! the last one produced, so that its pieces stream on without waiting for the rest.

use rondel_schedule::{Builder, Region};

use super::{recv_reduce, shift};

/// Reduces all ranks' `input`, and returns this rank's block. `place` says where to build the
/// partial result of a block. Its reduction starts just after its owner, so the operator must
/// commute.
pub(crate) fn reduce_scatter(
    s: &mut Builder,
    input: Region,
    place: impl Fn(&mut Builder, usize) -> Region,
) -> Region {
    let (next, previous) = (s.rank_ahead(1), s.rank_behind(1));
    let mut partial = input.block(previous);
    for distance in 2..=s.ranks() {
        let block = s.rank_behind(distance);
        s.round();
        s.send(next, partial);
        let to = place(s, block);
        partial = recv_reduce(s, previous, to, input.block(block));
    }
    partial
}

/// Fills `all` on every rank, each of which brings its own block there and those of the `behind`
/// ranks before it.
pub(crate) fn allgather(s: &mut Builder, all: Region, behind: usize) {
    pass_round(s, |rank| all.block(rank), behind);
}

/// The same where each rank owns a `share` of any number of blocks.
pub(crate) fn pass_round(s: &mut Builder, share: impl Fn(usize) -> Region, behind: usize) {
    for distance in behind + 1..s.ranks() {
        let [newest, next] = [distance - 1, distance].map(|it| share(s.rank_behind(it)));
        shift(s, (s.rank_ahead(1), newest), (s.rank_behind(1), next));
    }
}
