//! Layouts: how the packed bytes of one buffer lie in memory.
//!
//! A layout's packed size, its bounds and the distance between any two of its bytes fit in an
//! `isize`. A v-call may build one each time, so building takes one pass, in the memory of a layout
//! that the thread has dropped.

mod census;
mod lattice;
mod overlap;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

// Unlike the standard one, it tells that it is the last holder with no atomic write.
use triomphe::{Arc, UniqueArc};

use crate::datatype::{Content, fits, hull, repeat_bounds, shift_bounds, total_size};
use crate::{Basic, Datatype, DatatypeError, Pattern};

/// How the packed bytes of one buffer lie in memory, relative to the buffer's origin.
#[derive(Clone, Debug)]
pub struct Layout(Option<Arc<Placed>>);

/// A thread keeps the memory of so many layouts, if they have at most so many blocks.
const SPARES: usize = 32;
const MOST_SPARE_BLOCKS: usize = 4096;

thread_local! {
    static SPARE: RefCell<Vec<UniqueArc<Placed>>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Layout {
    fn drop(&mut self) {
        let last = self.0.take().and_then(|it| Arc::try_unique(it).ok());
        let Some(mut placed) = last.filter(|it| it.blocks.capacity() <= MOST_SPARE_BLOCKS) else {
            return;
        };
        placed.blocks.clear();
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES {
                spare.push(placed);
            }
        });
    }
}

#[derive(Debug)]
struct Placed {
    is_cut: bool,
    bytes: usize,
    bounds: Range<isize>,
    content: Content,
    digest: u64,
    /// The blocks are plain bytes at rising addresses, so they cannot overlap.
    is_plain: bool,
    overlaps: OnceLock<Result<bool, DatatypeError>>,
    blocks: Vec<LayoutBlock>,
}

/// A stretch of whole elements of one type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutBlock {
    /// Its place among the buffer's packed bytes.
    pub packed: Range<usize>,
    /// The origin of its first element or, without a datatype, its first byte. Zero if it is empty.
    pub displacement: isize,
    /// `None` if its bytes lie together and in order, and may take any value.
    pub datatype: Option<Datatype>,
}

impl Layout {
    /// `count` elements from `displacement` bytes on, which the engine cuts evenly.
    pub fn repeated(
        datatype: &Datatype,
        count: usize,
        displacement: isize,
    ) -> Result<Self, DatatypeError> {
        Self::new(false, [(count, displacement, datatype)].into_iter())
    }

    /// Blocks as a v or w call gives them: a count, a displacement in bytes and a type for each.
    pub fn cut<'a>(
        blocks: impl IntoIterator<Item = (usize, isize, &'a Datatype)>,
    ) -> Result<Self, DatatypeError> {
        Self::new(true, blocks.into_iter())
    }

    fn new<'a>(
        is_cut: bool,
        given: impl Iterator<Item = (usize, isize, &'a Datatype)>,
    ) -> Result<Self, DatatypeError> {
        let mut builder = LayoutBuilder::new(is_cut);
        for (count, origin, datatype) in given {
            builder.push(count, origin, datatype)?;
        }
        builder.finish()
    }

    #[inline]
    fn placed(&self) -> &Placed {
        self.0.as_ref().expect("only dropping takes it")
    }

    /// Whether the caller gave the blocks.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.placed().is_cut
    }

    /// The blocks, in packed order. There is exactly one unless the layout is cut.
    #[inline]
    pub fn blocks(&self) -> &[LayoutBlock] {
        &self.placed().blocks
    }

    /// Packed bytes in all.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.placed().bytes
    }

    /// The basic type of all the data, if there is data and it has just one.
    #[inline]
    pub fn single_basic(&self) -> Option<Basic> {
        self.placed().content.single_basic()
    }

    /// From the lowest byte to past the highest; `0..0` if there is none.
    #[inline]
    pub fn bounds(&self) -> Range<isize> {
        self.placed().bounds.clone()
    }

    /// A hash of the blocks' packed sizes, the same on every machine.
    #[inline]
    pub fn digest(&self) -> u32 {
        (mix(self.placed().digest, 0) >> 32) as u32
    }

    /// Whether any byte is named twice. The answer is exact, and is kept.
    ///
    /// It fails only if reasoning from strides gives no answer within a bounded number of steps,
    /// and there are more than 2²⁴ runs to list.
    #[inline]
    pub fn overlaps(&self) -> Result<bool, DatatypeError> {
        if self.placed().is_plain {
            return Ok(false);
        }
        *self.placed().overlaps.get_or_init(|| overlap::decide(self))
    }
}

