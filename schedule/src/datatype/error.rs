//! Why a datatype or a layout is refused.

use super::Datatype;

/// How many runs the search for overlap will list, where strides alone give no answer.
pub(crate) const MAX_IRREGULAR_RUNS: usize = 1 << 24;

/// Why a datatype or a layout is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DatatypeError {
    /// A size, an offset or the distance between two bytes does not fit in an `isize`.
    #[error("a size or an offset overflows")]
    Overflow,
    /// More than [`Datatype::MAX_NESTING`] constructors were applied one to another.
    #[error("datatypes nest more than {} deep", Datatype::MAX_NESTING)]
    TooDeep,
    /// A subarray has no dimensions, or its lists differ in length.
    #[error("a subarray needs a size, a subsize and a start for each of one or more dimensions")]
    Dimensions,
    /// A subarray ends past its array.
    #[error("the subarray leaves its array in dimension {dimension}")]
    OutsideArray {
        /// The index into the caller's lists.
        dimension: usize,
    },
    /// Whether a layout overlaps itself could not be decided within the limits.
    #[error(
        "the layout interleaves more than {MAX_IRREGULAR_RUNS} runs irregularly, too many to check for overlap"
    )]
    TooIrregular,
}

/// Turns the result of checked arithmetic into an error.
#[inline]
pub(crate) fn fits<T>(checked: Option<T>) -> Result<T, DatatypeError> {
    checked.ok_or(DatatypeError::Overflow)
}
