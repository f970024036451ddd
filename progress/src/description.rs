//! What a caller says about a call, apart from its addresses.

use derive_more::{Display, TryFrom};
use rondel_schedule::{Basic, Builtin, Collective, Layout, Placement, Staged};

/// A call. The fields before the sizes are its **signature**, which decides its program together with
/// the range that `shared_bytes` falls in. The rest are arguments of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// What is computed. A send and its recv are a broadcast between two ranks.
    pub collective: Collective,
    /// The other end of a send or a recv. Its tag is no part of the signature.
    pub pair: Option<Pair>,
    /// Whether input and output share memory.
    pub placement: Placement,
    /// Which of them are on a device. In place, both or neither is.
    pub staged: Staged,
    /// The root; 0 where the collective has none. See also [`standing_by`](Self::standing_by).
    pub root: u32,
    /// The operator, as far as ranks can compare it.
    pub operator: OperatorKind,
    /// The type of all elements, if they have a single basic one.
    pub basic: Option<Basic>,
    /// 0 for a call of one program. The programs of a call with a [sequel](crate::Sequel) have rising
    /// numbers below 64, from 1 on unless it is a compound one.
    pub stage: u8,
    /// The compound call that this is a stage of.
    pub compound: Option<Compound>,
    /// The bytes that no block boundary and no reduction may split. At least 1. Every block holds a
    /// multiple of them.
    pub element_bytes: usize,
    /// The packed size of the input. Of a buffer that the rank lacks, the size that it would have.
    pub input_bytes: usize,
    /// The packed size of the output.
    pub output_bytes: usize,
    /// The size that all ranks must agree on, and that chooses the algorithm.
    pub shared_bytes: usize,
    /// How the packed bytes of the input and the output lie, unless together from the base on.
    ///
    /// A buffer is cut evenly into the plan's blocks, unless it [varies](Collective::varying_buffers)
    /// and its layout is cut.
    pub layouts: [Option<Layout>; 2],
}

/// The root of a rank that is not told the root. It is the largest that a fingerprint holds.
pub(crate) const UNKNOWN_ROOT: u32 = (1 << 25) - 1;

impl Description {
    /// A call of `collective` that moves no bytes.
    #[inline]
    pub const fn empty(collective: Collective) -> Self {
        Self {
            collective,
            pair: None,
            placement: Placement::Apart,
            staged: Staged::NONE,
            root: 0,
            operator: OperatorKind::None,
            basic: None,
            stage: 0,
            compound: None,
            element_bytes: 1,
            input_bytes: 0,
            output_bytes: 0,
            shared_bytes: 0,
            layouts: [None, None],
        }
    }

    /// A rooted call on an inter-communicator, as the other ranks of the root's group make it. They know
    /// nothing else of it and move no bytes, but count it.
    pub fn standing_by(collective: Collective) -> Self {
        Self { root: UNKNOWN_ROOT, ..Self::empty(collective) }
    }

    /// Gives one that has none the layouts of its input and its output.
    #[inline(always)]
    pub fn lay_out(&mut self, input: Option<Layout>, output: Option<Layout>) {
        // The result of a reduce-scatter in place takes the first packed bytes of the input.
        let is_over_input =
            self.placement == Placement::InPlace && self.collective == Collective::ReduceScatter;
        let output = if is_over_input { input.clone() } else { output };
        std::mem::forget(std::mem::replace(&mut self.layouts, [input, output]));
    }

    /// Drops its layouts, so that it can be forgotten. That takes no call if it has none, as dropping
    /// it would.
    #[inline(always)]
    pub fn discard_layouts(&mut self) {
        if self.layouts[0].is_some() || self.layouts[1].is_some() {
            self.layouts = [None, None];
        }
    }

    /// What is called.
    #[inline]
    pub fn kind(&self) -> CallKind {
        let whole = || self.compound.map_or(CallKind::Collective(self.collective), Compound::kind);
        self.pair.map_or_else(whole, CallKind::Pair)
    }

    /// The signature in one word.
    #[inline(always)]
    pub(crate) fn signature(&self) -> u64 {
        let rank = match self.pair {
            None => u64::from(self.root),
            Some(Pair { peer, is_sender, .. }) => (1 + u64::from(is_sender)) << 32 | peer as u64,
        };
        // Each is the byte that the field holds, which takes no work to find.
        let basic = self.basic.map_or(Basic::ALL.len() as u64, |basic| basic as u64);
        rank << 30
            | self.compound.map_or(0, |compound| compound as u64) << 26
            | u64::from(self.stage) << 20
            | self.operator.code() << 14
            | (self.collective as u64 * 2 + self.placement as u64) << 8
            | u64::from(self.staged.bits()) << 6
            | basic
    }
}

/// A call that is more than one collective: it finds its own sizes, or ends in an agreement. Its stages may be
/// different collectives, so ranks compare this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFrom)]
#[try_from(repr)]
#[repr(u8)]
#[expect(missing_docs, reason = "`kind` names them")]
pub enum Compound {
    Exchange = 1,
    SparseExchange,
    Allgather,
    Allreduce,
    Gather,
    Scatter,
    Bcast,
    Reduce,
    Derive,
    Agree,
    Shrink,
}

