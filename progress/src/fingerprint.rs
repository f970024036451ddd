//! What both ends of a message must agree on. Every frame of a call carries it.

use rondel_schedule::{Collective, Layout, SharedSize};

use crate::kernels::{Basic, Builtin};
use crate::{Description, Fault, OperatorKind, are_interchangeable};

/// Gives the name of an algorithm from its [number](crate::Chosen::algorithm).
pub type AlgorithmNamer = fn(Collective, u32) -> String;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// The fields below, packed.
    pub signature: u64,
    /// The shared size, and above it the size of a reduction's elements if they have no basic type.
    pub bytes: u64,
}

const SIZE_BITS: u32 = 48;

/// An algorithm's number that stands for none.
const NO_ALGORITHM: u32 = (1 << 16) - 1;

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

/// Or the digest of the counts, in a collective whose ranks share them.
const ROOT: Field = Field { shift: 0, bits: 30 };
const STAGE: Field = Field { shift: 30, bits: 2 };
const COLLECTIVE: Field = Field { shift: 32, bits: 5 };
const OPERATOR: Field = Field { shift: 37, bits: 5 };
const BASIC: Field = Field { shift: 42, bits: 5 };
const ALGORITHM: Field = Field { shift: 47, bits: 17 };

/// Built-in operators follow these in the operator field.
const OTHER_OPERATORS: [&str; 3] = ["none", "a user's that keeps order", "a user's that commutes"];

/// 0 if all blocks are equal, which a rank may also say by giving no counts.
fn counts_digest(description: &Description) -> u32 {
    let mut sides = description.layouts.iter().zip(description.collective.varying_buffers());
    let layout = sides.find_map(|(layout, varies)| layout.as_ref().filter(|_| varies));
    let is_uneven = |layout: &&Layout| {
        layout.blocks().windows(2).any(|it| it[0].packed.len() != it[1].packed.len())
    };
    layout.filter(is_uneven).map_or(0, Layout::digest)
}

impl Fingerprint {
    pub fn new(description: &Description, algorithm: u32) -> Self {
        let operator = match description.operator {
            OperatorKind::None => 0,
            OperatorKind::Ordered => 1,
            OperatorKind::Commutative => 2,
            OperatorKind::Builtin(builtin) => builtin as u64 + OTHER_OPERATORS.len() as u64,
        };
        let root = match description.collective.shared_size() {
            SharedSize::Counts => counts_digest(description) & ((1 << ROOT.bits) - 1),
            _ => description.root,
        };
        let signature = u64::from(root) << ROOT.shift
            | u64::from(description.stage & 3) << STAGE.shift
            | (description.collective as u64) << COLLECTIVE.shift
            | operator << OPERATOR.shift
            | description.basic.map_or(0, |basic| basic as u64 + 1) << BASIC.shift
            | u64::from(algorithm) << ALGORITHM.shift;
        let is_opaque = description.collective.reduces() && description.basic.is_none();
        let element = if is_opaque { (description.element_bytes as u64) << SIZE_BITS } else { 0 };
        Self { signature, bytes: description.shared_bytes as u64 | element }
    }

    /// That of a call of which no size or algorithm is known.
    pub fn bare(collective: Collective) -> Self {
        Self::new(&Description::empty(collective), NO_ALGORITHM)
    }

    pub fn collective(self) -> Collective {
        Collective::ALL.get(self.get(COLLECTIVE)).copied().unwrap_or(Collective::Barrier)
    }

    fn size(self) -> u64 {
        self.bytes & ((1 << SIZE_BITS) - 1)
    }

    /// As in `bcast of 64 bytes with root 2 by chain`.
    pub fn describe(self, namer: AlgorithmNamer) -> String {
        let collective = self.collective();
        let mut words = collective.to_string();
        if self.algorithm() != NO_ALGORITHM {
            if collective != Collective::Barrier && collective.shared_size() != SharedSize::Nothing
            {
                words += &format!(" of {} bytes", self.size());
            }
            if collective.has_root() {
                words += &format!(" with root {}", self.get(ROOT));
            }
            words += &format!(" by {}", namer(collective, self.algorithm()));
        }
        words
    }

    /// The fault, if `rank` has this for a message and `peer` has `theirs`.
    #[cold]
    pub fn disagreement(
        self,
        theirs: Self,
        rank: usize,
        peer: u32,
        namer: AlgorithmNamer,
    ) -> Option<Fault> {
        let (what, [ours, theirs]) = self.difference(theirs, namer)?;
        Some(Fault::disagreement(what, [(rank, ours), (peer as usize, theirs)]))
    }

