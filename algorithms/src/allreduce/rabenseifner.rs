//! Rabenseifner's allreduce: a reduce-scatter by halving, then an allgather by doubling.
//!
//! ```text
//! blocks a b c d    rank 0     rank 1     rank 2     rank 3
//! distance 1        ab: 0-1    cd: 0-1    ab: 2-3    cd: 2-3
//! distance 2        a:  0-3    c:  0-3    b:  0-3    d:  0-3
//! distance 2        ab         cd         ab         cd
//! distance 1        abcd       abcd       abcd       abcd
//! ```
//!
//! Cost: 2⌊log₂ p⌋ rounds that in all send under 2n bytes and reduce under n. Unless p is a power
//! of two, folding adds two rounds of n bytes. Keeps rank order, so it serves long vectors whose
//! operator does not commute.

use rondel_schedule::{Builder, Region};

use crate::patterns::fold::{self, Folding};
use crate::patterns::{butterfly, deliver};

pub(super) fn write(s: &mut Builder) {
    s.cut(fold::survivors(s.ranks()));
    combine(s, s.input());
}

/// Reduces all ranks' `input` into the output, which has a block per survivor.
pub(super) fn combine(s: &mut Builder, input: Region) {
    let output = s.output();
    Folding::of(s).allreduce(s, input, output, |s, share| {
        if s.ranks() == 1 {
            return deliver(s, output, share);
        }
        butterfly::reduce_scatter(s, share, output);
        butterfly::allgather(s, output);
    });
}