impl Compound {
    /// What errors call it.
    pub fn kind(self) -> CallKind {
        CallKind::Composed(match self {
            Self::Exchange => "exchange",
            Self::SparseExchange => "sparse exchange",
            Self::Allgather => "self-sizing allgather",
            Self::Allreduce => "self-sizing allreduce",
            Self::Gather => "self-sizing gather",
            Self::Scatter => "self-sizing scatter",
            Self::Bcast => "self-sizing bcast",
            Self::Reduce => "self-sizing reduce",
            Self::Derive => "making a communicator",
            Self::Agree => "agree",
            Self::Shrink => "shrink",
        })
    }

    /// Whether its ranks agree on its outcome once its ops have finished. Its sequel is a
    /// [`Ballot`](crate::Ballot)'s.
    pub fn ends_in_vote(self) -> bool {
        self == Self::Derive || self.is_recovery()
    }

    /// Whether it goes on without the ranks that are gone.
    pub(crate) fn is_recovery(self) -> bool {
        matches!(self, Self::Agree | Self::Shrink)
    }

    pub(crate) fn has_root(self) -> bool {
        matches!(self, Self::Gather | Self::Scatter | Self::Bcast | Self::Reduce)
    }
}

/// A collective, or one end of a point-to-point message: `bcast`, or `send to rank 1 with tag 0`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum CallKind {
    /// All ranks of the communicator make it.
    Collective(Collective),
    /// A send or a recv.
    Pair(Pair),
    /// Several calls and steps under a name of their author's. All ranks of the communicator make it.
    Composed(&'static str),
}

/// This rank's end of a point-to-point message.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[display("{} rank {peer} with tag {tag}", if *is_sender { "send to" } else { "recv from" })]
pub struct Pair {
    /// The rank at the other end.
    pub peer: usize,
    /// The sends and the recvs with one tag meet in order.
    pub tag: u32,
    /// Whether this end sends.
    pub is_sender: bool,
}

impl CallKind {
    /// A send and its recv are a broadcast between two ranks, and a composition counts as a barrier.
    pub fn collective(self) -> Collective {
        match self {
            Self::Collective(collective) => collective,
            Self::Pair(_) => Collective::Bcast,
            Self::Composed(_) => Collective::Barrier,
        }
    }

    /// The other end, if it is a send or a recv.
    pub fn pair(self) -> Option<Pair> {
        if let Self::Pair(pair) = self { Some(pair) } else { None }
    }
}

/// What ranks can tell each other of an operator.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum OperatorKind {
    /// The call reduces nothing.
    #[display("none")]
    None,
    /// A user's operator, whose operands must stay in rank order.
    #[display("a user's that keeps order")]
    Ordered,
    /// A user's operator that commutes.
    #[display("a user's that commutes")]
    Commutative,
    /// One of ours. They all commute.
    Builtin(Builtin),
}

impl OperatorKind {
    const OTHERS: [Self; 3] = [Self::None, Self::Ordered, Self::Commutative];

    /// Whether operands may be taken in any order.
    pub fn commutes(self) -> bool {
        self != Self::Ordered
    }

    /// Which of ours it is, if any.
    pub fn builtin(self) -> Option<Builtin> {
        if let Self::Builtin(builtin) = self { Some(builtin) } else { None }
    }

    /// Below 32.
    #[inline]
    pub(crate) fn code(self) -> u64 {
        let other = u64::from(self == Self::Ordered) + 2 * u64::from(self == Self::Commutative);
        self.builtin().map_or(Builtin::ALL.len() as u64 + other, |builtin| builtin as u64)
    }

    pub(crate) fn from_code(code: usize) -> Option<Self> {
        Builtin::ALL.iter().copied().map(Self::Builtin).chain(Self::OTHERS).nth(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each field has bits of its own, so calls that differ in any of them differ in their signatures.
    #[test]
    fn no_two_fields_of_a_signature_share_a_bit() {
        let first = || Description {
            operator: OperatorKind::from_code(0).unwrap(),
            basic: Some(Basic::ALL[0]),
            ..Description::empty(Collective::ALL[0])
        };
        let operators = (0..).map_while(OperatorKind::from_code);
        let basics = Basic::ALL.iter().copied().map(Some).chain([None]);
        let stagings = (0..4).map(|bits| Staged::new(bits & 1 != 0, bits & 2 != 0));
        let mut ends = Vec::new();
        for root in [0, 1, u32::MAX] {
            ends.push(Description { root, ..first() });
            for is_sender in [false, true] {
                let pair = Some(Pair { peer: root as usize, tag: 0, is_sender });
                ends.push(Description { pair, ..first() });
            }
        }
        let fields: [Vec<Description>; 8] = [
            Collective::ALL
                .iter()
                .map(|&collective| Description { collective, ..first() })
                .collect(),
            [Placement::Apart, Placement::InPlace]
                .map(|placement| Description { placement, ..first() })
                .into(),
            stagings.map(|staged| Description { staged, ..first() }).collect(),
            operators.map(|operator| Description { operator, ..first() }).collect(),
            basics.map(|basic| Description { basic, ..first() }).collect(),
            (0..64).map(|stage| Description { stage, ..first() }).collect(),
            (0..=Compound::Shrink as u8)
                .map(|code| Description { compound: code.try_into().ok(), ..first() })
                .collect(),
            ends,
        ];
        let mut taken = 0;
        for calls in fields {
            let changes = calls.iter().map(|it| it.signature() ^ first().signature());
            let distinct = std::collections::BTreeSet::from_iter(changes);
            assert_eq!(distinct.len(), calls.len(), "{calls:?}");
            let bits = distinct.iter().fold(0, |bits, it| bits | it);
            assert_eq!(bits & taken, 0, "{calls:?}");
            taken |= bits;
        }
    }
}
