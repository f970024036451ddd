//! What an algorithm declares about itself, and the list of all algorithms.
//!
//! An algorithm's place in its collective's table is part of [`Choice::id`](crate::Choice::id),
//! which ranks compare, so new entries go at the end.

use std::fmt;
use std::ops::RangeInclusive;

use rondel_schedule::{Builder, Collective};

/// One way to run a collective.
#[derive(Debug)]
pub struct Algorithm {
    /// What it computes.
    pub collective: Collective,
    /// The name that users type: lower case, and unique within the collective.
    pub name: &'static str,
    /// What it needs of a call.
    pub requirements: Requirements,
    /// Rounds, and bytes sent by the busiest rank, for p ranks on m nodes and a vector of n bytes.
    pub cost: &'static str,
    /// The number that picks one of its variants, if it has any.
    pub parameter: Option<Parameter>,
    /// Whether building a rank's part takes O(log p) time.
    pub logarithmic: bool,
    pub(crate) write: Writer,
}

/// What writes one rank's part, given the value of the parameter (0 where there is none).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Writer {
    /// It does not look at the nodes.
    OneLevel(fn(&mut Builder, usize)),
    /// It follows the nodes, and so is proved on samples of them.
    TwoLevels(fn(&mut Builder, usize)),
    /// Like `TwoLevels`, and across nodes it writes each [stage](Builder::stage) of a chain.
    Chain(fn(&mut Builder, usize)),
    /// A user's function or files, which the [choice](crate::Choice) holds.
    Custom,
}

/// What an algorithm needs of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirements {
    /// Whether it reduces out of rank order, and so needs an operator that commutes.
    pub commutative: bool,
    /// Whether it pairs all ranks off, and so needs an even number of them.
    pub even_ranks: bool,
    /// What it makes of nodes whose ranks are not consecutive.
    pub interleaving: Interleaving,
}

/// What an algorithm makes of nodes whose ranks are not consecutive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interleaving {
    /// They make no difference to its result.
    Harmless,
    /// It reduces node by node, which is then out of rank order.
    Reorders,
    /// It cannot run on them.
    Refused,
}

impl Algorithm {
    /// Whether it is built in, and its schedules follow the nodes.
    pub fn is_two_level(&self) -> bool {
        matches!(self.write, Writer::TwoLevels(_) | Writer::Chain(_))
    }

    /// Whether a call that spans nodes is a [chain](rondel_schedule::Stage) of two plans.
    #[inline]
    pub fn is_chain(&self) -> bool {
        matches!(self.write, Writer::Chain(_))
    }
}

impl Requirements {
    /// Any call will do.
    pub const NONE: Self =
        Self { commutative: false, even_ranks: false, interleaving: Interleaving::Harmless };
    pub(crate) const COMMUTATIVE: Self = Self { commutative: true, ..Self::NONE };
    pub(crate) const EVEN_RANKS: Self = Self { even_ranks: true, ..Self::NONE };
    pub(crate) const NODE_ORDER: Self = Self { interleaving: Interleaving::Reorders, ..Self::NONE };
    pub(crate) const CONSECUTIVE_NODES: Self =
        Self { interleaving: Interleaving::Refused, ..Self::NONE };

    /// Whether it reduces out of rank order on nodes that are, or are not, interleaved.
    #[inline]
    pub fn reorders(self, is_interleaved: bool) -> bool {
        self.commutative || (is_interleaved && self.interleaving == Interleaving::Reorders)
    }
}

impl fmt::Display for Requirements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs = [
            self.commutative.then_some("commutative operator"),
            self.even_ranks.then_some("even number of ranks"),
            match self.interleaving {
                Interleaving::Harmless => None,
                Interleaving::Reorders => Some("commutative operator or consecutive nodes"),
                Interleaving::Refused => Some("consecutive nodes"),
            },
        ];
        let needs: Vec<_> = needs.into_iter().flatten().collect();
        if needs.is_empty() { f.pad("none") } else { f.pad(&needs.join(", ")) }
    }
}

/// A number that picks a variant of an algorithm, such as a radix.
#[derive(Debug)]
pub struct Parameter {
    /// What the number means.
    pub name: &'static str,
    /// Its value where none is given.
    pub default: u16,
    /// The values that it may take, all below 4,096.
    pub range: RangeInclusive<u16>,
    /// The values that the tests and `rondel verify --all` prove.
    pub verified: &'static [u16],
}

impl Parameter {
    /// The number of groups that merge in a round.
    pub(crate) const RADIX: Self =
        Self { name: "radix", default: 2, range: 2..=64, verified: &[2, 3, 4, 8] };
}

/// Every built-in algorithm, collective by collective.
pub fn algorithms() -> impl Iterator<Item = &'static Algorithm> {
    Collective::ALL.iter().flat_map(|&collective| algorithms_of(collective))
}

/// Finds `ALGORITHMS` in each collective's module.
macro_rules! folders {
    ($($collective:ident => $($module:ident)::+,)*) => {
        pub(crate) const fn algorithms_of(collective: Collective) -> &'static [Algorithm] {
            match collective {
                $(Collective::$collective => crate::$($module)::+::ALGORITHMS,)*
                _ => &[],
            }
        }
    };
}

folders! {
    Barrier => barrier,
    Bcast => bcast,
    Reduce => reduce,
    Allreduce => allreduce,
    Scan => scan,
    Exscan => exscan,
    Gather => gather,
    Gatherv => gather::v,
    Scatter => scatter,
    Scatterv => scatter::v,
    Allgather => allgather,
    Allgatherv => allgather::v,
    Alltoall => alltoall,
    Alltoallv => alltoall::v,
    Alltoallw => alltoall::w,
    ReduceScatter => reduce_scatter,
    ReduceScatterBlock => reduce_scatter::block,
    NeighborAllgather => neighbor::allgather,
    NeighborAllgatherv => neighbor::allgatherv,
    NeighborAlltoall => neighbor::alltoall,
    NeighborAlltoallv => neighbor::alltoallv,
    NeighborAlltoallw => neighbor::alltoallw,
}
