//! The compiled form of a datatype: where its bytes lie, in packed order.
//!
//! Offsets count from a pattern's first packed byte, so equal patterns at different places are one
//! value. No part of a nested pattern is empty, its size and span fit in an `isize`, and its bytes
//! do not form a single run. Children are shared, so a pattern is a DAG that may have exponentially
//! many paths: whatever walks one must cache, or be bounded by the runs that it visits.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;

use super::error::{DatatypeError, fits};

/// Where the bytes of one element lie, relative to the first.
#[derive(Clone)]
pub enum Pattern {
    /// This many bytes, together and in order.
    Run(usize),
    /// Two or more runs.
    Nested(Arc<Nested>),
}

/// A pattern made of others, and what is known about it as a whole.
pub struct Nested {
    parts: Parts,
    size: usize,
    runs: usize,
    depth: usize,
    pub(crate) bounds: Range<isize>,
    /// Whether a byte is named twice, once some layout has needed to know.
    pub(crate) overlaps: OnceLock<bool>,
}

/// How a nested pattern is made.
pub enum Parts {
    /// Copies of one pattern at even distances.
    Strided {
        /// At least 2.
        count: usize,
        /// Bytes from one copy to the next.
        stride: isize,
        /// What is copied.
        item: Pattern,
    },
    /// Two or more patterns, anywhere.
    List(Box<[Member]>),
}

/// An entry in a list.
pub struct Member {
    /// Where its first byte lies.
    pub offset: isize,
    /// The packed bytes of the members before it.
    pub packed: usize,
    /// Where its other bytes lie.
    pub pattern: Pattern,
}

impl Nested {
    /// How it is made.
    #[inline]
    pub fn parts(&self) -> &Parts {
        &self.parts
    }
}

impl Pattern {
    pub(super) const EMPTY: Self = Self::Run(0);

    /// Packed bytes.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Run(len) => *len,
            Self::Nested(nested) => nested.size,
        }
    }

    /// How many runs a walk visits.
    #[inline]
    pub fn runs(&self) -> usize {
        match self {
            Self::Run(_) => 1,
            Self::Nested(nested) => nested.runs,
        }
    }

    /// How many patterns lie one inside another, below this one.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Run(_) => 0,
            Self::Nested(nested) => nested.depth,
        }
    }

    /// The same bytes, with each list that is most of its parent list merged into that. Any other part
    /// has at most half of its parent's size, so few of those can lie one inside another.
    pub(super) fn flattened(&self) -> Result<Self, DatatypeError> {
        let mut list = ListBuilder::default();
        self.spread(0, &mut list)?;
        Ok(list.finish()?.1)
    }

    fn spread(&self, at: isize, list: &mut ListBuilder) -> Result<(), DatatypeError> {
        let Self::Nested(nested) = self else { return list.push(at, self.clone()) };
        let Parts::List(members) = &nested.parts else { return list.push(at, self.clone()) };
        members.iter().try_for_each(|Member { offset, pattern, .. }| {
            match pattern.size() > nested.size / 2 {
                true => pattern.spread(at + offset, list),
                false => list.push(at + offset, pattern.clone()),
            }
        })
    }

    /// From the lowest byte to past the highest.
    #[inline]
    pub(crate) fn bounds(&self) -> Range<isize> {
        match self {
            Self::Run(len) => 0..*len as isize,
            Self::Nested(nested) => nested.bounds.clone(),
        }
    }

    /// `count` copies, `stride` bytes apart.
    pub(super) fn repeat(&self, count: usize, stride: isize) -> Result<Self, DatatypeError> {
        let size = total_size(self.size(), count)?;
        if size == 0 || (matches!(self, Self::Run(_)) && stride == self.size() as isize) {
            return Ok(Self::Run(size));
        }
        if count == 1 {
            return Ok(self.clone());
        }
        if let Self::Nested(nested) = self
            && let Parts::Strided { count: inner, stride: step, ref item } = nested.parts
            && step.checked_mul(inner as isize) == Some(stride)
        {
            return item.repeat(count * inner, step);
        }
        let bounds = repeat_bounds(self.bounds(), count, stride)?;
        let parts = Parts::Strided { count, stride, item: self.clone() };
        Self::nested(parts, size, self.runs() * count, bounds)
    }

    fn nested(
        parts: Parts,
        size: usize,
        runs: usize,
        bounds: Range<isize>,
    ) -> Result<Self, DatatypeError> {
        fits(bounds.end.checked_sub(bounds.start))?;
        let depth = 1 + match &parts {
            Parts::Strided { item, .. } => item.depth(),
            Parts::List(members) => members.iter().map(|it| it.pattern.depth()).fold(0, usize::max),
        };
        let overlaps = OnceLock::new();
        Ok(Self::Nested(Arc::new(Nested { parts, size, runs, depth, bounds, overlaps })))
    }

    /// Equality that looks at no child.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run(a), Self::Run(b)) => a == b,
            (Self::Nested(a), Self::Nested(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// The first difference ends the comparison, so a pair that is met again was equal.
    fn equals(&self, other: &Self, met: &mut FxHashSet<[*const Nested; 2]>) -> bool {
        let (Self::Nested(a), Self::Nested(b)) = (self, other) else { return self.is(other) };
        if Arc::ptr_eq(a, b) {
            return true;
        }
        match (&a.parts, &b.parts) {
            (
                Parts::Strided { count, stride, item },
                Parts::Strided { count: count_b, stride: stride_b, item: item_b },
            ) => (count, stride) == (count_b, stride_b) && item.equals(item_b, met),
            (Parts::List(ours), Parts::List(theirs)) if ours.len() == theirs.len() => {
                !met.insert([a, b].map(Arc::as_ptr))
                    || (ours.iter().zip(theirs))
                        .all(|(a, b)| a.offset == b.offset && a.pattern.equals(&b.pattern, met))
            }
            _ => false,
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other, &mut FxHashSet::default())
    }
}

/// A summary, since the whole may be exponentially long.
impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(len) => write!(f, "{len} bytes"),
            Self::Nested(nested) => match &nested.parts {
                Parts::Strided { count, stride, item } => {
                    write!(f, "{count} × ({item:?}) every {stride}")
                }
                Parts::List(_) => write!(f, "{} bytes in {} runs", nested.size, nested.runs),
            },
        }
    }
}

