//! Derived datatypes: the public face of the compiled ones, with this crate's errors.

use rondel_schedule::{Datatype as Compiled, DatatypeError, Order};

use crate::buffers::element::{Element, datatype_of};
use crate::error::{Error, ErrorKind, Result};

/// Where the bytes of one element lie, for data that is not a plain slice.
///
/// Start from [`Datatype::of`] and apply constructors, which have MPI's meaning. Each compiles its
/// result at once, into a form whose size does not grow with its counts, and clones share that form.
/// Ranks may use different datatypes for the same data, and gaps are never read or written.
///
/// ```
/// use rondel::Datatype;
///
/// // A column of a row-major 4 × 6 matrix, resized so that the next element is the next column.
/// let column = Datatype::of::<f64>().vector(4, 1, 6)?.resized(0, 8)?;
/// assert_eq!((column.size(), column.extent()), (32, 8));
/// # Ok::<_, rondel::Error>(())
/// ```
///
/// A constructor fails with [`ErrorKind::Argument`] if a size or an offset would not fit in an
/// `isize`, or if types would nest more than [`MAX_NESTING`](Self::MAX_NESTING) deep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datatype(pub(crate) Compiled);

impl Datatype {
    /// How many constructors may be applied one to another.
    pub const MAX_NESTING: usize = Compiled::MAX_NESTING;

    /// One `T`.
    pub fn of<T: Element>() -> Self {
        Self(datatype_of::<T>())
    }

    /// `count` elements of this type in a row.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        made("contiguous", Compiled::contiguous(count, &self.0))
    }

    /// `count` blocks of `length` elements, whose starts are `stride` elements apart.
    ///
    /// ```
    /// let backwards = rondel::Datatype::of::<u32>().vector(3, 1, -1)?;
    /// assert_eq!((backwards.lower_bound(), backwards.extent()), (-8, 12));
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn vector(&self, count: usize, length: usize, stride: isize) -> Result<Self> {
        made("vector", Compiled::vector(count, length, stride, &self.0))
    }

    /// Like [`vector`](Self::vector), with the stride in bytes.
    pub fn hvector(&self, count: usize, length: usize, stride: isize) -> Result<Self> {
        made("hvector", Compiled::hvector(count, length, stride, &self.0))
    }

    /// Blocks, each a length and a displacement in elements.
    ///
    /// ```
    /// // The upper triangle of a row-major 4 × 4 matrix.
    /// let rows = (0..4).map(|row| (4 - row, 5 * row as isize));
    /// assert_eq!(rondel::Datatype::of::<f32>().indexed(rows)?.size(), 10 * 4);
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        made("indexed", Compiled::indexed(blocks, &self.0))
    }

    /// Like [`indexed`](Self::indexed), with displacements in bytes.
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        made("hindexed", Compiled::hindexed(blocks, &self.0))
    }

    /// Blocks, each a length in elements, a displacement in bytes and a type.
    ///
    /// If some blocks have resized types or subarrays in them, those alone set the bounds. The
    /// extent is not padded for alignment, so resize the result to the size of the struct.
    ///
    /// ```
    /// use rondel::Datatype;
    ///
    /// // The position and the tag of `struct { position: [f64; 3], mass: f64, tag: u32 }`.
    /// let (float, tag) = (Datatype::of::<f64>(), Datatype::of::<u32>());
    /// let fields = Datatype::structure([(3, 0, &float), (1, 32, &tag)])?;
    /// assert_eq!((fields.size(), fields.extent()), (28, 36));
    /// let particle = fields.resized(0, 40)?;
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn structure<'a>(
        blocks: impl IntoIterator<Item = (usize, isize, &'a Self)>,
    ) -> Result<Self> {
        let blocks = blocks.into_iter().map(|(length, at, element)| (length, at, &element.0));
        made("structure", Compiled::structure(blocks))
    }

    /// The box of `subsizes` elements at `starts` in an array of `sizes`. Its bounds are those of
    /// the whole array. It fails if the lists are empty or differ in length, or the box leaves the
    /// array.
    ///
    /// ```
    /// use rondel::{Datatype, Order};
    ///
    /// // The last inner column of an 8 × 8 grid with a halo.
    /// let face = Datatype::of::<f64>().subarray(&[10, 10], &[8, 1], &[1, 8], Order::C)?;
    /// assert_eq!((face.size(), face.extent()), (64, 800));
    /// # Ok::<_, rondel::Error>(())
    /// ```
    pub fn subarray(
        &self,
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
    ) -> Result<Self> {
        made("subarray", Compiled::subarray(sizes, subsizes, starts, order, &self.0))
    }

    /// The same bytes with another lower bound and extent, both in bytes.
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self> {
        made("resized", Compiled::resized(lower_bound, extent, &self.0))
    }

    /// Bytes of data in one element, without its gaps.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Bytes from one element to the next.
    pub fn extent(&self) -> isize {
        self.0.extent()
    }

    /// Where an element is said to begin, in bytes from its origin.
    pub fn lower_bound(&self) -> isize {
        self.0.lower_bound()
    }
}

fn made(constructor: &str, result: Result<Compiled, DatatypeError>) -> Result<Datatype> {
    result.map(Datatype).map_err(|cause| {
        Error::new(ErrorKind::Argument, format_args!("Datatype::{constructor}: {cause}"))
    })
}
