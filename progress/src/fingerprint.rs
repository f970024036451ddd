//! What both ends of a message must agree on. Every frame of a call carries it.

use std::fmt;

use rondel_algorithms::{Choice, Facts};
use rondel_schedule::{Basic, Collective, Layout, Shape, SharedSize};

use crate::description::{CallKind, Compound, Description, OperatorKind, UNKNOWN_ROOT};
use crate::mistake::are_interchangeable;

/// The name of the algorithm with this number.
pub fn algorithm_name(collective: Collective, id: u32) -> String {
    Choice::from_id(collective, id).map_or_else(|| format!("number {id}"), |it| it.to_string())
}

/// A call as its ranks compare it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// The fields below, packed.
    fields: u64,
    /// The shared size, and above it the size of a reduction's elements if they have no basic type.
    sizes: u64,
}

/// Adds the sizes of a call to the fingerprint of its signature.
pub type Sizer = fn(Fingerprint, &Description) -> Fingerprint;

/// What two fingerprints differ in first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Collective,
    Root,
    Argument,
    Operator,
    ElementType,
    Size,
    ElementSize,
    Counts,
    Algorithm,
}

const SIZE_BITS: u32 = 48;

/// An algorithm's number that stands for none.
pub const NO_ALGORITHM: u32 = (1 << 16) - 1;

/// The one that stands for a composition, whose ranks have compared its parts as they made it.
const COMPOSED: u32 = NO_ALGORITHM - 1;

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn mask(self) -> u64 {
        ((1 << self.bits) - 1) << self.shift
    }
}

/// Or the digest of the counts, in a collective whose ranks share them.
const ROOT: Field = Field { shift: 0, bits: 25 };
const STAGE: Field = Field { shift: 25, bits: 6 };
const IS_COMPOUND: Field = Field { shift: 31, bits: 1 };
const COLLECTIVE: Field = Field { shift: 32, bits: 5 };
/// Or which compound call it is, since no stage of those has an operator.
const OPERATOR: Field = Field { shift: 37, bits: 5 };
const BASIC: Field = Field { shift: 42, bits: 5 };
const ALGORITHM: Field = Field { shift: 47, bits: 17 };

/// 0 if all blocks are equal, which a rank may also say by giving no counts.
fn counts_digest(description: &Description) -> u64 {
    let mut sides = description.layouts.iter().zip(description.collective.varying_buffers());
    let layout = sides.find_map(|(layout, varies)| layout.as_ref().filter(|_| varies));
    let is_uneven = |layout: &&Layout| {
        layout.blocks().windows(2).any(|it| it[0].packed.len() != it[1].packed.len())
    };
    u64::from(layout.filter(is_uneven).map_or(0, Layout::digest)) & ROOT.mask()
}

/// Whether the groups of an inter-communicator may differ in the sizes that a call's ranks share.
fn groups_may_differ(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Allgather | Allgatherv | Alltoall | ReduceScatter)
}

/// Whether a message with `peer` carries its own size, since its two ranks share none.
pub fn sizes_itself(shape: &Shape, peer: usize) -> bool {
    match (shape.collective.shared_size(), shape.inter()) {
        (SharedSize::Nothing, _) => true,
        // Within a group, ranks compare their counts.
        (SharedSize::Counts, Some(inter)) => inter.remote().contains(&peer),
        (_, inter) => inter.is_some() && groups_may_differ(shape.collective),
    }
}

impl Fingerprint {
    /// That of any call with the signature of `description`, but for its sizes.
    pub fn of_signature(description: &Description, algorithm: u32) -> Self {
        let operator = description.compound.map_or(description.operator.code(), |it| it as u64);
        let fields = u64::from(description.root) << ROOT.shift
            | u64::from(description.stage) << STAGE.shift
            | u64::from(description.compound.is_some()) << IS_COMPOUND.shift
            | (description.collective as u64) << COLLECTIVE.shift
            | operator << OPERATOR.shift
            | description.basic.map_or(0, |basic| basic as u64 + 1) << BASIC.shift
            | u64::from(algorithm) << ALGORITHM.shift;
        Self { fields, sizes: 0 }
    }

    /// What adds the sizes of a call with the signature of `description`, unless such calls differ only
    /// in their [size](Self::with_size).
    pub fn sizer(self, description: &Description) -> Option<Sizer> {
        match description.collective.shared_size() {
            SharedSize::Counts if self.is_lopsided() => Some(Self::sized_by_group),
            SharedSize::Counts => Some(Self::sized),
            _ if description.basic.is_none() && description.collective.reduces() => {
                Some(Self::sized)
            }
            _ => None,
        }
    }

