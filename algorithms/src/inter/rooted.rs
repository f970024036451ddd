//! Broadcast, gather and scatter along a tree of the group that the root is not in.
//!
//! ```text
//! groups {0 1} {2 3 4}, root 1    0    1      2      3    4
//! gather within the group              -      abc    -    -
//! cross                                abc    -
//! ```

use rondel_schedule::Builder;

use super::group::{bcast_into, within};
use super::{BLOCK_RADIX, inter_of};
use crate::gather::knomial::collect;
use crate::patterns::levels::Planting;
use crate::scatter::knomial::deal;

pub(super) fn bcast(s: &mut Builder, plant: Planting) {
    let (inter, root) = (inter_of(s), s.root());
    if !inter.stands_by(root) {
        bcast_into(s, root, &inter.opposite(root), plant, s.output());
    }
}

pub(super) fn gather(s: &mut Builder) {
    let (root, served) = (s.root(), inter_of(s).opposite(s.root()));
    if s.rank() == root {
        s.recv(served.start, s.output());
    } else if served.contains(&s.rank()) {
        let all = s.scratch_like(s.output());
        within(s, &served, |s| collect(s, 0, BLOCK_RADIX, s.input(), all));
        if s.rank() == served.start {
            s.round();
            s.send(root, all);
        }
    }
}

pub(super) fn scatter(s: &mut Builder) {
    let (root, served) = (s.root(), inter_of(s).opposite(s.root()));
    if s.rank() == root {
        s.send(served.start, s.input());
    } else if served.contains(&s.rank()) {
        let all = s.scratch_like(s.input());
        if s.rank() == served.start {
            s.recv(root, all);
        }
        within(s, &served, |s| deal(s, 0, BLOCK_RADIX, all, s.output()));
    }
}
