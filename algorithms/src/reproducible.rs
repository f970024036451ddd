//! The algorithms that `RONDEL_REPRODUCIBLE` allows.
//!
//! On a given number of ranks, those of one collective have one expression tree, for every block,
//! root and layout of nodes. `tests/reproducible.rs` has the verifier prove it.

use rondel_schedule::Collective::{self, *};

use crate::Choice;

/// None has a parameter or a requirement. But for the scans, all fold neighbours to a power of two
/// and then combine those in a balanced tree.
pub(crate) fn names(collective: Collective) -> &'static [&'static str] {
    match collective {
        Allreduce => &["recursive_doubling", "rabenseifner"],
        Reduce => &["rabenseifner"],
        ReduceScatter | ReduceScatterBlock => &["butterfly"],
        Scan => &["doubling"],
        Exscan => &["123_doubling"],
        _ => &[],
    }
}

/// For a call that no rule gives an allowed algorithm.
#[cold]
pub(crate) fn last_resort(collective: Collective) -> Option<Choice> {
    Choice::named(collective, names(collective).first()?)
}

impl Choice {
    /// Whether on this many ranks it has the expression tree that reproducible calls share.
    pub fn is_reproducible(&self, ranks: usize) -> bool {
        let algorithm = self.algorithm();
        // Two operands in rank order have only one tree, and an exact operator needs none.
        !self.collective().reduces()
            || algorithm.requirements.exact
            || (ranks <= 2 && !algorithm.requirements.commutative && !self.is_opaque())
            || names(self.collective()).contains(&algorithm.name)
    }
}