    /// The same for two fingerprints of one call, which may be those of different plans of a chain,
    /// or hold the sizes of different messages. Types that are interchangeable keep no rank waiting,
    /// so they are left for the receiver of a message to judge.
    pub fn contradiction(
        self,
        theirs: Self,
        rank: usize,
        peer: u32,
        namer: AlgorithmNamer,
    ) -> Option<Fault> {
        let are_other_plans =
            self.stage() != theirs.stage() && self.stage().min(theirs.stage()) > 0;
        let shares_no_size = self.collective().shared_size() == SharedSize::Nothing;
        // Ranks that exchange nothing may differ in the type of what they only move.
        let shares_type = self.collective().reduces() || self.collective() == Collective::Bcast;
        let ignored = if shares_type { 0 } else { ((1 << BASIC.bits) - 1) << BASIC.shift };
        let comparable = |print: Self| {
            let print = Self { signature: print.signature & !ignored, ..print };
            let fields = [COLLECTIVE, ROOT].map(|it| (print.get(it) as u64) << it.shift);
            match (are_other_plans, shares_no_size && self.collective() == theirs.collective()) {
                (true, _) => Self { signature: fields[0] | fields[1], bytes: 0 },
                (_, true) => Self { bytes: 0, ..print },
                _ => print,
            }
        };
        let theirs = theirs.with_harmless_type_of(self).0;
        comparable(self).disagreement(comparable(theirs), rank, peer, namer)
    }

    /// If `other` has a different element type that gives the same result: this with that type, and
    /// the types of `other` and of this.
    pub fn with_harmless_type_of(self, other: Self) -> (Self, Option<[Basic; 2]>) {
        let types = other.basic().zip(self.basic()).map(<[Basic; 2]>::from);
        let is_users = self.collective().reduces() && self.builtin().is_none();
        let is_harmless = |types| !is_users && are_interchangeable(types, self.builtin());
        let types = types.filter(|&it| it[0] != it[1] && is_harmless(it));
        let change = types.map_or(0, |_| (self.get(BASIC) ^ other.get(BASIC)) as u64);
        (Self { signature: self.signature ^ change << BASIC.shift, ..self }, types)
    }

    fn basic(self) -> Option<Basic> {
        Basic::ALL.get(self.get(BASIC).checked_sub(1)?).copied()
    }

    fn builtin(self) -> Option<Builtin> {
        Builtin::ALL.get(self.get(OPERATOR).checked_sub(OTHER_OPERATORS.len())?).copied()
    }

    pub fn stage(self) -> usize {
        self.get(STAGE)
    }

    pub fn algorithm(self) -> u32 {
        self.get(ALGORITHM) as u32
    }

    fn get(self, field: Field) -> usize {
        (self.signature >> field.shift & ((1 << field.bits) - 1)) as usize
    }

    /// What differs first, with this value and the other's.
    fn difference(self, other: Self, namer: AlgorithmNamer) -> Option<(&'static str, [String; 2])> {
        let differs = |field| self.get(field) != other.get(field);
        let both = |show: &dyn Fn(Self) -> Option<String>| {
            [self, other].map(|print| show(print).unwrap_or_else(|| "another".to_owned()))
        };
        let collective = |print: Self| Collective::ALL.get(print.get(COLLECTIVE)).copied();
        let operator = |print: Self| match print.get(OPERATOR).checked_sub(OTHER_OPERATORS.len()) {
            Some(builtin) => Builtin::ALL.get(builtin).map(Builtin::to_string),
            None => Some(OTHER_OPERATORS[print.get(OPERATOR)].to_owned()),
        };
        let algorithm = |print: Self| Some(namer(collective(print)?, print.get(ALGORITHM) as u32));
        let own = collective(self)?;
        // Data that is only moved may be bytes to one end, and nothing has no type.
        let is_typed =
            own.reduces() || (self.bytes > 0 && self.basic().and(other.basic()).is_some());
        // The algorithm comes last, since any other difference may have caused its.
        Some(if differs(COLLECTIVE) {
            ("collective", both(&|print| Some(collective(print)?.to_string())))
        } else if differs(ROOT) && own.has_root() {
            ("root", both(&|print| Some(print.get(ROOT).to_string())))
        } else if differs(STAGE) && matches!(own, Collective::Gatherv | Collective::Scatterv) {
            // Here the stage follows from the algorithm, and the sizes from the stage.
            ("algorithm", both(&algorithm))
        } else if differs(STAGE) {
            let form =
                |print: Self| if print.stage() == 0 { "a buffer" } else { "a described value" };
            ("argument", both(&|print| Some(form(print).to_owned())))
        } else if differs(OPERATOR) {
            ("operator", both(&operator))
        } else if differs(BASIC) && is_typed {
            ("element type", both(&|print| Some(print.basic()?.to_string())))
        } else if self.size() != other.size() {
            ("size", both(&|print| Some(format!("{} bytes", print.size()))))
        } else if self.bytes != other.bytes {
            ("element type", both(&|it| Some(format!("one of {} bytes", it.bytes >> SIZE_BITS))))
        } else if differs(ROOT) {
            ("counts", both(&|print| Some(format!("those with digest {:x}", print.get(ROOT)))))
        } else if differs(ALGORITHM) {
            ("algorithm", both(&algorithm))
        } else {
            return None;
        })
    }
}