/// Makes a [`Layout`] a block at a time.
pub struct LayoutBuilder(UniqueArc<Placed>);

impl LayoutBuilder {
    /// One with no blocks. Unless the layout `is_cut`, it must get exactly one.
    #[inline]
    pub fn new(is_cut: bool) -> Self {
        let empty = |blocks| Placed {
            is_cut,
            bytes: 0,
            bounds: Range { start: isize::MAX, end: isize::MIN },
            content: Content::Nothing,
            digest: 0,
            is_plain: true,
            overlaps: OnceLock::new(),
            blocks,
        };
        Self(match SPARE.try_with(|spare| spare.borrow_mut().pop()) {
            Ok(Some(mut placed)) => {
                *placed = empty(std::mem::take(&mut placed.blocks));
                placed
            }
            _ => UniqueArc::new(empty(Vec::new())),
        })
    }

    /// Adds a block of `count` elements, the first with its origin at the byte `origin`.
    #[inline(always)]
    pub fn push(
        &mut self,
        count: usize,
        origin: isize,
        datatype: &Datatype,
    ) -> Result<(), DatatypeError> {
        let (placed, size) = (&mut *self.0, total_size(datatype.size(), count)?);
        let end = fits(isize::try_from(placed.bytes + size).ok())? as usize;
        let (mut displacement, mut scattered) = (0, None);
        if size > 0 {
            let touched = if datatype.is_dense() {
                let start = fits(origin.checked_add(datatype.true_bounds().start))?;
                start..fits(start.checked_add(size as isize))?
            } else {
                repeat_bounds(
                    shift_bounds(datatype.true_bounds(), origin)?,
                    count,
                    datatype.extent(),
                )?
            };
            if datatype.is_dense()
                || (count == 1
                    && !datatype.is_bool()
                    && matches!(datatype.pattern().1, Pattern::Run(_)))
            {
                displacement = touched.start;
                placed.is_plain &= placed.bounds.end <= touched.start;
            } else {
                (displacement, scattered, placed.is_plain) = (origin, Some(datatype), false);
            }
            placed.bounds = hull(placed.bounds.clone(), touched);
            if placed.content != datatype.content() {
                placed.content = placed.content.and(datatype.content());
            }
        }
        // Made in place: one that is moved there is read back before its stores have settled.
        let packed = placed.bytes..end;
        placed.blocks.extend(std::iter::once_with(|| LayoutBlock {
            packed,
            displacement,
            datatype: scattered.cloned(),
        }));
        (placed.bytes, placed.digest) = (end, mix(placed.digest, size));
        Ok(())
    }

    /// Adds a block with no elements.
    #[inline]
    pub fn push_empty(&mut self) {
        let (at, placed) = (self.0.bytes, &mut *self.0);
        placed.blocks.push(LayoutBlock { packed: at..at, displacement: 0, datatype: None });
        placed.digest = mix(placed.digest, 0);
    }

    /// The layout of those blocks.
    #[inline]
    pub fn finish(mut self) -> Result<Layout, DatatypeError> {
        if self.0.bytes == 0 {
            self.0.bounds = 0..0;
        }
        fits(self.0.bounds.end.checked_sub(self.0.bounds.start))?;
        Ok(Layout(Some(self.0.shareable())))
    }
}

#[inline]
fn mix(digest: u64, size: usize) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (digest.rotate_left(29) ^ size as u64).wrapping_add(1).wrapping_mul(ODD)
}

impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (self.placed(), other.placed());
        std::ptr::eq(a, b)
            || (a.is_cut == b.is_cut && a.content == b.content && a.blocks == b.blocks)
    }
}

impl Eq for Layout {}
