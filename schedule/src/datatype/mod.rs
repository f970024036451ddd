//! Datatypes: where the bytes of one element lie, with the meaning of MPI's constructors.
//!
//! A datatype is compiled when it is made, in time and memory proportional to the constructor's own
//! lists: never to a count, nor to the types that it is made of. Its size, its bounds and the
//! distance between any two of its bytes fit in an `isize`.

mod error;
mod map;
mod pattern;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub use error::DatatypeError;
pub(crate) use error::{MAX_IRREGULAR_RUNS, fits};
pub(crate) use map::Content;
use map::Map;
pub use pattern::{Member, Nested, Parts, Pattern};
pub(crate) use pattern::{hull, repeat_bounds, shift_bounds, total_size};

use crate::Basic;

/// How the dimensions of an array lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Row-major: the last index varies fastest.
    C,
    /// Column-major: the first index varies fastest.
    Fortran,
}

/// Where the bytes of one element lie, relative to its origin.
///
/// Two datatypes are equal if they compiled to the same form. Equal ones name the same bytes in
/// the same order, with the same bounds and single basic type; the converse need not hold.
#[derive(Clone, derive_more::Debug)]
#[debug("Datatype({:?})", _0.map)]
pub struct Datatype(Arc<Compiled>);

struct Compiled {
    map: Map,
    size: usize,
    extent: isize,
    true_bounds: Range<isize>,
    nesting: usize,
}

impl Datatype {
    /// How many constructors may be applied one to another. This bounds every recursion.
    pub const MAX_NESTING: usize = 256;

    fn new(map: Map, nesting: usize) -> Result<Self, DatatypeError> {
        if nesting > Self::MAX_NESTING {
            return Err(DatatypeError::TooDeep);
        }
        let extent = fits(map.bounds.end.checked_sub(map.bounds.start))?;
        let true_bounds = shift_bounds(map.pattern.bounds(), map.first)?;
        Ok(Self(Arc::new(Compiled { size: map.pattern.size(), map, extent, true_bounds, nesting })))
    }

    /// A type made from this one alone.
    fn derive(&self, map: Map) -> Result<Self, DatatypeError> {
        Self::new(map, self.0.nesting + 1)
    }

    /// `count` elements, each an extent after the last.
    fn block(&self, count: usize) -> Result<Map, DatatypeError> {
        self.0.map.repeat(count, self.extent())
    }

    /// One value of a basic type, in its C layout. Only the first call allocates.
    pub fn basic(basic: Basic) -> Self {
        static ALL: LazyLock<Vec<Datatype>> = LazyLock::new(|| {
            let compile = |&basic: &Basic| {
                let (fields, extent) = basic.fields();
                Datatype::new(Map::leaf(Content::Only(basic), fields, extent)?, 0)
            };
            Basic::ALL.iter().map(compile).collect::<Result<_, _>>().expect("basic types are small")
        });
        ALL[basic as usize].clone()
    }

    /// One value of `bytes` bytes that has no basic type.
    ///
    /// # Panics
    ///
    /// If `bytes` exceeds `isize::MAX`, as the size of no type does.
    pub fn opaque(bytes: usize) -> Self {
        Map::leaf(Content::Mixed, &[(0, bytes)], bytes)
            .and_then(|map| Self::new(map, 0))
            .expect("the size of a value fits in an isize")
    }

    /// `count` elements in a row.
    pub fn contiguous(count: usize, element: &Self) -> Result<Self, DatatypeError> {
        element.derive(element.block(count)?)
    }

    /// `count` blocks of `length` elements, whose starts are `stride` elements apart.
    pub fn vector(
        count: usize,
        length: usize,
        stride: isize,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        let stride = if count > 1 { fits(stride.checked_mul(element.extent()))? } else { 0 };
        Self::hvector(count, length, stride, element)
    }

    /// `count` blocks of `length` elements, whose starts are `stride` bytes apart.
    pub fn hvector(
        count: usize,
        length: usize,
        stride: isize,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        element.derive(element.block(length)?.repeat(count, stride)?)
    }

    /// A whole array in row-major order, with its origin at index zero. Each axis has a length and a stride
    /// in bytes, which may be negative or zero.
    pub fn array(
        axes: impl DoubleEndedIterator<Item = (usize, isize)> + Clone,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        // The stride of an axis that takes no step may be anything.
        if axes.clone().any(|(length, _)| length == 0) {
            return Self::contiguous(0, element);
        }
        let mut axes = axes.rev().filter(|&(length, _)| length > 1);
        axes.try_fold(element.clone(), |inner, (length, stride)| {
            Self::hvector(length, 1, stride, &inner)
        })
    }

    /// Blocks, each a length and a displacement in elements.
    pub fn indexed(
        blocks: impl IntoIterator<Item = (usize, isize)>,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        let blocks = blocks.into_iter().map(|(length, at)| (length, at, element));
        element.derive(Self::join(blocks, element.extent())?)
    }