    /// The same with the sizes of `description`.
    #[inline(never)]
    pub fn sized(mut self, description: &Description) -> Self {
        self.sizes = description.shared_bytes as u64;
        if description.basic.is_none() && description.collective.reduces() {
            self.sizes |= (description.element_bytes as u64) << SIZE_BITS;
        }
        if description.collective.shared_size() == SharedSize::Counts {
            self.fields |= counts_digest(description);
        }
        self
    }

    /// The same where each group of an inter-communicator has its own counts. They go among the sizes,
    /// which a message to the other group replaces with its own.
    fn sized_by_group(self, description: &Description) -> Self {
        let Self { fields, sizes } = self.sized(description);
        Self { sizes: sizes ^ (fields & ROOT.mask()) << SIZE_BITS, ..self }
    }

    /// That of a call of which no size or algorithm is known.
    pub fn bare(collective: Collective) -> Self {
        Self::of_signature(&Description::empty(collective), NO_ALGORITHM)
    }

    /// That of any composition.
    pub fn composed() -> Self {
        Self::of_signature(&Description::empty(Collective::Barrier), COMPOSED)
    }

    /// What is called, if all ranks call it.
    pub fn kind(self) -> CallKind {
        match (self.compound(), self.algorithm()) {
            (Some(compound), _) => compound.kind(),
            (_, COMPOSED) => CallKind::Composed("composition"),
            _ => CallKind::Collective(self.collective()),
        }
    }

    pub fn from_words([fields, sizes]: [u64; 2]) -> Self {
        Self { fields, sizes }
    }

    pub fn words(self) -> [u64; 2] {
        [self.fields, self.sizes]
    }

    /// The same with this size: the shared one or, if ranks share none, that of one message.
    pub fn with_size(self, bytes: usize) -> Self {
        Self { sizes: bytes as u64, ..self }
    }

    pub fn size(self) -> usize {
        (self.sizes & ((1 << SIZE_BITS) - 1)) as usize
    }

    pub fn collective(self) -> Collective {
        Collective::ALL.get(self.get(COLLECTIVE)).copied().unwrap_or(Collective::Barrier)
    }

    pub fn stage(self) -> usize {
        self.get(STAGE)
    }

    /// Whether it is that of a later stage of the same kind of call.
    pub fn follows(self, earlier: Self) -> bool {
        self.stage() > earlier.stage() && self.compound() == earlier.compound()
    }

    fn compound(self) -> Option<Compound> {
        Compound::try_from((self.get(IS_COMPOUND) * self.get(OPERATOR)) as u8).ok()
    }

    pub fn ends_in_vote(self) -> bool {
        self.compound().is_some_and(Compound::ends_in_vote)
    }

    pub fn is_recovery(self) -> bool {
        self.compound().is_some_and(Compound::is_recovery)
    }

    fn has_root(self) -> bool {
        self.compound().map_or(self.collective().has_root(), Compound::has_root)
    }

    /// Whether it is that of a rank that is [standing by](Description::standing_by).
    fn stands_by(self) -> bool {
        self.has_root() && self.get(ROOT) == UNKNOWN_ROOT as usize
    }

    /// Whether it is that of a call between groups that may differ in their sizes.
    fn is_lopsided(self) -> bool {
        let id = self.algorithm();
        Choice::is_inter_id(id) && id < COMPOSED && groups_may_differ(self.collective())
    }

    pub fn algorithm(self) -> u32 {
        self.get(ALGORITHM) as u32
    }

    pub fn basic(self) -> Option<Basic> {
        Basic::ALL.get(self.get(BASIC).checked_sub(1)?).copied()
    }

    fn operator(self) -> Option<OperatorKind> {
        OperatorKind::from_code(self.get(OPERATOR))
    }

    fn get(self, field: Field) -> usize {
        ((self.fields & field.mask()) >> field.shift) as usize
    }

    /// What is left to compare of two fingerprints of one call, which may be those of different
    /// stages, or hold the sizes of different messages. Types that are interchangeable keep no rank
    /// waiting, so they are left for the receiver of a message to judge.
    pub fn comparable_with(self, theirs: Self) -> [Self; 2] {
        if self.compound().or(theirs.compound()).is_some() && self.stage() != theirs.stage() {
            return [self, theirs].map(Self::of_any_stage);
        }
        if self.stands_by() || theirs.stands_by() {
            return [self, theirs].map(|it| Self::bare(it.collective()));
        }
        let are_other_stages =
            self.stage() != theirs.stage() && self.stage().min(theirs.stage()) > 0;
        let collective = self.collective();
        let shares_no_size = (collective.shared_size() == SharedSize::Nothing
            || self.is_lopsided())
            && collective == theirs.collective();
        // Ranks that exchange nothing may differ in the type of what they only move.
        let shares_type = collective.reduces() || collective == Collective::Bcast;
        let kept = match (are_other_stages, shares_type) {
            (true, _) => COLLECTIVE.mask() | ROOT.mask(),
            (false, true) => u64::MAX,
            (false, false) => !BASIC.mask(),
        };
        [self, theirs.with_harmless_type_of(self).0].map(|Self { fields, sizes }| Self {
            fields: fields & kept,
            sizes: if are_other_stages || shares_no_size { 0 } else { sizes },
        })
    }

