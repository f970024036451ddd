//! What an algorithm declares about itself.

use std::fmt;
use std::ops::RangeInclusive;

use rondel_schedule::Builder;

/// One way to run a collective.
#[derive(Debug)]
pub struct Algorithm {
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
    /// Whether it is built in and its schedules follow the nodes, so that it is proved on samples of them.
    pub is_two_level: bool,
    /// Whether its schedules follow the [groups](rondel_schedule::Groups) within the nodes too.
    pub follows_groups: bool,
    /// Whether each of its folds adds 16-bit floats in `f32`, and rounds only what it stores. No two ranks
    /// may then compute one result with different folds.
    pub widens_halves: bool,
    /// Whether a call that spans nodes is a [chain](rondel_schedule::Stage) of two plans.
    pub is_chain: bool,
    pub(crate) write: Writer,
}

/// What writes one rank's part.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Writer {
    Plain(fn(&mut Builder)),
    WithParameter(fn(&mut Builder, usize)),
    /// A user's function or files, which the [choice](crate::Choice) holds.
    Custom,
}

/// What an algorithm needs of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirements {
    /// Whether it reduces out of rank order, and so needs an operator that commutes.
    pub commutative: bool,
    /// Whether ranks may group the operands differently, so that it needs an
    /// [exact](crate::Facts::is_exact) operator. All of those commute.
    pub exact: bool,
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
    pub(crate) const fn new(name: &'static str, write: fn(&mut Builder)) -> Self {
        Self::written_by(name, Writer::Plain(write))
    }

    pub(crate) const fn with_parameter(
        name: &'static str,
        parameter: Parameter,
        write: fn(&mut Builder, usize),
    ) -> Self {
        Self { parameter: Some(parameter), ..Self::written_by(name, Writer::WithParameter(write)) }
    }

    /// It needs nothing of a call, and does not look at the nodes.
    pub(crate) const fn written_by(name: &'static str, write: Writer) -> Self {
        Self {
            name,
            requirements: Requirements::NONE,
            cost: "",
            parameter: None,
            logarithmic: false,
            is_two_level: false,
            follows_groups: false,
            widens_halves: false,
            is_chain: false,
            write,
        }
    }

    pub(crate) const fn costing(self, cost: &'static str) -> Self {
        Self { cost, ..self }
    }

    pub(crate) const fn needing(self, requirements: Requirements) -> Self {
        Self { requirements, ..self }
    }

    pub(crate) const fn in_log_time(self) -> Self {
        Self { logarithmic: true, ..self }
    }

    pub(crate) const fn on_two_levels(self) -> Self {
        Self { is_two_level: true, ..self.following_groups().widening_halves() }
    }

    pub(crate) const fn following_groups(self) -> Self {
        Self { follows_groups: true, ..self }
    }

    pub(crate) const fn widening_halves(self) -> Self {
        Self { widens_halves: true, ..self }
    }

    /// On two levels, where it writes each [stage](Builder::stage) of a chain.
    pub(crate) const fn in_two_stages(self) -> Self {
        Self { is_chain: true, ..self.on_two_levels() }
    }
}

impl Requirements {
    /// Any call will do.
    pub const NONE: Self = Self {
        commutative: false,
        exact: false,
        even_ranks: false,
        interleaving: Interleaving::Harmless,
    };
    pub(crate) const COMMUTATIVE: Self = Self { commutative: true, ..Self::NONE };
    pub(crate) const EVEN_RANKS: Self = Self { even_ranks: true, ..Self::NONE };
    pub(crate) const NODE_ORDER: Self = Self { interleaving: Interleaving::Reorders, ..Self::NONE };
    pub(crate) const CONSECUTIVE_NODES: Self =
        Self { interleaving: Interleaving::Refused, ..Self::NONE };

    /// Whether it reduces out of rank order on nodes that are, or are not, interleaved.
    #[inline]
    pub fn reorders(self, is_interleaved: bool) -> bool {
        self.commutative
            || self.exact
            || (is_interleaved && self.interleaving == Interleaving::Reorders)
    }
}

impl fmt::Display for Requirements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs = [
            self.commutative.then_some("commutative operator"),
            self.exact.then_some("exact operator"),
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

    /// The same within a node, where one write reaches any number of ranks.
    pub(crate) const WIDE_RADIX: Self =
        Self { default: 8, range: 2..=1024, verified: &[4, 8, 1024], ..Self::RADIX };
}
