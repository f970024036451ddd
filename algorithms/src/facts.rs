//! All that the choice of an algorithm may rest on.

use rondel_schedule::{Basic, Builtin, Collective, Nodes, SharedSize};

/// What the ranks of a call run on, if all of them share memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cores {
    /// Each has a core of its own.
    Own,
    /// They outnumber the cores, so every wait costs a turn of the scheduler.
    Shared,
}

/// What every rank knows of a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Facts {
    /// What is computed.
    pub collective: Collective,
    /// How many ranks take part.
    pub ranks: usize,
    /// The [shared size](Collective::shared_size) in packed bytes: the vector, one block, or the
    /// sum of the counts. 0 where there is none.
    pub bytes: usize,
    /// Whether the operator commutes. Ignored where there is no operator.
    pub commutes: bool,
    /// How many nodes the ranks are on.
    pub nodes: usize,
    /// Whether the ranks of some node are not consecutive.
    pub is_interleaved: bool,
    /// `None` unless all ranks share memory.
    pub cores: Option<Cores>,
    /// Whether it adds `f16` or `bf16`.
    pub is_sum_of_halves: bool,
    /// Whether its operator gives the [same bits](Self::is_exact) in any order and grouping.
    pub is_exact: bool,
    /// The root; 0 where there is none.
    pub root: usize,
    /// Whether the caller can run an [opaque](crate::Choice::is_opaque) algorithm.
    pub may_hand_over: bool,
}

impl Facts {
    /// A call on one node with a core for each rank, whose operator commutes but may round.
    #[inline]
    pub fn new(collective: Collective, ranks: usize, bytes: usize) -> Self {
        Self {
            collective,
            ranks,
            bytes,
            commutes: true,
            nodes: 1,
            is_interleaved: false,
            cores: Some(Cores::Own),
            is_sum_of_halves: false,
            is_exact: false,
            root: 0,
            may_hand_over: false,
        }
    }

    /// Whether the calls of `collective` have a size to choose by.
    pub fn has_bytes(collective: Collective) -> bool {
        collective != Collective::Barrier && collective.shared_size() != SharedSize::Nothing
    }

    /// Whether `operator` on `basic` gives the same bits in any order and grouping. A user's operator
    /// is `None`. Only the cases here do, so that a new operator or type is taken to round.
    pub fn is_exact(operator: Option<Builtin>, basic: Option<Basic>) -> bool {
        use {Basic::*, Builtin::*};
        let (Some(operator), Some(basic)) = (operator, basic) else { return false };
        let is_integer = matches!(basic, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128);
        match operator {
            Min | Max | MinLoc | MaxLoc => true,
            BitAnd | BitOr | BitXor | LogicalAnd | LogicalOr | LogicalXor => true,
            Sum if basic == ExactSum => true,
            _ => is_integer && matches!(operator, Sum | Product),
        }
    }

    /// The same call on `nodes`.
    #[inline]
    pub fn on(self, nodes: Option<&Nodes>) -> Self {
        let is_interleaved = nodes.is_some_and(Nodes::is_interleaved);
        let cores = self.cores.filter(|_| nodes.is_none());
        Self { nodes: nodes.map_or(1, Nodes::count), is_interleaved, cores, ..self }
    }

    /// Whether its result is to be [rounded once](crate::Choice::rounds_once).
    pub fn wants_one_rounding(&self) -> bool {
        self.is_sum_of_halves && self.nodes == 1
    }
}
