//! The buffers that a composition owns.

use std::any::Any;
use std::ops::{DerefMut, Index, IndexMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::span::Span;
use crate::{BufferMut, Element, Slice};

static COMPOSITIONS: AtomicU64 = AtomicU64::new(0);

/// The buffers of a [`Composition`](crate::Composition). Index it with a [`Span`] to get a slice.
///
/// Indexing panics if the span is of another composition or of a temporary, or if its buffer has been taken.
#[derive(derive_more::Debug)]
#[debug("Composed {{ .. }}")]
pub struct Composed {
    composition: u64,
    buffers: Vec<Option<Held>>,
}

/// Its elements are reached only through `start`, which therefore stays valid.
struct Held {
    owner: Box<dyn Any + Send + Sync>,
    start: NonNull<u8>,
    is_temporary: bool,
}

// SAFETY: it owns its buffers, whose elements are `Send` and `Sync`.
unsafe impl Send for Composed {}
// SAFETY: a shared reference gives only shared slices.
unsafe impl Sync for Composed {}

impl Composed {
    pub(super) fn new() -> Self {
        Self { composition: COMPOSITIONS.fetch_add(1, Relaxed), buffers: Vec::new() }
    }

    /// What tells it from all others.
    pub(super) fn composition(&self) -> u64 {
        self.composition
    }

    pub(super) fn is_complete(&self) -> bool {
        self.buffers.iter().all(Option::is_some)
    }

    pub(super) fn add<T: Element>(&mut self, buffer: impl Owner<T>) -> Span<T> {
        let mut owner = Box::new(buffer);
        let (len, start) = (owner.count(), NonNull::new(owner.writable().base));
        let start = start.filter(|_| len > 0).unwrap_or(NonNull::<T>::dangling().cast());
        self.buffers.push(Some(Held { owner, start, is_temporary: false }));
        Span::new(self.composition, self.buffers.len() - 1, len)
    }

    /// Also gives its address, unless there is no memory for it. Pages that are never used take none.
    pub(super) fn add_temporary<T: Element + Pod>(
        &mut self,
        len: usize,
    ) -> (Span<T>, Option<NonNull<u8>>) {
        let held = bytemuck::try_zeroed_vec::<T>(len).ok().map(|mut owner| {
            let start = NonNull::new(owner.as_mut_ptr()).expect("it is a vector's").cast();
            Held { owner: Box::new(owner), start, is_temporary: true }
        });
        let start = held.as_ref().map(|it| it.start);
        self.buffers.push(held);
        (Span::new(self.composition, self.buffers.len() - 1, len), start)
    }

    /// The number of the buffer that `span` lies in, and the address of its first element.
    pub(super) fn locate<T>(&self, span: Span<T>) -> Result<(usize, NonNull<T>), String> {
        let number = span.buffer_in(self.composition);
        let number = number.ok_or_else(|| format!("{span:?} is a span of another composition"))?;
        let held =
            self.buffers[number].as_ref().ok_or_else(|| format!("{span:?} has been taken"))?;
        // SAFETY: a span lies within the buffer that it was made for, and has its type.
        Ok((number, unsafe { held.start.cast::<T>().add(span.elements().start) }))
    }

    #[track_caller]
    fn slice<T>(&self, span: Span<T>) -> NonNull<[T]> {
        match self.locate(span) {
            Ok((number, _)) if self.buffers[number].as_ref().is_some_and(|it| it.is_temporary) => {
                panic!("{span:?} is of a temporary, whose elements cannot be seen between runs")
            }
            Ok((_, start)) => NonNull::slice_from_raw_parts(start, span.len()),
            Err(cause) => panic!("{cause}"),
        }
    }

    /// The elements of two spans at once, for example to copy from one to the other.
    ///
    /// # Panics
    /// If they overlap, and where indexing does.
    #[track_caller]
    pub fn both_mut<A: Element, B: Element>(
        &mut self,
        first: Span<A>,
        second: Span<B>,
    ) -> (&mut [A], &mut [B]) {
        assert!(!first.overlaps(&second), "{first:?} and {second:?} overlap");
        // SAFETY: as for indexing, and they are apart.
        unsafe { (self.slice(first).as_mut(), self.slice(second).as_mut()) }
    }

    /// Gives back the whole buffer that `span` lies in, after which the composition cannot be started. `None`
    /// if it is not a `B`, has been taken, or is of another composition.
    pub fn take<B: Slice + 'static>(&mut self, span: Span<B::Element>) -> Option<B> {
        let held = self.buffers[span.buffer_in(self.composition)?]
            .take_if(|it| !it.is_temporary && it.owner.is::<B>())?;
        held.owner.downcast().ok().map(|owner| *owner)
    }
}

/// A container in the host's memory.
pub(super) trait Owner<T>:
    Slice<Element = T> + BufferMut + DerefMut<Target = [T]> + 'static
{
}

impl<T, B: Slice<Element = T> + BufferMut + DerefMut<Target = [T]> + 'static> Owner<T> for B {}

impl<T: Element> Index<Span<T>> for Composed {
    type Output = [T];

    #[track_caller]
    fn index(&self, span: Span<T>) -> &[T] {
        // SAFETY: nobody can borrow this while its composition runs.
        unsafe { self.slice(span).as_ref() }
    }
}

impl<T: Element> IndexMut<Span<T>> for Composed {
    #[track_caller]
    fn index_mut(&mut self, span: Span<T>) -> &mut [T] {
        // SAFETY: as for `index`, and this borrow is the only one.
        unsafe { self.slice(span).as_mut() }
    }
}