/// Joins patterns in packed order.
#[derive(Default)]
pub(super) struct ListBuilder {
    first: isize,
    size: usize,
    members: Vec<Member>,
}

impl ListBuilder {
    pub(super) fn push(&mut self, at: isize, pattern: Pattern) -> Result<(), DatatypeError> {
        if pattern.size() == 0 {
            return Ok(());
        }
        if self.members.is_empty() {
            self.first = at;
        }
        let offset = fits(at.checked_sub(self.first))?;
        let packed = self.size;
        self.size = fits(isize::try_from(packed + pattern.size()).ok())? as usize;
        if let Pattern::Run(more) = pattern
            && let Some(Member { offset: last, pattern: Pattern::Run(len), .. }) =
                self.members.last_mut()
            && last.checked_add_unsigned(*len) == Some(offset)
        {
            *len += more;
        } else {
            self.members.push(Member { offset, packed, pattern });
        }
        Ok(())
    }

    /// Where the first byte lies, and the pattern.
    pub(super) fn finish(self) -> Result<(isize, Pattern), DatatypeError> {
        let Self { first, size, members } = self;
        let Some(head) = members.first() else { return Ok((0, Pattern::EMPTY)) };
        let stride = members.get(1).map_or(0, |second| second.offset);
        let is_regular = members.windows(2).all(|pair| {
            pair[1].pattern.is(&head.pattern)
                && pair[0].offset.checked_add(stride) == Some(pair[1].offset)
        });
        if is_regular {
            return Ok((first, head.pattern.repeat(members.len(), stride)?));
        }
        let (mut bounds, mut runs) = (0..0, 0);
        for Member { offset, pattern, .. } in &members {
            bounds = hull(bounds, shift_bounds(pattern.bounds(), *offset)?);
            runs += pattern.runs();
        }
        Ok((first, Pattern::nested(Parts::List(members.into()), size, runs, bounds)?))
    }
}

/// The bytes in `count` items, which must fit in an `isize`.
#[inline]
pub(crate) fn total_size(size: usize, count: usize) -> Result<usize, DatatypeError> {
    fits(size.checked_mul(count).filter(|&total| isize::try_from(total).is_ok()))
}

/// The lowest start and the highest end among `count` copies, of which there is at least one.
#[inline]
pub(crate) fn repeat_bounds(
    one: Range<isize>,
    count: usize,
    stride: isize,
) -> Result<Range<isize>, DatatypeError> {
    let last = fits(isize::try_from((count - 1) as i128 * stride as i128).ok())?;
    Ok(fits(one.start.checked_add(last.min(0)))?..fits(one.end.checked_add(last.max(0)))?)
}

#[inline]
pub(crate) fn shift_bounds(bounds: Range<isize>, by: isize) -> Result<Range<isize>, DatatypeError> {
    Ok(fits(bounds.start.checked_add(by))?..fits(bounds.end.checked_add(by))?)
}

#[inline]
pub(crate) fn hull(a: Range<isize>, b: Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}
