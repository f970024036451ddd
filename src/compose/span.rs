//! Spans: names for elements of a composition's buffers, and what its calls take of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::{Element, Layout};

/// Consecutive elements of a buffer that a [`Composition`](crate::Composition) owns.
///
/// It is only a name. Parts of the composition take it in place of a buffer, and between runs it indexes
/// the [`Composed`](crate::Composed) buffers.
pub struct Span<T> {
    composition: u64,
    buffer: usize,
    start: usize,
    len: usize,
    element: PhantomData<fn(T) -> T>,
}

impl<T> Span<T> {
    /// All of a buffer of `len` elements of `T`.
    pub(super) fn new(composition: u64, buffer: usize, len: usize) -> Self {
        Self { composition, buffer, start: 0, len, element: PhantomData }
    }

    /// The number of its buffer, if that is one of `composition`.
    pub(super) fn buffer_in(&self, composition: u64) -> Option<usize> {
        (self.composition == composition).then_some(self.buffer)
    }

    pub(super) fn elements(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub(super) fn overlaps<U>(&self, other: &Span<U>) -> bool {
        let [own, others] = [self.elements(), other.elements()];
        (self.composition, self.buffer) == (other.composition, other.buffer)
            && own.start.max(others.start) < own.end.min(others.end)
    }

    /// The same bytes, as runs of `N`. Its elements are whole numbers of those, with no padding.
    pub(super) fn in_runs<const N: usize>(self) -> Span<[u8; N]> {
        let (Self { composition, buffer, start, len, .. }, each) = (self, size_of::<T>() / N);
        Span { composition, buffer, start: start * each, len: len * each, element: PhantomData }
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Some of its elements.
    ///
    /// # Panics
    /// If it does not have them, as indexing a slice does.
    #[track_caller]
    pub fn slice(self, elements: impl RangeBounds<usize>) -> Self {
        let start = match elements.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match elements.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        assert!(start <= end && end <= self.len, "no elements {start}..{end} among {}", self.len);
        Self { start: self.start + start, len: end - start, ..self }
    }

    /// The same elements, to be used by a call as `layout` says: strided, or cut by counts.
    pub fn laid(self, layout: &Layout<T>) -> LaidSpan<T> {
        LaidSpan { span: self, layout: Some(layout.clone()) }
    }
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}

/// As in `b0[0..100]`: the buffers are numbered in the order in which they were added.
impl<T> fmt::Debug for Span<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b{}[{:?}]", self.buffer, self.elements())
    }
}

/// A [`Span`] with a [`Layout`], from [`Span::laid`].
#[derive(Clone, Debug)]
pub struct LaidSpan<T> {
    span: Span<T>,
    layout: Option<Layout<T>>,
}

impl<T> LaidSpan<T> {
    pub(super) fn span(&self) -> Span<T> {
        self.span
    }

    pub(super) fn layout(&self) -> Option<&Layout<T>> {
        self.layout.as_ref()
    }
}

pub(super) mod sealed {
    use super::LaidSpan;

    pub trait SpanArgument<T> {
        fn into_laid(self) -> LaidSpan<T>;
    }

    pub trait Spans<T> {
        /// The input if it is apart, and the output.
        fn into_sides(self) -> (Option<LaidSpan<T>>, LaidSpan<T>);
    }
}

/// One buffer of a call in a composition: a [`Span`] or a [`LaidSpan`].
pub trait SpanArgument<T: Element>: sealed::SpanArgument<T> {}

impl<T: Element> SpanArgument<T> for Span<T> {}
impl<T: Element> SpanArgument<T> for LaidSpan<T> {}

impl<T> sealed::SpanArgument<T> for Span<T> {
    fn into_laid(self) -> LaidSpan<T> {
        LaidSpan { span: self, layout: None }
    }
}

impl<T> sealed::SpanArgument<T> for LaidSpan<T> {
    fn into_laid(self) -> Self {
        self
    }
}

/// The buffers of a collective in a composition: one [`SpanArgument`], or a pair `(input, output)`. They mean
/// what [`Buffers`](crate::Buffers) do.
pub trait Spans<T: Element>: sealed::Spans<T> {}

macro_rules! in_place {
    ($($one:ident),*) => {$(
        impl<T: Element> Spans<T> for $one<T> {}

        impl<T> sealed::Spans<T> for $one<T> {
            fn into_sides(self) -> (Option<LaidSpan<T>>, LaidSpan<T>) {
                (None, sealed::SpanArgument::into_laid(self))
            }
        }
    )*};
}

in_place!(Span, LaidSpan);

impl<T: Element, I: SpanArgument<T>, O: SpanArgument<T>> Spans<T> for (I, O) {}

impl<T: Element, I: SpanArgument<T>, O: SpanArgument<T>> sealed::Spans<T> for (I, O) {
    fn into_sides(self) -> (Option<LaidSpan<T>>, LaidSpan<T>) {
        (Some(self.0.into_laid()), self.1.into_laid())
    }
}
