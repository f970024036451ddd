//! The parts of a composition, before they are linked.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use rondel_schedule::outline::Meets;

use super::buffers::Touch;
use crate::program::{Program, Track};
use crate::run::{CallPart, Places, Work};

pub struct Part {
    /// What it is, and where it was written.
    pub text: String,
    pub body: Body,
}

pub enum Body {
    Call(Box<Call>),
    Step(Step),
}

/// A collective, a send or a recv.
pub struct Call {
    pub program: Arc<Program>,
    pub places: Places,
    /// For each port, the bytes that an op touches by reading it.
    pub touches: Vec<Vec<Touch>>,
    pub part: CallPart,
    pub meets: Meets,
    /// What its ranks must agree on.
    pub terms: Vec<(String, String)>,
    /// Whether it comes after all earlier parts, and before all later ones.
    pub is_barrier: bool,
}

/// A user's computation.
pub struct Step {
    /// What errors, dumps and traces call it.
    pub name: &'static str,
    /// All of the buffers' elements that `work` uses.
    pub operands: Vec<Operand>,
    /// Whether `work` may be called for any of the elements, or only once for all.
    pub is_elementwise: bool,
    /// What it does.
    pub work: Work,
}

/// Some elements of a buffer.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The buffer's number.
    pub buffer: usize,
    /// The address of the first.
    pub start: NonNull<u8>,
    /// Their numbers.
    pub elements: Range<usize>,
    /// The size of one.
    pub element_bytes: usize,
    /// What the step does with them.
    pub is_for: Use,
}

/// What a step does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// For its element `i`, it reads the operand's element `i`.
    Read,
    /// The same, and it may write that.
    Write,
    /// For any element, it reads all of the operand.
    ReadWhole,
}

impl Step {
    /// The operands that it goes through element by element.
    pub(super) fn tracked(&self) -> impl Iterator<Item = &Operand> + Clone {
        self.operands.iter().filter(|it| self.is_elementwise && it.is_for != Use::ReadWhole)
    }

    /// The number of its elements.
    pub(super) fn len(&self) -> usize {
        self.tracked().next().map_or(0, |it| it.elements.len())
    }

    /// How far its ops' cursors move for each element, so that a piece has a size that suits the cache.
    pub(super) fn stride(&self) -> usize {
        self.tracked().map(|it| it.element_bytes).fold(1, usize::max)
    }

    /// The elements of `operand` that go with these of its own, counted from the operand's first.
    pub(super) fn share(&self, operand: &Operand, elements: &Range<usize>) -> Option<Range<usize>> {
        (self.is_elementwise && operand.is_for != Use::ReadWhole).then(|| elements.clone())
    }

    /// What the op that computes these of its `elements` touches of `operand`, if anything.
    pub(super) fn touch(&self, operand: &Operand, elements: &Range<usize>) -> Option<Touch> {
        let (share, first, unit) =
            (self.share(operand, elements), operand.elements.start, operand.element_bytes);
        let used = share.clone().unwrap_or(0..operand.elements.len());
        let bytes = (first + used.start) * unit..(first + used.end) * unit;
        let track =
            share.map(|_| Track { position: 0, offset: bytes.start, stride: self.stride(), unit });
        let (buffer, is_write) = (operand.buffer, operand.is_for == Use::Write);
        (!bytes.is_empty()).then_some(Touch { buffer, bytes, track, is_write })
    }

    /// The same for all of its operands.
    pub(super) fn touches(&self, elements: Range<usize>) -> Vec<Touch> {
        self.operands.iter().filter_map(|operand| self.touch(operand, &elements)).collect()
    }

    /// Why no slices of memory can be given to it, if that is so.
    pub(super) fn flaw(&self) -> Option<String> {
        if self.is_elementwise && self.tracked().next().is_none() {
            return Some("it has no operand to go through element by element".to_owned());
        }
        if let Some(odd) = self.tracked().find(|it| it.elements.len() != self.len()) {
            let lengths = format!("{} and {} elements", self.len(), odd.elements.len());
            return Some(format!("its operands must be equally long, but have {lengths}"));
        }
        let numbered = || self.operands.iter().zip(1..);
        let mut pairs =
            numbered().flat_map(|one| numbered().skip(one.1).map(move |two| [one, two]));
        let [(_, one), (_, two)] = pairs.find(|[(one, _), (two, _)]| {
            let shared =
                one.elements.start.max(two.elements.start)..one.elements.end.min(two.elements.end);
            one.buffer == two.buffer
                && !shared.is_empty()
                && [one, two].iter().any(|it| it.is_for == Use::Write)
        })?;
        Some(format!("its operands {one} and {two} overlap, and it writes one of them"))
    }
}