    /// What all stages of a compound call have in common.
    fn of_any_stage(self) -> Self {
        let root = if self.has_root() { ROOT.mask() } else { 0 };
        let kept =
            self.compound().map_or(u64::MAX, |_| IS_COMPOUND.mask() | OPERATOR.mask() | root);
        Self { fields: self.fields & kept, sizes: 0 }
    }

    /// If `other` has a different element type that gives the same result: this with that type, and
    /// the types of `other` and of this.
    pub fn with_harmless_type_of(self, other: Self) -> (Self, Option<[Basic; 2]>) {
        let types = other.basic().zip(self.basic()).map(<[Basic; 2]>::from);
        let builtin = self.operator().and_then(OperatorKind::builtin);
        let is_users = self.collective().reduces() && builtin.is_none();
        let types =
            types.filter(|&it| it[0] != it[1] && !is_users && are_interchangeable(it, builtin));
        let change = types.map_or(0, |_| (self.fields ^ other.fields) & BASIC.mask());
        (Self { fields: self.fields ^ change, ..self }, types)
    }

    /// What differs first, unless the two can meet.
    pub fn difference(self, other: Self) -> Option<Subject> {
        let differs = |field| self.get(field) != other.get(field);
        let own = self.collective();
        // Data that is only moved may be bytes to one end, and nothing has no type.
        let is_typed =
            own.reduces() || (self.sizes > 0 && self.basic().and(other.basic()).is_some());
        // Here the stage follows from the algorithm, and the sizes from the stage.
        let may_relay = matches!(own, Collective::Gatherv | Collective::Scatterv);
        let checks = [
            (differs(COLLECTIVE) || self.compound() != other.compound(), Subject::Collective),
            (differs(ROOT) && self.has_root(), Subject::Root),
            (differs(STAGE), if may_relay { Subject::Algorithm } else { Subject::Argument }),
            (differs(OPERATOR), Subject::Operator),
            (differs(BASIC) && is_typed, Subject::ElementType),
            (self.size() != other.size(), Subject::Size),
            (self.sizes != other.sizes && self.is_lopsided(), Subject::Counts),
            (self.sizes != other.sizes, Subject::ElementSize),
            (differs(ROOT), Subject::Counts),
            // It comes last, since any other difference may have caused its.
            (differs(ALGORITHM), Subject::Algorithm),
        ];
        checks.into_iter().find(|it| it.0).map(|it| it.1)
    }

    /// The name of `subject`, and its value here.
    pub fn show(self, subject: Subject) -> (&'static str, String) {
        let or_another = |value: Option<String>| value.unwrap_or_else(|| "another".to_owned());
        match subject {
            Subject::Collective => ("collective", self.kind().to_string()),
            Subject::Root if self.stands_by() => ("root", "another rank of its group".to_owned()),
            Subject::Root => ("root", self.get(ROOT).to_string()),
            Subject::Argument if self.stage() == 0 => ("argument", "a buffer".to_owned()),
            Subject::Argument => ("argument", "a described value".to_owned()),
            Subject::Operator => ("operator", or_another(self.operator().map(|it| it.to_string()))),
            Subject::ElementType => {
                ("element type", or_another(self.basic().map(|it| it.to_string())))
            }
            Subject::Size => ("size", format!("{} bytes", self.size())),
            Subject::ElementSize => {
                ("element type", format!("one of {} bytes", self.sizes >> SIZE_BITS))
            }
            Subject::Counts => {
                let digest = if self.is_lopsided() {
                    (self.sizes >> SIZE_BITS) as usize
                } else {
                    self.get(ROOT)
                };
                ("counts", format!("those with digest {digest:x}"))
            }
            Subject::Algorithm => {
                ("algorithm", algorithm_name(self.collective(), self.algorithm()))
            }
        }
    }
}

/// As in `bcast of 64 bytes with root 2 by chain`.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let collective = self.collective();
        write!(f, "{}", self.kind())?;
        if matches!(self.algorithm(), NO_ALGORITHM | COMPOSED) || self.compound().is_some() {
            return Ok(());
        }
        if Facts::has_bytes(collective) && !self.is_lopsided() {
            write!(f, " of {} bytes", self.size())?;
        }
        if collective.has_root() {
            write!(f, " with root {}", self.get(ROOT))?;
        }
        write!(f, " by {}", algorithm_name(collective, self.algorithm()))
    }
}
