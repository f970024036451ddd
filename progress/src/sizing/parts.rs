//! The vectors of a self-sizing call, which each lie in memory of their own.

use rondel_schedule::{Basic, Datatype, Layout};

use super::element::Element;
use crate::error::Cause;

/// The base of a buffer whose [`layout`] has addresses. It is not null, which a run takes for "none".
pub(super) fn origin() -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(1)
}

/// Elements that a call borrows.
#[derive(Clone, Copy)]
pub struct Span<T> {
    start: *const T,
    len: usize,
}

// SAFETY: it is only read, as a slice would be.
unsafe impl<T: Sync> Send for Span<T> {}

impl<T> Span<T> {
    /// No elements.
    pub const EMPTY: Self = Self::new(std::ptr::dangling(), 0);

    /// The `len` elements from `start` on.
    pub const fn new(start: *const T, len: usize) -> Self {
        Self { start, len }
    }

    /// The elements of `vector`, for a call that may also write them back as they are.
    pub fn of(vector: &mut Vec<T>) -> Self {
        Self::new(vector.as_mut_ptr(), vector.len())
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Copies its first bytes into `to`.
    ///
    /// # Safety
    /// It can be read, and has that many bytes, which are not padding.
    pub(super) unsafe fn copy_to(&self, to: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { to.as_mut_ptr().copy_from_nonoverlapping(self.start.cast(), to.len()) }
    }
}

/// Makes room for `more` elements, a number that a peer has named.
pub(super) fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<(), Cause> {
    vector.try_reserve(more).map_err(|_| Cause::OutOfMemory(more.saturating_mul(size_of::<T>())))
}

/// A vector that a peer fills.
pub(super) struct Arriving<T> {
    vector: Vec<T>,
    /// How many elements have yet to come.
    awaited: usize,
}

impl<T> Arriving<T> {
    pub const NONE: Self = Self { vector: Vec::new(), awaited: 0 };

    /// One of `len` elements, which are still to come unless they are `inline`.
    ///
    /// # Safety
    /// The bytes that are `inline` are `len` valid elements.
    pub unsafe fn new(len: usize, inline: Option<&[u8]>) -> Result<Self, Cause> {
        let mut part = Self { awaited: len, ..Self::NONE };
        reserve(&mut part.vector, len)?;
        if let Some(bytes) = inline {
            let to = part.vector.as_mut_ptr().cast::<u8>();
            // SAFETY: the caller's promise, and there is room for them.
            unsafe {
                to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                part.arrive();
            }
        }
        Ok(part)
    }

    /// Where the elements that have yet to come go.
    pub fn room(&mut self) -> Span<T> {
        Span::new(self.vector.as_mut_ptr(), self.awaited)
    }

    /// Fills that room with zeros.
    pub fn clear_room(&mut self) {
        // SAFETY: `new` has reserved it.
        unsafe { self.vector.as_mut_ptr().write_bytes(0, self.awaited) }
    }

    /// # Safety
    /// Its room has been filled with valid elements.
    pub unsafe fn arrive(&mut self) {
        // SAFETY: the caller's promise. A vector that awaits elements has none yet.
        unsafe { self.vector.set_len(self.vector.len() + std::mem::take(&mut self.awaited)) }
    }

    /// The elements that have come.
    pub fn into_vector(self) -> Vec<T> {
        self.vector
    }
}

/// A block for each of `spans`, relative to the [`origin`].
pub(super) fn layout<T>(
    element: &Element,
    spans: impl Iterator<Item = Span<T>>,
) -> Result<Layout, Cause> {
    thread_local! {
        static BYTE: Datatype = Datatype::basic(Basic::U8);
    }
    let at = |span: Span<T>| span.start.expose_provenance().wrapping_sub(origin().addr()) as isize;
    let cut = |datatype: &Datatype, each: usize| {
        Layout::cut(spans.map(|span| (span.len * each, at(span), datatype)))
    };
    let layout = match &element.padded {
        Some(datatype) => cut(datatype, 1),
        None => BYTE.with(|byte| cut(byte, size_of::<T>())),
    };
    layout.map_err(|cause| Cause::Invalid(format!("cannot lay out the vectors: {cause}")))
}