    /// Blocks, each a length in elements and a displacement in bytes.
    pub fn hindexed(
        blocks: impl IntoIterator<Item = (usize, isize)>,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        let blocks = blocks.into_iter().map(|(length, at)| (length, at, element));
        element.derive(Self::join(blocks, 1)?)
    }

    /// Blocks, each a length in elements, a displacement in bytes and a type.
    ///
    /// If some blocks have resized types or subarrays in them, those alone set the bounds. The
    /// extent is not padded for alignment.
    pub fn structure<'a>(
        blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>,
    ) -> Result<Self, DatatypeError> {
        let mut deepest = 0;
        let blocks = blocks.into_iter().inspect(|block| deepest = deepest.max(block.2.0.nesting));
        let map = Self::join(blocks, 1)?;
        Self::new(map, deepest + 1)
    }

    /// Joins blocks whose displacements count `unit` bytes.
    fn join<'a>(
        blocks: impl Iterator<Item = (usize, isize, &'a Self)>,
        unit: isize,
    ) -> Result<Map, DatatypeError> {
        // Like blocks in a row share one pattern, by which a regular list is recognised.
        let (mut last, mut block) = (None, Map::EMPTY);
        Map::join(blocks.filter(|block| block.0 > 0).map(|(length, at, element)| {
            let key = Some((length, Arc::as_ptr(&element.0)));
            if last != key {
                (last, block) = (key, element.block(length)?);
            }
            block.clone().shift(fits(at.checked_mul(unit))?)
        }))
    }

    /// The box of `subsizes` elements at `starts` in an array of `sizes`. Its bounds are those of
    /// the whole array.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        let dimensions = sizes.len();
        if dimensions == 0 || subsizes.len() != dimensions || starts.len() != dimensions {
            return Err(DatatypeError::Dimensions);
        }
        let (mut map, mut stride) = (element.0.map.clone(), element.extent());
        for nth_fastest in 0..dimensions {
            let dimension = match order {
                Order::C => dimensions - 1 - nth_fastest,
                Order::Fortran => nth_fastest,
            };
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            if start.checked_add(subsize).is_none_or(|end| end > size) {
                return Err(DatatypeError::OutsideArray { dimension });
            }
            let whole = fits(isize::try_from(size).ok().and_then(|size| stride.checked_mul(size)))?;
            map = map.repeat(subsize, stride)?.shift(start as isize * stride)?;
            stride = whole;
        }
        element.derive(map.resize(0, stride)?)
    }

    /// The same bytes with other bounds.
    pub fn resized(
        lower_bound: isize,
        extent: isize,
        element: &Self,
    ) -> Result<Self, DatatypeError> {
        element.derive(element.0.map.clone().resize(lower_bound, extent)?)
    }

    /// The same type, in a form that leaves room for more constructors. A chain of any length stays
    /// within [`MAX_NESTING`](Self::MAX_NESTING) if each of its types goes through this.
    pub fn flattened(self) -> Result<Self, DatatypeError> {
        if self.0.nesting <= Self::MAX_NESTING / 4 {
            return Ok(self);
        }
        let pattern = self.0.map.pattern.flattened()?;
        let nesting = pattern.depth();
        Self::new(Map { pattern, ..self.0.map.clone() }, nesting)
    }

    /// Packed bytes in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Where an element is said to begin. It moves no byte.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.0.map.bounds.start
    }

    /// Bytes from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    /// From an element's lowest byte to past its highest; `0..0` if it has none.
    #[inline]
    pub fn true_bounds(&self) -> Range<isize> {
        self.0.true_bounds.clone()
    }

    /// The basic type of all the data, if there is data and it has just one.
    #[inline]
    pub fn single_basic(&self) -> Option<Basic> {
        self.content().single_basic()
    }

    /// A power of two that is a multiple of the alignment of every value in the type.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.0.map.alignment
    }

    /// Whether all its data is `bool`. Such memory may only be written by unpacking, which checks each byte.
    #[inline]
    pub fn is_bool(&self) -> bool {
        self.content() == Content::Only(Basic::Bool)
    }

    /// Whether any number of elements are their own packed form, from the true lower bound on.
    #[inline]
    pub fn is_dense(&self) -> bool {
        matches!(self.0.map.pattern, Pattern::Run(len) if len as isize == self.extent())
            && !self.is_bool()
    }

    /// Where the first packed byte lies, and where the others lie relative to it.
    #[inline]
    pub fn pattern(&self) -> (isize, &Pattern) {
        (self.0.map.first, &self.0.map.pattern)
    }

    #[inline]
    pub(crate) fn content(&self) -> Content {
        self.0.map.content
    }
}

impl PartialEq for Datatype {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.map == other.0.map
    }
}

impl Eq for Datatype {}
