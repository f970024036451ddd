//! Allreduce by recursive doubling: partners swap whole vectors, at distances 1, 2, 4, …
//!
//! ```text
//! rank          0     1     2     3
//! distance 1   0-1   0-1   2-3   2-3
//! distance 2   0-3   0-3   0-3   0-3
//! ```
//!
//! Cost: ⌊log₂ p⌋ rounds that each send and reduce n bytes, and two more to fold unless p is a
//! power of two. The fewest rounds, so it suits short vectors. Keeps rank order.

use rondel_schedule::{Builder, Region, doublings};

use crate::patterns::fold::Folding;
use crate::patterns::{deliver, recv_reduce};

pub(super) fn write(s: &mut Builder) {
    combine(s, s.input());
}

/// Reduces all ranks' `input` into the output.
pub(super) fn combine(s: &mut Builder, input: Region) {
    let output = s.output();
    Folding::of(s).allreduce(s, input, output, |s, mut total| {
        for distance in doublings(s.ranks()) {
            let partner = s.rank() ^ distance;
            s.round();
            s.send(partner, total);
            total = recv_reduce(s, partner, output, total);
        }
        deliver(s, output, total);
    });
}
