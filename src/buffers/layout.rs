//! Layouts: which bytes of a buffer a call uses, and how a v-call cuts them into blocks.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use derive_more::{Deref, DerefMut};
use rondel_progress::Memory;
use rondel_schedule::Basic;

use crate::buffers::element::datatype_of;
use crate::buffers::kinds::sealed::{self, View};
use crate::{Borrowed, Buffer, BufferMut, Datatype, Element, Slice};

/// Which bytes of a buffer of `T` a call uses, and in what order. The others are never touched.
///
/// Ranks may use different layouts for the same data. Build one once: cloning it is cheap. If it is
/// wrong, the call that is given it says so, which lets the other ranks hear of it.
///
/// ```
/// use rondel::{Datatype, Layout};
///
/// # let comm = rondel::init()?;
/// // The first column of a 3 × 4 matrix.
/// let column = Layout::repeated(&Datatype::of::<f64>().vector(3, 1, 4)?, 1);
/// let mut matrix = [0.0_f64; 12];
/// comm.bcast(column.over(&mut matrix), 0)?;
///
/// // Rank r contributes r + 1 numbers.
/// let counts: Vec<usize> = (1..=comm.ranks()).collect();
/// let mut all = vec![0_u32; counts.iter().sum()];
/// comm.allgatherv((vec![7; comm.rank() + 1], Layout::counts(&counts).over(&mut all)))?;
/// # Ok::<_, rondel::Error>(())
/// ```
pub struct Layout<T> {
    compiled: Result<rondel_schedule::Layout, Box<str>>,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Layout<T> {
    fn new(compiled: Result<rondel_schedule::Layout, impl ToString>) -> Self {
        Self { compiled: compiled.map_err(|cause| cause.to_string().into()), element: PhantomData }
    }

    /// A block for each rank, or neighbour, of `counts[i]` elements, one after another.
    pub fn counts(counts: &[usize]) -> Self {
        let starts = counts
            .iter()
            .scan(0usize, |end, &count| Some(std::mem::replace(end, end.saturating_add(count))));
        Self::of_elements(counts.iter().copied().zip(starts))
    }

    /// A block for each rank, or neighbour, of `counts[i]` elements from element `starts[i]` on.
    #[doc(alias = "displacements")]
    pub fn displaced(counts: &[usize], starts: &[usize]) -> Self {
        if counts.len() != starts.len() {
            return Self::new(Err(format!(
                "it has {} counts but {} starts",
                counts.len(),
                starts.len()
            )));
        }
        Self::of_elements(counts.iter().copied().zip(starts.iter().copied()))
    }

    fn of_elements(blocks: impl Iterator<Item = (usize, usize)>) -> Self {
        let datatype = datatype_of::<T>();
        // A start that overflows leaves every buffer, and is refused for that.
        let bytes =
            |start: usize| start.saturating_mul(size_of::<T>()).try_into().unwrap_or(isize::MAX);
        Self::new(rondel_schedule::Layout::cut(
            blocks.map(|(count, start)| (count, bytes(start), &datatype)),
        ))
    }

    /// `buffer`, to be used as this says.
    pub fn over<B: Slice<Element = T>>(&self, buffer: B) -> Laid<B> {
        Laid { buffer, layout: self.clone() }
    }
}

/// A datatype may name any byte, so these are for elements with no padding, which accept any.
impl<T: Element + Pod> Layout<T> {
    /// `count` elements of `datatype`, one extent apart, with the first one's origin at the start.
    pub fn repeated(datatype: &Datatype, count: usize) -> Self {
        Self::repeated_at(datatype, count, 0)
    }

    /// Like [`repeated`](Self::repeated), with the origin `origin_bytes` into the buffer. A datatype
    /// that reaches below its origin needs this.
    pub fn repeated_at(datatype: &Datatype, count: usize, origin_bytes: isize) -> Self {
        Self::new(rondel_schedule::Layout::repeated(&datatype.0, count, origin_bytes))
    }

    /// A block for each rank, or neighbour: a count, an origin in bytes, and a datatype of its own.
    pub fn blocks<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a Datatype)>) -> Self {
        let blocks = blocks
            .into_iter()
            .map(|(count, origin_bytes, datatype)| (count, origin_bytes, &datatype.0));
        Self::new(rondel_schedule::Layout::cut(blocks))
    }
}

impl<T> Layout<T> {
    /// None, if it is wrong.
    pub(crate) fn compiled_blocks(&self) -> &[rondel_schedule::LayoutBlock] {
        self.compiled.as_ref().map_or(&[], rondel_schedule::Layout::blocks)
    }

    pub(crate) fn view_within(&self, buffer: &impl Slice<Element = T>) -> Result<View, String> {
        let layout =
            self.compiled.as_ref().map_err(|cause| format!("has a bad layout: {cause}"))?;
        let (bounds, bytes) = (layout.bounds(), buffer.count() * size_of::<T>());
        if !bounds.is_empty() && (bounds.start < 0 || bounds.end as usize > bytes) {
            return Err(format!("has {bytes} bytes, but its layout names bytes {bounds:?}"));
        }
        // A layout may hold other things than the buffer's elements.
        let basic = layout.single_basic();
        let unit = basic.map_or(1, Basic::size);
        Ok(View {
            bytes: layout.bytes(),
            layout: Some(layout.clone()),
            basic,
            unit,
            is_staged: buffer.is_staged()?,
        })
    }

    pub(crate) fn view_to_write_within(
        &self,
        buffer: &impl Slice<Element = T>,
    ) -> Result<View, String> {
        let view = self.view_within(buffer)?;
        match view.layout.as_ref().map(rondel_schedule::Layout::overlaps) {
            Some(Ok(true)) => Err("is written, but parts of its layout overlap".to_owned()),
            Some(Err(cause)) => Err(format!("has a bad layout: {cause}")),
            Some(Ok(false)) | None => Ok(view),
        }
    }
}

impl<T> Clone for Layout<T> {
    fn clone(&self) -> Self {
        Self { compiled: self.compiled.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Layout").field(&self.compiled).finish()
    }
}

/// A buffer with a [`Layout`], from [`Layout::over`]. It dereferences to the buffer.
#[derive(Clone, Debug, Deref, DerefMut)]
pub struct Laid<B: Slice> {
    #[deref]
    #[deref_mut]
    buffer: B,
    layout: Layout<B::Element>,
}

impl<B: Slice> Laid<B> {
    /// The buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl<B: Slice> Buffer for Laid<B> {
    type Element = B::Element;
}
impl<B: Slice + BufferMut> BufferMut for Laid<B> {}
impl<B: Slice + Borrowed> Borrowed for Laid<B> {}
impl<B: Slice + Borrowed> sealed::Borrowed for Laid<B> {}

impl<B: Slice> sealed::Buffer for Laid<B> {
    fn view(&self) -> Result<View, String> {
        self.layout.view_within(&self.buffer)
    }

    fn readable(&self) -> Memory {
        self.buffer.readable()
    }
}

impl<B: Slice + BufferMut> sealed::BufferMut for Laid<B> {
    fn view_to_write(&self) -> Result<View, String> {
        self.layout.view_to_write_within(&self.buffer)
    }

    fn writable(&mut self) -> Memory {
        self.buffer.writable()
    }
}
