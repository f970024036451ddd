//! Barrier by recursive doubling: partners signal each other, at distances 1, 2, 4, …
//!
//! ```text
//! has heard of   rank 0   rank 1   rank 2   rank 3
//! distance 1      0-1      0-1      2-3      2-3
//! distance 2      0-3      0-3      0-3      0-3
//! ```
//!
//! Cost: ⌊log₂ p⌋ rounds of one empty message each way, and two more to fold unless p is a power
//! of two. A rank hears from the ranks that it signals, so it has half the peers of dissemination.

use rondel_schedule::{Builder, doublings};

use crate::patterns::fold::Folding;

pub(super) fn write(s: &mut Builder) {
    let folding = Folding::of(s);
    let Some(pair) = folding.pair(s) else { return folding.among(s, exchange) };
    s.round();
    if pair.stays {
        s.recv(pair.partner, s.nothing());
        folding.among(s, exchange);
        s.round();
        s.send(pair.partner, s.nothing());
    } else {
        s.send(pair.partner, s.nothing());
        s.round();
        s.recv(pair.partner, s.nothing());
    }
}

fn exchange(s: &mut Builder) {
    for distance in doublings(s.ranks()) {
        s.round();
        s.send(s.rank() ^ distance, s.nothing());
        s.recv(s.rank() ^ distance, s.nothing());
    }
}
