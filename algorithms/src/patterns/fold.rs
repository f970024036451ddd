//! Folding any number of ranks to a handier one, such as a power of two, in rank order.
//!
//! With e ranks too many, the first 2e pair up, and the odd rank of each pair stands for both.
//! Pairs of neighbours keep the order that folding the top ranks onto the bottom ones would lose.
//!
//! ```text
//! rank       0    1    2    3    4    5
//! folded     -   0-1   -   2-3   4    5
//! number     -    0    -    1    2    3
//! ```

use rondel_schedule::{Builder, Region};

use super::recv_reduce;

/// How many of `ranks` are left after folding.
pub(crate) fn survivors(ranks: usize) -> usize {
    1 << ranks.ilog2()
}

/// Which ranks pair up, and which of them go on.
#[derive(Clone, Copy)]
pub(crate) struct Folding {
    survivors: usize,
    pairs: usize,
    /// A rank that stands for its pair even if it is the even one.
    kept: Option<usize>,
}

/// One rank's side of a pair.
#[derive(Clone, Copy)]
pub(crate) struct Pair {
    pub(crate) partner: usize,
    /// Whether this rank stands for both.
    pub(crate) stays: bool,
}

impl Folding {
    /// Folds to a power of two.
    pub(crate) fn of(s: &Builder) -> Self {
        Self::to(s, survivors(s.ranks()))
    }

    /// Folds to `survivors`, which is at least half of the ranks.
    pub(crate) fn to(s: &Builder, survivors: usize) -> Self {
        Self { survivors, pairs: s.ranks() - survivors, kept: None }
    }

    /// The same pairs, with `rank` among the survivors.
    pub(crate) fn keeping(self, rank: usize) -> Self {
        Self { kept: Some(rank), ..self }
    }

    /// The number among the survivors of `rank`, or of the one that stands for it.
    pub(crate) fn number(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The lowest of the ranks that survivor `number` stands for; p for the number after the last.
    pub(crate) fn first_rank(self, number: usize) -> usize {
        number + number.min(self.pairs)
    }

    fn member(self, number: usize) -> usize {
        let odd = if number < self.pairs { 2 * number + 1 } else { number + self.pairs };
        self.kept.filter(|&kept| self.number(kept) == number).unwrap_or(odd)
    }

    /// This rank's pair, if it is in one.
    pub(crate) fn pair(self, s: &Builder) -> Option<Pair> {
        let rank = s.rank();
        let stays = self.member(self.number(rank)) == rank;
        (rank < 2 * self.pairs).then_some(Pair { partner: rank ^ 1, stays })
    }

    /// Writes `algorithm` among the survivors, of which this rank is one.
    pub(crate) fn among<R>(self, s: &mut Builder, algorithm: impl FnOnce(&mut Builder) -> R) -> R {
        s.among(self.survivors, self.number(s.rank()), |number| self.member(number), algorithm)
    }

    /// Reduces every rank's `input` into every rank's `output`, with an `allreduce` among the
    /// survivors. That is given the region with its rank's share, and leaves its result in `output`.
    ///
    /// Unless there is nothing to fold, this adds two rounds that each move the whole vector.
    pub(crate) fn allreduce(
        self,
        s: &mut Builder,
        input: Region,
        output: Region,
        allreduce: impl FnOnce(&mut Builder, Region),
    ) {
        if self.pairs > 0 {
            s.round();
        }
        match self.pair(s) {
            None => self.among(s, |s| allreduce(s, input)),
            Some(Pair { partner, stays: true }) => {
                let both = recv_reduce(s, partner, output, input);
                self.among(s, |s| allreduce(s, both));
                s.round();
                s.send(partner, output);
            }
            Some(Pair { partner, stays: false }) => {
                s.send(partner, input);
                s.round();
                s.recv(partner, output);
            }
        }
    }
}
