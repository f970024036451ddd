//! Sliced scan: each rank works out all ranks' results for one block, in one pass, and deals them out.
//!
//! ```text
//! blocks a b c    rank 0            rank 1            rank 2
//! round 0         a: 0, 0-1, 0-2    b: 0, 0-1, 0-2    c: 0, 0-1, 0-2
//! round 1         abc: 0            abc: 0-1          abc: 0-2
//! ```
//!
//! Cost: two rounds, in which a rank writes and reads 2n bytes. It suits vectors on one node that are too
//! short to fill a chain. Keeps rank order.

use rondel_schedule::Builder;

use crate::patterns::prefixes;

pub(super) fn write(s: &mut Builder) {
    prefixes::sliced(s, true);
}
