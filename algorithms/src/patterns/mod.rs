//! Exchange patterns that algorithms are composed from.
//!
//! A pattern works on the regions that it is given, among the builder's current group of ranks,
//! and starts its own rounds. One that reduces returns the region that holds its result, which on
//! a single rank is still the input: it never copies just to move a result into place.

pub(crate) mod butterfly;
pub(crate) mod circulant;
pub(crate) mod fold;
pub(crate) mod halving;
pub(crate) mod hierarchy;
pub(crate) mod in_order;
pub(crate) mod levels;
pub(crate) mod prefixes;
pub(crate) mod ring;
pub(crate) mod slices;
pub(crate) mod tree;

use rondel_schedule::{Builder, Region};

/// Receives from `peer` into new scratch with the sizes of `model`, and returns that scratch.
pub(crate) fn recv_like(s: &mut Builder, peer: usize, model: Region) -> Region {
    let theirs = s.scratch_like(model);
    s.recv(peer, theirs)
}

/// A round that sends a region to one rank and receives one from another. One with no blocks is left out.
pub(crate) fn shift(s: &mut Builder, (to, sent): (usize, Region), (from, room): (usize, Region)) {
    s.round();
    if !sent.is_empty() {
        s.send(to, sent);
    }
    if !room.is_empty() {
        s.recv(from, room);
    }
}

/// Receives from `peer`, reduces that with `mine` into `to`, the lower rank's on the left, and
/// returns `to`.
pub(crate) fn recv_reduce(s: &mut Builder, peer: usize, to: Region, mine: Region) -> Region {
    let theirs = recv_like(s, peer, mine);
    if peer < s.rank() { s.reduce(to, theirs, mine) } else { s.reduce(to, mine, theirs) }
}

/// Reduces two or more `operands` from left to right, into `to` or else scratch, and returns where. The
/// compiler makes that one pass, which stores nothing on the way.
pub(crate) fn fold(s: &mut Builder, operands: &[Region], to: Option<Region>) -> Region {
    let [first, between @ .., last] = operands else { panic!("a fold has two operands or more") };
    let work = s.scratch_like(*first);
    let total = between.iter().fold(*first, |total, &next| s.reduce(work, total, next));
    s.reduce(to.unwrap_or(work), total, *last)
}

/// Copies `result` into `to` unless it is there already, so that dumps show no idle step.
pub(crate) fn deliver(s: &mut Builder, to: Region, result: Region) {
    if to != result {
        s.copy(to, result);
    }
}
