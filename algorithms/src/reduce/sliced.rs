//! Sliced reduce: each rank reduces one block of all ranks' vectors, and sends it to the root.
//!
//! ```text
//! blocks a b c, root 1    rank 0    rank 1    rank 2
//! round 0                 a: 0-2    b: 0-2    c: 0-2
//! round 1                           abc
//! ```
//!
//! Cost: a round for each level of the machine, and one more. A rank writes and reads n bytes, and the
//! root 2n, so it suits long vectors on one node. Keeps rank order unless nodes are interleaved.

use rondel_schedule::Builder;

use crate::patterns::slices::Slices;

pub(super) fn write(s: &mut Builder) {
    s.cut(s.ranks());
    let (root, output) = (s.root(), s.output());
    let own = Slices::of(s).reduce(s, s.input(), (s.rank() == root).then(|| output.block(root)));
    s.round();
    if s.rank() != root {
        return s.send(root, own);
    }
    for owner in (0..s.ranks()).filter(|&owner| owner != root) {
        s.recv(owner, output.block(owner));
    }
}
